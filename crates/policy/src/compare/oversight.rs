//! Compares the limits on time and upload, approvals, the kill switch and posture.

use super::Difference;
use super::values::Values;
use crate::{Document, Signal};

pub(super) fn compare(old: &Document, new: &Document, difference: &mut Difference) {
    let mut values = Values { sides: [old, new], difference };
    values.limit("limits.upload", |it| it.limits.upload);
    values.limit("limits.duration", |it| it.limits.duration);
    values.limit("limits.idle", |it| it.limits.idle);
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
