//! What a server that is a command needs in its sandbox, by what its entry says: a registry, variables, hosts and files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use config::Places;
use config::files::read_text;
use config::paths::resolve;
use policy::{Host, List, OWN_SECRETS, Rule};
use serde_json::Value;

use super::change::{EntryError, GuardFlags};
use super::values::{is_secret, pairs, secret_variables_in, texts};
use crate::lending::host_of;

/// Their arguments name the program that matters.
const SHELLS: &[&str] = &["bash", "dash", "env", "fish", "mise", "nice", "sh", "timeout", "zsh"];
const BUNDLES: &[(&str, &[&str])] = &[
    ("npm", &["bun", "bunx", "deno", "npm", "npx", "pnpm", "pnpx", "yarn"]),
    ("pypi", &["pipx", "uv", "uvx"]),
    ("cargo", &["cargo"]),
    ("go", &["go"]),
];
const UNCONFINABLE: &[(&str, &[&str])] = &[
    ("starts a container", &["docker", "docker-compose", "nerdctl", "podman"]),
    ("starts a Windows program", &["cmd", "powershell", "wsl"]),
    ("logs in as a user", &["ssh", "sudo"]),
];
/// Parts of the names of packages that drive a browser.
const BROWSERS: &[&str] = &["browsermcp", "chrome-devtools", "playwright", "puppeteer"];
const PORTS: &[(&str, u16)] = &[("mongodb", 27017), ("mysql", 3306), ("postgres", 5432), ("redis", 6379)];
/// A variable with such a name holds a URL that the server does not call.
const NOT_CALLED: &[&str] = &["CALLBACK", "ORIGIN", "PROXY", "REDIRECT"];
const SCRIPTS: &[&str] = &["cjs", "jar", "js", "mjs", "php", "py", "rb", "sh", "ts"];
/// A folder with one of these is a program's whole installation.
const PACKAGE_FILES: &[&str] = &["package.json", "pyproject.toml", "pyvenv.cfg", "requirements.txt"];
/// A script in one of these has nothing to do with the files beside it.
const PERSONAL_FOLDERS: &[&str] = &["Desktop", "Documents", "Downloads", ".local"];
/// Beside the user's home, the places of which a run sees nothing by default.
const CLOSED: &[&str] = &["/Users", "/Volumes", "/home", "/media", "/mnt", "/root", "/tmp", "/var/tmp"];

pub(super) struct Local<'a> {
    pub key: &'a str,
    pub entry: &'a Value,
    pub places: &'a Places,
    /// The file lies in the project, so the server starts there.
    pub is_of_project: bool,
}

impl<'a> Local<'a> {
    /// The command and its arguments, with a shell's script taken apart.
    pub(super) fn words(&self) -> Vec<&'a str> {
        let words = self.entry["command"].as_str().into_iter().chain(texts(&self.entry["args"]));
        match self.starts_a_shell() {
            true => words.flat_map(|word| word.split([' ', '\n', ';', '&', '|', '"', '\''])).collect(),
            false => words.collect(),
        }
    }

    fn starts_a_shell(&self) -> bool {
        SHELLS.contains(&file_name(self.entry["command"].as_str().unwrap_or_default()))
    }

    pub(super) fn flags(&self) -> Result<GuardFlags, EntryError> {
        let (key, words, mut flags) = (self.key, self.words(), GuardFlags::default());
        let programs = Vec::from_iter(
            words.iter().take(if self.starts_a_shell() { usize::MAX } else { 1 }).map(|it| file_name(it)),
        );
        let is_started =
            |names: &[&str]| programs.iter().any(|program| names.contains(&program.trim_end_matches(".exe")));
        if let Some((what, _)) = UNCONFINABLE.iter().find(|(_, names)| is_started(names)) {
            return Err(EntryError::Unconfinable(what));
        }
        let mut packages =
            words.iter().filter(|word| !word.starts_with(['/', '.', '~', '$', '-']) && !word.contains("://"));
        if packages.any(|word| BROWSERS.iter().any(|part| word.contains(part))) {
            return Err(EntryError::Unconfinable("drives your browser"));
        }
        for (bundle, _) in BUNDLES.iter().filter(|(_, names)| is_started(names)) {
            flags.add("--use", bundle);
            flags.notes.push(format!("{key} may download with the bundle `{bundle}`"));
        }
        let variables = self.variables(&mut flags);
        self.add_variables(&variables, &words, &mut flags);
        let called =
            variables.iter().filter(|(name, _)| !NOT_CALLED.iter().any(|part| name.to_uppercase().contains(part)));
        let values = Vec::from_iter(words.iter().copied().chain(called.map(|(_, value)| &**value)));
        for (flag, rule) in values.iter().filter_map(|value| rule_for(value)) {
            if flags.add(flag, &rule) {
                flags.notes.push(format!("{key} may reach {rule}, which its entry names"));
            }
        }
        self.add_paths(&values, &mut flags);
        Ok(flags)
    }

    /// The names and values that the entry gives its server.
    fn variables(&self, flags: &mut GuardFlags) -> Vec<(String, String)> {
        let named = self.entry["envFile"].as_str();
        let file = named.and_then(|file| read_text(&self.locate(file)?));
        flags.notes.extend(named.filter(|_| file.is_none()).map(|file| {
            format!(
                "{file} cannot be read, so {} gets no secret from it\n    hint: add `--env NAME` for each",
                self.key
            )
        }));
        let lines = file.iter().flat_map(|text| text.lines()).filter(|line| !line.trim_start().starts_with('#'));
        let in_file = lines.filter_map(|line| line.trim().trim_start_matches("export ").split_once('='));
        let in_file = in_file.map(|(name, value)| (name.trim(), value.trim().trim_matches(['"', '\''])));
        // Codex hands these on from its own environment.
        let handed_on = texts(&self.entry["env_vars"]).map(|name| (name, "$"));
        pairs(&self.entry["env"])
            .chain(in_file)
            .chain(handed_on)
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    fn add_variables(&self, variables: &[(String, String)], words: &[&str], flags: &mut GuardFlags) {
        let in_arguments = Vec::from_iter(words.iter().flat_map(|word| secret_variables_in(word)));
        // The key may then be for another host than the usual one, as of a company's own GitHub.
        let is_address = |name: &str| ["URL", "HOST", "ENDPOINT", "BASE"].iter().any(|part| name.ends_with(part));
        let has_own_host = variables.iter().any(|(name, _)| is_address(name))
            || words.iter().any(|word| word.contains("://") || (word.starts_with("--") && word.contains("host")));
        let is_alone = |host| variables.iter().filter(|(name, _)| host_of(name) == Some(host)).count() == 1;
        // What a `$` stands for is not known yet.
        let wanted = variables.iter().filter(|(name, value)| is_secret(name, value) || value.contains('$'));
        let mut passed = Vec::new();
        for (name, value) in
            wanted.map(|(name, value)| (&**name, &**value)).chain(in_arguments.iter().map(|name| (*name, "$")))
        {
            match host_of(name).filter(|host| is_alone(*host) && !has_own_host && !in_arguments.contains(&name)) {
                _ if OWN_SECRETS.contains(&name) || name.to_lowercase().ends_with("_proxy") || name.contains('=') => {}
                Some(host) => {
                    flags.add("--lend", name);
                    flags.notes.push(format!(
                        "{} may reach {host}; {name} stays outside, and is added on the way there",
                        self.key
                    ));
                }
                None => passed.extend((flags.add("--env", name) && is_secret(name, value)).then_some(name)),
            }
        }
        if !passed.is_empty() {
            flags.notes.push(format!(
                "{} gets {} as it is\n    hint: for the host that it is for, add `--allow HOST` before the `--` in its `args`",
                self.key,
                passed.join(", ")
            ));
        }
    }

    /// `None` for what the client alone can fill in.
    fn locate(&self, written: &str) -> Option<PathBuf> {
        let after = |starts: &[&str]| {
            starts.iter().find_map(|start| written.strip_prefix(start)).map(|it| it.trim_start_matches('/'))
        };
        let project = Some(&self.places.project).filter(|_| self.is_of_project);
        let path = if let Some(rest) = after(&["~", "$HOME", "${HOME}", "${env:HOME}", "${userHome}"]) {
            self.places.home.as_ref()?.join(rest)
        } else if let Some(rest) = after(&["${workspaceFolder}", "${workspaceRoot}", "${CLAUDE_PROJECT_DIR}", "${PWD}"])
        {
            project?.join(rest)
        } else if written.starts_with('/') {
            written.into()
        } else {
            project.filter(|_| self.entry["cwd"].is_null())?.join(written)
        };
        Some(path).filter(|path| !path.to_string_lossy().contains('$'))
    }

    fn add_paths(&self, values: &[&str], flags: &mut GuardFlags) {
        let (home, key) = (self.places.home.as_deref(), self.key);
        let is_closed = |path: &PathBuf| {
            (home.into_iter().chain(CLOSED.iter().map(Path::new)).any(|closed| path.starts_with(closed)))
                && !(self.is_of_project && path.starts_with(&self.places.project))
        };
        let written =
            values.iter().flat_map(|value| value.rsplit('=').next().unwrap_or(value).split([':', ',']).chain([*value]));
        let located = BTreeSet::from_iter(written.filter(|word| !word.is_empty()).filter_map(|word| self.locate(word)));
        for file in located.iter().filter(|path| is_closed(path) && !path.exists()) {
            let Some(folder) = file.parent().filter(|it| it.is_dir()).map(|it| self.places.shown(it)) else { continue };
            let hint = format!("to keep it among your files, add `--write {folder}` before the `--` in its `args`");
            flags.notes.push(format!("{key} cannot make your {}\n    hint: {hint}", self.places.shown(file)));
        }
        let located = located.into_iter();
        let named = Vec::from_iter(located.filter(|path| path.exists()).flat_map(|path| {
            // A link and its target are both needed, as with a virtual environment's Python.
            let folder = path.parent().zip(path.file_name()).map(|(folder, name)| resolve(folder).target.join(name));
            folder.into_iter().chain([resolve(&path).target])
        }));
        let mut needed = Vec::from_iter(named.into_iter().filter(is_closed).map(|path| self.installation_of(path)));
        // As `HOME` and `TMPDIR` name them. The server has its own of each.
        let is_whole = |path: &mut PathBuf| home.into_iter().chain(CLOSED.iter().map(Path::new)).any(|it| it == path);
        for path in Vec::from_iter(needed.extract_if(.., is_whole)) {
            let shown = self.places.shown(&path);
            let hint = format!("if it needs all of yours, add `--show {shown}` before the `--` in its `args`");
            flags.notes.push(format!("{key} names {shown}, which stays closed to it\n    hint: {hint}"));
        }
        needed.sort();
        needed.dedup_by(|inner, outer| inner.starts_with(outer));
        let (there, absent) = self.places.of_secrets();
        let secrets = Vec::from_iter(there.iter().chain(&absent).map(|secret| resolve(secret).target));
        for path in needed {
            let is_secret = secrets.iter().any(|secret| path.starts_with(secret));
            let shown = match home.and_then(|home| path.strip_prefix(home).ok()) {
                Some(below) => Path::new("~").join(below).components().collect(),
                None => path,
            };
            let shown = shown.display();
            if is_secret {
                let hint = format!("if it needs that, add `--show {shown}` before the `--` in its `args`");
                flags.notes.push(format!("{key} cannot read {shown}, which is a well-known secret\n    hint: {hint}"));
                continue;
            }
            flags.add("--show", &shown.to_string());
            flags.notes.push(format!(
                "{key} may read {shown}; to let it write there, change `--show` to `--write` in its `args`"
            ));
        }
    }

    /// A program needs its libraries and its neighbours too.
    fn installation_of(&self, file: PathBuf) -> PathBuf {
        let is_script = file.extension().is_some_and(|ending| SCRIPTS.iter().any(|known| ending == *known));
        let Some(folder) = file.parent().filter(|folder| file.is_file() && (is_script || folder.ends_with("bin")))
        else {
            return file;
        };
        let is_its_own = |folder: &&Path| {
            let home = self.places.home.as_deref().unwrap_or(Path::new("/"));
            !home.starts_with(folder)
                && !PERSONAL_FOLDERS.iter().any(|name| home.join(name) == *folder)
                && !CLOSED.iter().any(|closed| Path::new(closed).starts_with(folder))
        };
        let is_whole = |folder: &&Path| {
            let has_libraries = file.parent() == Some(&folder.join("bin")) && folder.join("lib").is_dir();
            !folder.iter().any(|part| part == "node_modules")
                && (has_libraries
                    || folder.join("node_modules").is_dir()
                    || PACKAGE_FILES.iter().any(|name| folder.join(name).exists()))
        };
        let own = || folder.ancestors().take_while(is_its_own);
        own().find(is_whole).or_else(|| own().next()).unwrap_or(&file).to_owned()
    }
}

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// The flag and the rule that allow the host of a URL in `text`.
fn rule_for(text: &str) -> Option<(&'static str, String)> {
    let (scheme, rest) = text.split_once("://")?;
    let (host, port) = Host::with_optional_port(rest.split(['/', '?', '#']).next()?.rsplit('@').next()?).ok()?;
    let usual = PORTS.iter().find(|(name, _)| scheme.contains(name)).map(|(_, port)| *port);
    let rule = match port.or(usual) {
        Some(port) => host.with_port(port),
        None if ["http", "https", "ws", "wss"].iter().any(|web| scheme.ends_with(web)) => {
            if host.is_loopback() {
                host.with_port(if scheme.ends_with("ps") { 443 } else { 80 })
            } else {
                host.to_string()
            }
        }
        None => return None,
    };
    let is_private = match &host {
        _ if host.is_loopback() => false,
        Host::Address(_) => true,
        Host::Name(name) => {
            name.as_str().rsplit_once('.').is_none_or(|(_, last)| ["internal", "lan", "local"].contains(&last))
        }
    };
    let (flag, list) = if is_private { ("--allow-private", List::AllowPrivate) } else { ("--allow", List::Allow) };
    Rule::parse(&rule, list, &mut Vec::new()).ok().map(|_| (flag, rule))
}
