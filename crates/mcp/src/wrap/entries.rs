//! Decides what becomes of each server's entry, in either format.

use std::collections::{BTreeMap, BTreeSet};

use policy::UserError;
use serde_json::{Value, json};

use super::change::Change;
use super::{json_file, toml_file};

#[derive(Debug, Default)]
pub struct Rewritten {
    pub text: String,
    /// The names of the servers that were changed.
    pub changed: Vec<String>,
    /// The servers that could not be, each with why.
    pub left: Vec<String>,
    pub notes: Vec<String>,
}

/// Why one entry is left as it is.
#[derive(Debug, thiserror::Error)]
enum EntryError {
    #[error("its `command` is not a text")]
    CommandNotAText,
    #[error("its `args` is not a list")]
    ArgsNotAList,
    #[error("its `command` holds arguments; move them to `args`")]
    ArgumentsInCommand,
    #[error("it has neither `command` nor `url`")]
    NoServer,
    #[error("it has `args`, and no `command`")]
    ArgsWithoutCommand,
    #[error("its server is declared in the policy, so there is no command to put back")]
    Declared,
    #[error("its `type` is {0}, and only \"http\" can be wrapped")]
    NotHttp(Value),
    #[error("it logs in with `{0}`; make that a `[credentials]` entry of the policy, and remove it here")]
    HasLogin(&'static str),
    #[error("{}", .0.what)]
    Url(UserError),
}

type Decide<'a> = &'a mut dyn FnMut(&str, &Value, &mut Rewritten) -> Result<Option<Change>, EntryError>;

/// The names under which servers are guarded, each with its key in the file. Pins go by the name, so
/// two servers must not share one.
#[derive(Default)]
struct Names(BTreeMap<String, String>);

impl Names {
    fn reserve(&mut self, key: &str, words: &[Value]) {
        let own = Vec::from_iter(words.iter().filter_map(Value::as_str).take_while(|word| *word != "--"));
        let apart = own.windows(2).find(|pair| pair[0] == "--name").map(|pair| pair[1]);
        let name = apart.or_else(|| own.iter().find_map(|word| word.strip_prefix("--name=")));
        self.0.extend(name.map(|name| (name.trim().to_lowercase(), key.to_owned())));
    }

    fn assign(&mut self, key: &str) -> String {
        let plain = key.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c), "-");
        let plain = Some(plain.trim_matches('-')).filter(|plain| !plain.is_empty()).unwrap_or("server");
        let (mut name, mut number) = (plain.to_owned(), 1);
        while policy::server_name(&name).is_err() || *self.0.entry(name.clone()).or_insert_with(|| key.into()) != key {
            number += 1;
            name = format!("{plain:.80}-{number}");
        }
        name
    }
}

/// `program` is what the agent must start to get doorward. `declared` are the policy's `[servers]`.
pub fn wrap(text: &str, program: &str, declared: &BTreeSet<String>) -> Result<Rewritten, UserError> {
    let mut names = Names::default();
    rewrite(text, &mut |key, entry, _| {
        guard_arguments(entry).inspect(|words| names.reserve(key, words));
        Ok(None)
    })?;
    rewrite(text, &mut |key, entry, rewritten| {
        if guard_arguments(entry).is_some() {
            return Ok(None);
        }
        let name = names.assign(key);
        let (change, mut notes) = wrap_entry(key, entry, program, &name)?;
        notes.extend((name != key.to_lowercase()).then(|| format!("rules, pins and the record call {key} `{name}`")));
        notes.extend(declared.contains(&name).then(|| {
            format!(
                "the policy declares a server `{name}` too. Within a run that one is started in place of {key}, and \
                 elsewhere neither is\n    hint: end its `args` after the name, or give it another `--name`"
            )
        }));
        rewritten.notes.extend(notes);
        Ok(Some(change))
    })
}

/// The change that wraps an entry, with notes for its owner.
fn wrap_entry(key: &str, entry: &Value, program: &str, name: &str) -> Result<(Change, Vec<String>), EntryError> {
    let start = |last: [&str; 2]| Vec::from_iter(["mcp", "--name", name].into_iter().chain(last).map(String::from));
    let command = program.to_owned();
    if is_given(&entry["command"]) {
        let own = entry["command"].as_str().ok_or(EntryError::CommandNotAText)?;
        if !(entry["args"].is_null() || entry["args"].is_array()) {
            return Err(EntryError::ArgsNotAList);
        }
        if own.contains(' ') && !own.starts_with(['/', '$']) {
            return Err(EntryError::ArgumentsInCommand);
        }
        let variables = Vec::from_iter(entry["env"].as_object().into_iter().flat_map(|env| env.keys().cloned()));
        let notes = Vec::from_iter((!variables.is_empty()).then(|| {
            format!(
                "of {key}'s variables ({}), a secret one needs a `[credentials]` entry or `env.pass`",
                variables.join(", ")
            )
        }));
        return Ok((Change::Prefix { command, words: start(["--", own]) }, notes));
    }
    let url = entry["url"].as_str().ok_or(EntryError::NoServer)?;
    if is_given(&entry["args"]) {
        return Err(EntryError::ArgsWithoutCommand);
    }
    if !entry["type"].is_null() && entry["type"] != "http" {
        return Err(EntryError::NotHttp(entry["type"].clone()));
    }
    let logins =
        ["headers", "http_headers", "env_http_headers", "bearer_token_env_var", "bearer_token", "oauth", "auth"];
    if let Some(login) = logins.iter().find(|key| is_given(&entry[**key])) {
        return Err(EntryError::HasLogin(login));
    }
    if !url.contains("${") {
        policy::server_url(url).map_err(EntryError::Url)?;
    }
    Ok((Change::FromUrl { command, words: start(["--url", url]) }, Vec::new()))
}

/// Editors of settings write null or something empty for what is not set.
fn is_given(value: &Value) -> bool {
    ![json!(null), json!(""), json!([]), json!({})].contains(value)
}

pub fn unwrap(text: &str) -> Result<Rewritten, UserError> {
    rewrite(text, &mut |_, entry, _| {
        let Some(words) = guard_arguments(entry) else { return Ok(None) };
        let after = |mark: &str| {
            let place = words.iter().position(|word| word == mark)? + 1;
            Some((place, words.get(place)?.as_str()?.to_owned()))
        };
        match (after("--"), after("--url")) {
            (Some((place, command)), _) => Ok(Some(Change::Strip { command, count: place + 1 })),
            (None, Some((_, url))) => Ok(Some(Change::ToUrl(url))),
            (None, None) => Err(EntryError::Declared),
        }
    })
}

/// The arguments of an entry that starts the guard.
fn guard_arguments(entry: &Value) -> Option<&Vec<Value>> {
    let is_doorward = entry["command"].as_str()?.rsplit('/').next()?.starts_with("doorward");
    entry["args"].as_array().filter(|words| is_doorward && words.first().is_some_and(|word| word == "mcp"))
}

fn rewrite(text: &str, decide: Decide<'_>) -> Result<Rewritten, UserError> {
    let hint = "name the MCP settings of Claude Code, Claude Desktop, Cursor, VS Code or Codex, such as .mcp.json";
    let (mut rewritten, mut servers) = (Rewritten::default(), 0);
    let mut change = |key: &str, entry: &Value| {
        servers += 1;
        match decide(key, entry, &mut rewritten) {
            Ok(change) => change.inspect(|_| rewritten.changed.push(key.into())),
            Err(why) => {
                rewritten.left.push(format!("{key} is left as it is: {why}"));
                None
            }
        }
    };
    let body = text.trim_start_matches('\u{feff}');
    let is_json = body.trim_start().starts_with(['{', '/']);
    let written = if is_json { json_file::rewrite(body, &mut change) } else { toml_file::rewrite(body, &mut change) };
    let written = written.map_err(|why| UserError::new(format!("it does not parse: {why}"), hint))?;
    if servers == 0 {
        return Err(UserError::new("it names no MCP server", hint));
    }
    Ok(Rewritten { text: format!("{}{written}", &text[..text.len() - body.len()]), ..rewritten })
}
