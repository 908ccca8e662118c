//! `doorward drift` and its snapshots.

use prove::{Done, Seat};
use serde_json::{Value, json};

use crate::lab;

/// In a container no trial can run, so all that is compared beside them is quick to test. The status is then 1.
fn without_trials(trial: impl FnOnce(&mut Seat)) {
    lab(|_, seat| {
        seat.enter_container();
        trial(seat);
    });
}

fn drift(seat: &Seat, flags: &str) -> Done {
    seat.doorward(&format!("drift --snapshots kept {flags}"))
}

#[track_caller]
fn says(done: &Done, status: i32, phrases: &[&str]) {
    assert!(done.status == status && phrases.iter().all(|it| done.out.contains(it)), "wanted {phrases:?}: {done:#?}");
}

/// Returns its file.
fn snapshot(seat: &Seat, flags: &str) -> String {
    let done = drift(seat, &format!("--snapshot {flags}"));
    says(&done, 1, &["cannot be measured", "Added kept/20"]);
    done.fails(1, &["no baseline"]);
    done.out.rsplit_once("Added ").unwrap().1.into()
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build cannot be sabotaged")]
fn a_protection_that_is_gone_breaks_the_contract() {
    lab(|_, seat| {
        says(&drift(seat, "--snapshot"), 0, &["Contract: 10/10 invariants hold"]);
        seat.set("DOORWARD_SABOTAGE", "I5");
        let done = drift(seat, "");
        let lowered = "claim network.lookups: Evaluated (BUILT AND LIVE), and was Denied before execution";
        says(&done, 1, &["9/10 invariants hold", "I5 (no lookup", lowered, "Recommendation: update an invariant"]);
        assert!(!done.out.contains("network.halt"), "{done:?}");
    });
}

#[test]
fn it_is_quiet_until_the_policy_means_something_else() {
    without_trials(|seat| {
        seat.write("~/doorward/policy.toml", "use = ['claude']\nnetwork.allow = ['allowed.test', '*.neighbour.test']");
        snapshot(seat, "");
        let same =
            "use = ['claude']\n[network] # the same\nallow = ['*.neighbour.test', 'ALLOWED.test', 'a.neighbour.test']";
        seat.write("~/doorward/policy.toml", same);
        let quiet = drift(seat, "");
        says(&quiet, 1, &["0/10 invariants hold", "Divergences: none", "I10 cannot be measured here"]);
        assert!(quiet.out.lines().count() <= 6 && !quiet.out.contains("no action"), "{quiet:?}");

        seat.write("~/doorward/policy.toml", "use = ['claude']\nnetwork.allow = ['allowed.test', 'denied.test']");
        let done = drift(seat, "--write ~/cache");
        let changes =
            ["wider in network: denied.test", "narrower in network", "wider in files.write", "policy flags is new"];
        says(&done, 1, &changes);
        assert!(!done.out.contains("allowed.test") && !done.out.contains("claude"), "{done:?}");

        snapshot(seat, "");
        seat.write("/etc/doorward/ceiling.toml", "network.deny = ['denied.test']");
        says(
            &drift(seat, ""),
            1,
            &["narrower in network: denied.test", "the ceiling /etc/doorward/ceiling.toml is new"],
        );
        snapshot(seat, "");
        says(&drift(seat, ""), 1, &["Divergences: none"]);
        seat.write("/etc/doorward/ceiling.toml", "");
        says(&drift(seat, ""), 1, &["wider in network: denied.test"]);
    });
}

#[test]
fn what_an_older_doorward_on_another_kernel_had_is_named() {
    without_trials(|seat| {
        let file = snapshot(seat, "");
        let mut older: Value = serde_json::from_str(&seat.read(&file).unwrap()).unwrap();
        older["origin"] = "another doorward, elsewhere".into();
        seat.write(&file, older.to_string());
        says(&drift(seat, ""), 1, &["another doorward, elsewhere", "Divergences: none"]);

        older["claims"]["network.halt"] = "Observed".into();
        older["claims"]["network.retired"] = "Observed".into();
        older["rungs"] = json!([{ "name": "netns", "why": null, "controls": [] }]);
        older["bundles"]["claude"].as_array_mut().unwrap().retain(|rule| !rule.to_string().contains("/token"));
        older["flags"].as_array_mut().unwrap().retain(|flag| flag != "doorward run --allow-unenforced");
        seat.write(&file, older.to_string());
        let found = [
            "Divergences: 5",
            "claim network.halt: Unmeasured",
            "claim network.retired is gone",
            "rung netns is gone, and was working",
            "bundle claude: allow POST platform.claude.com:443/v1/oauth/token/** is new",
            "flag: doorward run --allow-unenforced is new",
        ];
        says(&drift(seat, ""), 1, &found);
    });
}

#[test]
fn commits_to_watched_paths_are_listed_and_are_no_drift() {
    without_trials(|seat| {
        let commit = |file: &str, subject: &str| {
            seat.write(file, subject);
            seat.outside(&format!("git add {file}; git commit -qm '{subject}'"));
        };
        snapshot(seat, "");
        says(&drift(seat, "--watch ."), 1, &["cannot be listed: not a git repository"]);
        seat.outside("git init -q");
        commit("core/door", "Before");
        snapshot(seat, "--watch core");
        says(&drift(seat, ""), 1, &["Commits to watched paths: none"]);
        commit("core/door", "Open the door");
        commit("notes", "Take notes");
        for (flags, listed, left_out) in [("", "Open the door", "Take notes"), ("--watch notes", "Take notes", "Open")]
        {
            let done = drift(seat, flags);
            says(&done, 1, &["watched paths: 1", listed, "Divergences: none"]);
            assert!(!done.out.contains(left_out) && !done.out.contains("Before"), "{done:?}");
        }
        let below =
            |flags: &str| seat.execute(&format!("mkdir -p sub; cd sub; doorward drift --snapshots ../kept {flags}"));
        for flags in ["", "--watch ../core", "--watch ~/project/core"] {
            let done = below(flags);
            says(&done, 1, &["watched paths: 1", "Open the door"]);
            assert!(!done.out.contains("does not exist"), "{done:?}");
        }
        says(&drift(seat, "--watch croe"), 1, &["croe does not exist"]);
        seat.outside("rm -rf .git; git init -q");
        commit("core/door", "Start anew");
        says(&drift(seat, ""), 1, &["Start anew", "go by date"]);
    });
}

#[test]
fn a_snapshot_is_added_beside_the_old_ones_and_the_newest_counts() {
    without_trials(|seat| {
        drift(seat, "").fails(2, &["no snapshot in kept", "--snapshot"]);
        let first = snapshot(seat, "");
        let (content, second) = (seat.read(&first), snapshot(seat, "--allow allowed.test"));
        assert!(first != second && seat.read(&first) == content);
        seat.write("kept/notes.json", "not a snapshot");
        seat.outside(&format!("touch {first}"));
        says(&drift(seat, "--allow allowed.test"), 1, &["Divergences: none"]);
        says(&drift(seat, ""), 1, &["narrower"]);

        seat.write(&second, "{");
        drift(seat, "").fails(2, &[&second, "does not load", "hint"]);
        snapshot(seat, "");
        says(&drift(seat, ""), 1, &["Divergences: none"]);
        assert_eq!(seat.read(&second).unwrap(), "{");
        says(&seat.doorward("drift --snapshot"), 1, &["Added", "/doorward/snapshots/20"]);
        says(&seat.doorward("drift"), 1, &["Divergences: none"]);
        seat.write("~/doorward/policy.toml", "netwrk = 1");
        drift(seat, "").fails(2, &["does not load", "netwrk"]);
    });
}

#[test]
fn a_warning_about_a_flag_is_said_once() {
    without_trials(|seat| {
        let done = drift(seat, "--snapshot --allow 'GET allowed.test/page?query'");
        assert_eq!(done.errors.matches("`?query` has no effect").count(), 1, "{done:?}");
    });
}

#[test]
fn the_projects_script_names_a_layer_of_the_machine_before_it_measures() {
    lab(|_, seat| {
        seat.write("/etc/doorward/ceiling.toml", "");
        let script = crate::prove::words::checkout().join("scripts/drift");
        seat.execute(&format!("DOORWARD=false {}", script.display())).fails(2, &["ceiling.toml would count as drift"]);
    });
}
