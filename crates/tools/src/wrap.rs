//! Rewrites an agent's MCP settings so that its servers go through the guard, and back. Comments,
//! layout and every other setting stay as they are.

use std::collections::{BTreeMap, BTreeSet};

use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstRootNode};
use policy::Mistake;
use serde_json::{Value, json};
use toml_edit::{DocumentMut, TableLike};

#[derive(Debug, Default)]
pub struct Rewritten {
    pub text: String,
    /// The names of the servers that were changed.
    pub changed: Vec<String>,
    /// The servers that could not be, each with why.
    pub left: Vec<String>,
    pub notes: Vec<String>,
}

/// What becomes of one server's entry.
enum Change {
    /// These words go before its arguments.
    Prefix {
        command: String,
        words: Vec<String>,
    },
    /// So many words leave the front of its arguments.
    Strip {
        command: String,
        count: usize,
    },
    FromUrl {
        command: String,
        words: Vec<String>,
    },
    ToUrl(String),
}

type Decide<'a> = &'a mut dyn FnMut(&str, &Value, &mut Rewritten) -> Result<Option<Change>, String>;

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

    fn give(&mut self, key: &str) -> String {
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
pub fn wrap(text: &str, program: &str, declared: &BTreeSet<String>) -> Result<Rewritten, Mistake> {
    let mut names = Names::default();
    rewrite(text, &mut |key, entry, _| {
        guards_words(entry).inspect(|words| names.reserve(key, words));
        Ok(None)
    })?;
    rewrite(text, &mut |key, entry, rewritten| {
        if guards_words(entry).is_some() {
            return Ok(None);
        }
        let name = names.give(key);
        let (change, mut notes) = guarded(key, entry, program, &name)?;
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

/// With what its owner should know of it.
fn guarded(key: &str, entry: &Value, program: &str, name: &str) -> Result<(Change, Vec<String>), String> {
    let start = |last: [&str; 2]| Vec::from_iter(["mcp", "--name", name].into_iter().chain(last).map(String::from));
    let command = program.to_owned();
    if is_given(&entry["command"]) {
        let own = entry["command"].as_str().ok_or("its `command` is not a text")?;
        if !(entry["args"].is_null() || entry["args"].is_array()) {
            return Err("its `args` is not a list".into());
        }
        if own.contains(' ') && !own.starts_with(['/', '$']) {
            return Err("its `command` holds arguments; move them to `args`".into());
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
    let url = entry["url"].as_str().ok_or("it has neither `command` nor `url`")?;
    if is_given(&entry["args"]) {
        return Err("it has `args`, and no `command`".into());
    }
    if !entry["type"].is_null() && entry["type"] != "http" {
        return Err(format!("its `type` is {}, and only \"http\" can be wrapped", entry["type"]));
    }
    let logins =
        ["headers", "http_headers", "env_http_headers", "bearer_token_env_var", "bearer_token", "oauth", "auth"];
    if let Some(login) = logins.iter().find(|key| is_given(&entry[**key])) {
        return Err(format!(
            "it logs in with `{login}`; make that a `[credentials]` entry of the policy, and remove it here"
        ));
    }
    if !url.contains("${") {
        policy::server_url(url).map_err(|mistake| mistake.what)?;
    }
    Ok((Change::FromUrl { command, words: start(["--url", url]) }, Vec::new()))
}

/// Editors of settings write null or something empty for what is not set.
fn is_given(value: &Value) -> bool {
    ![json!(null), json!(""), json!([]), json!({})].contains(value)
}

pub fn unwrap(text: &str) -> Result<Rewritten, Mistake> {
    rewrite(text, &mut |_, entry, _| {
        let Some(words) = guards_words(entry) else { return Ok(None) };
        let after = |mark: &str| {
            let place = words.iter().position(|word| word == mark)? + 1;
            Some((place, words.get(place)?.as_str()?.to_owned()))
        };
        match (after("--"), after("--url")) {
            (Some((place, command)), _) => Ok(Some(Change::Strip { command, count: place + 1 })),
            (None, Some((_, url))) => Ok(Some(Change::ToUrl(url))),
            (None, None) => Err("its server is declared in the policy, so there is no command to put back".into()),
        }
    })
}

/// The arguments of an entry that starts the guard.
fn guards_words(entry: &Value) -> Option<&Vec<Value>> {
    let is_doorward = entry["command"].as_str()?.rsplit('/').next()?.starts_with("doorward");
    entry["args"].as_array().filter(|words| is_doorward && words.first().is_some_and(|word| word == "mcp"))
}

fn rewrite(text: &str, decide: Decide<'_>) -> Result<Rewritten, Mistake> {
    let mend = "name the MCP settings of Claude Code, Claude Desktop, Cursor, VS Code or Codex, such as .mcp.json";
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
    let written = if is_json { in_json(body, &mut change) } else { in_toml(body, &mut change) };
    let written = written.map_err(|why| Mistake::new(format!("it does not parse: {why}"), mend))?;
    if servers == 0 {
        return Err(Mistake::new("it names no MCP server", mend));
    }
    Ok(Rewritten { text: format!("{}{written}", &text[..text.len() - body.len()]), ..rewritten })
}

fn in_json(text: &str, change: &mut dyn FnMut(&str, &Value) -> Option<Change>) -> Result<String, String> {
    let options = jsonc_parser::ParseOptions { allow_missing_commas: false, ..Default::default() };
    let root = CstRootNode::parse(text, &options).map_err(|error| error.to_string())?;
    let top = root.object_value().ok_or("it is not an object")?;
    let within = |object: CstObject| {
        object.properties().into_iter().filter_map(|it| Some((it.decoded_name()?, it.object_value()?)))
    };
    // A key may be repeated, and readers differ on which one counts.
    let under = |object: &CstObject, keys: &'static [&str]| {
        within(object.clone()).filter(move |(key, _)| keys.contains(&key.as_str())).map(|(_, inner)| inner)
    };
    let projects = under(&top, &["projects"]).flat_map(within).map(|(_, project)| project);
    let holders = Vec::from_iter([top.clone()].into_iter().chain(under(&top, &["mcp"])).chain(projects));
    for (key, entry) in holders.iter().flat_map(|holder| under(holder, &["mcpServers", "servers"])).flat_map(within) {
        let keys = Vec::from_iter(entry.properties().into_iter().filter_map(|field| field.decoded_name()));
        if let Some(twice) =
            ["command", "args", "url", "type"].iter().find(|it| keys.iter().filter(|key| key == it).count() > 1)
        {
            return Err(format!("the entry of {key} has `{twice}` twice"));
        }
        let value =
            jsonc_parser::parse_to_serde_value(&entry.to_string(), &options).map_err(|error| error.to_string())?;
        if let Some(change) = change(&key, &value) {
            change_json(&entry, change).ok_or_else(|| format!("the entry of {key} cannot be rewritten"))?;
        }
    }
    Ok(root.to_string())
}

fn change_json(entry: &CstObject, change: Change) -> Option<()> {
    let list = |words: Vec<String>| CstInputValue::Array(words.into_iter().map(CstInputValue::String).collect());
    let set = |key: &str, text: &str| entry.get(key).map(|field| field.set_value(CstInputValue::String(text.into())));
    let place_of = |key: &str| entry.get(key).map(|field| field.property_index());
    match change {
        Change::Prefix { command, words } => {
            set("command", &command)?;
            match (entry.array_value("args"), entry.get("args")) {
                (Some(own), _) => (words.into_iter().enumerate())
                    .for_each(|(place, word)| drop(own.insert(place, CstInputValue::String(word)))),
                (None, Some(null)) => null.set_value(list(words)),
                // Standing before `command` marks it as added.
                (None, None) => drop(entry.insert(place_of("command")?, "args", list(words))),
            }
        }
        Change::Strip { command, count } => {
            set("command", &command)?;
            let words = entry.array_value("args")?.elements();
            match words.len() == count && place_of("args")? + 1 == place_of("command")? {
                true => entry.get("args")?.remove(),
                false => words.into_iter().take(count).for_each(remove_word),
            }
        }
        Change::FromUrl { command, words } => {
            ["command", "args"].into_iter().filter_map(|key| entry.get(key)).for_each(|empty| empty.remove());
            entry.insert(place_of("url")?, "args", list(words));
            entry.get("url")?.replace_with("command", CstInputValue::String(command));
            set("type", "stdio");
        }
        Change::ToUrl(url) => {
            ["args", "url"].into_iter().filter_map(|key| entry.get(key)).for_each(|field| field.remove());
            entry.get("command")?.replace_with("url", CstInputValue::String(url));
            set("type", "http");
        }
    }
    Some(())
}

/// On one line, the library would leave the space after its comma behind.
fn remove_word(word: CstNode) {
    let after = word.trailing_comma().and_then(|comma| comma.next_sibling());
    after.into_iter().filter(CstNode::is_whitespace).for_each(CstNode::remove);
    word.remove();
}

fn in_toml(text: &str, change: &mut dyn FnMut(&str, &Value) -> Option<Change>) -> Result<String, String> {
    let values: Value = toml::from_str(text).map_err(|error| error.message().to_owned())?;
    let mut document: DocumentMut = text.parse().map_err(|error: toml_edit::TomlError| error.message().to_owned())?;
    let servers = document.get_mut("mcp_servers").and_then(|servers| servers.as_table_like_mut());
    for (key, entry) in servers.into_iter().flat_map(TableLike::iter_mut) {
        if let Some((entry, change)) =
            entry.as_table_like_mut().zip(change(key.get(), &values["mcp_servers"][key.get()]))
        {
            change_toml(entry, change);
        }
    }
    // The library writes every line's end as `\n`, and ends the last line.
    let mut written = document.to_string();
    if !text.ends_with('\n') && written.ends_with('\n') {
        written.pop();
    }
    Ok(if text.contains("\r\n") { written.replace("\r\n", "\n").replace('\n', "\r\n") } else { written })
}

fn change_toml(entry: &mut dyn TableLike, change: Change) {
    /// Gives the setting `from` the key `to` and a new text. It keeps its place and its comments.
    fn replace(entry: &mut dyn TableLike, from: &str, to: &str, text: &str) {
        let keys = Vec::from_iter(entry.iter().map(|(key, _)| key.to_owned()));
        for name in keys.iter().skip_while(|key| *key != from) {
            let Some((mut key, mut item)) = entry.key(name).cloned().zip(entry.remove(name)) else { continue };
            if let Some(old) = item.as_value_mut().filter(|_| name == from) {
                key = toml_edit::Key::new(to).with_leaf_decor(key.leaf_decor().clone());
                let decor = old.decor().clone();
                *old = text.into();
                *old.decor_mut() = decor;
            }
            entry.entry_format(&key).or_insert(item);
        }
    }
    let (command, words, count) = match change {
        Change::Prefix { command, words } => (command, words, 0),
        Change::Strip { command, count } => (command, Vec::new(), count),
        Change::FromUrl { command, words } => {
            entry.remove("command");
            entry.remove("args");
            replace(entry, "url", "command", &command);
            (command, words, 0)
        }
        Change::ToUrl(url) => {
            entry.remove("args");
            entry.remove("url");
            return replace(entry, "command", "url", &url);
        }
    };
    replace(entry, "command", "command", &command);
    let Some(own) = entry.entry("args").or_insert(toml_edit::value(toml_edit::Array::new())).as_array_mut() else {
        return;
    };
    (0..count.min(own.len())).for_each(|_| drop(own.remove(0)));
    words.into_iter().enumerate().for_each(|(place, word)| own.insert(place, word));
    if own.is_empty() {
        entry.remove("args");
    }
}
