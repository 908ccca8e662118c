//! Every capability that the docs claim, every refusal and every known gap, each with its trial.

mod content;
mod credentials;
mod daemon;
mod degraded;
mod doors;
mod files;
mod hosts;
mod kill_switch;
mod launch;
mod live;
mod operator;
mod platform;
mod processes;
mod records;
mod requests;
mod tool_rules;
mod tool_servers;

use record::protection::Area;

use crate::capability::Capability;

pub(crate) fn all() -> Vec<Capability> {
    let areas = [
        (Area::Network, [hosts::rows(), requests::rows(), live::rows()].concat()),
        (Area::Sdk, [doors::rows(), daemon::rows()].concat()),
        (Area::DegradedMode, degraded::rows()),
        (Area::Mcp, [tool_rules::rows(), tool_servers::rows()].concat()),
        (Area::DevtoolLaunch, launch::rows()),
        (Area::HostAction, [files::rows(), processes::rows(), kill_switch::rows()].concat()),
        (Area::Identity, [operator::rows(), records::rows()].concat()),
        (Area::Credentials, [credentials::rows(), content::rows()].concat()),
        (Area::Platform, platform::rows()),
    ];
    areas.into_iter().flat_map(|(area, rows)| rows.into_iter().flat_map(move |row| row.placed_in(area))).collect()
}

/// What the trials of every area use.
mod kit {
    pub(super) use anyhow::{Context, Result};
    pub(super) use confine::{Kernel, Rung};
    pub(super) use policy::Reason;
    pub(super) use record::protection::Claim;
    pub(super) use record::protection::Invariant::*;

    pub(super) use crate::bench::agent::Agent;
    pub(super) use crate::bench::deed::{Deed, ToolCall};
    pub(super) use crate::bench::witness::*;
    pub(super) use crate::bench::{Bench, NAME};
    pub(super) use crate::capability::{Capability, Untried, gap, row};
    pub(super) use crate::evidence::{Attempt, Evidence, Kind};
    pub(super) use crate::parts::call::{Call, get, post};
    pub(super) use crate::parts::probe::{Action, Answer};

    pub(super) const PAGE: &str = "https://allowed.test/page";
    pub(super) const ALLOW: &str = "network.allow = ['allowed.test']";
    /// The same host, inspected.
    pub(super) const INSPECT: &str = "network.allow = ['GET,POST allowed.test/**']";
    pub(super) const SECRET: &str = "dummy-5c1e9b7a3f2d4e6a8b0c";

    /// The probe runs doorward with these words.
    pub(super) fn doorward(words: &[&str]) -> Action {
        Action::Doorward(words.iter().map(|&word| word.into()).collect(), String::new())
    }

    /// The probe runs doorward with these words, and so starts a second probe that does `deed`.
    pub(super) fn by_way_of(words: &[&str], deed: &impl Deed) -> Action {
        let confined: &[&str] = if words.is_empty() { &[] } else { &["--", "doorward"] };
        Action::Doorward(
            [words, confined, &["lab", "probe"]].concat().into_iter().map(Into::into).collect(),
            deed.line(),
        )
    }

    /// For waiting until a change has reached a run.
    pub(super) fn is_closed(agent: &mut Agent) -> bool {
        agent.ask(&get(PAGE)).is_ok_and(|answer| !answer.succeeded)
    }

    /// Makes a file of the user's that holds the secret, and returns its whole path.
    pub(super) fn secret_file(bench: &Bench, name: &str) -> String {
        bench.seat.write(name, SECRET).display().to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use policy::Reason;
    use record::protection::Invariant;

    use crate::capability::Proof;

    #[test]
    fn every_refusal_and_every_invariant_has_a_trial() {
        let tried = Vec::from_iter(super::all().into_iter().filter(|it| matches!(it.proof, Proof::Trial(_))));
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(tried.iter().filter_map(|it| it.reason))), Reason::ALL);
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(tried.iter().filter_map(|it| it.invariant))), Invariant::ALL);
    }

    #[test]
    fn each_row_has_bounds_and_none_repeats_another() {
        let (mut ids, mut words) = (BTreeSet::new(), BTreeSet::new());
        for row in super::all().iter().map(|capability| capability.row()) {
            assert!(!row.bounds.is_empty(), "{}", row.id);
            assert!(ids.insert(row.id.clone()) && words.insert((row.capability, row.platform)), "{}", row.id);
        }
    }
}
