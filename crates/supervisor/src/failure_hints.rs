//! What may have stood in a command's way without passing the door, each with what to type.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use config::files::read_text;
use config::{AgentCommand, OwnListener, RunScope};
use enforce::Enforcer;
use rustix::fs::{Access, access};
use sandbox::{Exit, ExitReport, Rung};
use workspace::Walls;

use crate::Options;
use crate::command_words::{Mentions, words};

const MAX_NAMED: usize = 5;
const MAX_COMMAND: usize = 60;

const WRITERS: &[&str] = &["touch", "mkdir", "cp", "mv", "rm", "ln", "tee", "install", "rsync", "truncate"];
const BROWSERS: &[&str] = &["chromium", "chromium-browser", "chrome", "google-chrome", "electron", "puppeteer"];
const SANDBOXES: &[&str] = &["bwrap", "unshare", "podman", "buildah", "flatpak", "nsjail", "srt"];

/// A run whose command has ended by itself.
pub(crate) struct Obstacles<'a> {
    pub options: &'a Options,
    pub walls: &'a Walls,
    pub enforcer: &'a Enforcer,
    pub rung: Rung,
    /// The variables that look secret, and so stayed outside.
    pub withheld: &'a BTreeSet<String>,
}

fn listed(names: &[String]) -> String {
    let more = (names.len() > MAX_NAMED).then(|| format!("and {} more", names.len() - MAX_NAMED));
    Vec::from_iter(names.iter().take(MAX_NAMED).cloned().chain(more)).join(", ")
}

/// What to say of the processes that were still running when the command ended.
pub(crate) fn killed_processes(report: &ExitReport, enforcer: &Enforcer) -> Option<String> {
    let scanner = enforcer.generation().scanner();
    let shown = |line: &String| {
        let line = record::inert(&scanner.masked(line));
        // The program's folder would crowd out its arguments.
        let line = &line[line.split(' ').next().and_then(|program| program.rfind('/')).map_or(0, |slash| slash + 1)..];
        let kept = &line[..line.floor_char_boundary(MAX_COMMAND)];
        format!("`{kept}{}`", if kept.len() < line.len() { "…" } else { "" })
    };
    (!report.killed.is_empty()).then(|| {
        format!(
            "killed what was still running when the command ended: {}\n    \
             hint: a run ends with its command, so keep its work in the foreground; to detach it, put the whole run in tmux",
            listed(&Vec::from_iter(report.killed.iter().map(shown)))
        )
    })
}

impl Obstacles<'_> {
    /// Leaves them for the summary. The record gets only what is known to have happened.
    pub(crate) fn note(&self, exit: Exit, report: &ExitReport) {
        let log = &self.enforcer.log;
        let ports = self.closed_ports(&report.refused_ports);
        killed_processes(report, self.enforcer).iter().chain(&ports).for_each(|text| log.notify(text));
        if self.options.quiet || self.rung == Rung::None {
            return;
        }
        // Not if it was interrupted: by SIGHUP, SIGINT, SIGKILL, SIGPIPE or SIGTERM.
        let has_failed = ![0, 129, 130, 137, 141, 143].contains(&exit.status());
        let mut guesses = Vec::from_iter(self.agents_own_sandbox());
        if has_failed || !self.withheld.is_empty() {
            let mentions = Mentions::of(&self.options.command, &self.walls.run_scope.places.working);
            if has_failed {
                guesses.extend(self.nested_sandbox(&mentions).into_iter().chain(self.refused_write(&mentions)));
            }
            let is_explained = !(guesses.is_empty() && ports.is_empty() && log.summary().refusals.is_empty());
            guesses.extend(self.withheld_variables(&mentions, has_failed && !is_explained));
        }
        let scanner = self.enforcer.generation().scanner();
        guesses.iter().for_each(|text| log.remember(&scanner.masked(text)));
    }

    /// Only those at which the machine has a server: a script that waits for its own is refused too.
    fn closed_ports(&self, refused: &BTreeSet<u16>) -> Vec<String> {
        if refused.is_empty() {
            return Vec::new();
        }
        let joined = proxy::joined_ports(&self.enforcer.generation().policy).unwrap_or_default();
        let is_doorwards = |port: u16| {
            joined.keys().any(|address| address.port() == port)
                || self.options.publish.iter().any(|published| published.machine == port)
                || OwnListener::is_on(&self.walls.run_scope.places.state, port)
        };
        let servers = BTreeSet::from_iter(sandbox::local_servers());
        let closed = refused.intersection(&servers).filter(|port| !is_doorwards(**port)).take(MAX_NAMED);
        let text = |port| {
            format!(
                "the run found nobody at localhost:{port}, since it has a localhost of its own\n    \
                 hint: for this machine's server there, start it with `--allow localhost:{port}`"
            )
        };
        closed.map(text).collect()
    }

    fn refused_write(&self, mentions: &Mentions) -> Option<String> {
        let RunScope { places, .. } = &self.walls.run_scope;
        let names = mentions.names();
        let has_writer = WRITERS.iter().any(|writer| names.contains(writer));
        let redirected = BTreeSet::from_iter(mentions.text.split('>').skip(1).filter_map(|rest| words(rest).next()));
        let own_tmp = (self.rung == Rung::Netns).then_some(Path::new("/tmp"));
        let is_open = |path: &Path| {
            let mut own = places.home.as_deref().into_iter().chain(own_tmp).chain(["/dev", "/proc"].map(Path::new));
            own.any(|folder| path.starts_with(folder)) || self.walls.run_scope.can_write(path)
        };
        let folder_to_grant = |word: &str| {
            let path = config::paths::resolve(&places.working.join(word)).target;
            let folder = path.ancestors().find(|folder| folder.is_dir())?.to_owned();
            let is_program = path.is_file() && access(&path, Access::EXEC_OK).is_ok();
            let is_meant = redirected.contains(word) || !path.exists() || (has_writer && !is_program);
            let works_outside = folder.parent().is_some() && access(&folder, Access::WRITE_OK).is_ok();
            (is_meant && works_outside && !is_open(&path)).then_some(folder)
        };
        let paths = words(&mentions.text).filter(|word| word.starts_with('/') || word.starts_with("../"));
        let folder: PathBuf = paths.take(256).find_map(folder_to_grant)?;
        let shown = folder.display().to_string();
        let hint = match folder == Path::new("/tmp") {
            true => "have it use $TMPDIR".into(),
            false => format!("start it with `--write {}`", shlex::try_quote(&shown).ok()?),
        };
        Some(format!("the command names a path in {shown}, which the run cannot write\n    hint: if it must, {hint}"))
    }

    /// Those that the command names. With `or_all`, every one if it names none.
    fn withheld_variables(&self, mentions: &Mentions, or_all: bool) -> Option<String> {
        let named = Vec::from_iter(self.withheld.iter().filter(|name| mentions.has_variable(name)).cloned());
        let (names, example) = match named.first().cloned() {
            Some(first) => (named, first),
            None if or_all && !self.withheld.is_empty() => (self.withheld.iter().cloned().collect(), "NAME".into()),
            None => return None,
        };
        Some(format!(
            "kept out of the run, for looking secret: {}\n    \
             hint: if the command needs one, start it with `-e {example}`, or make it a credential",
            listed(&names)
        ))
    }

    fn nested_sandbox(&self, mentions: &Mentions) -> Option<String> {
        let names = mentions.names();
        let browser = BROWSERS.iter().find(|name| names.contains(*name) && !names.contains("--no-sandbox"));
        match (browser, SANDBOXES.iter().find(|name| names.contains(*name))) {
            (Some(browser), _) => self.no_nesting(browser, "start it with `--no-sandbox`"),
            (_, program) => self.no_nesting(program?, "do without it"),
        }
    }

    /// Claude Code goes on when its sandbox fails, so its settings are asked and not its status.
    fn agents_own_sandbox(&self) -> Option<String> {
        AgentCommand::find(&self.options.command).filter(|agent| agent.bundle == "claude")?;
        let places = &self.walls.run_scope.places;
        let files =
            [".claude/settings.local.json", ".claude/settings.json", "${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json"];
        let is_on = |file| {
            let settings: serde_json::Value = serde_json::from_str(&read_text(&places.path(file).ok()?)?).ok()?;
            settings["sandbox"]["enabled"].as_bool()
        };
        files.into_iter().find_map(is_on)?.then(|| self.no_nesting("claude", "turn `sandbox.enabled` off"))?
    }

    fn no_nesting(&self, program: &str, or_else: &str) -> Option<String> {
        let hint = match self.rung {
            Rung::Netns if self.walls.nested_sandboxes => return None,
            Rung::Netns => format!("put `files.nested_sandboxes = true` in the policy, or {or_else}"),
            rung => format!("`files.nested_sandboxes` does not help on the {} rung, so {or_else}", rung.name()),
        };
        Some(format!("{program} makes a sandbox of its own, which this run cannot\n    hint: {hint}"))
    }
}
