//! Whether runs' records verify.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use config::Stamp;
use record::{Audit, Key, Runs, State, Verified, Verifier};
use sandbox::lock;

use crate::background::Background;
use crate::derived::Basis;
use crate::display;
use crate::source::Listed;

#[derive(Default)]
pub(crate) struct Verifications {
    known: Arc<Mutex<HashMap<String, Verification>>>,
    work: Background<()>,
}

struct Verification {
    basis: Basis,
    ledger: Option<Stamp>,
    finding: Finding,
}

#[derive(Clone)]
pub(crate) struct Finding {
    pub class: &'static str,
    pub word: &'static str,
    pub detail: String,
}

impl Finding {
    /// Of all the chains of one run.
    fn of(chains: Vec<Verified>, is_live: bool) -> Self {
        let mut audit = Audit { runs: chains, ledger: None };
        audit.hold_against_seals();
        let [lines, signed] = [|it: &Verified| it.lines, |it: &Verified| it.signed]
            .map(|of| display::count(audit.runs.iter().map(of).sum()));
        let (state, so_far) = (audit.state(), format!("The first {signed} lines are as they were signed."));
        let (class, word, detail) =
            match audit.runs.iter().filter(|run| run.state() == state).max_by_key(|run| !run.sealed) {
                Some(Verified { broken: Some(found), .. }) => ("refused", "Broken", format!("It is {found}.")),
                _ if state == State::Unsealed && is_live => {
                    ("allowed", "Holds so far", format!("{so_far} It is sealed when the run ends."))
                }
                Some(Verified { sealed: true, goes_on: true, .. }) => {
                    ("allowed", "Holds so far", format!("{so_far} The run goes on in another chain."))
                }
                Some(Verified { sealed: true, .. }) => {
                    ("allowed", "Intact", format!("All {lines} lines are as they were signed and sealed."))
                }
                Some(_) => ("held", "Unsealed", format!("{so_far} Its supervisor died, so its end may be missing.")),
                None => ("event", "Not here", "It was pruned, or has no line here yet.".into()),
            };
        Self { class, word, detail: display::lines(&detail) }
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.class == "refused"
    }
}

impl Verifications {
    /// Each is `None` while it is being verified. It waits for them up to `wait`.
    pub(crate) fn findings(&self, state: &Path, listed: &[Arc<Listed>], wait: Duration) -> Vec<Option<Finding>> {
        let (runs, bases) = (Runs::new(state), Vec::from_iter(listed.iter().map(|run| Basis::of(run))));
        let ledger = Stamp::of(runs.ledger_file());
        let is_due = |(run, now): &(Arc<Listed>, Basis)| {
            let is_old =
                |it: &Verification| it.basis.is_outdated_by(now) || it.ledger != ledger && !it.basis.is_paused();
            lock(&self.known).get(&run.id).is_none_or(is_old)
        };
        let due = Vec::from_iter(listed.iter().cloned().zip(bases.clone()).filter(is_due));
        if !due.is_empty() {
            let (state, known) = (state.to_owned(), self.known.clone());
            self.work.renew(move || {
                let verifier = Verifier { own: Key::own(&state).unwrap_or_default(), ..Verifier::default() };
                let mut verified =
                    verifier.each(&runs, &Vec::from_iter(due.iter().flat_map(|(run, _)| run.chains.clone())));
                for (run, basis) in due {
                    let finding = match &mut verified {
                        Ok(all) => Finding::of(all.drain(..run.chains.len()).collect(), run.is_live),
                        Err(why) => Finding {
                            class: "refused",
                            word: "Cannot be verified",
                            detail: display::lines(&why.to_string()),
                        },
                    };
                    lock(&known).insert(run.id.clone(), Verification { basis: basis.finished(), ledger, finding });
                }
            });
            self.work.latest(wait);
        }
        let known = lock(&self.known);
        let finding = |(run, now): (&Arc<Listed>, &Basis)| {
            Some(known.get(&run.id).filter(|it| it.basis.may_stand_for(now))?.finding.clone())
        };
        listed.iter().zip(&bases).map(finding).collect()
    }
}
