//! Compares everything in two policies but their network rules.

use std::collections::BTreeSet;

use super::Difference;
use super::difference::Values;
use crate::{
    Context, Document, Grants, Inspect, NamedCredential, OnFound, Origin, Policy, Rule, SecretActions, Signal,
};

pub(super) fn compare(old: &Policy, new: &Policy, context: &Context, difference: &mut Difference) {
    let mut values = Values { sides: [old, new], difference };
    values.higher_is_stricter("mode", Policy::mode);
    values.higher_is_stricter("network.inspect", |policy| {
        policy.document().grants.network.inspect.unwrap_or(Inspect::Needed)
    });
    compare_on_found(old, new, values.difference);
    values.higher_is_stricter("guard.after_untrusted", Policy::after_untrusted);
    values.lower_is_stricter("guard.allow_degraded", Policy::may_be_degraded);
    values.lower_is_stricter("guard.allow_unenforced", Policy::may_be_unenforced);
    values.lower_is_stricter("limits.connections", |policy| policy.document().limits.max_connections());
    if [old, new].iter().any(|policy| policy.document().limits.connections_per_host.is_some()) {
        values.lower_is_stricter("limits.connections_per_host", |policy| {
            policy.document().limits.max_connections_per_host()
        });
    }
    values.lower_is_stricter("files.nested_sandboxes", Policy::nested_sandboxes);
    values.higher_is_stricter("files.snapshot", Policy::takes_snapshot);
    values.higher_is_stricter("files.copy", Policy::works_on_a_copy);
    values.higher_is_stricter("record.sync", |policy| policy.document().record.syncs());
    values.higher_is_stricter("record.seal", |policy| policy.document().record.seals());
    compare_evidence(old.document(), new.document(), difference);
    compare_oversight(old.document(), new.document(), difference);

    let [old_grants, new_grants] = [old, new].map(Policy::joined_grants);
    for (is_new, (ours, our_grants), (theirs, their_grants)) in
        [(true, (new, &new_grants), (old, &old_grants)), (false, (old, &old_grants), (new, &new_grants))]
    {
        let mut only_ours = |section, grants: bool, example: &str| {
            difference.note(grants == is_new, section, example, if is_new { "added" } else { "removed" });
        };
        let sections = ["files.write", "files.read_only", "files.hide", "files.show", "files.sockets"];
        for (section, (key, paths)) in sections.into_iter().zip(our_grants.files.lists()) {
            let grants = !matches!(key, "read_only" | "hide");
            paths
                .iter()
                .filter(|path| !has_effect_of(their_grants, key, path, context))
                .for_each(|path| only_ours(section, grants, path));
        }
        our_grants.env.pass.difference(&their_grants.env.pass).for_each(|name| only_ours("env.pass", true, name));
        let patterns = |policy: &Policy| policy.document().secrets.patterns.values().cloned().collect::<BTreeSet<_>>();
        patterns(ours).difference(&patterns(theirs)).for_each(|pattern| only_ours("secrets.patterns", false, pattern));
        for lent in ours.credentials() {
            for to in lent
                .credential
                .to
                .iter()
                .filter(|to| !theirs.credentials().iter().any(|other| covers_credential(other, lent, to)))
            {
                only_ours("credentials", true, &format!("{} to {to}", lent.credential.from));
            }
        }
    }
    // What a variable does is for the program to say.
    let names: BTreeSet<&String> = old_grants.env.set.keys().chain(new_grants.env.set.keys()).collect();
    for name in names.into_iter().filter(|name| old_grants.env.set.get(*name) != new_grants.env.set.get(*name)) {
        let detail =
            new_grants.env.set.get(name).map_or("no longer set".to_owned(), |value| format!("set to {value:?}"));
        difference.note(new_grants.env.set.contains_key(name), "env.set", name, detail);
    }
}

/// The default refuses some secrets and only reports others, so against `redact` it is both wider and narrower.
fn compare_on_found(old: &Policy, new: &Policy, difference: &mut Difference) {
    let [old, new] = [old, new].map(Policy::on_found);
    let shown = |on_found: Option<OnFound>| on_found.map_or("the default".into(), |action| action.to_string());
    let is_laxer = |one, other| {
        let towards = |to| SecretActions::of(one, to).is_laxer_than(SecretActions::of(other, to));
        towards(Origin::Trusted) || towards(Origin::Untrusted)
    };
    let notes: &[_] = match (is_laxer(new, old), is_laxer(old, new)) {
        (true, true) => &[(true, ", for some secrets"), (false, ", for other secrets")],
        (false, false) => &[],
        (is_wider, _) => &[(is_wider, "")],
    };
    for (is_wider, which) in notes {
        difference.note(*is_wider, "secrets.on_found", shown(new), format!("was {}{which}", shown(old)));
    }
}

/// A new destination is told what the run does, and one that is dropped no longer witnesses it. So
/// either change is wider.
fn compare_evidence(old: &Document, new: &Document, difference: &mut Difference) {
    for (ours, theirs, is_new) in [(new, old, true), (old, new, false)] {
        let detail = if is_new { "added" } else { "removed" };
        for evidence in ours.record.require.difference(&theirs.record.require) {
            difference.note(!is_new, "record.require", evidence.to_string(), detail);
        }
        for witness in ours.record.witness.difference(&theirs.record.witness) {
            difference.note(!is_new || witness.url().is_some(), "record.witness", witness.to_string(), detail);
        }
        if let Some(endpoint) = &ours.telemetry.endpoint
            && theirs.telemetry.endpoint.as_ref() != Some(endpoint)
        {
            difference.note(true, "telemetry.endpoint", endpoint.to_string(), detail);
        }
        if ours.record.exports() && !theirs.record.exports() {
            difference.note(true, "record.export", "true", detail);
        }
    }
}

/// Whether `grants` already do to `path` what an entry under `key` would. The deepest entry decides.
fn has_effect_of(grants: &Grants, key: &str, path: &str, context: &Context) -> bool {
    let rivals: &[&str] = match key {
        "write" => &["read_only", "hide"],
        "show" => &["hide"],
        "hide" => &["show", "write"],
        "read_only" => &["write"],
        _ => &[],
    };
    let lists = grants.files.lists();
    let depth_of = |keys: &[&str], exactly: bool| {
        let first = keys.first()?;
        let (place, entries) =
            (context.place(path), lists.iter().filter(|(key, _)| keys.contains(key)).flat_map(|(_, paths)| *paths));
        let depth = |entry: &String| match (&place, context.place(entry)) {
            _ if entry == path => Some(usize::MAX),
            (Some(place), Some(folder)) if *place == folder => Some(usize::MAX),
            (Some(place), Some(folder)) if context.reaches(first, &folder, place) && !exactly => {
                Some(folder.components().count())
            }
            _ => None,
        };
        entries.filter_map(depth).max()
    };
    let own = depth_of(&[key], matches!(key, "sockets"));
    own == Some(usize::MAX) || (own.is_some() && own > depth_of(rivals, false))
}

fn covers_credential(wide: &NamedCredential, narrow: &NamedCredential, to: &Rule) -> bool {
    wide.has_same_secret_and_header(narrow)
        && (wide.credential.in_url || !narrow.credential.in_url)
        // A bundle's goes only where that bundle allows.
        && (wide.bundle.is_none() || wide.bundle == narrow.bundle)
        && wide.credential.to.iter().any(|rule| rule.covers(to) && (rule.plain || !to.plain))
}

/// The limits on time and upload, approvals, the kill switch and posture.
fn compare_oversight(old: &Document, new: &Document, difference: &mut Difference) {
    let mut values = Values { sides: [old, new], difference };
    values.limit("limits.upload", |it| it.limits.upload);
    values.limit("limits.duration", |it| it.limits.duration);
    values.limit("limits.idle", |it| it.limits.idle);
    values.limit("limits.memory", |it| it.limits.memory);
    values.limit("limits.processes", |it| it.limits.processes);
    values.limit("limits.cpus", |it| it.limits.cpus);
    values.higher_is_stricter("record.commands", |it| it.record.commands != Some(false));
    values.higher_is_stricter("record.keep", |it| it.record.keeps_for());
    values.lower_is_stricter("guard.approval_timeout", |it| it.guard.timeout());
    values.limit("kill.heartbeat", |it| it.kill.heartbeat);
    values.lower_is_stricter("kill.burst", |it| it.kill.burst().0);
    values.lower_is_stricter("posture.interval", |it| it.posture.every());
    values.higher_is_stricter("kill.burst_within", |it| it.kill.burst().1);
    values.outside("guard.approval_hook", |it| it.guard.approval_hook.as_ref().map(|words| words.join(" ")));
    values.outside("guard.approval_webhook", |it| it.guard.approval_webhook.as_ref().map(ToString::to_string));
    values.outside("kill.sentinel", |it| it.kill.sentinel.clone());
    values.outside("kill.listen", |it| it.kill.listen.map(|address| address.to_string()));

    for (ours, theirs, is_new) in [(new, old, true), (old, new, false)] {
        let mut only_ours = |section, is_wider, what: String| {
            difference.note(is_wider, section, what, if is_new { "added" } else { "removed" })
        };
        ours.kill.on.difference(&theirs.kill.on).for_each(|trigger| only_ours("kill.on", !is_new, trigger.to_string()));
        for step in ours.kill.chosen_steps().difference(&theirs.kill.chosen_steps()) {
            only_ours("kill.steps", !is_new, step.to_string());
        }
        let others = &theirs.posture.require;
        for own in
            ours.posture.require.iter().filter(|own| !others.iter().any(|other| other.is_at_least_as_strict_as(own)))
        {
            // doorward runs the command, or calls the URL, outside the run.
            let reaches_out = matches!(own.signal, Signal::Command | Signal::Url)
                && !others.iter().any(|other| (&other.command, &other.url) == (&own.command, &own.url));
            let arguments = String::from_iter(own.command.iter().skip(1).map(|word| format!(" {word}")));
            only_ours("posture.require", !is_new || reaches_out, format!("{own}{arguments} ({})", own.on_failure));
        }
    }
}
