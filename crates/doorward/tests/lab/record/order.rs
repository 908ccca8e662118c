//! Runs go by the ledger's order, whatever the clock did.

use prove::Seat;

use super::search::start_postgres;
use super::{forge, last_id, verifies};
use crate::lab;

/// The ids of three runs, between which the clock is stepped back twice.
fn runs_with_a_stepped_clock(seat: &Seat) -> [String; 3] {
    let ids = ["first", "job", "newest"].map(|name| {
        seat.ok(&format!("run --name {name} -- true"));
        last_id(seat)
    });
    forge(seat, "set_year('first', 2999); set_year('newest', 1999)");
    verifies(seat, "", 0, &["3 intact"]);
    ids
}

#[test]
fn last_and_prune_go_by_the_ledger() {
    lab(|_, seat| {
        let [first, job, newest] = runs_with_a_stepped_clock(seat);
        for command in ["log", "log last --kind run.start", "verify last", "evidence seal last -o last.zip"] {
            assert!(seat.ok(command).contains(&newest), "{command}");
        }
        // It began after a run of today, so it is not old.
        assert!(seat.ok("log prune").contains("pruned 0 of 3"));
        assert!(seat.ok("log prune --keep 2").contains(&first));
        assert!(seat.ok("log prune --keep 1").contains(&job));
        assert_eq!(seat.outside("ls $DOORWARD_HOME/runs"), newest);
    });
}

#[test]
fn a_name_means_the_newest_run_of_the_ledger_in_a_database_too() {
    lab(|lab, seat| {
        let _server = start_postgres(lab, seat);
        runs_with_a_stepped_clock(seat);
        seat.ok("run --name first -- true");
        let again = seat.outside("tail -n 1 $DOORWARD_HOME/ledger.jsonl | cut -d '\"' -f 10");
        seat.ok("log index");
        let mut other = seat.clone();
        other.set("DOORWARD_HOME", seat.path("~/other").display().to_string());
        for (who, wanted) in [(&*seat, "first"), (&other, "first"), (&other, "last")] {
            assert!(who.ok(&format!("log {wanted} --kind run.start")).contains(&again), "{wanted}");
        }
    });
}

#[test]
fn a_search_in_one_run_keeps_the_order_of_its_lines() {
    lab(|_, seat| {
        seat.ok("run -- true");
        let step =
            r#"lambda lines: lines[:2] + [re.sub(rb'"time":"\d+', b'"time":"1999', line) for line in lines[2:]]"#;
        forge(seat, &format!("rewrite_all(own_key(), {step})"));
        assert_eq!(seat.ok("log last --since 1990-01-01 --json"), seat.ok("log last --json"));
    });
}
