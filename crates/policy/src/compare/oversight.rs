//! Compares the limits on time and upload, approvals, the kill switch and posture.

use std::fmt::Display;

use super::Difference;
use crate::{Document, Signal};

pub(super) fn compare(old: &Document, new: &Document, difference: &mut Difference) {
    let mut both = Both { old, new, difference };
    both.most("limits.upload", |it| it.limits.upload);
    both.most("limits.duration", |it| it.limits.duration);
    both.most("limits.idle", |it| it.limits.idle);
    both.most("guard.approval_timeout", |it| Some(it.guard.patience()));
    both.most("kill.heartbeat", |it| it.kill.heartbeat);
    both.most("kill.burst", |it| Some(it.kill.burst().0));
    both.most("posture.interval", |it| Some(it.posture.every()));
    let (was, is) = (old.kill.burst().1, new.kill.burst().1);
    if was != is {
        both.difference.note(is < was, "kill.burst_within", is.to_string(), format!("was {was}"));
    }
    both.outside("guard.approval_hook", |it| it.guard.approval_hook.as_ref().map(|words| words.join(" ")));
    both.outside("guard.approval_webhook", |it| it.guard.approval_webhook.as_ref().map(ToString::to_string));
    both.outside("kill.sentinel", |it| it.kill.sentinel.clone());
    both.outside("kill.listen", |it| it.kill.listen.map(|address| address.to_string()));

    for (ours, theirs, is_new) in [(new, old, true), (old, new, false)] {
        let mut only_ours = |section, is_wider, what: String| {
            difference.note(is_wider, section, what, if is_new { "added" } else { "removed" })
        };
        ours.kill.on.difference(&theirs.kill.on).for_each(|trigger| only_ours("kill.on", !is_new, trigger.to_string()));
        for step in ours.kill.chosen_steps().difference(&theirs.kill.chosen_steps()) {
            only_ours("kill.steps", !is_new, step.to_string());
        }
        let others = &theirs.posture.require;
        for own in ours.posture.require.iter().filter(|own| !others.iter().any(|other| other.demands_as_much_as(own))) {
            // doorward runs the command, or calls the URL, outside the run.
            let reaches_out = matches!(own.signal, Signal::Command | Signal::Url)
                && !others.iter().any(|other| (&other.command, &other.url) == (&own.command, &own.url));
            let arguments = String::from_iter(own.command.iter().skip(1).map(|word| format!(" {word}")));
            only_ours("posture.require", !is_new || reaches_out, format!("{own}{arguments} ({})", own.on_failure));
        }
    }
}

struct Both<'a> {
    old: &'a Document,
    new: &'a Document,
    difference: &'a mut Difference,
}

impl Both<'_> {
    /// A bound of which more, or none, is the more lenient.
    fn most<T: Ord + Display>(&mut self, section: &'static str, of: impl Fn(&Document) -> Option<T>) {
        let shown = |bound: &Option<T>| bound.as_ref().map_or("no limit".into(), ToString::to_string);
        let (old, new) = (of(self.old), of(self.new));
        if old != new {
            let is_wider = new.is_none() || (old.is_some() && new > old);
            self.difference.note(is_wider, section, shown(&new), format!("was {}", shown(&old)));
        }
    }

    /// Something that acts outside the run. To gain it and to lose it are both wider.
    fn outside(&mut self, section: &'static str, of: impl Fn(&Document) -> Option<String>) {
        match (of(self.old), of(self.new)) {
            (old, Some(new)) if old.as_ref() != Some(&new) => self.difference.note(true, section, new, "added"),
            (Some(old), None) => self.difference.note(true, section, old, "removed"),
            _ => {}
        }
    }
}
