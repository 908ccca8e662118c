//! Points a provider's bundle at the gateway that the user's own environment names.

use policy::{Api, Bundle, Endpoint, List, Rule, UserError};

use crate::places::variable;

/// A bundle, its API, the base URL that the variables take the place of, and the variables, the first that is set
/// counting.
const GATEWAYS: &[(&str, Api, &str, &[&str])] = &[
    ("anthropic", Api::Anthropic, "https://api.anthropic.com", &["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"]),
    ("openai", Api::OpenAi, "https://api.openai.com/v1", &["OPENAI_BASE_URL", "OPENAI_API_BASE"]),
    (
        "google-ai",
        Api::Gemini,
        "https://generativelanguage.googleapis.com",
        &["GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"],
    ),
];

/// Moves the routes of the API and the credentials, if `name` is such a bundle. Returns what to tell the user.
pub(crate) fn follow(name: &str, bundle: &mut Bundle) -> Result<Option<String>, UserError> {
    let Some((_, api, usual, variables)) = GATEWAYS.iter().find(|(bundle, ..)| *bundle == name) else {
        return Ok(None);
    };
    let Some((variable, url)) = variables.iter().find_map(|name| Some((name, variable(name)?))) else {
        return Ok(None);
    };
    // The URL is not quoted, since it may hold a password.
    let unusable =
        |error: UserError| UserError { what: format!("{variable} is no URL of a gateway: {}", error.what), ..error };
    let gateway = Endpoint::parse(&url.to_string_lossy(), *api).map_err(unusable)?;
    let (host, base) = usual["https://".len()..].split_once('/').unwrap_or((&usual["https://".len()..], ""));
    if [*usual, &format!("https://{host}/v1"), &format!("https://{host}/v1beta")].contains(&gateway.url.as_str()) {
        return Ok(None);
    }
    // Some clients put the API's version in the base URL, and others after it.
    let versioned = ["/v1", "/v1beta"].into_iter().find_map(|version| gateway.url.strip_suffix(version));
    let (network, place) = (&mut bundle.grants.network, format!("{host}:443/"));
    // Only some programs read the second variable. The others go on calling the provider, as they do outside.
    let moves = *variable == variables[0];
    for rule in if moves { std::mem::take(&mut network.allow) } else { network.allow.clone() } {
        let text = rule.to_string();
        let Some((methods, path)) =
            text.split_once(&place).filter(|(_, path)| path.starts_with("v1") || path.starts_with("ws/"))
        else {
            network.allow.insert(rule);
            continue;
        };
        let path = path.strip_prefix(base).unwrap_or(path).trim_start_matches('/');
        for url in [Some(gateway.url.as_str()), versioned.filter(|_| base.is_empty())].into_iter().flatten() {
            let moved = Rule::parse(&format!("{methods}{url}/{path}"), List::AllowPrivate, &mut Vec::new());
            network.allow_private.insert(moved.map_err(unusable)?);
        }
    }
    let destination = gateway.as_destination().map_err(unusable)?;
    for credential in bundle.grants.credentials.values_mut() {
        credential.to.retain(|_| !moves);
        credential.to.insert(destination.clone());
    }
    let note = match moves {
        true => format!("{variable} moves the bundle `{name}` to {}, and its key goes only there", gateway.url),
        false => format!("{variable} adds {} to the bundle `{name}`, and its key goes there too", gateway.url),
    };
    bundle.models.endpoints.insert(gateway);
    Ok(Some(note))
}
