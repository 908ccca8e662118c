//! `doorward drift` and its snapshots.

use prove::{Done, LabUser};
use serde_json::{Value, json};

use crate::lab;

/// In a container no trial can run, so all that is compared beside them is quick to test. The status is then 1.
fn without_trials(trial: impl FnOnce(&mut LabUser)) {
    lab(|_, user| {
        user.enter_container();
        trial(user);
    });
}

fn drift(user: &LabUser, flags: &str) -> Done {
    user.doorward(&format!("drift --snapshots kept {flags}"))
}

#[track_caller]
fn says(done: &Done, status: i32, phrases: &[&str]) {
    assert!(done.status == status && phrases.iter().all(|it| done.out.contains(it)), "wanted {phrases:?}: {done:#?}");
}

/// Returns its file.
fn snapshot(user: &LabUser, flags: &str) -> String {
    let done = drift(user, &format!("--snapshot {flags}"));
    says(&done, 1, &["cannot be measured", "Added kept/20"]);
    done.fails(1, &["no baseline"]);
    done.out.rsplit_once("Added ").unwrap().1.into()
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build cannot be sabotaged")]
fn a_protection_that_is_gone_breaks_the_contract() {
    lab(|_, user| {
        says(&drift(user, "--snapshot"), 0, &["Contract: 10/10 invariants hold"]);
        user.set("DOORWARD_SABOTAGE", "I5");
        let done = drift(user, "");
        let lowered = "claim network.lookups: Evaluated (BUILT AND LIVE), and was Denied before execution";
        says(&done, 1, &["9/10 invariants hold", "I5 (no lookup", lowered, "Recommendation: update an invariant"]);
        assert!(!done.out.contains("network.halt"), "{done:?}");
    });
}

#[test]
fn it_is_quiet_until_the_policy_means_something_else() {
    without_trials(|user| {
        user.write("~/doorward/policy.toml", "use = ['claude']\nnetwork.allow = ['allowed.test', '*.neighbour.test']");
        snapshot(user, "");
        let same =
            "use = ['claude']\n[network] # the same\nallow = ['*.neighbour.test', 'ALLOWED.test', 'a.neighbour.test']";
        user.write("~/doorward/policy.toml", same);
        let quiet = drift(user, "");
        says(&quiet, 1, &["0/10 invariants hold", "Divergences: none", "I10 cannot be measured here"]);
        assert!(quiet.out.lines().count() <= 6 && !quiet.out.contains("no action"), "{quiet:?}");

        user.write("~/doorward/policy.toml", "use = ['claude']\nnetwork.allow = ['allowed.test', 'denied.test']");
        let done = drift(user, "--write ~/cache");
        let changes =
            ["wider in network: denied.test", "narrower in network", "wider in files.write", "policy flags is new"];
        says(&done, 1, &changes);
        assert!(!done.out.contains("allowed.test") && !done.out.contains("claude"), "{done:?}");

        snapshot(user, "");
        user.write("/etc/doorward/ceiling.toml", "network.deny = ['denied.test']");
        says(
            &drift(user, ""),
            1,
            &["narrower in network: denied.test", "the ceiling /etc/doorward/ceiling.toml is new"],
        );
        snapshot(user, "");
        says(&drift(user, ""), 1, &["Divergences: none"]);
        user.write("/etc/doorward/ceiling.toml", "");
        says(&drift(user, ""), 1, &["wider in network: denied.test"]);
    });
}

#[test]
fn what_an_older_doorward_on_another_kernel_had_is_named() {
    without_trials(|user| {
        let file = snapshot(user, "");
        let mut older: Value = serde_json::from_str(&user.read(&file).unwrap()).unwrap();
        older["origin"] = "another doorward, elsewhere".into();
        user.write(&file, older.to_string());
        says(&drift(user, ""), 1, &["another doorward, elsewhere", "Divergences: none"]);

        older["claims"]["network.halt"] = "Observed".into();
        older["claims"]["network.retired"] = "Observed".into();
        older["rungs"] = json!([{ "name": "netns", "why": null, "controls": [] }]);
        older["bundles"]["claude"].as_array_mut().unwrap().retain(|rule| !rule.to_string().contains("/token"));
        older["flags"].as_array_mut().unwrap().retain(|flag| flag != "doorward run --allow-unenforced");
        user.write(&file, older.to_string());
        let found = [
            "Divergences: 5",
            "claim network.halt: Unmeasured",
            "claim network.retired is gone",
            "rung netns is gone, and was working",
            "bundle claude: allow POST platform.claude.com:443/v1/oauth/token/** is new",
            "flag: doorward run --allow-unenforced is new",
        ];
        says(&drift(user, ""), 1, &found);
    });
}

#[test]
fn commits_to_watched_paths_are_listed_and_are_no_drift() {
    without_trials(|user| {
        let commit = |file: &str, subject: &str| {
            user.write(file, subject);
            user.outside(&format!("git add {file}; git commit -qm '{subject}'"));
        };
        snapshot(user, "");
        says(&drift(user, "--watch ."), 1, &["cannot be listed: not a git repository"]);
        user.outside("git init -q");
        commit("core/door", "Before");
        snapshot(user, "--watch core");
        says(&drift(user, ""), 1, &["Commits to watched paths: none"]);
        commit("core/door", "Open the door");
        commit("notes", "Take notes");
        for (flags, listed, left_out) in [("", "Open the door", "Take notes"), ("--watch notes", "Take notes", "Open")]
        {
            let done = drift(user, flags);
            says(&done, 1, &["watched paths: 1", listed, "Divergences: none"]);
            assert!(!done.out.contains(left_out) && !done.out.contains("Before"), "{done:?}");
        }
        let below =
            |flags: &str| user.execute(&format!("mkdir -p sub; cd sub; doorward drift --snapshots ../kept {flags}"));
        for flags in ["", "--watch ../core", "--watch ~/project/core"] {
            let done = below(flags);
            says(&done, 1, &["watched paths: 1", "Open the door"]);
            assert!(!done.out.contains("does not exist"), "{done:?}");
        }
        says(&drift(user, "--watch croe"), 1, &["croe does not exist"]);
        user.outside("rm -rf .git; git init -q");
        commit("core/door", "Start anew");
        says(&drift(user, ""), 1, &["Start anew", "go by date"]);
    });
}

#[test]
fn a_snapshot_is_added_beside_the_old_ones_and_the_newest_counts() {
    without_trials(|user| {
        drift(user, "").fails(2, &["no snapshot in kept", "--snapshot"]);
        let first = snapshot(user, "");
        let (content, second) = (user.read(&first), snapshot(user, "--allow allowed.test"));
        assert!(first != second && user.read(&first) == content);
        user.write("kept/notes.json", "not a snapshot");
        user.outside(&format!("touch {first}"));
        says(&drift(user, "--allow allowed.test"), 1, &["Divergences: none"]);
        says(&drift(user, ""), 1, &["narrower"]);

        user.write(&second, "{");
        drift(user, "").fails(2, &[&second, "does not load", "hint"]);
        snapshot(user, "");
        says(&drift(user, ""), 1, &["Divergences: none"]);
        assert_eq!(user.read(&second).unwrap(), "{");
        says(&user.doorward("drift --snapshot"), 1, &["Added", "/doorward/snapshots/20"]);
        says(&user.doorward("drift"), 1, &["Divergences: none"]);
        user.write("~/doorward/policy.toml", "netwrk = 1");
        drift(user, "").fails(2, &["does not load", "netwrk"]);
    });
}

#[test]
fn a_warning_about_a_flag_is_said_once() {
    without_trials(|user| {
        let done = drift(user, "--snapshot --allow 'GET allowed.test/page?query'");
        assert_eq!(done.errors.matches("`?query` has no effect").count(), 1, "{done:?}");
    });
}

#[test]
fn the_projects_script_names_a_layer_of_the_machine_before_it_measures() {
    lab(|_, user| {
        user.write("/etc/doorward/ceiling.toml", "");
        let script = crate::prove::words::checkout().join("scripts/drift");
        user.execute(&format!("DOORWARD=false {}", script.display())).fails(2, &["ceiling.toml would count as drift"]);
    });
}
