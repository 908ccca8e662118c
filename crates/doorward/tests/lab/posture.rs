//! Signals of the machine, at the start and during a run.

use prove::{LabUser, eventually, reply};
use serde_json::Value;

use crate::lab;

fn requiring(user: &LabUser, requirement: &str) -> String {
    user.policy(&format!(
        "network.allow = ['allowed.test']\n[posture]\ninterval = '100ms'\nrequire = [{{ {requirement} }}]"
    ))
}

/// The lab's own, empty /sys, in which a test says what the machine has.
fn empty_sys() {
    assert!(std::process::Command::new("mount").args(["-t", "tmpfs", "lab", "/sys"]).status().unwrap().success());
}

#[test]
fn each_signal_passes_fails_or_is_unknown_and_only_passing_opens_the_door() {
    lab(|lab, user| {
        empty_sys();
        lab.route("/may-run/no", |_, out| reply(out, 403, "", b""));
        // In the lab this is only a link to the machine's, which must not be written through.
        user.outside("rm -f /etc/machine-id");
        let device = user.outside("stat -c %Hd:%Ld .");
        let disk = format!("mkdir -p /sys/dev/block/{device}/slaves/dm-0/dm; echo");
        let boot = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
        for (requirement, set_up, outcome) in [
            ("signal = 'not-root'", "", "passed"),
            ("signal = 'user', is = ['ci', 'lab']", "", "passed"),
            ("signal = 'user', is = ['ci']", "", "failed"),
            ("signal = 'tpm'", "", "unknown"),
            ("signal = 'tpm'", "mkdir -p /sys/class/tpm", "failed"),
            ("signal = 'tpm'", "mkdir /sys/class/tpm/tpm0", "passed"),
            ("signal = 'secure-boot'", "", "unknown"),
            ("signal = 'secure-boot'", &format!(r"mkdir -p $(dirname {boot}); printf '\6\0\0\0\0' > {boot}"), "failed"),
            ("signal = 'secure-boot'", &format!(r"printf '\6\0\0\0\1' > {boot}"), "passed"),
            (
                "signal = 'lockdown'",
                "mkdir -p /sys/kernel/security; echo '[none] integrity' > /sys/kernel/security/lockdown",
                "failed",
            ),
            ("signal = 'lockdown'", "echo 'none [integrity]' > /sys/kernel/security/lockdown", "passed"),
            ("signal = 'encrypted-disk'", "", "unknown"),
            (
                "signal = 'encrypted-disk'",
                &format!("{disk} LVM-1 > /sys/dev/block/{device}/slaves/dm-0/dm/uuid"),
                "failed",
            ),
            (
                "signal = 'encrypted-disk'",
                &format!("{disk} CRYPT-LUKS2-1 > /sys/dev/block/{device}/slaves/dm-0/dm/uuid"),
                "passed",
            ),
            ("signal = 'machine-id', is = ['0A1B']", "", "unknown"),
            ("signal = 'machine-id', is = ['0A1B']", "echo 0a1b > /etc/machine-id", "passed"),
            ("signal = 'hours', is = ['00:00-24:00']", "", "passed"),
            (&user.outside("LC_ALL=C date -d '3 days' +\"signal = 'hours', is = ['%a 00:00-24:00']\""), "", "failed"),
            ("signal = 'command', command = ['true']", "", "passed"),
            ("signal = 'command', command = ['false']", "", "failed"),
            ("signal = 'command', command = ['sh', 'in-the-project']", "touch in-the-project", "unknown"),
            ("signal = 'url', url = 'https://neighbour.test/may-run'", "", "passed"),
            ("signal = 'url', url = 'https://neighbour.test/may-run/no'", "", "failed"),
            ("signal = 'url', url = 'https://uncertified.test/'", "", "unknown"),
        ] {
            user.outside(set_up);
            let got = user.probe(&requiring(user, requirement), "https://allowed.test/");
            assert_eq!(got, if outcome == "passed" { "200" } else { "403 posture-failed" }, "{requirement}");
            assert_eq!(user.records("posture")[0]["signals"][0]["outcome"], outcome, "{requirement}");
        }
        user.uid = 0;
        assert_eq!(user.probe(&requiring(user, "signal = 'not-root'"), "https://allowed.test/"), "403 posture-failed");
    });
}

#[test]
fn a_failure_during_the_run_warns_closes_the_door_or_kills() {
    lab(|_, user| {
        let may_run = "signal = 'command', command = ['test', '-e', '~/may-run']";
        for (on_failure, meanwhile) in [("warn", "200"), ("deny", "403 posture-failed")] {
            user.write("~/may-run", "");
            let mut live = user.shell(&requiring(user, &format!("{may_run}, on_failure = '{on_failure}'")));
            user.outside("rm ~/may-run");
            eventually(|| user.records("posture").len() == 2 && live.probe("https://allowed.test/") == meanwhile);
            user.write("~/may-run", "");
            eventually(|| user.records("posture").len() == 3 && live.probe("https://allowed.test/") == "200");
            assert_eq!((live.finish(), user.records("trigger").len()), (0, usize::from(on_failure == "deny")));
        }
        let flags = requiring(user, &format!("{may_run}, on_failure = 'kill'"));
        let mut live = user.shell(&flags);
        user.outside("rm ~/may-run");
        assert_eq!(live.await_end(), 124);
        user.run(&flags, "touch ran").fails(125, &["posture-failed", "it did not succeed"]);
        assert_eq!(user.read("ran"), None);
    });
}

#[test]
fn validate_reads_no_signal_doctor_reads_all_and_a_child_run_can_add_no_command() {
    lab(|_, user| {
        let flags = requiring(user, "signal = 'command', command = ['touch', '~/read']");
        user.outside("doorward policy validate ~/policy.toml; cp ~/policy.toml child.toml");
        user.run("", "doorward run --policy child.toml true").fails(125, &["binding-diverged"]);
        user.run("", "doorward run --ceiling child.toml sleep 0.5").fails(0, &[]);
        assert_eq!(user.read("~/read"), None);
        let found: Value = serde_json::from_str(&user.ok(&format!("doctor --json {flags}"))).unwrap();
        let signals =
            Vec::from_iter(found["posture"].as_array().unwrap().iter().filter_map(|signal| signal["signal"].as_str()));
        assert_eq!(
            signals.join(", "),
            "command touch, clock, encrypted-disk, hours, lockdown, machine-id, not-root, secure-boot, tpm, user"
        );
        assert!(user.read("~/read").is_some());
    });
}

#[test]
fn a_command_never_starts_once_the_switch_is_pulled_or_bound_to_be() {
    lab(|_, user| {
        let armed = |program: &str| {
            user.policy(&format!(
                "kill = {{ on = ['posture-failed'], steps = ['freeze'] }}\nposture.require = [{{ signal = 'command', command = {program} }}]"
            ))
        };
        user.run(&armed("['false']"), "touch ran").fails(125, &["posture-failed"]);
        let slow = armed("['sh', '-c', 'touch ~/reading; until [ -e ~/read ]; do sleep 0.05; done']");
        let script = format!(
            "doorward run {slow} -- touch ran 2> said & until [ -e ~/reading ]; do sleep 0.05; done
             doorward kill last > /dev/null & until doorward log --json | grep -q '\"step\":\"seal'; do sleep 0.05; done; touch ~/read; wait; cat said"
        );
        assert!(user.outside(&script).contains("before its command started") && user.read("ran").is_none());
        user.inside(&armed("['true']"), "touch ran");
        assert!(user.read("ran").is_some());
        user.write("check.sh", "");
        let redirected = "signal = 'command', command = ['sh', '-c', '(check.sh>/dev/null)'], on_failure = 'kill'";
        user.run(&requiring(user, redirected), "true").fails(125, &["which the run can write"]);
    });
}
