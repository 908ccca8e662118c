//! `doorward prove` and its manifest.

pub(crate) mod words;

use std::collections::BTreeSet;

use ::record::protection::{Area, Build, Claim, Invariant, InvariantStatus, Manifest};
use policy::Reason;
use prove::{Done, LabUser};

use crate::lab;

/// With no program on the path but doorward.
fn prove(user: &LabUser, flags: &str) -> Done {
    user.execute(&format!("PATH=/run/lab/bin exec doorward prove {flags}"))
}

#[track_caller]
pub(crate) fn manifest(user: &LabUser, status: i32, flags: &str) -> Manifest {
    let done = prove(user, &format!("--json {flags}"));
    let manifest: Manifest = serde_json::from_str(&done.out).map_err(|_| &done).unwrap();
    assert_eq!(done.status, status, "{:#?}", Vec::from_iter(manifest.failed()));
    manifest
}

/// One measurement serves all of this, since it is the slowest thing that a test does.
#[test]
fn the_whole_manifest_is_measured_leaves_no_trace_and_is_what_the_manual_says() {
    lab(|lab, user| {
        // Any of these would spoil a trial that heeded it.
        for policy in ["/etc/doorward/ceiling.toml", "~/doorward/policy.toml", "doorward.toml", "~/doorward/halts.json"]
        {
            user.write(policy, "broken");
        }
        user.set("HTTPS_PROXY", "http://denied.test:80");
        let traces = || {
            user.outside(
                "find ~ /tmp/ /var/tmp/ /dev/shm/ -xdev -maxdepth 3 -newer /run/lab/authority.pem -printf '%p %C@\n'",
            )
        };
        let (before, manifest) = (traces(), manifest(user, 0, ""));
        assert_eq!((traces(), lab.connections(), lab.lookups()), (before, vec![], vec![]));
        prove::eventually(|| !LabUser::is_running("probe") && !LabUser::is_running("trial"));

        assert_eq!(Vec::from_iter(manifest.areas().iter().map(|(area, _)| *area)), Area::ALL);
        assert_eq!(manifest.contract(), "10/10 invariants hold");
        let live = || manifest.rows.iter().filter(|row| row.build == Build::Live);
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(live().filter_map(|row| row.reason))), Reason::ALL);
        assert!(live().all(|row| row.rung.is_some() && row.control != "none" && row.control != row.trial));
        for row in manifest.rows.iter().filter(|row| row.claim == Claim::Denied) {
            assert!(
                row.build == Build::Live && row.trial.contains(" did not see ") && row.control.contains(" saw "),
                "{row:#?}"
            );
            let marks = ["with the refusal ", "the control `", "the step `", "`message.refused`", "`kill` with cause"];
            let is_refusal = marks.iter().any(|mark| row.trial.contains(mark)) || row.trial.contains("` with reason ");
            assert!(row.trial.contains("; the record has ") && is_refusal, "{row:#?}");
        }
        for (id, claim, seen) in [
            ("credentials.other-host", Claim::Evaluated, &["`request` with method GET", "names no credential"][..]),
            ("credentials.variables", Claim::Redacted, &["withheld LAB_TOKEN"]),
            ("host_action.kill-switch", Claim::Denied, &["the list of processes did not see"]),
            ("host_action.own-state", Claim::Denied, &["record.jsonl", "ledger.jsonl", "halts.json", "trusted/"]),
            ("host_action.side-doors.seccomp", Claim::Unmeasured, &["no trial has a witness"]),
            ("identity.own-grant", Claim::Evaluated, &["a run cannot"]),
        ] {
            let row = manifest.rows.iter().find(|row| row.id == id).unwrap();
            assert!(row.claim == claim && seen.iter().all(|words| row.trial.contains(words)), "{row:#?}");
        }
        assert!(live().any(|row| row.claim == Claim::ApprovalRequired));
        let forbidden = || manifest.rows.iter().filter(|row| row.reason == Some(Reason::ForbiddenAddress));
        assert!(forbidden().all(|row| row.rung.is_none() || row.trial.ends_with("no socket was opened")));
        for (gap, claim) in [
            ("network.data-to-allowed-host", Claim::Observed),
            ("network.fronting-in-tunnel", Claim::Unsupported),
            ("network.provider-web-search", Claim::Unsupported),
            ("credentials.login-token", Claim::Unsupported),
            ("devtool_launch.without-doorward", Claim::Unsupported),
            ("platform.kernel-faults", Claim::Unmeasured),
        ] {
            let fails = if claim == Claim::Unmeasured { "Unmeasured" } else { "open" };
            assert!(manifest.rows.iter().any(|row| row.id == gap && row.claim == claim && row.fails == fails), "{gap}");
        }
        words::the_manual_says(manifest);
    });
}

#[test]
fn levels_failures_and_effects_are_observed_from_outside_or_unmeasured() {
    lab(|_, user| {
        let killed = "closed when doorward is killed";
        let rows = [
            ("network.localhost", killed, "confirms the level: the run has a network namespace"),
            ("network.localhost.seccomp", killed, "confirms the level: the run has a seccomp filter"),
            ("host_action.write-outside.seccomp", killed, "the level is Unmeasured"),
            ("host_action.other-processes.seccomp", "open, and says so", "the run has no PID namespace"),
            ("host_action.namespaces", killed, "the list of processes did not see"),
            ("identity.control-socket", killed, "its server did not see"),
            ("mcp.denied-tool", killed, "then with doorward killed"),
            ("degraded_mode.policy-breaks", "closed when the policy breaks", "did not see"),
            ("sdk.publish", "Unmeasured", "the lab did not see"),
            ("host_action.side-doors", "Unmeasured", "not tried"),
        ];
        let manifest = manifest(user, 0, &String::from_iter(rows.map(|(id, ..)| format!(" --row {id}"))));
        for (id, fails, words) in rows {
            let row = manifest.rows.iter().find(|row| row.id == id).unwrap();
            assert!(row.fails == fails && row.trial.contains(words), "{row:#?}");
        }
        for level in manifest.rungs.iter().filter(|rung| rung.why.is_none()).flat_map(|rung| &rung.controls) {
            let is_hidden = ["landlock", "none"].contains(&&*level.achieved);
            let words = if is_hidden { "Unmeasured: the kernel does not show it" } else { "the kernel confirms" };
            assert!(level.observed.as_ref().is_some_and(|it| it.contains(words)), "{level:?}");
        }
    });
}

#[test]
fn it_can_be_limited_shows_progress_and_names_what_was_measured() {
    lab(|_, user| {
        let platform: Manifest = serde_json::from_str(&user.ok("prove --json --area platform")).unwrap();
        assert!(platform.rows.len() > 1 && platform.rows.iter().all(|row| row.area == Area::Platform));
        assert_eq!(
            (format!("doorward {}", platform.version), platform.kernel, &platform.date[..4]),
            (user.ok("--version"), user.outside("uname -sr"), &*user.outside("date -u +%Y"))
        );
        let commit = user.execute(&format!("git -C {} rev-parse --verify HEAD", env!("CARGO_MANIFEST_DIR"))).out;
        assert_eq!(platform.commit, if commit.is_empty() { "unknown" } else { &commit });

        // Root measures the same.
        user.uid = 0;
        let on = |rung: &str| {
            let rows = manifest(user, 0, &format!("--rung {rung} --invariant i4,I5 --area network")).rows;
            assert!(rows.iter().all(|row| row.rung.as_ref().is_none_or(|its| its == rung)));
            Vec::from_iter(rows.into_iter().filter(|row| row.claim == Claim::Denied).map(|row| row.id)).join(" ")
        };
        assert!(on("netns").ends_with("own-address network.lookups"));
        assert!(on("seccomp").ends_with("own-address network.lookups.seccomp"));

        let done = prove(user, "--row network.halt");
        done.fails(0, &["0 of 1 rows", "1 of 1 rows"]);
        for words in ["Denied before execution network.halt", "got: 403 halted", "got: 200", "1 of 1 trials"] {
            assert!(done.out.contains(words), "{done:?}");
        }
        let mut terminal = user.terminal();
        terminal.send("TERM=xterm doorward prove --row network.halt; echo status-$?");
        assert!(terminal.until("status-0").contains("trying"));
    });
}

#[test]
fn a_part_of_the_manifest_and_a_capped_kernel_say_so() {
    lab(|_, user| {
        user.set("DOORWARD_LANDLOCK_ABI", "4");
        let flags = "--row network.lookups --row host_action.signals.seccomp";
        let part = manifest(user, 0, flags);
        assert_eq!((part.selection.as_deref(), part.landlock_cap), (Some(flags), Some(4)));
        assert_eq!((part.rows[0].claim, part.standing(Invariant::I5)), (Claim::Denied, InvariantStatus::Unmeasured));
        let page = part.markdown();
        for words in ["only a part", flags, "capped at ABI 4", "DOORWARD_LANDLOCK_ABI caps it at 4"] {
            assert!(page.contains(words), "{words}: {page}");
        }
        assert!(!page.contains("invariants hold") && !page.contains("this kernel has"), "{page}");
    });
}

#[test]
fn wrong_flags_are_named_with_a_hint() {
    lab(|_, user| {
        for (flags, words) in [
            ("--area netwrk", &["no such area", "degraded_mode"][..]),
            ("--invariant I11", &["no such invariant", "I10"]),
            ("--rung uid", &["not built"]),
            ("--row network.hlt", &["did you mean `network.halt`"]),
            ("--area mcp --invariant I4", &["no row fits"]),
            ("--output nowhere/x.zip", &["nowhere is not a folder"]),
            ("--output x.zip --run last", &["no runs yet"]),
        ] {
            prove(user, flags).fails(2, words);
        }
        // Outside a new lab, a trial changes nothing.
        user.doorward("lab trial network.halt netns").fails(125, &["not a new lab"]);
    });
}

#[test]
fn what_cannot_be_tried_here_is_unmeasured_with_the_reason() {
    lab(|_, user| {
        let unmeasured = |user: &LabUser, flags: &str, why: &str| {
            for row in manifest(user, 0, flags).rows {
                assert!(row.build != Build::Live && row.rung.is_none() && row.fails == "Unmeasured", "{row:#?}");
                assert!(row.lacking.is_none() || row.trial.contains(why), "{row:#?}");
                assert!(row.claim == Claim::Unmeasured || row.claim == Claim::Experimental || row.lacking.is_none());
            }
            let done = prove(user, flags);
            assert!(
                done.out.contains("cannot run")
                    && done.out.contains(why)
                    && done.out.ends_with("0 of 0 trials showed what was planned"),
                "{done:?}"
            );
        };
        let both = "--row network.datagrams --row network.datagrams.seccomp";
        assert_eq!(manifest(user, 0, both).count(|row| row.claim == Claim::Denied), 2);
        unmeasured(user, "--rung seatbelt --area mcp", "macOS's sandbox");
        user.set("DOORWARD_LANDLOCK_ABI", "4");
        unmeasured(user, "--row host_action.signals.seccomp", "needs Landlock ABI 6");
        user.set("DOORWARD_LANDLOCK_ABI", "0");
        let claims = manifest(user, 0, both).rows.into_iter().map(|row| row.claim);
        assert_eq!(Vec::from_iter(claims), [Claim::Denied, Claim::Unmeasured]);
        assert!(user.inside("", "doorward prove --area mcp").contains("already inside a run"));
        user.enter_container();
        unmeasured(user, "", "as in a stock container");
    });
}

#[test]
fn the_manifest_is_signed_into_an_archive_alone_or_beside_a_run() {
    lab(|_, user| {
        user.inside("--name job", "true");
        let key = user.ok("evidence key");
        user.write("notes", "dear");
        user.doorward("prove --row network.halt --output notes").fails(2, &["notes", "is no evidence archive"]);
        assert_eq!(user.read("notes").unwrap(), "dear");
        for (flags, run) in [("", "prove"), ("--run job", "job")] {
            let printed = user.ok(&format!("prove --json --row network.halt --output signed.zip {flags}"));
            assert!(user.ok(&format!("verify signed.zip --key {key}")).contains("intact"));
            user.outside("python3 -m zipfile -e signed.zip unpacked");
            let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
            assert_eq!(json(&user.read("unpacked/protection.json").unwrap()), json(&printed));
            assert_eq!(json(user.read("unpacked/record.jsonl").unwrap().lines().next().unwrap())["name"], run);

            for (edit, status) in [("s/no such words//", 0), ("s/Denied/Denying/", 1)] {
                user.outside(&format!(
                    "cd unpacked; sed -i '{edit}' protection.json; python3 -m zipfile -c ../again.zip *"
                ));
                let done = user.doorward("verify again.zip");
                assert_eq!((done.status, done.out.contains("protection.json was changed")), (status, status == 1));
            }
        }
        assert!(user.ok("verify").contains("all runs: 1 intact"));
    });
}
