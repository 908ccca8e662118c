//! Agents' logins and stored keys. A key stays outside. A login is copied in, and the user's is kept current from what
//! the provider answers, since nothing that a run writes can be believed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use config::files::read_text;
use config::{Places, replace_file};
use policy::UserError;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::agents::{AGENT_FOLDERS, AgentFolder, Login, Refresh};
use super::passwords::STAND_IN;
use super::providers::Provider;

/// Copilot begins its file with comments.
pub(super) fn parse_json(text: &str) -> Option<Value> {
    serde_json::from_str(&text[text.find("\n{").filter(|_| text.starts_with("//")).unwrap_or(0)..]).ok()
}

fn read_json(file: &Path) -> Option<Value> {
    parse_json(&read_text(file)?)
}

fn set(document: &mut Value, pointer: &str, value: Value) {
    let Some((parent, key)) = pointer.rsplit_once('/') else { return };
    if let Some(Value::Object(fields)) = document.pointer_mut(parent) {
        fields.insert(key.into(), value);
    }
}

/// The key that `text` holds at `place`: a JSON pointer, or else a variable of a `.env` file.
fn key_in(text: &str, place: &str) -> Option<String> {
    let key = if place.starts_with('/') {
        // With a gateway it is the gateway's key, which the door must not take to the provider.
        let document = parse_json(text).filter(|it| it.pointer("/env/ANTHROPIC_BASE_URL").is_none())?;
        document.pointer(place)?.as_str()?.to_owned()
    } else {
        let values = text.lines().filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
        let (_, value) = values.into_iter().rfind(|(name, _)| name.trim() == place)?;
        value.split_whitespace().next()?.trim_matches(['"', '\'']).to_owned()
    };
    (key.len() >= 8 && key != STAND_IN).then_some(key)
}

impl AgentFolder {
    /// The keys in the text of its file `name`, each with the variable that it stands for.
    pub(super) fn keys_in(&self, name: &str, text: &str) -> Vec<(&'static str, String)> {
        let places = self.keys.iter().filter(|(file, ..)| *file == name);
        places.filter_map(|(_, place, variable)| Some((*variable, key_in(text, place)?))).collect()
    }

    /// The user's stored keys, by variable.
    pub(crate) fn stored_keys(&self, places: &Places) -> BTreeMap<&'static str, String> {
        // Claude Code prefers a subscription to the key of an earlier sign-in, and so must the door.
        let is_unused = |place: &str| place == "/primaryApiKey" && self.is_signed_in(places);
        let used = self.keys.iter().rev().filter(|(_, place, _)| !is_unused(place));
        used.filter_map(|(name, place, variable)| {
            Some((*variable, key_in(&read_text(&self.file(name, places)?)?, place)?))
        })
        .collect()
    }

    /// Those of the user's own login.
    pub(super) fn users_tokens(&self, places: &Places) -> Vec<(String, Provider)> {
        let tokens = |login: &Login| Some(login.tokens(&read_json(&self.file(login.file, places)?)?));
        self.login.as_ref().and_then(tokens).unwrap_or_default()
    }

    pub(crate) fn is_signed_in(&self, places: &Places) -> bool {
        let real = |login: &Login| Some(login.parts_of(&read_json(&self.file(login.file, places)?)?));
        self.login.as_ref().and_then(real).is_some_and(|parts| !parts.is_empty())
    }
}

impl Login {
    fn parts_of(&self, document: &Value) -> Vec<(&'static str, Value)> {
        let parts = self.parts.iter().filter_map(|part| Some((*part, document.pointer(part)?.clone())));
        let is_empty = |value: &Value| value.is_null() || *value == json!({}) || *value == json!([]);
        parts.filter(|(_, value)| !is_empty(value)).collect()
    }

    /// Every token and key in it.
    fn tokens(&self, document: &Value) -> Vec<(String, Provider)> {
        fn add(name: &str, value: &Value, tokens: &mut Vec<String>) {
            let name = name.to_ascii_lowercase();
            match value {
                Value::String(token) if ["token", "key", "access", "refresh"].iter().any(|it| name.ends_with(it)) => {
                    tokens.extend((name != "/last_refresh").then(|| token.clone()));
                }
                // Copilot keeps them by account.
                Value::Object(fields) if name == "/copilottokens" => {
                    fields.values().for_each(|it| add("token", it, tokens))
                }
                Value::Object(fields) => fields.iter().for_each(|(name, value)| add(name, value, tokens)),
                _ => {}
            }
        }
        let of_part = |(part, value): (&str, Value)| {
            let (mut tokens, provider) = (Vec::new(), (self.provider)(part));
            add(part, &value, &mut tokens);
            tokens.into_iter().map(move |token| (token, provider))
        };
        self.parts_of(document).into_iter().flat_map(of_part).collect()
    }

    /// What says whose login it is. The rest changes with every refresh.
    fn identity(&self, document: &Value) -> Vec<Value> {
        let tokens = self.refreshes.iter().filter_map(|refresh| document.pointer(refresh.refresh_token)).cloned();
        let tokens = Vec::from_iter(tokens);
        let secrets =
            self.parts_of(document).into_iter().filter(|(part, _)| !matches!(*part, "/auth_mode" | "/last_refresh"));
        if tokens.is_empty() { secrets.map(|(_, value)| value).collect() } else { tokens }
    }
}

/// A login that was made inside a run, and that the user does not have.
pub(super) struct NewLogin {
    pub file: PathBuf,
    pub replaces_one: bool,
    tokens: Vec<(String, Provider)>,
    document: Value,
}

impl NewLogin {
    /// `text` is what the run's file holds.
    pub(super) fn find(agent: &AgentFolder, text: &str, places: &Places) -> Option<Self> {
        let (login, own) = (agent.login.as_ref()?, parse_json(text)?);
        let file = agent.file(login.file, places)?;
        // A file that cannot be read may hold a login all the same.
        let mut document = if file.exists() { read_json(&file).filter(Value::is_object)? } else { json!({}) };
        let (theirs, ours) = (login.identity(&document), login.identity(&own));
        // opencode also knows a kind of login that fetches settings.
        let is_plain = |value: &Value| value.get("type").is_none_or(|kind| kind == "api" || kind == "oauth");
        let is_real = |value: &Value| is_plain(value) && !value.to_string().contains(STAND_IN);
        if !ours.iter().any(|value| is_real(value) && !theirs.contains(value)) {
            return None;
        }
        let parts = login.parts_of(&own).into_iter().filter(|(_, value)| is_real(value));
        parts.for_each(|(part, value)| set(&mut document, part, value));
        Some(Self { file, replaces_one: !theirs.is_empty(), tokens: login.tokens(&document), document })
    }

    /// Whether the provider was seen to issue it, so that the run has not made it up.
    pub(super) fn is_among(&self, issued: &config::IssuedTokens) -> bool {
        !self.tokens.is_empty() && self.tokens.iter().all(|(token, _)| issued.holds(token))
    }

    pub(super) fn holds(&self, text: &str) -> bool {
        self.document.to_string().contains(text)
    }

    pub(super) fn adopt(&self) -> Result<(), UserError> {
        replace_file(&self.file, format!("{:#}\n", self.document).as_bytes())
    }
}

/// A request that renews the user's own login.
pub struct LoginRefresh {
    file: PathBuf,
    refresh: &'static Refresh,
    token: String,
}

/// A field that is given twice is an error, since the provider might read the other.
#[derive(Deserialize)]
struct Grant {
    grant_type: String,
    refresh_token: String,
}

fn refreshes_at(endpoint: &str) -> impl Iterator<Item = (&'static AgentFolder, &'static Login, &'static Refresh)> {
    let logins = AGENT_FOLDERS.iter().filter_map(|agent| Some((agent, agent.login.as_ref()?)));
    let all = logins.flat_map(|(agent, login)| login.refreshes.iter().map(move |refresh| (agent, login, refresh)));
    all.filter(move |(.., refresh)| refresh.endpoint == endpoint)
}

impl LoginRefresh {
    /// `None` unless `body` can be read in one way only, and carries the user's current token.
    pub fn recognise(places: &Places, endpoint: &str, content_type: &str, body: &[u8]) -> Option<Self> {
        let as_json = fields_as_json(content_type, body)?;
        let (grant, fields): (Grant, Map<_, _>) =
            (serde_json::from_str(&as_json).ok()?, serde_json::from_str(&as_json).ok()?);
        // Some servers ignore case, or cut a name short.
        let is_plain = fields.keys().all(|name| name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'));
        if !is_plain || grant.grant_type != "refresh_token" {
            return None;
        }
        refreshes_at(endpoint).find_map(|(agent, login, refresh)| {
            let found = Self { file: agent.file(login.file, places)?, refresh, token: grant.refresh_token.clone() };
            found.current().map(|_| found)
        })
    }

    /// The user's file, if it still holds the token.
    fn current(&self) -> Option<Value> {
        read_json(&self.file).filter(|it| it.pointer(self.refresh.refresh_token).is_some_and(|it| *it == self.token))
    }

    /// Puts the provider's answer in the user's file. Returns false if `answer` is not yet whole.
    pub fn complete(&self, answer: &[u8]) -> Result<bool, UserError> {
        let Ok(answer) = serde_json::from_slice::<Value>(answer) else { return Ok(false) };
        let Some(mut document) = self.current().filter(|_| answer["access_token"].is_string()) else { return Ok(true) };
        let (now, refresh) = (SystemTime::now(), self.refresh);
        let expiry = answer["expires_in"].as_u64().and_then(|seconds| now.checked_add(Duration::from_secs(seconds)));
        let expiry = expiry.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        for (pointer, value) in [
            (Some(refresh.access_token), answer["access_token"].clone()),
            (Some(refresh.refresh_token), answer["refresh_token"].clone()),
            (refresh.id_token, answer["id_token"].clone()),
            (refresh.expiry, json!(expiry.map(|time| time.as_millis() as u64))),
            (refresh.time, json!(record::now())),
        ] {
            pointer
                .filter(|_| !value.is_null())
                .into_iter()
                .for_each(|pointer| set(&mut document, pointer, value.clone()));
        }
        replace_file(&self.file, format!("{document:#}\n").as_bytes()).map(|()| true)
    }
}

pub(super) fn fields_as_json(content_type: &str, body: &[u8]) -> Option<String> {
    match content_type.split(';').next()?.trim() {
        "application/json" => Some(str::from_utf8(body).ok()?.to_owned()),
        "application/x-www-form-urlencoded" => form_as_json(str::from_utf8(body).ok()?),
        _ => None,
    }
}

/// Keeps a field that is given twice.
fn form_as_json(form: &str) -> Option<String> {
    let decoded = |text: &str| json!(percent_encoding::percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy());
    let fields = form.split(['&', ';']).map(|field| field.split_once('='));
    let fields: Vec<_> = fields
        .map(|it| it.map(|(name, value)| format!("{}:{}", decoded(name), decoded(value))))
        .collect::<Option<_>>()?;
    Some(format!("{{{}}}", fields.join(",")))
}
