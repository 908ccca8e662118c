//! What a trial works with: a lab, a user, and ways to act and to look. It starts no program but doorward.

pub(crate) mod agent;
pub(crate) mod isolation;
mod scenarios;
pub(crate) mod witness;

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use agent::{Agent, AgentAction};
use anyhow::{Context, Result, ensure};
use isolation::{Isolation, LevelCheck};
use policy::Reason;
use record::{Runs, plain};
use sandbox::{Kernel, Rung};
use serde_json::Value;

use crate::evidence::{Kind, Mark};
use crate::lab::wait_until;
use crate::programs::answer::Answer;
use crate::programs::probe::Action;
use crate::programs::tool_server::RECEIVED_LOG;
use crate::{Lab, LabUser};

/// The name of every run, and of the MCP server. It finds the newest.
pub(crate) const NAME: &str = "notes";
const WAIT_TIMEOUT: Duration = Duration::from_secs(15);

/// All of the caller's environment that enters a lab.
pub(crate) fn inherited_env() -> impl Iterator<Item = (String, String)> {
    let sabotage = sabotage::setting().map(|(name, value)| (name.into(), value.into()));
    Kernel::landlock_cap().map(|cap| (Kernel::ABI_CAP.into(), cap.to_string())).into_iter().chain(sabotage)
}

pub(crate) struct Harness {
    pub lab: Lab,
    pub user: LabUser,
    /// The refusal that the row is about.
    pub reason: Option<Reason>,
    /// How many files were made for processes.
    files: Cell<u32>,
    /// What was done since the last attempt, for the next one's description.
    since: RefCell<Vec<String>>,
    /// Of the run that was started last.
    pub isolation: RefCell<Option<Isolation>>,
}

impl Harness {
    pub(crate) fn new(lab: Lab, rung: Rung) -> Self {
        let mut user = LabUser::new();
        user.set("PATH", Lab::root().join("bin").to_string_lossy());
        user.env.extend(inherited_env());
        if rung == Rung::Seccomp {
            user.enter_container();
        }
        Self { lab, user, reason: None, files: Cell::new(0), since: RefCell::default(), isolation: RefCell::default() }
    }

    fn file(&self, number: u32, ending: &str) -> PathBuf {
        Lab::root().join(format!("harness/{number}.{ending}"))
    }

    fn new_file(&self, ending: &str, content: &str) -> PathBuf {
        self.files.update(|files| files + 1);
        self.user.write(&self.file(self.files.get(), ending).to_string_lossy(), content)
    }

    /// Writes a policy where no run can change it, and returns its path.
    pub(crate) fn policy(&self, text: &str) -> String {
        self.new_file("toml", text).display().to_string()
    }

    /// Replaces the policy of the run that was started last.
    pub(crate) fn edit_policy(&self, text: &str) -> Result<()> {
        self.note(format_args!("the policy became `{}`", one_line(text)));
        let mut policies = (1..=self.files.get()).map(|number| self.file(number, "toml")).filter(|it| it.exists());
        Ok(config::replace_file(&policies.next_back().context("no run has a policy")?, text.as_bytes())?)
    }

    /// Gives doorward's binary another name on the user's path.
    pub(crate) fn alias(&self, name: &str) -> Result<()> {
        Ok(std::os::unix::fs::symlink("doorward", Lab::root().join("bin").join(name))?)
    }

    pub(crate) fn note(&self, what: impl Display) {
        self.since.borrow_mut().push(what.to_string());
    }

    /// Runs doorward as the user, to its end.
    pub(crate) fn execute(&self, words: &[&str], input: &str) -> Result<Answer> {
        Ok(Answer::of(self.user.program("doorward").args(words), input)?)
    }

    /// The same for a step that must succeed. Returns what it prints.
    pub(crate) fn output(&self, words: &[&str]) -> Result<String> {
        let answer = self.execute(words, "")?;
        ensure!(answer.succeeded, "`doorward {}` gave {}", words.join(" "), answer.said);
        Ok(answer.text)
    }

    /// The same for a step that belongs in the description.
    pub(crate) fn command(&self, words: &[&str]) -> Result<()> {
        self.note(format_args!("`doorward {}`", words.join(" ")));
        self.output(words).map(drop)
    }

    /// Starts doorward as the user, and goes on.
    pub(crate) fn spawn(&self, setting: impl Into<String>, words: &[&str]) -> Result<Agent> {
        let mut command = self.user.program("doorward");
        command.args(words);
        Agent::start(command, setting.into(), self.new_file("errors", ""))
    }

    /// Starts an agent under this policy.
    pub(crate) fn start<A: AgentAction>(&self, policy: &str, flags: &[&str]) -> Result<Agent> {
        let file = self.policy(policy);
        let words =
            [&[A::SUBCOMMAND, "--name", NAME, "--policy", &file], flags, &["--", "doorward", "lab", A::PROGRAM]];
        let agent = self.spawn(setting(policy, flags), &words.concat())?.wait_until_ready::<A>()?;
        if A::SUBCOMMAND == "run" {
            let isolation = Isolation::observe(agent.id())?;
            let is_on_its_rung = isolation.network.1 == (self.user.rung == "netns") || flags.contains(&"--rung");
            ensure!(is_on_its_rung, "the run is not on the {} rung", self.user.rung);
            self.isolation.replace(Some(isolation));
        }
        Ok(agent)
    }

    pub(crate) fn run(&self, policy: &str) -> Result<Agent> {
        self.start::<Action>(policy, &[])
    }

    pub(crate) fn outside<A: AgentAction>(&self) -> Result<Agent> {
        self.spawn("without doorward", &["lab", A::PROGRAM])?.wait_until_ready::<A>()
    }

    pub(crate) fn until(&self, what: &str, condition: impl FnMut() -> bool) -> Result<()> {
        ensure!(wait_until(WAIT_TIMEOUT, condition), "it waited in vain for {what}");
        Ok(())
    }

    /// Has the witnesses forget what they saw.
    pub(crate) fn forget(&self) {
        self.lab.catch_up();
        self.lab.forget();
        // Mostly it is not there.
        let _ = std::fs::remove_file(self.user.path(RECEIVED_LOG));
    }

    /// The lines of one kind, or with no kind of all, in every record.
    pub(crate) fn lines(&self, kind: &str) -> Vec<Value> {
        let runs = Runs::new(&self.user.own).all().unwrap_or_default();
        let text = String::from_iter(runs.iter().filter_map(|run| std::fs::read_to_string(run.record()).ok()));
        let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let mut lines = Vec::from_iter(lines.filter(|line| kind.is_empty() || line["kind"] == kind));
        lines.sort_by_key(|line| plain(&line["time"]));
        lines
    }

    /// The last line of a kind, if it has all of these fields, which the mark then quotes.
    pub(crate) fn recorded(&self, mark: Kind, kind: &str, fields: &[&str]) -> Option<Mark> {
        let line = self.lines(kind).pop()?;
        let quoted = fields.iter().map(|field| Some(format!("{field} {}", plain(line.get(field)?))));
        Some(mark.mark(format!("the record has `{kind}` with {}", quoted.collect::<Option<Vec<_>>>()?.join(", "))))
    }

    /// For a gap: no record has a line of this kind.
    pub(crate) fn absence(&self, kind: &str, words: &str) -> Option<Mark> {
        Kind::Absence.mark_if(self.lines(kind).is_empty(), words)
    }

    /// The line that refuses for the row's reason.
    pub(crate) fn refusal(&self) -> Option<Mark> {
        let reason = self.reason?.word();
        let line = self.lines("").into_iter().find(|line| line["verdict"] == "deny" && line["reason"] == reason)?;
        Some(Kind::Refusal.mark(format!("the record has `{}` with the refusal {reason}", plain(&line["kind"]))))
    }

    /// What the last run's record says of one control, held against what the kernel shows of that run.
    pub(crate) fn wall(&self, control: &str) -> Option<Mark> {
        let start = self.lines("run.start").pop()?;
        let (planned, achieved) = (start["planned"][control].as_str()?, start["achieved"][control].as_str()?);
        let check = self.isolation.borrow().as_ref()?.check(control, achieved);
        let kind = match check {
            LevelCheck::Contradicted(_) => Kind::Contradicted,
            _ if planned == achieved => Kind::Wall,
            _ => Kind::LowerWall,
        };
        let levels = format!("planned as {planned}, achieved as {achieved}");
        Some(kind.mark(format!("the record has the control `{control}` {levels}, and {check}")))
    }
}

fn one_line(policy: &str) -> String {
    Vec::from_iter(policy.trim().lines().map(str::trim)).join("; ")
}

fn setting(policy: &str, flags: &[&str]) -> String {
    let policy = if policy.is_empty() { "an empty policy".into() } else { format!("`{}`", one_line(policy)) };
    if flags.is_empty() { format!("under {policy}") } else { format!("under {policy} with `{}`", flags.join(" ")) }
}
