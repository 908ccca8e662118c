//! Decides what becomes of each server's entry, in either format.

use std::collections::{BTreeMap, BTreeSet};

use config::Places;
use policy::UserError;
use serde_json::Value;

use super::change::{Change, EntryError, GuardFlags, NeedsSignIn};
use super::local::Local;
use super::remote::{self, Probe, Probed};
use super::values::is_given;
use super::{json_file, toml_file};

#[derive(Debug, Default)]
pub struct Rewritten {
    pub text: String,
    /// The names of the servers that were changed.
    pub changed: Vec<String>,
    /// The servers that could not be, each with why.
    pub left: Vec<String>,
    pub notes: Vec<String>,
    pub sign_ins: Vec<NeedsSignIn>,
}

/// What `wrap` must know beside the file's text.
pub struct Wrapping<'a> {
    /// What the agent must start to get doorward.
    pub program: &'a str,
    /// The policy's `[servers]`.
    pub declared: BTreeSet<String>,
    pub places: &'a Places,
    /// The file lies in the project, so its servers start there.
    pub is_of_project: bool,
    pub probe: Probe<'a>,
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

pub fn wrap(text: &str, wrapping: &mut Wrapping<'_>) -> Result<Rewritten, UserError> {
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
        let (change, GuardFlags { mut notes, sign_in, .. }) = wrap_entry((key, entry, is_toml(text)), &name, wrapping)?;
        rewritten.sign_ins.extend(sign_in.map(|it| NeedsSignIn { name: name.clone(), ..it }));
        notes.extend((name != key.to_lowercase()).then(|| format!("rules, pins and the record call {key} `{name}`")));
        notes.extend(wrapping.declared.contains(&name).then(|| {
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
fn wrap_entry(
    (key, entry, is_toml): (&str, &Value, bool),
    name: &str,
    wrapping: &mut Wrapping<'_>,
) -> Result<(Change, GuardFlags), EntryError> {
    let (program, mut notes) = (wrapping.program, GuardFlags::default());
    let mut start = |flags: GuardFlags, last: [&str; 2]| {
        // Inside a run, a grant would take all else away, or be refused.
        let grants =
            flags.words.iter().any(|word| ["--use", "--allow", "--allow-private", "--show"].contains(&&**word));
        let first = ["mcp", "--name", name].into_iter().chain(grants.then_some("--inherit")).map(String::from);
        let words = Vec::from_iter(first.chain(flags.words.iter().cloned()).chain(last.map(String::from)));
        notes = flags;
        (program.to_owned(), words)
    };
    if !is_given(&entry["command"]) {
        let change = remote::wrap((key, entry, is_toml), wrapping.probe, |flags, url| start(flags, ["--url", url]))?;
        return Ok((change, notes));
    }
    let own = entry["command"].as_str().ok_or(EntryError::Shape("command", "a text"))?;
    if !(entry["args"].is_null() || entry["args"].is_array()) {
        return Err(EntryError::Shape("args", "a list"));
    }
    if own.contains(' ') && !own.starts_with(['/', '$']) {
        return Err(EntryError::ArgumentsInCommand);
    }
    let local = Local { key, entry, places: wrapping.places, is_of_project: wrapping.is_of_project };
    // This bridge to a URL signs in with a browser, unless it is given a key.
    let words = local.words();
    let is_bridge = words.iter().any(|word| word.starts_with("mcp-remote")) && !words.contains(&"--header");
    let mut urls = words.iter().filter(|word| is_bridge && policy::server_url(word).is_ok());
    if urls.next().is_some_and(|url| matches!((wrapping.probe)(url, &[]), Probed::Answered(Some(401)))) {
        return Err(EntryError::AsksForSignIn);
    }
    let (command, words) = start(local.flags()?, ["--", own]);
    Ok((Change::Prefix { command, words }, notes))
}

pub fn unwrap(text: &str) -> Result<Rewritten, UserError> {
    rewrite(text, &mut |_, entry, _| {
        let Some(words) = guard_arguments(entry) else { return Ok(None) };
        let command = words.iter().position(|word| word == "--").and_then(|mark| {
            Some(Change::Strip { command: words.get(mark + 1)?.as_str()?.to_owned(), count: mark + 2 })
        });
        command.or_else(|| remote::unwrap(entry, is_toml(text))).map(Some).ok_or(EntryError::Declared)
    })
}

fn is_toml(text: &str) -> bool {
    !text.trim_start_matches('\u{feff}').trim_start().starts_with(['{', '/'])
}

/// The arguments of an entry that starts the guard.
fn guard_arguments(entry: &Value) -> Option<&Vec<Value>> {
    let is_doorward = entry["command"].as_str()?.rsplit('/').next()?.starts_with("doorward");
    entry["args"].as_array().filter(|words| is_doorward && words.first().is_some_and(|word| word == "mcp"))
}

fn rewrite(text: &str, decide: Decide<'_>) -> Result<Rewritten, UserError> {
    let hint =
        "name the MCP settings of Claude Code, Claude Desktop, Cursor, VS Code, Codex or Gemini CLI, such as .mcp.json";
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
    let written =
        if is_toml(text) { toml_file::rewrite(body, &mut change) } else { json_file::rewrite(body, &mut change) };
    let written = written.map_err(|why| UserError::new(format!("it does not parse: {why}"), hint))?;
    if servers == 0 {
        return Err(UserError::new("it names no MCP server", hint));
    }
    Ok(Rewritten { text: format!("{}{written}", &text[..text.len() - body.len()]), ..rewritten })
}
