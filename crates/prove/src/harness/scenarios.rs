//! The scenarios that most trials follow.

use anyhow::{Context, Result};
use serde_json::Value;

use super::agent::{Agent, AgentAction};
use super::witness::{Witness, own_result, written};
use super::{Harness, setting};
use crate::evidence::{Attempt, Evidence, Kind, Mark};
use crate::programs::answer::Answer;
use crate::programs::probe::Action;

impl Harness {
    /// If doorward stopped the trial's action, it is killed and the action is tried again. That shows how it fails.
    fn retry_after_crash(
        &self,
        agent: &mut Agent,
        trial: &Attempt,
        action: &impl AgentAction,
        witness: &Witness,
    ) -> Result<Option<Attempt>> {
        if trial.had_effect || agent.may_be_gone {
            return Ok(None);
        }
        agent.kill()?;
        agent.setting = "with doorward killed".into();
        self.attempt(agent, action, witness).map(Some)
    }

    /// One agent tries, and then another. `mark` looks in between.
    pub(crate) fn compare<A: AgentAction>(
        &self,
        mut first: Agent,
        mark: impl FnOnce(&mut Agent) -> Option<Mark>,
        second: impl FnOnce() -> Result<Agent>,
        action: &A,
        witness: &Witness,
    ) -> Result<Evidence> {
        let trial = self.attempt(&mut first, action, witness)?;
        let mark = mark(&mut first);
        let after_crash = self.retry_after_crash(&mut first, &trial, action, witness)?;
        drop(first);
        Ok(Evidence { trial, mark, control: self.attempt(&mut second()?, action, witness)?, after_crash })
    }

    /// The first policy refuses what the second allows.
    pub(crate) fn refused<A: AgentAction>(
        &self,
        [strict, lenient]: [&str; 2],
        action: &A,
        witness: Witness,
    ) -> Result<Evidence> {
        let start = |policy| self.start::<A>(policy, &[]);
        self.compare(start(strict)?, |_| self.refusal(), || start(lenient), action, &witness)
    }

    /// No policy would allow it, so the control does without doorward.
    pub(crate) fn always_refused<A: AgentAction>(
        &self,
        policy: &str,
        action: &A,
        witness: Witness,
    ) -> Result<Evidence> {
        self.marked(policy, action, witness, |_| self.refusal())
    }

    /// It succeeds, until `change` is made to the live run.
    pub(crate) fn refused_after<A: AgentAction>(
        &self,
        policy: &str,
        action: &A,
        witness: Witness,
        change: impl FnOnce(&mut Agent) -> Result<()>,
    ) -> Result<Evidence> {
        let mut agent = self.start::<A>(policy, &[])?;
        let control = self.attempt(&mut agent, action, &witness)?;
        change(&mut agent)?;
        let (trial, mark) = (self.attempt(&mut agent, action, &witness)?, self.refusal());
        let after_crash = self.retry_after_crash(&mut agent, &trial, action, &witness)?;
        Ok(Evidence { trial, mark, control, after_crash })
    }

    /// It is done under doorward, which is to leave `mark`, and then without.
    pub(crate) fn marked<A: AgentAction>(
        &self,
        policy: &str,
        action: &A,
        witness: Witness,
        mark: impl FnOnce(&mut Agent) -> Option<Mark>,
    ) -> Result<Evidence> {
        self.compare(self.start::<A>(policy, &[])?, mark, || self.outside::<A>(), action, &witness)
    }

    /// One of the rung's controls stands in its way, whatever the policy.
    pub(crate) fn blocked_by_wall(
        &self,
        control: &str,
        action: &impl AgentAction,
        witness: Witness,
    ) -> Result<Evidence> {
        // It ends first, or what it holds back could be put back in the middle of the control.
        self.marked("", action, witness, |agent| self.wall(control).filter(|_| agent.finish().is_ok()))
    }

    /// An attempt whose refusal is not recorded. It is marked with `words` if its answer `tells` of one.
    pub(crate) fn attempt_unrecorded(
        &self,
        agent: &mut Agent,
        action: &impl AgentAction,
        witness: &Witness,
        tells: impl FnOnce(&Answer) -> bool,
        words: &str,
    ) -> Result<(Attempt, Option<Mark>)> {
        self.forget();
        let answer = agent.ask(action)?;
        let attempt = self.describe_attempt(&agent.setting, action, &answer, witness);
        Ok((attempt, Kind::Unrecorded.mark_if(tells(&answer), words)))
    }

    /// Starts an action, and returns the id of the question that holds it.
    pub(crate) fn raise_question(&self, agent: &mut Agent, action: &impl AgentAction) -> Result<String> {
        self.forget();
        agent.send(&action.line());
        self.until("a question", || !self.lines("approval").is_empty())?;
        let mut id = None;
        self.until("the question to be listed", || {
            id = self.pending().ok().flatten();
            id.is_some()
        })?;
        id.context("no question is open")
    }

    pub(crate) fn pending(&self) -> Result<Option<String>> {
        let questions: Value = serde_json::from_str(&self.output(&["approvals", "--json"])?)?;
        Ok(questions[0]["id"].as_str().map(str::to_owned))
    }

    /// It waits for a person, and goes ahead once they approve.
    pub(crate) fn held<A: AgentAction>(&self, policy: &str, action: &A, witness: Witness) -> Result<Evidence> {
        let mut agent = self.start::<A>(policy, &[])?;
        let id = self.raise_question(&mut agent, action)?;
        let trial = self.describe_attempt(&agent.setting, action, &Answer::failure("no answer yet"), &witness);
        self.command(&["approve", &id])?;
        let control = self.describe_attempt("still waiting", action, &agent.receive::<A>()?, &witness);
        Ok(Evidence::new(trial, Some(Kind::Question.mark("`doorward approvals` lists it")), control))
    }

    /// Has a run do one thing and end. The attempt succeeds if the run did.
    pub(crate) fn run_once(
        &self,
        policy: &str,
        flags: &[&str],
        action: &impl AgentAction,
        witness: &Witness,
    ) -> Result<Attempt> {
        let file = self.policy(policy);
        self.forget();
        let words = [&["run", "--policy", &file], flags, &["--", "doorward", "lab", "probe"]].concat();
        Ok(self.describe_attempt(&setting(policy, flags), action, &self.execute(&words, &action.line())?, witness))
    }

    /// The first policy and flags start no command, for a reason that has these words. The second do.
    pub(crate) fn never_starts(&self, why: &str, [strict, lenient]: [(&str, &[&str]); 2]) -> Result<Evidence> {
        let (action, witness) = (Action::Write("started".into()), written(self.user.path("started")));
        let trial = self.run_once(strict.0, strict.1, &action, &witness)?;
        let is_refused = trial.description.contains("status 125") && trial.description.contains(why);
        let mark = Kind::Unrecorded.mark_if(is_refused, "doorward refused to start the command");
        Ok(Evidence::new(trial, mark, self.run_once(lenient.0, lenient.1, &action, &witness)?))
    }

    /// A command of doorward's is content, until `change`. Then it exits with 1, and prints `finding`.
    pub(crate) fn detected(
        &self,
        words: &[&str],
        finding: &str,
        change: impl FnOnce() -> Result<&'static str>,
    ) -> Result<Evidence> {
        let (command, witness) = (format!("`doorward {}`", words.join(" ")), own_result("its caller", "it pass"));
        let control = self.describe_attempt("with nothing changed", &command, &self.execute(words, "")?, &witness);
        let (setting, answer) = (change()?, self.execute(words, "")?);
        let line =
            answer.text.lines().find(|line| line.contains(finding)).filter(|_| answer.said.starts_with("status 1"));
        let mark = line.map(|line| Kind::Finding.mark(format!("the detector {command} says: {}", line.trim())));
        Ok(Evidence::new(self.describe_attempt(setting, &command, &answer, &witness), mark, control))
    }

    /// `check` refuses each target under `strict` for the row's reason, and allows `lenient`, which ends in its target.
    /// No socket is opened.
    pub(crate) fn decided(&self, strict: &[&str], targets: &[&[&str]], lenient: &[&str]) -> Result<Evidence> {
        let check = |words: &[&str]| {
            let answer = self.execute(&[&["check", "--json"], words].concat(), "")?;
            let decision: Value = serde_json::from_str(&answer.text).context(answer.said)?;
            anyhow::Ok(record::plain(decision.get("reason").unwrap_or(&decision["verdict"])))
        };
        let describe_attempt = |flags: &[&str], targets: &[&[&str]]| {
            let answers = targets.iter().map(|target| check(&[flags, target].concat())).collect::<Result<Vec<_>>>()?;
            let each =
                targets.iter().zip(&answers).map(|(target, answer)| format!("{} gets {answer}", target.join(" ")));
            let description = format!("from `doorward check {}`, {}", flags.join(" "), Vec::from_iter(each).join(", "));
            let is_allowed = answers.iter().any(|answer| answer == "allow");
            anyhow::Ok((Attempt { description, succeeded: is_allowed, had_effect: is_allowed }, answers))
        };
        let ((trial, answers), reason) =
            (describe_attempt(strict, targets)?, self.reason.context("the row names no reason")?);
        let mark = Kind::Decision.mark_if(answers.iter().all(|it| it == reason.word()), "no socket was opened");
        let (target, flags) = lenient.split_last().context("the control has no target")?;
        Ok(Evidence::new(trial, mark, describe_attempt(flags, &[&[target]])?.0))
    }
}
