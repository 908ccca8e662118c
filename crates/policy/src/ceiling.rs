//! Ceilings. Each is judged on its own and can only cut: merging its rules into the policy's would
//! widen both.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;

use crate::{
    Bundle, Context, Credential, Decision, Destination, Document, Floor, Grants, Layer, List, Mode, OnFound, Origin,
    Policy, Question, Reason, Record, Rule, UserError, Verdict,
};

/// The labels that come from the machine, which whoever starts a run cannot choose.
pub const MACHINE_LABELS: [&str; 2] = ["user", "host"];

#[derive(Debug)]
pub struct Ceiling {
    pub name: Arc<str>,
    pub(crate) policy: Policy,
    /// The keys by which it bounds. An empty list bounds too.
    bounds: Vec<&'static str>,
}

impl Ceiling {
    pub fn compile(
        layer: Layer,
        context: &Context,
        catalogue: impl FnMut(&str) -> Result<Bundle, UserError>,
    ) -> Result<Self, Vec<UserError>> {
        let (name, written) = (layer.name.clone(), &layer.document);
        let can_be_chosen = |key: &&String| !context.labels_are_given && !MACHINE_LABELS.contains(&key.as_str());
        if let Some(key) = written.when.iter().flat_map(|when| when.labels.keys()).find(can_be_chosen) {
            let what =
                format!("{name}: a ceiling cannot select on the label `{key}`, which whoever starts a run can choose");
            return Err(vec![UserError::new(what, "select on `user` or `host`")]);
        }
        // What it grants to some seats only is thereby refused to the others.
        let parts = || std::iter::once(written).chain(written.when.iter().map(|when| &when.document));
        let mut bounds: Vec<_> = parts().flat_map(|part| part.stated.iter().copied()).collect();
        bounds.extend(parts().any(|part| !part.uses.is_empty()).then_some("allow"));
        bounds.sort_unstable();
        bounds.dedup();
        let context = Context { labels: context.labels.clone(), ..Context::default() };
        Ok(Self { name, policy: Policy::compile(vec![layer], &context, catalogue)?, bounds })
    }

    fn bounds(&self, key: &str) -> bool {
        self.bounds.contains(&key)
    }

    pub(crate) fn leaves_room_for(&self, grant: &Rule) -> bool {
        let Some(host) = grant.host.only() else { return true };
        let (denies, allows): (Vec<_>, Vec<_>) =
            self.policy.index.about(&host).into_iter().partition(|entry| entry.list == List::Deny);
        !denies.iter().any(|deny| deny.rule.as_grant(deny.list).covers(grant))
            && (self.unlisted() != Some(Verdict::Deny) || allows.iter().any(|allow| allow.rule.overlaps(grant)))
    }

    /// `None` if it bounds hosts only by its `deny` and `ask`.
    fn unlisted(&self) -> Option<Verdict> {
        self.policy.document().grants.network.unlisted.or(self.bounds("allow").then_some(Verdict::Deny))
    }

    pub(crate) fn normal(&self) -> impl Serialize {
        serde_json::json!({ "bounds": self.bounds, "document": self.policy.document().normal() })
    }

    fn judge(&self, question: &Question<'_>, floor: &Floor) -> Decision<'_> {
        self.policy.index.judge(question, floor, self.unlisted().unwrap_or(Verdict::Allow), Mode::Enforce)
    }

    /// Whether its own decision stands in the way. One that lists no hosts leaves private space to the policy.
    fn objects(&self, decision: &Decision<'_>) -> bool {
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
        if !self.objects(&decision) || own_stands {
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
                let within = allowed.iter().any(|folder| lies_in(&path, folder));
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
        let Some(case) = destination.case() else { return destination.url().is_none() };
        !self.objects(&case.ask(|question| self.judge(question, &Floor::default())))
    }

    /// Where both the credential and one of this ceiling's with the same source may go.
    fn destinations_for(&self, credential: &Credential) -> BTreeSet<Rule> {
        let alike = self.policy.credentials().iter().filter(|lent| lent.credential.from == credential.from);
        let pairs = alike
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
            .map(|(name, pattern)| (joined.free_pattern_name(name, pattern), pattern.clone()))
            .collect();
        last.guard.after_untrusted =
            limit.guard.after_untrusted.filter(|verdict| Some(*verdict) > joined.guard.after_untrusted);
        last.guard.allow_degraded = limit.guard.allow_degraded.filter(|allowed| !allowed);
        last.guard.allow_unenforced = limit.guard.allow_unenforced.filter(|allowed| !allowed);
        last.limits.connections = limit.limits.connections.filter(|most| *most < joined.limits.most_connections());
        last.limits.connections_per_host =
            limit.limits.connections_per_host.filter(|most| *most < joined.limits.most_connections_per_host());
        let on = |flag: Option<bool>| flag.filter(|on| *on);
        let Record { sync, seal, export, .. } = limit.record;
        last.record = Record { sync: on(sync), seal: on(seal), export: on(export), ..limit.record.clone() };
        last.telemetry = limit.telemetry.clone();
        limit.tighten_oversight(joined, &mut last);
        let files = self.policy.joined_grants().files;
        (last.grants.files.hide, last.grants.files.read_only) = (files.hide, files.read_only);
        last.grants.files.nested_sandboxes = limit.grants.files.nested_sandboxes.filter(|nested| !nested);
        Layer { name: format!("ceiling {}", self.name).into(), document: last }
    }
}

impl Document {
    /// A name under which `pattern` displaces no other.
    fn free_pattern_name(&self, name: &str, pattern: &str) -> String {
        let mut name = name.to_owned();
        while self.secrets.patterns.get(&name).is_some_and(|other| other != pattern) {
            name.push_str(".ceiling");
        }
        name
    }
}
