//! Runs go by the ledger's order, whatever the clock did.

use prove::LabUser;

use super::search::start_postgres;
use super::{forge, last_id, verifies};
use crate::lab;

/// The ids of three runs, between which the clock is stepped back twice.
fn runs_with_a_stepped_clock(user: &LabUser) -> [String; 3] {
    let ids = ["first", "job", "newest"].map(|name| {
        user.ok(&format!("run --name {name} -- true"));
        last_id(user)
    });
    forge(user, "set_year('first', 2999); set_year('newest', 1999)");
    verifies(user, "", 0, &["3 intact"]);
    ids
}

#[test]
fn last_and_prune_go_by_the_ledger() {
    lab(|_, user| {
        let [first, job, newest] = runs_with_a_stepped_clock(user);
        for command in ["log", "log last --kind run.start", "verify last", "evidence seal last -o last.zip"] {
            assert!(user.ok(command).contains(&newest), "{command}");
        }
        // It began after a run of today, so it is not old.
        assert!(user.ok("log prune").contains("pruned 0 of 3"));
        assert!(user.ok("log prune --keep 2").contains(&first));
        assert!(user.ok("log prune --keep 1").contains(&job));
        assert_eq!(user.outside("ls $DOORWARD_HOME/runs"), newest);
    });
}

#[test]
fn a_name_means_the_newest_run_of_the_ledger_in_a_database_too() {
    lab(|lab, user| {
        let _server = start_postgres(lab, user);
        runs_with_a_stepped_clock(user);
        user.ok("run --name first -- true");
        let again = user.outside("tail -n 1 $DOORWARD_HOME/ledger.jsonl | cut -d '\"' -f 10");
        user.ok("log index");
        let mut other = user.clone();
        other.set("DOORWARD_HOME", user.path("~/other").display().to_string());
        for (who, wanted) in [(&*user, "first"), (&other, "first"), (&other, "last")] {
            assert!(who.ok(&format!("log {wanted} --kind run.start")).contains(&again), "{wanted}");
        }
    });
}

#[test]
fn a_search_in_one_run_keeps_the_order_of_its_lines() {
    lab(|_, user| {
        user.ok("run -- true");
        let step =
            r#"lambda lines: lines[:2] + [re.sub(rb'"time":"\d+', b'"time":"1999', line) for line in lines[2:]]"#;
        forge(user, &format!("rewrite_all(own_key(), {step})"));
        assert_eq!(user.ok("log last --since 1990-01-01 --json"), user.ok("log last --json"));
    });
}
