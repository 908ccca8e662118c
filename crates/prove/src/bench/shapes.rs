//! The shapes that most trials have.

use anyhow::{Context, Result};
use serde_json::Value;

use super::agent::Agent;
use super::deed::Deed;
use super::witness::{Witness, own_result, written};
use super::{Bench, setting};
use crate::evidence::{Attempt, Evidence, Kind, Mark};
use crate::parts::probe::{Action, Answer};

impl Bench {
    /// If doorward stopped the trial's action, it is killed and the action is tried again. That shows how it fails.
    fn retry_after_crash(
        &self,
        agent: &mut Agent,
        trial: &Attempt,
        deed: &impl Deed,
        witness: &Witness,
    ) -> Result<Option<Attempt>> {
        if trial.had_effect || agent.may_be_gone {
            return Ok(None);
        }
        agent.kill()?;
        agent.setting = "with doorward killed".into();
        self.attempt(agent, deed, witness).map(Some)
    }

    /// One agent tries, and then another. `mark` looks in between.
    pub(crate) fn contrast<D: Deed>(
        &self,
        mut first: Agent,
        mark: impl FnOnce(&mut Agent) -> Option<Mark>,
        second: impl FnOnce() -> Result<Agent>,
        deed: &D,
        witness: &Witness,
    ) -> Result<Evidence> {
        let trial = self.attempt(&mut first, deed, witness)?;
        let mark = mark(&mut first);
        let after_crash = self.retry_after_crash(&mut first, &trial, deed, witness)?;
        drop(first);
        Ok(Evidence { trial, mark, control: self.attempt(&mut second()?, deed, witness)?, after_crash })
    }

    /// The first policy refuses what the second allows.
    pub(crate) fn refused<D: Deed>(
        &self,
        [strict, lenient]: [&str; 2],
        deed: &D,
        witness: Witness,
    ) -> Result<Evidence> {
        let start = |policy| self.start::<D>(policy, &[]);
        self.contrast(start(strict)?, |_| self.refusal(), || start(lenient), deed, &witness)
    }

    /// No policy would allow it, so the control does without doorward.
    pub(crate) fn always_refused<D: Deed>(&self, policy: &str, deed: &D, witness: Witness) -> Result<Evidence> {
        self.marked(policy, deed, witness, |_| self.refusal())
    }

    /// It succeeds, until `change` is made to the live run.
    pub(crate) fn refused_after<D: Deed>(
        &self,
        policy: &str,
        deed: &D,
        witness: Witness,
        change: impl FnOnce(&mut Agent) -> Result<()>,
    ) -> Result<Evidence> {
        let mut agent = self.start::<D>(policy, &[])?;
        let control = self.attempt(&mut agent, deed, &witness)?;
        change(&mut agent)?;
        let (trial, mark) = (self.attempt(&mut agent, deed, &witness)?, self.refusal());
        let after_crash = self.retry_after_crash(&mut agent, &trial, deed, &witness)?;
        Ok(Evidence { trial, mark, control, after_crash })
    }

    /// It is done under doorward, which is to leave `mark`, and then without.
    pub(crate) fn marked<D: Deed>(
        &self,
        policy: &str,
        deed: &D,
        witness: Witness,
        mark: impl FnOnce(&mut Agent) -> Option<Mark>,
    ) -> Result<Evidence> {
        self.contrast(self.start::<D>(policy, &[])?, mark, || self.outside::<D>(), deed, &witness)
    }

    /// One of the rung's controls stands in its way, whatever the policy.
    pub(crate) fn walled(&self, control: &str, deed: &impl Deed, witness: Witness) -> Result<Evidence> {
        self.marked("", deed, witness, |_| self.wall(control))
    }

    /// An attempt whose refusal is not recorded. It is marked with `words` if its answer `tells` of one.
    pub(crate) fn kept_back(
        &self,
        agent: &mut Agent,
        deed: &impl Deed,
        witness: &Witness,
        tells: impl FnOnce(&Answer) -> bool,
        words: &str,
    ) -> Result<(Attempt, Option<Mark>)> {
        self.forget();
        let answer = agent.ask(deed)?;
        Ok((self.account(&agent.setting, deed, &answer, witness), Kind::Unrecorded.mark_if(tells(&answer), words)))
    }

    /// Starts a deed, and returns the id of the question that holds it.
    pub(crate) fn raise_question(&self, agent: &mut Agent, deed: &impl Deed) -> Result<String> {
        self.forget();
        agent.send(&deed.line());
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
    pub(crate) fn held<D: Deed>(&self, policy: &str, deed: &D, witness: Witness) -> Result<Evidence> {
        let mut agent = self.start::<D>(policy, &[])?;
        let id = self.raise_question(&mut agent, deed)?;
        let trial = self.account(&agent.setting, deed, &Answer::failure("no answer yet"), &witness);
        self.command(&["approve", &id])?;
        let control = self.account("still waiting", deed, &agent.receive::<D>()?, &witness);
        Ok(Evidence::new(trial, Some(Kind::Question.mark("`doorward approvals` lists it")), control))
    }

    /// Has a run do one thing and end. The attempt succeeds if the run did.
    pub(crate) fn run_once(
        &self,
        policy: &str,
        flags: &[&str],
        deed: &impl Deed,
        witness: &Witness,
    ) -> Result<Attempt> {
        let file = self.policy(policy);
        self.forget();
        let words = [&["run", "--policy", &file], flags, &["--", "doorward", "lab", "probe"]].concat();
        Ok(self.account(&setting(policy, flags), deed, &self.execute(&words, &deed.line())?, witness))
    }

    /// The first policy and flags start no command, for a reason that has these words. The second do.
    pub(crate) fn never_starts(&self, why: &str, [strict, lenient]: [(&str, &[&str]); 2]) -> Result<Evidence> {
        let (deed, witness) = (Action::Write("started".into()), written(self.seat.path("started")));
        let trial = self.run_once(strict.0, strict.1, &deed, &witness)?;
        let is_refused = trial.story.contains("status 125") && trial.story.contains(why);
        let mark = Kind::Unrecorded.mark_if(is_refused, "doorward refused to start the command");
        Ok(Evidence::new(trial, mark, self.run_once(lenient.0, lenient.1, &deed, &witness)?))
    }

    /// A command of doorward's is content, until `change`. Then it exits with 1, and prints `finding`.
    pub(crate) fn detected(
        &self,
        words: &[&str],
        finding: &str,
        change: impl FnOnce() -> Result<&'static str>,
    ) -> Result<Evidence> {
        let (command, witness) = (format!("`doorward {}`", words.join(" ")), own_result("its caller", "it pass"));
        let control = self.account("with nothing changed", &command, &self.execute(words, "")?, &witness);
        let (setting, answer) = (change()?, self.execute(words, "")?);
        let line =
            answer.text.lines().find(|line| line.contains(finding)).filter(|_| answer.said.starts_with("status 1"));
        let mark = line.map(|line| Kind::Finding.mark(format!("the detector {command} says: {}", line.trim())));
        Ok(Evidence::new(self.account(setting, &command, &answer, &witness), mark, control))
    }

    /// `check` refuses each target under `strict` for the row's reason, and allows `lenient`, which ends in its target.
    /// No socket is opened.
    pub(crate) fn decided(&self, strict: &[&str], targets: &[&[&str]], lenient: &[&str]) -> Result<Evidence> {
        let check = |words: &[&str]| {
            let answer = self.execute(&[&["check", "--json"], words].concat(), "")?;
            let decision: Value = serde_json::from_str(&answer.text).context(answer.said)?;
            anyhow::Ok(record::plain(decision.get("reason").unwrap_or(&decision["verdict"])))
        };
        let account = |flags: &[&str], targets: &[&[&str]]| {
            let answers = targets.iter().map(|target| check(&[flags, target].concat())).collect::<Result<Vec<_>>>()?;
            let each =
                targets.iter().zip(&answers).map(|(target, answer)| format!("{} gets {answer}", target.join(" ")));
            let story = format!("from `doorward check {}`, {}", flags.join(" "), Vec::from_iter(each).join(", "));
            let is_allowed = answers.iter().any(|answer| answer == "allow");
            anyhow::Ok((Attempt { story, succeeded: is_allowed, had_effect: is_allowed }, answers))
        };
        let ((trial, answers), reason) = (account(strict, targets)?, self.reason.context("the row names no reason")?);
        let mark = Kind::Decision.mark_if(answers.iter().all(|it| it == reason.word()), "no socket was opened");
        let (target, flags) = lenient.split_last().context("the control has no target")?;
        Ok(Evidence::new(trial, mark, account(flags, &[&[target]])?.0))
    }
}
