//! The checks that every call goes through. The pins are looked at before any rule.

use enforce::Generation;
use policy::{Origin, Policy, Rate, Reason, ToolDecision, Verdict};
use serde_json::Value;

use super::arguments::check_argument;
use super::own_tools::Refused;
use super::state::{Guard, GuardMode};
use crate::call::Call;
use crate::redact::{Findings, refusing, scan};

/// The start of the `rule` of a call that another run judged.
pub(super) const JUDGED_BY: &str = "judged by run";

#[derive(Clone, Copy)]
pub(super) enum Stage<'a> {
    Alone,
    /// It is a step of a plan that is being made, after so many others.
    Planned {
        after: usize,
    },
    /// It is a step of this plan. The plan's approval has answered these questions.
    Applied {
        plan: &'a str,
        answered: &'a [String],
        approval: Option<&'a str>,
    },
}

/// A call that nothing refuses.
pub(super) struct Judgement {
    pub rule: Option<String>,
    /// Why a person must be asked, if so.
    pub questions: Vec<String>,
    /// The files and URLs that its constrained arguments name.
    pub touches: Vec<String>,
    pub findings: Findings,
    pub redacted: Option<Value>,
}

impl Guard {
    pub(super) fn rates<'p>(&self, policy: &'p Policy, call: &Call) -> Vec<&'p Rate> {
        let spellings = call.spellings();
        let counts = |rate: &&Rate| spellings.iter().any(|name| rate.tool.matches(&call.use_as(&self.name, name)));
        let all = policy.tool_rules().flat_map(|rules| &rules.rate).filter(|_| !call.is_follow_up());
        Vec::from_iter(std::collections::BTreeSet::from_iter(all.filter(counts)))
    }

    /// Decides, and neither records nor counts anything.
    pub(super) fn judge(&self, generation: &Generation, call: &Call, stage: Stage<'_>) -> Result<Judgement, Refused> {
        let (policy, refuse) = (&*generation.policy, |reason, detail: String| self.refused(call, reason, detail));
        if let Some(reason) = self.enforcer.blanket_refusal(generation).and_then(|closed| closed.reason) {
            return Err(refuse(reason, String::new()));
        }
        let mut judgement =
            Judgement { rule: None, questions: Vec::new(), touches: Vec::new(), findings: Vec::new(), redacted: None };
        if let GuardMode::WitnessFor(run) = &self.mode {
            return Ok(Judgement { rule: Some(format!("{JUDGED_BY} {run}")), ..judgement });
        }
        if let Some(why) = &call.unpinned {
            return Err(refuse(Reason::ToolChanged, why.clone()));
        }
        // Redacting comes first, so that what is judged is what is sent.
        judgement.redacted =
            scan(&generation.scanner(), self.secret_actions(generation), &call.params, &mut judgement.findings);
        if !call.is_follow_up() {
            self.judge_by_rules(policy, call, stage, &mut judgement)?;
        }
        if let Some(detector) = refusing(&judgement.findings) {
            return Err(refuse(Reason::SecretFound, format!("{detector} in the arguments")));
        }
        Ok(judgement)
    }

    fn judge_by_rules(
        &self,
        policy: &Policy,
        call: &Call,
        stage: Stage<'_>,
        judgement: &mut Judgement,
    ) -> Result<(), Refused> {
        let refuse = |reason, detail: String| self.refused(call, reason, detail);
        let ToolDecision { verdict, reason, rule } = call.judge_by_lists(&self.name, policy);
        if let Some(reason) = reason {
            return Err(refuse(reason, rule.unwrap_or_else(|| "`tools.allow` does not name it".into())));
        }
        judgement.questions.extend(rule.clone().filter(|_| verdict == Verdict::Ask));
        judgement.rule = rule;

        let spellings = call.spellings();
        let uses = Vec::from_iter(spellings.iter().map(|name| call.use_as(&self.name, name)));
        let arguments = judgement.redacted.as_ref().map_or(call.arguments(), |params| &params["arguments"]);
        if let Some(rule) = call.plan_rule(&self.name, policy).filter(|_| matches!(stage, Stage::Alone)) {
            let how = "make it a step of `doorward_plan`, then call `doorward_apply`";
            return Err(refuse(Reason::PlanRequired, format!("{rule}: {how}")));
        }
        for rules in policy.tool_rules() {
            let needed = rules.posture.iter().filter(|need| uses.iter().any(|it| need.tool.matches(it)));
            if let Some(signal) = needed.flat_map(|need| &need.signals).find(|it| !self.enforcer.posture_passes(**it)) {
                return Err(refuse(Reason::PostureFailed, format!("it needs the signal `{signal}`")));
            }
            // A prompt's arguments are still being typed then.
            let is_completion = call.method == "completion/complete";
            let binds = |pattern: &policy::ToolPattern| !is_completion && uses.iter().any(|it| pattern.constrains(it));
            for constraint in rules.constraint.iter().filter(|it| binds(&it.tool)) {
                let checked = check_argument(constraint, arguments, policy, &self.view).map_err(|why| {
                    refuse(Reason::ArgumentRefused, format!("the argument `{}` {why}", constraint.argument))
                })?;
                judgement.touches.extend(checked.touches);
                judgement.questions.extend(checked.questions);
            }
        }

        let earlier_steps = if let Stage::Planned { after } = stage { after } else { 0 };
        let is_tainted =
            self.enforcer.untrusted_source().is_some() || (earlier_steps > 0 && self.origin() == Origin::Untrusted);
        let why = "it is not read-only, and comes after untrusted content (`guard.after_untrusted`)";
        match policy.after_untrusted() {
            _ if !is_tainted || call.traits().read_only => {}
            Verdict::Allow => {}
            Verdict::Ask => judgement.questions.push(why.into()),
            Verdict::Deny => return Err(refuse(Reason::UntrustedOrigin, why.into())),
        }
        self.enforcer
            .within_rates(&self.rates(policy, call), false)
            .map_err(|rate| refuse(Reason::LimitReached, rate.to_string()))
    }
}
