//! Compares `[tools]` and `[servers]`. Where it cannot decide, it says "wider".

use std::collections::BTreeSet;

use serde_json::json;

use super::Difference;
use super::difference::Values;
use crate::{ArgumentsKept, Document, Policy, ToolPattern, Tools};

pub(super) fn compare(old: &Policy, new: &Policy, difference: &mut Difference) {
    for (is_new, ours, theirs) in [(true, new.document(), old.document()), (false, old.document(), new.document())] {
        let mut only_ours = |section, grants: bool, example: String| {
            difference.note(grants == is_new, section, example, if is_new { "added" } else { "removed" });
        };
        grants(ours, theirs, &mut |section, example| only_ours(section, true, example));
        guards(&ours.tools, &theirs.tools, &mut |section, example| only_ours(section, false, example));
    }
    // A bundle that only a server uses is not in the effective document.
    for (name, server) in new.document().servers.iter().filter(|(_, server)| !server.uses.is_empty()) {
        if old.for_server(server).bundles != new.for_server(server).bundles {
            difference.note(true, "servers", name, "the bundles that it may use are defined differently");
        }
    }
    Values { sides: [old, new], difference }.lower_is_stricter("tools.recheck", Policy::recheck_tools_every);
    // Values can be private, and whoever reads the record may rely on them. So either change is wider.
    let records = |policy: &Policy| policy.document().tools.record.unwrap_or(ArgumentsKept::Digest);
    if records(old) != records(new) {
        difference.note(true, "tools.record", records(new).to_string(), format!("was {}", records(old)));
    }
}

type Note<'a> = &'a mut dyn FnMut(&'static str, String);

fn is_covered(pattern: &ToolPattern, by: &BTreeSet<ToolPattern>) -> bool {
    by.iter().any(|other| other.covers(pattern))
}

/// What `ours` lets happen, and `theirs` does not.
fn grants(ours: &Document, theirs: &Document, note: Note<'_>) {
    let everything = BTreeSet::from([ToolPattern::everything()]);
    let [allowed, their_allowed] =
        [ours, theirs].map(|document| document.tools.allow.0.as_ref().unwrap_or(&everything));
    let (ours_refuses, ours_asks) = (&ours.tools.deny, &ours.tools.ask);
    for pattern in
        allowed.iter().filter(|it| ![their_allowed, ours_refuses, ours_asks].iter().any(|by| is_covered(it, by)))
    {
        note("tools.allow", pattern.to_string());
    }
    // A person can approve what was not listed before.
    for pattern in ours_asks
        .iter()
        .filter(|it| ![their_allowed, &theirs.tools.ask, ours_refuses].iter().any(|by| is_covered(it, by)))
    {
        note("tools.ask", pattern.to_string());
    }
    for (name, server) in ours.servers.iter().filter(|(name, server)| theirs.servers.get(*name) != Some(server)) {
        note("servers", format!("{name} = {}", json!(server)));
    }
}

/// What `ours` guards against, and `theirs` does not.
fn guards(ours: &Tools, theirs: &Tools, note: Note<'_>) {
    for (section, own, other) in [
        ("tools.deny", &ours.deny, &theirs.deny),
        ("tools.ask", &ours.ask, &theirs.ask),
        ("tools.plan", &ours.plan, &theirs.plan),
    ] {
        let lacking = own.iter().filter(|it| !is_covered(it, other) && !is_covered(it, &theirs.deny));
        lacking.for_each(|pattern| note(section, pattern.to_string()));
    }
    ours.constraint.difference(&theirs.constraint).for_each(|it| note("tools.constraint", json!(it).to_string()));
    ours.posture.difference(&theirs.posture).for_each(|it| note("tools.posture", json!(it).to_string()));
    for rate in &ours.rate {
        if !theirs.rate.iter().any(|it| it.tool.covers(&rate.tool) && it.max <= rate.max && it.per >= rate.per) {
            note("tools.rate", rate.to_string());
        }
    }
}
