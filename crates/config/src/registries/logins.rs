//! The logins that the user's package managers keep for private registries. The door lends them, as it does a key from
//! a variable, so each gets a variable's name.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use policy::{Bundle, Rule};
use secrecy::SecretString;
use serde_json::json;

use super::package_managers::{PIP_FILES, PIP_VARIABLES, PackageManagers, between, uncommented};
use super::urls::{host_and_path, urls_in};
use crate::{RunScope, text_variable};

struct Login {
    /// Without a final slash. It goes to all below.
    url: String,
    /// The value of `Authorization`, with `{}` for the secret.
    form: &'static str,
    secret: String,
}

impl Login {
    fn basic(url: String, user: &str, password: &str) -> Self {
        Self { url, form: "Basic {}", secret: BASE64_STANDARD.encode(format!("{user}:{password}")) }
    }

    fn variable(&self) -> String {
        let place = self.url.split_once("://").map_or("", |(_, place)| place).to_uppercase();
        format!("DOORWARD_LOGIN_{}", place.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
    }
}

/// Its scheme and host. Clients send a registry's login to all of that host, since the files lie beside the index.
fn origin_of(url: &str) -> Option<String> {
    Some(format!("{}://{}", url.split_once("://")?.0, host_and_path(url)?.0))
}

impl PackageManagers<'_> {
    fn logins(&self, bundle: &str) -> Vec<Login> {
        let texts = |files: &[&str], variables: &[&str]| {
            let texts =
                files.iter().map(|file| self.read(file)).chain(variables.iter().filter_map(|it| text_variable(it)));
            Vec::from_iter(texts).join("\n")
        };
        match bundle {
            "npm" => self.of_npm(),
            "pypi" => self.in_urls(&texts(PIP_FILES, PIP_VARIABLES)),
            "go" => self.in_urls(&texts(&["${XDG_CONFIG_HOME:-~/.config}/go/env"], &["GOPROXY"])),
            "cargo" => self.of_cargo(),
            "maven" => self.of_maven(),
            _ => Vec::new(),
        }
    }

    fn of_npm(&self) -> Vec<Login> {
        let npmrc = self.read("${NPM_CONFIG_USERCONFIG:-~/.npmrc}");
        let settings = npmrc.lines().filter_map(|line| line.trim().strip_prefix("//")?.split_once('='));
        let value_of = |written: &str| {
            let written = written.trim().trim_matches(['"', '\'']);
            let name = written.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
            name.map_or(Some(written.to_owned()), |name| text_variable(name.trim_end_matches('?')))
        };
        let settings = BTreeMap::from_iter(
            settings.filter_map(|(key, value)| Some((key.trim().rsplit_once(':')?, value_of(value)?))),
        );
        let login = |(&(place, key), value): (&(&str, &str), &String)| {
            let is_plain = npmrc.contains(&format!("http://{}", place.split('/').next()?));
            let url = format!("{}://{}", if is_plain { "http" } else { "https" }, place.trim_end_matches('/'));
            match key {
                "_authToken" => Some(Login { url, form: "Bearer {}", secret: value.clone() }),
                "_auth" => Some(Login { url, form: "Basic {}", secret: value.clone() }),
                "_password" => {
                    let password = String::from_utf8(BASE64_STANDARD.decode(value).ok()?).ok()?;
                    Some(Login::basic(url, settings.get(&(place, "username"))?, &password))
                }
                _ => None,
            }
        };
        settings.iter().filter_map(login).collect()
    }

    /// A URL's own login, or else that of its host in `.netrc`.
    fn in_urls(&self, settings: &str) -> Vec<Login> {
        let netrc = self.read("${NETRC:-~/.netrc}");
        let login = |url: &String| {
            let authority = url.split('/').nth(2)?;
            if let Some((login, _)) = authority.rsplit_once('@') {
                let login = percent_encoding::percent_decode_str(login).decode_utf8_lossy();
                let (user, password) = login.split_once(':').unwrap_or((&login, ""));
                return Some(Login::basic(origin_of(url)?, user, password));
            }
            let words = Vec::from_iter(netrc.split_whitespace());
            let mut entries = words.split(|word| matches!(*word, "machine" | "default"));
            let entry = entries.find(|entry| entry.first().copied() == authority.split(':').next())?;
            let field = |name: &str| entry.windows(2).find(|pair| pair[0] == name).map(|pair| pair[1]);
            Some(Login::basic(origin_of(url)?, field("login")?, field("password")?))
        };
        let lines = settings.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
        lines.flat_map(urls_in).filter_map(|url| login(&url)).collect()
    }

    fn of_cargo(&self) -> Vec<Login> {
        let registries = |file: &str| {
            let settings: toml::Table =
                self.read(&format!("${{CARGO_HOME:-~/.cargo}}/{file}")).parse().unwrap_or_default();
            settings.get("registries").and_then(toml::Value::as_table).cloned().unwrap_or_default()
        };
        let tokens = registries("credentials.toml");
        let login = |(name, registry): (String, toml::Value)| {
            let url = origin_of(registry.get("index")?.as_str()?.strip_prefix("sparse+")?)?;
            Some(Login { url, form: "{}", secret: tokens.get(&name)?.get("token")?.as_str()?.into() })
        };
        registries("config.toml").into_iter().filter_map(login).collect()
    }

    fn of_maven(&self) -> Vec<Login> {
        let settings = uncommented(&self.read("~/.m2/settings.xml"));
        let value_of = |element: &str, name: &str| {
            let text = between(element, name).next()?.trim();
            let variable = text.strip_prefix("${env.").and_then(|rest| rest.strip_suffix('}'));
            variable.map_or_else(
                || Some(text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")),
                text_variable,
            )
        };
        let login = |repository: &str| {
            let id = value_of(repository, "id")?;
            let server = between(&settings, "server").find(|server| value_of(server, "id").as_ref() == Some(&id))?;
            // In braces it is encrypted.
            let password = value_of(server, "password").filter(|password| !password.starts_with('{'))?;
            let url = value_of(repository, "url")?.trim_end_matches('/').to_owned();
            Some(Login::basic(url, &value_of(server, "username")?, &password))
        };
        between(&settings, "mirror").chain(between(&settings, "repository")).filter_map(login).collect()
    }
}

/// By variable. Where two of the user's tools have a login for one place, the first counts.
fn all(run_scope: &RunScope) -> BTreeMap<String, Login> {
    let managers = PackageManagers { run_scope, online: false };
    let logins = ["maven", "cargo", "go", "pypi", "npm"].into_iter().flat_map(|bundle| managers.logins(bundle));
    let normal = |login: Login| {
        let (origin, (_, path)) = (origin_of(&login.url)?, host_and_path(&login.url)?);
        Some(Login { url: origin + &path, ..login }).filter(|login| !login.secret.is_empty())
    };
    logins.filter_map(normal).map(|login| (login.variable(), login)).collect()
}

/// Adds a credential for each login that the tool of the bundle `name` has for a host of the bundle's.
pub(crate) fn lend(name: &str, bundle: &mut Bundle, run_scope: &RunScope) {
    let own = PackageManagers { run_scope, online: false }.logins(name);
    let origins = Vec::from_iter(own.iter().filter_map(|login| origin_of(&login.url)));
    let logins = if own.is_empty() { BTreeMap::new() } else { all(run_scope) };
    for (variable, login) in logins.iter().filter(|(_, it)| origin_of(&it.url).is_some_and(|it| origins.contains(&it)))
    {
        let credential =
            json!({ "from": { "env": variable }, "to": [format!("{}/**", login.url)], "value": login.form });
        let document = json!({ "version": 1, "credentials": { variable.to_lowercase(): credential } }).to_string();
        let lent = policy::load(name, document.as_bytes()).map(|loaded| loaded.document.grants.credentials);
        let is_allowed = |to: &Rule| bundle.grants.network.rules().any(|(_, rule)| rule.overlaps(to));
        let lent = Vec::from_iter(lent.into_iter().flatten().filter(|(_, it)| it.to.iter().any(is_allowed)));
        bundle.grants.credentials.extend(lent);
    }
}

/// The secrets of the credentials that `lend` makes, by variable.
pub fn registry_logins(run_scope: &RunScope) -> impl Iterator<Item = (String, SecretString)> + use<> {
    all(run_scope).into_iter().map(|(variable, login)| (variable, login.secret.into()))
}
