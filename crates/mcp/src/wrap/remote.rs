//! Turns an entry with a URL into one that starts a guard, and back. Its headers become variables, so that no secret
//! stands on a command line.

use serde_json::{Map, Value, json};

use super::change::{Change, Edit, EntryError, GuardFlags, NeedsSignIn};
use super::values::{is_given, is_secret, pairs, secret_variables_in, texts};
use crate::{Address, ClientSettings, HeaderVariable};

const URL_KEYS: [&str; 3] = ["url", "httpUrl", "serverUrl"];
const LOGINS: &[&str] = &["auth", "authProviderType", "headersHelper", "bearer_token", "oauth_resource", "scopes"];
const HEADER_VARIABLE: &str = "MCP_HEADER_";
const BEARER: &str = "bearer_token_env_var";
const FROM_VARIABLES: &str = "env_http_headers";

/// What came of a request to a server's URL, made through a guard and without any of the entry's headers.
#[derive(Clone)]
pub enum Probed {
    /// With a message of the protocol, or else with this status.
    Answered(Option<u16>),
    PrivateAddress,
    Failed(String),
}

/// It is given a URL, and flags for the guard.
pub(super) type Probe<'a> = &'a mut dyn FnMut(&str, &[String]) -> Probed;

fn headers_key(is_toml: bool) -> &'static str {
    if is_toml { "http_headers" } else { "headers" }
}

/// `start` makes the guard's command and its words from the flags and the URL.
pub(super) fn wrap(
    (name, entry, is_toml): (&str, &Value, bool),
    probe: Probe<'_>,
    start: impl FnOnce(GuardFlags, &str) -> (String, Vec<String>),
) -> Result<Change, EntryError> {
    let found =
        URL_KEYS.into_iter().rev().find_map(|key| Some((key, entry[key].as_str().filter(|url| !url.is_empty())?)));
    let (key, url) = found.ok_or(EntryError::NoServer)?;
    let kind = entry["type"].as_str();
    let is_http = |kind: &str| ["http", "streamablehttp"].contains(&&*kind.to_lowercase().replace(['-', '_'], ""));
    if !entry["type"].is_null() && !kind.is_some_and(is_http) {
        return Err(EntryError::NotHttp(entry["type"].clone()));
    }
    if let Some(login) = LOGINS.iter().find(|key| is_given(&entry[**key]) && entry[**key] != false) {
        return Err(EntryError::HasLogin(login));
    }
    let mut flags = GuardFlags::default();
    let (edits, has_secret) = move_headers(entry, is_toml, &mut flags)?;
    // Without a type, clients try the old transport too.
    let may_be_old = kind.is_none() && key != "httpUrl" && !is_toml;
    if may_be_old && url.split('?').next().is_some_and(|path| path.trim_end_matches('/').ends_with("/sse")) {
        return Err(EntryError::OldTransport);
    }
    secret_variables_in(url).for_each(|variable| _ = flags.add("--env", variable));
    let mut probed = Probed::Failed("its URL is not known until its client fills it in".into());
    if !url.contains('$') {
        let rule = Address::parse(url).and_then(|address| address.rule()).map_err(EntryError::Url)?.to_string();
        probed = probe(url, &[]);
        if matches!(probed, Probed::PrivateAddress) {
            flags.add("--allow-private", &rule);
            flags.notes.push(format!("{name} may reach {rule}, which has a private address"));
            probed = probe(url, &["--allow-private".into(), rule]);
        }
    }
    let oauth = &entry["oauth"];
    if oauth.is_object() || (matches!(probed, Probed::Answered(Some(401))) && !has_secret) {
        let (id, secret) = (oauth["clientId"].as_str().map(Into::into), oauth["clientSecret"].as_str().map(Into::into));
        let port = oauth["callbackPort"].as_u64().and_then(|port| port.try_into().ok());
        flags.sign_in =
            Some(NeedsSignIn { name: name.into(), url: url.into(), client: ClientSettings { id, secret, port } });
    }
    match probed {
        Probed::Answered(Some(300..=399)) => return Err(EntryError::Redirects),
        Probed::Answered(Some(405)) if may_be_old => return Err(EntryError::OldTransport),
        Probed::Answered(_) => {}
        Probed::PrivateAddress => flags.notes.push(format!("a ceiling keeps {name} from its private address")),
        Probed::Failed(why) => flags.notes.push(format!("{name} could not be tried: {why}")),
    }
    kind.filter(|kind| *kind != "http").inspect(|kind| _ = flags.add("--was", &format!("type={kind}")));
    Some(key).filter(|key| *key != "url").inspect(|key| _ = flags.add("--was", &format!("key={key}")));
    let (command, words) = start(flags, url);
    Ok(Change::FromUrl { key, command, words, edits })
}

/// Also returns whether one of them holds a secret.
fn move_headers(entry: &Value, is_toml: bool, flags: &mut GuardFlags) -> Result<(Vec<Edit>, bool), EntryError> {
    let from = headers_key(is_toml);
    let has_headers = [from, FROM_VARIABLES, BEARER].iter().any(|key| is_given(&entry[key]));
    let in_the_way: &[_] = if has_headers { &["args", "env", "env_vars"] } else { &["args"] };
    if let Some(key) = in_the_way.iter().find(|key| is_given(&entry[**key])) {
        return Err(EntryError::OnlyForCommands(key));
    }
    if is_given(&entry[from]) && !entry[from].as_object().is_some_and(|all| all.values().all(Value::is_string)) {
        return Err(EntryError::Shape(from, "a table of texts"));
    }
    let variable_of = |header: &str| {
        HEADER_VARIABLE.to_owned() + &header.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_")
    };
    let names = Vec::from_iter(pairs(&entry[from]).map(|(header, _)| (header.to_owned(), variable_of(header))));
    let written =
        pairs(&entry[from]).map(|(header, value)| (Some(header), variable_of(header), is_secret(header, value)));
    let named = Vec::from_iter(pairs(&entry[FROM_VARIABLES]).map(|(header, variable)| (Some(header), variable)));
    let named = [Vec::from_iter(entry[BEARER].as_str().map(|variable| (None, variable))), named].concat();
    let from_variables = named.iter().map(|&(header, variable)| {
        (header, variable.to_owned(), header.is_none_or(|header| is_secret(header, &format!("${variable}"))))
    });
    let (mut secret, mut variables) = (None, Vec::new());
    for (header, variable, is_secret) in written.chain(from_variables) {
        let (word, header) =
            (header.map_or(variable.clone(), |it| format!("{variable}={it}")), header.unwrap_or("Authorization"));
        if HeaderVariable::parse(&word).is_err() || variables.contains(&variable) {
            return Err(EntryError::BadHeader(header.into()));
        }
        if let Some(other) = secret.filter(|_| is_secret) {
            return Err(EntryError::TwoSecrets(String::from(other), header.into()));
        }
        secret = secret.or(is_secret.then_some(header));
        flags.add(if is_secret { "--lend" } else { "--header" }, &word);
        variables.push(variable);
    }
    let handed_on = json!(Vec::from_iter(named.iter().map(|(_, variable)| variable)));
    let replaced = Edit::Replace { from: &[BEARER, FROM_VARIABLES], to: vec![("env_vars", handed_on)] };
    let edits = (!names.is_empty()).then_some(Edit::Rename { from, to: "env", names });
    Ok((edits.into_iter().chain((is_toml && !named.is_empty()).then_some(replaced)).collect(), secret.is_some()))
}

/// `None` if the guard has no URL.
pub(super) fn unwrap(entry: &Value, is_toml: bool) -> Option<Change> {
    let words = Vec::from_iter(texts(&entry["args"]));
    let given =
        |flags: &'static [&str]| words.windows(2).filter(move |pair| flags.contains(&pair[0])).map(|pair| pair[1]);
    let was =
        |setting: &str, usual| given(&["--was"]).find_map(|it| it.strip_prefix(setting)).unwrap_or(usual).to_owned();
    let (mut names, mut bearer, mut from_variables) = (Vec::new(), None, Map::new());
    for HeaderVariable { variable, header } in given(&["--lend", "--header"]).flat_map(HeaderVariable::parse) {
        match header {
            Some(header) if entry["env"][&variable].is_string() => names.push((variable, header)),
            Some(header) => _ = from_variables.insert(header, variable.into()),
            None => bearer = Some(variable),
        }
    }
    let mut to = Vec::from_iter(bearer.map(|variable| (BEARER, json!(variable))));
    to.extend((!from_variables.is_empty()).then(|| (FROM_VARIABLES, from_variables.into())));
    let renamed = (!names.is_empty()).then_some(Edit::Rename { from: "env", to: headers_key(is_toml), names });
    let edits =
        renamed.into_iter().chain((is_toml && !to.is_empty()).then_some(Edit::Replace { from: &["env_vars"], to }));
    let url = given(&["--url"]).next()?.to_owned();
    Some(Change::ToUrl { key: was("key=", "url"), url, kind: was("type=", "http"), edits: edits.collect() })
}
