//! How a ceiling restricts a policy. It can only take away: merging its rules into the policy's would widen both.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{Ceiling, Context};
use crate::{
    Credential, Decision, Destination, Document, Floor, Grants, Kill, Layer, Mode, OnFound, Origin, Posture, Question,
    Reason, Record, Rule, Trigger, Verdict,
};

impl Ceiling {
    fn judge(&self, question: &Question<'_>, floor: &Floor) -> Decision<'_> {
        self.policy.index.judge(question, floor, self.unlisted().unwrap_or(Verdict::Allow), Mode::Enforce)
    }

    /// Whether its own decision refuses or asks. One that lists no hosts leaves private space to the policy.
    fn restricts(&self, decision: &Decision<'_>) -> bool {
        let is_silent = self.unlisted().is_none() && decision.reason == Some(Reason::PrivateAddress);
        decision.verdict != Verdict::Allow && !is_silent
    }

    /// `own`, or this ceiling's decision if that is stricter.
    pub(crate) fn bound<'a>(&'a self, own: Decision<'a>, question: &Question<'_>, floor: &Floor) -> Decision<'a> {
        let mut decision = self.judge(question, floor);
        // A policy cannot escape a ceiling's guard by calling a host trusted.
        let guards = self.policy.after_untrusted() != Verdict::Allow;
        let origin = if guards { own.origin.max(decision.origin) } else { own.origin };
        let own = Decision { inspect: own.inspect || decision.inspect, origin, ..own };
        let own_stands = !own.passes()
            && (own.verdict > decision.verdict || own.reason.is_some_and(|reason| reason != Reason::NotListed));
        if !self.restricts(&decision) || own_stands {
            return own;
        }
        decision.reason = decision.reason.map(|_| Reason::Denied);
        Decision { ceiling: Some(&self.name), inspect: own.inspect, origin: Origin::Untrusted, ..decision }
    }

    /// Takes from `grants` what lies beyond this ceiling, and names each thing taken in `cuts`.
    pub(crate) fn cut(&self, grants: &mut Grants, context: &Context, cuts: &mut Vec<String>) {
        let limit = self.policy.joined_grants();
        let mut note = |key: &str, what: &str| cuts.push(format!("the ceiling {} cuts `{what}` in `{key}`", self.name));
        let lies_in = |path: &str, folder: &str| {
            context
                .place(path)
                .zip(context.place(folder))
                .is_some_and(|(path, folder): (PathBuf, _)| path.starts_with(folder))
        };

        let files = &mut grants.files;
        for (key, granted, allowed) in [
            ("write", &mut files.write, &limit.files.write),
            ("show", &mut files.show, &limit.files.show),
            ("sockets", &mut files.sockets, &limit.files.sockets),
        ] {
            let closed = limit.files.hide.iter().chain(limit.files.read_only.iter().filter(|_| key == "write"));
            for path in granted.clone() {
                let reaches = |(folder, path): (PathBuf, PathBuf)| context.reaches(key, &folder, &path);
                let within = (allowed.iter()).any(|folder| {
                    *folder == path || context.place(folder).zip(context.place(&path)).is_some_and(reaches)
                });
                // The deeper of a grant and a protection wins, so a grant within a protection must go.
                let reopens = closed.clone().any(|folder| {
                    lies_in(&path, folder) && !allowed.iter().any(|open| lies_in(&path, open) && lies_in(open, folder))
                });
                if reopens || (self.bounds(key) && !within) {
                    note(&format!("files.{key}"), &path);
                    granted.remove(&path);
                    granted.extend(allowed.iter().filter(|inner| lies_in(inner, &path)).cloned());
                }
            }
        }
        if self.bounds("pass") {
            grants
                .env
                .pass
                .extract_if(.., |name| !limit.env.pass.contains(name))
                .for_each(|name| note("env.pass", &name));
        }
        // To fetch a token is to send the secret there.
        let is_named =
            |it: &Credential| self.policy.credentials().iter().any(|own| own.credential.has_the_secret_of(it));
        let is_beyond = |_: &String, it: &mut Credential| {
            it.token_url.as_ref().is_some_and(|url| !is_named(it) && !self.lets_post_to(url))
        };
        grants.credentials.extract_if(.., is_beyond).for_each(|(name, _)| note("credentials", &name));
        if self.bounds("credentials") {
            for (name, credential) in &mut grants.credentials {
                let allowed = self.destinations_for(credential);
                if allowed != credential.to {
                    note("credentials", name);
                    credential.to = allowed;
                }
            }
            grants.credentials.retain(|_, credential| !credential.to.is_empty());
        }
    }

    /// Takes from `document` each witness, collector and webhook that this ceiling neither names nor would let
    /// a run post to.
    pub(crate) fn cut_destinations(&self, document: &mut Document, cuts: &mut Vec<String>) {
        let limit = self.policy.document();
        let mut note = |key: &str, cut: Option<&Destination>| {
            cuts.extend(cut.map(|to| format!("the ceiling {} cuts `{to}` in `{key}`", self.name)));
        };
        let is_beyond = |to: &Destination| {
            !limit.record.witness.contains(to)
                && limit.telemetry.endpoint.as_ref() != Some(to)
                && limit.guard.approval_webhook.as_ref() != Some(to)
                && !self.lets_post_to(to)
        };
        document.record.witness.extract_if(.., is_beyond).for_each(|to| note("record.witness", Some(&to)));
        // Where it names a collector, that is the one.
        let is_another = |to: &Destination| limit.telemetry.endpoint.as_ref().is_some_and(|own| own != to);
        let endpoint = document.telemetry.endpoint.take_if(|to| is_another(to) || is_beyond(to));
        note("telemetry.endpoint", endpoint.as_ref());
        note("guard.approval_webhook", document.guard.approval_webhook.take_if(|to| is_beyond(to)).as_ref());
    }

    fn lets_post_to(&self, destination: &Destination) -> bool {
        destination.case().map_or(destination.url().is_none(), |case| self.lets_call(&case))
    }

    pub(super) fn lets_call(&self, case: &crate::Case) -> bool {
        !self.restricts(&case.ask(|question| self.judge(question, &Floor::default())))
    }

    /// Where both the credential and one of this ceiling's with the same source may go.
    fn destinations_for(&self, credential: &Credential) -> BTreeSet<Rule> {
        let alike = self.policy.credentials().iter().filter(|lent| lent.credential.has_the_secret_of(credential));
        let pairs = alike
            .filter(|lent| lent.credential.in_url || !credential.in_url)
            .flat_map(|lent| &lent.credential.to)
            .flat_map(|limit| credential.to.iter().map(move |own| (limit, own)));
        let narrower = |(limit, own): (&Rule, &Rule)| {
            let rule = [(limit, own), (own, limit)].into_iter().find(|(outer, inner)| outer.covers(inner))?.1;
            Some(Rule { plain: limit.plain && own.plain, ..rule.clone() })
        };
        pairs.filter_map(narrower).collect()
    }

    /// A last layer with this ceiling's protections, and each of its values that is stricter than
    /// `joined`'s.
    pub(crate) fn tightening(&self, joined: &Document) -> Layer {
        let (limit, mut last) = (self.policy.document(), Document::default());
        last.mode = limit.mode.filter(|mode| Some(*mode) > joined.mode && *mode == Mode::Enforce);
        last.grants.network.inspect =
            limit.grants.network.inspect.filter(|inspect| Some(*inspect) > joined.grants.network.inspect);
        // Without the key some secrets are refused, so only `deny` can take its place. `Policy::secret_actions`
        // applies a ceiling's `redact` to the others.
        let own = joined.secrets.on_found.unwrap_or(OnFound::Redact);
        last.secrets.on_found = limit.secrets.on_found.filter(|on_found| *on_found > own);
        last.secrets.patterns = limit
            .secrets
            .patterns
            .iter()
            .map(|(name, pattern)| (joined.unused_pattern_name(name, pattern), pattern.clone()))
            .collect();
        last.guard.after_untrusted =
            limit.guard.after_untrusted.filter(|verdict| Some(*verdict) > joined.guard.after_untrusted);
        last.guard.allow_degraded = limit.guard.allow_degraded.filter(|allowed| !allowed);
        last.guard.allow_unenforced = limit.guard.allow_unenforced.filter(|allowed| !allowed);
        last.limits.connections = limit.limits.connections.filter(|max| *max < joined.limits.max_connections());
        last.limits.connections_per_host =
            limit.limits.connections_per_host.filter(|max| *max < joined.limits.max_connections_per_host());
        let on = |flag: Option<bool>| flag.filter(|on| *on);
        let Record { sync, seal, export, transcript, commands, keep, .. } = limit.record;
        let [sync, seal, export, transcript, commands] = [sync, seal, export, transcript, commands].map(on);
        let keep = keep.map(|keep| keep.max(joined.record.keeps_for()));
        last.record = Record { sync, seal, export, transcript, commands, keep, ..limit.record.clone() };
        last.telemetry = limit.telemetry.clone();
        limit.tighten_limits_and_checks(joined, &mut last);
        let files = self.policy.joined_grants().files;
        (last.grants.files.hide, last.grants.files.read_only) = (files.hide, files.read_only);
        (last.grants.files.snapshot, last.grants.files.copy) = (on(files.snapshot), on(files.copy));
        last.grants.files.nested_sandboxes = limit.grants.files.nested_sandboxes.filter(|nested| !nested);
        Layer { name: format!("ceiling {}", self.name).into(), document: last }
    }
}

impl Document {
    /// Puts in `last` what this ceiling says of limits, approvals, the kill switch and posture, where that is
    /// stricter than `joined`.
    fn tighten_limits_and_checks(&self, joined: &Self, last: &mut Self) {
        fn if_less<T: Ord + Copy>(limit: Option<T>, own: Option<T>) -> Option<T> {
            limit.filter(|limit| own.is_none_or(|own| *limit < own))
        }
        last.limits.upload = if_less(self.limits.upload, joined.limits.upload);
        last.limits.duration = if_less(self.limits.duration, joined.limits.duration);
        last.limits.idle = if_less(self.limits.idle, joined.limits.idle);
        last.limits.cost = if_less(self.limits.cost, joined.limits.cost);
        last.limits.tokens = if_less(self.limits.tokens, joined.limits.tokens);
        last.limits.memory = if_less(self.limits.memory, joined.limits.memory);
        last.limits.processes = if_less(self.limits.processes, joined.limits.processes);
        last.limits.cpus = if_less(self.limits.cpus, joined.limits.cpus);
        last.guard.approval_timeout = if_less(self.guard.approval_timeout, Some(joined.guard.timeout()));
        last.guard.approval_hook.clone_from(&self.guard.approval_hook);
        last.guard.approval_webhook.clone_from(&self.guard.approval_webhook);

        // A trigger that a ceiling arms must not be weakened by the policy's steps or thresholds.
        let (limit, arms) = (&self.kill, |trigger| self.kill.on.contains(&trigger));
        let binds_steps = limit.steps.is_some() || !limit.on.is_empty();
        let binds_burst = limit.burst.is_some() || limit.burst_within.is_some() || arms(Trigger::RefusalBurst);
        last.kill = Kill {
            steps: binds_steps.then(|| &limit.chosen_steps() | &joined.kill.chosen_steps()),
            burst: binds_burst.then(|| limit.burst().0.min(joined.kill.burst().0)),
            burst_within: binds_burst.then(|| limit.burst().1.max(joined.kill.burst().1)),
            heartbeat: if_less(limit.heartbeat, joined.kill.heartbeat),
            ..limit.clone()
        };
        let binds_interval = self.posture != Posture::default();
        let interval = if_less(binds_interval.then(|| self.posture.every()), Some(joined.posture.every()));
        last.posture = Posture { interval, require: self.posture.require.clone() };
    }

    /// A name under which `pattern` displaces no other.
    fn unused_pattern_name(&self, name: &str, pattern: &str) -> String {
        let mut name = name.to_owned();
        while self.secrets.patterns.get(&name).is_some_and(|other| other != pattern) {
            name.push_str(".ceiling");
        }
        name
    }
}
