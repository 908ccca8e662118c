//! Every capability that the docs claim, every refusal and every known gap, each with its trial.

mod content;
mod credentials;
mod daemon;
mod degraded;
mod doors;
mod files;
mod git;
mod hosts;
mod kill_switch;
mod launch;
mod live;
mod models;
mod operator;
mod platform;
mod prelude;
mod processes;
mod records;
mod requests;
mod tool_rules;
mod tool_servers;

use record::protection::Area;

use crate::capability::Capability;

pub(crate) fn all() -> Vec<Capability> {
    let areas = [
        (Area::Network, [hosts::rows(), requests::rows(), git::rows(), models::rows(), live::rows()].concat()),
        (Area::Sdk, [doors::rows(), daemon::rows()].concat()),
        (Area::DegradedMode, degraded::rows()),
        (Area::Mcp, [tool_rules::rows(), tool_servers::rows()].concat()),
        (Area::DevtoolLaunch, launch::rows()),
        (Area::HostAction, [files::rows(), processes::rows(), kill_switch::rows()].concat()),
        (Area::Identity, [operator::rows(), records::rows()].concat()),
        (Area::Credentials, [credentials::rows(), content::rows()].concat()),
        (Area::Platform, platform::rows()),
    ];
    areas.into_iter().flat_map(|(area, rows)| rows.into_iter().flat_map(move |row| row.with_area(area))).collect()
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
