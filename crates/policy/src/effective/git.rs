//! What a whole policy, with its ceilings, says about a push.

use super::Policy;
use crate::{GitWrite, Host, PushRule, Question, RefUpdate, Verdict, path};

/// The verdict on a push, and unless that is `Allow`, why.
#[derive(Debug, PartialEq)]
pub struct PushDecision {
    pub verdict: Verdict,
    pub detail: String,
}

impl Policy {
    /// The rules of the policy and of each ceiling that has `git.push`, with the words that name them.
    fn push_bounds(&self) -> impl Iterator<Item = (impl Iterator<Item = &PushRule>, Option<&str>)> {
        let ceilings = self.ceilings.iter().map(|ceiling| (&ceiling.policy, Some(&*ceiling.name)));
        let all = std::iter::once((self, None)).chain(ceilings);
        all.filter_map(|(policy, ceiling)| Some((policy.document.git.push.0.as_ref()?.iter(), ceiling)))
    }

    /// Then every request must be seen, since any could be a push.
    pub fn bounds_pushes(&self) -> bool {
        self.push_bounds().next().is_some()
    }

    pub(crate) fn asks_about_pushes(&self) -> bool {
        self.push_bounds().flat_map(|(rules, _)| rules).any(|rule| rule.ask)
    }

    /// Whether every `git.push` names the repository.
    pub(crate) fn may_push_to(&self, repo: &crate::Repo) -> bool {
        self.push_bounds().all(|(mut rules, _)| rules.any(|rule| rule.repo.covers(repo)))
    }

    /// Whether it would write to a repository that no entry of `git.push` names.
    pub(crate) fn refuses_git_write(&self, question: &Question<'_>) -> bool {
        let Some(request) = question.request.filter(|it| it.is_write() && self.bounds_pushes()) else { return false };
        request.readings.as_ref().is_none_or(|readings| {
            let mut writes = readings.iter().filter_map(|reading| GitWrite::in_reading(reading));
            writes.any(|(kind, _)| kind != GitWrite::LfsBatch)
                && self.judge_readings(question.host, question.port, readings, &[]).verdict == Verdict::Deny
        })
    }

    /// `path` is the request's. With no `refs`, only the repository is judged.
    pub fn judge_push(&self, host: &Host, port: u16, path: &str, refs: &[RefUpdate]) -> PushDecision {
        self.judge_readings(host, port, &path::readings(path.as_bytes()).unwrap_or_default(), refs)
    }

    fn judge_readings(&self, host: &Host, port: u16, readings: &[Vec<u8>], refs: &[RefUpdate]) -> PushDecision {
        let names_it = |rule: &&PushRule| {
            let repos = readings.iter().map(|reading| GitWrite::in_reading(reading));
            !readings.is_empty() && { repos }.all(|it| it.is_some_and(|(_, repo)| rule.repo.matches(host, port, repo)))
        };
        let mut decision = PushDecision { verdict: Verdict::Allow, detail: String::new() };
        for (rules, ceiling) in self.push_bounds() {
            let of = ceiling.map(|name| format!(" of the ceiling {name}")).unwrap_or_default();
            let says = |verdict, what: &str| PushDecision { verdict, detail: format!("`git.push`{of} {what}") };
            let rules = Vec::from_iter(rules.filter(names_it));
            if rules.is_empty() {
                return says(Verdict::Deny, "does not name this repository");
            }
            for update in refs {
                match rules.iter().filter(|rule| rule.allows(update)).map(|rule| rule.ask).max() {
                    Some(false) => {}
                    Some(true) => decision = says(Verdict::Ask, &format!("asks about {}", update.name)),
                    None => {
                        let deleting = if update.is_deletion() { "deleting " } else { "" };
                        return says(Verdict::Deny, &format!("does not allow {deleting}{:.200}", update.name));
                    }
                }
            }
        }
        decision
    }
}
