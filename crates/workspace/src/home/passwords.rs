//! Takes the passwords out of a tool's settings.

use std::path::Path;

/// What a tool reads in place of a key that the door adds for it.
pub(crate) const STAND_IN: &str = "sk-doorward-stand-in";

/// Whether a setting of this name holds a secret.
fn is_secret(key: &str) -> bool {
    const WORDS: &[&str] = &["token", "passw", "passphrase", "secret", "apikey", "api-key", "extraheader", "authident"];
    const ENDINGS: &[&str] = &["_auth", "pass", "pwd", "_key", "-key", ".key", "accesskey", "privatekey", "otp"];
    let key = key.trim_matches(|c: char| !c.is_alphanumeric() && c != '_').to_lowercase();
    key == "key" || WORDS.iter().any(|word| key.contains(word)) || ENDINGS.iter().any(|ending| key.ends_with(ending))
}

/// The supervisor goes through the company's proxy, and the run's own authorities must apply.
fn is_replaced_by_the_door(key: &str) -> bool {
    let key = key.trim().to_lowercase().replace(['-', '_'], "");
    matches!(&*key, "proxy" | "httpproxy" | "httpsproxy" | "ca" | "ca[]" | "cafile")
}

fn without_logins_in_urls(line: &str) -> String {
    let mut cleaned = String::new();
    for (place, part) in line.split_inclusive("://").enumerate() {
        let login = part.split(['/', ' ', '"', '<']).next().and_then(|authority| authority.rsplit_once('@'));
        // A login without a password is a token, unless it is as short as a user's name.
        let secret = login.filter(|(login, _)| place > 0 && (login.contains(':') || login.len() >= 20));
        cleaned.push_str(&part[secret.map_or(0, |(login, _)| login.len() + 1)..]);
    }
    cleaned
}

/// For the formats that give each setting a line: INI, git's, properties and plain YAML.
fn from_lines(text: &str) -> String {
    let (mut cleaned, mut continues_a_secret) = (String::new(), false);
    for line in text.split_inclusive('\n').map(without_logins_in_urls) {
        let setting = line.trim().trim_start_matches(['#', ';', ' ']);
        // A key of npm's or yarn's may begin with a registry, which has colons of its own.
        let key = match setting.split_once('=') {
            Some((key, _)) if !key.contains(": ") => key,
            _ => setting.split_whitespace().next().unwrap_or_default(),
        };
        let is_section = setting.starts_with('[') || setting.ends_with(':');
        let name = key.trim_end_matches(':').rsplit('/').next().unwrap_or_default();
        let has_login = ["password=", "authorization:"].iter().any(|mark| setting.to_lowercase().contains(mark));
        let is_dropped =
            continues_a_secret || has_login || (!is_section && (is_secret(name) || is_replaced_by_the_door(key)));
        continues_a_secret = is_dropped && setting.ends_with('\\');
        cleaned.push_str(if is_dropped { "" } else { &line });
    }
    cleaned
}

/// Returns whether it changed anything. cargo will not ask a registry for which it has no token, so it gets a stand-in.
fn from_table(table: &mut toml::Table, leaves_stand_ins: bool) -> bool {
    let secrets = table.iter().filter(|(key, value)| value.is_str() && (is_secret(key) || *key == "proxy"));
    let secrets = Vec::from_iter(secrets.map(|(key, _)| key.clone()));
    for key in &secrets {
        match leaves_stand_ins {
            true => table.insert(key.clone(), STAND_IN.into()),
            false => table.remove(key),
        };
    }
    let inner = table.iter_mut().flat_map(|(_, value)| match value {
        toml::Value::Array(items) => Vec::from_iter(items.iter_mut().filter_map(toml::Value::as_table_mut)),
        other => Vec::from_iter(other.as_table_mut()),
    });
    inner.map(|table| from_table(table, leaves_stand_ins)).filter(|changed| *changed).count() + secrets.len() > 0
}

fn from_xml(text: &str) -> String {
    let mut text = text.to_owned();
    // A server's `configuration` holds its extra headers.
    for element in ["password", "passphrase", "httpHeaders", "proxies"] {
        let (open, close) = (format!("<{element}>"), format!("</{element}>"));
        let mut parts = text.split(&open);
        let first = parts.next().unwrap_or_default();
        text = first.to_owned() + &String::from_iter(parts.map(|it| it.split_once(&close).map_or(it, |it| it.1)));
    }
    text
}

/// `file` tells the format.
pub(crate) fn without_passwords(file: &Path, text: &str) -> String {
    let by_line = |text: &str| String::from_iter(text.split_inclusive('\n').map(without_logins_in_urls));
    let is_cargos = file.file_stem().is_some_and(|name| name == "credentials");
    match file.extension().and_then(|kind| kind.to_str()) {
        Some("xml") => by_line(&from_xml(text)),
        kind if kind == Some("toml") || is_cargos => match text.parse() {
            Ok(mut table) => by_line(&if from_table(&mut table, is_cargos) { table.to_string() } else { text.into() }),
            Err(_) => from_lines(text),
        },
        _ => from_lines(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_loses_its_passwords_and_keeps_its_registry() {
        for (file, text) in [
            (".npmrc", "registry=https://a.test/\n//a.test:8443/x/:_authToken=dummy\n#_auth=dummy\nkey=dummy"),
            (".yarnrc", "registry \"https://a.test/\"\n\"//a.test/:_authToken\" \"dummy\""),
            (
                ".yarnrc.yml",
                "npmRegistries:\n  \"https://a.test/\":\n    npmAuthToken: dummy==\n    npmAuthIdent: dummy",
            ),
            (".bunfig.toml", "install.registry = { url = 'https://a.test/', token = 'dummy' }"),
            ("pip.conf", "[global]\r\nindex-url = https://user:dummy@a.test/simple\r\n"),
            ("uv.toml", "[[index]]\nurl = 'https://user:dummy@a.test/'"),
            ("settings.xml", "<url>https://a.test/</url><password>\n  dummy\n</password>"),
            ("gradle.properties", "repo=https://a.test/\nrepoPassword=first\\\n  dummy\nsigning.key : dummy"),
            (".gitconfig", "[http \"https://a.test/\"]\nextraHeader = X: dummy\nhelper = !echo password=dummy"),
        ] {
            let cleaned = without_passwords(Path::new(file), text);
            assert!(cleaned.contains("https://a.test/") && !cleaned.contains("dummy"), "{file}: {cleaned}");
        }
        let plain = "[user]\nsigningKey = ABC\n[alias]\nco = checkout\n[url \"ssh://git@a.test/\"]\nGOPROXY=direct\n";
        assert_eq!(without_passwords(Path::new(".gitconfig"), plain), plain);
    }
}
