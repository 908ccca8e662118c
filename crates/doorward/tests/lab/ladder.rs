//! Which rung a run gets, and what it is told when that gives less than was planned.

use prove::LabUser;
use serde_json::Value;

use crate::{SECRET, keyed, lab};

/// `limit` holds in the user's own namespace, and for this one command.
fn with_namespaces(user: &LabUser, limit: u32, words: &str) -> prove::Done {
    LabUser { uid: 0, ..user.clone() }
        .execute(&format!("echo {limit} > /proc/sys/user/max_user_namespaces; doorward {words}"))
}

/// Runs doorward under a filter that answers one system call with `errno`, and does not make it.
fn with_call_answered(user: &LabUser, call: i64, errno: u32, words: &str) -> prove::Done {
    let filter = LabUser::python(&format!(
        "import ctypes, os, struct, sys; libc = ctypes.CDLL(None)
 steps = [(0x20, 0, 0, 0), (0x15, 0, 1, {call}), (6, 0, 0, 0x50000 + {errno}), (6, 0, 0, 0x7fff0000)]
 code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
 assert not libc.prctl(38, 1, 0, 0, 0) and not libc.prctl(22, 2, struct.pack('HP', 4, ctypes.addressof(code)))
 os.execvp('doorward', ['doorward', *sys.argv[1:]])"
    ));
    user.execute(&format!("{filter} {words}"))
}

fn start_of(user: &LabUser) -> [Value; 2] {
    ["rung", "state"].map(|key| user.records("run.start")[0][key].clone())
}

#[test]
fn a_run_takes_the_first_rung_that_works_and_a_named_one_never_falls_through() {
    lab(|_, user| {
        with_namespaces(user, 9, "run true").fails(0, &[]);
        assert_eq!(start_of(user), ["netns", "enforced"]);
        let done = with_namespaces(user, 0, "run -q true");
        assert!(
            done.status == 0
                && done.errors.lines().count() == 1
                && done.errors.contains("degraded: on the seccomp rung"),
            "{done:?}"
        );
        assert_eq!(start_of(user), ["seccomp", "degraded"]);
        let start = &user.records("run.start")[0];
        assert_eq!(
            [&start["planned"]["protected-files"], &start["achieved"]["protected-files"]],
            ["mounts", "reported"]
        );

        with_namespaces(user, 0, "run --rung netns --allow-unenforced touch ran")
            .fails(125, &["netns", "switched off", "user.max_user_namespaces"]);
        for (rung, why) in
            [("seatbelt", "macOS"), ("cgroup", "not built"), ("uid", "not built"), ("none", "the rungs are")]
        {
            user.run(&format!("--rung {rung}"), "touch ran").fails(125, &[rung, why]);
        }
        assert_eq!(user.read("ran"), None);
        user.run("--rung seccomp", "touch ran").fails(0, &["seccomp"]);
        assert!(user.read("ran").is_some());
    });
}

#[test]
fn a_rung_that_fails_only_once_it_has_its_namespaces_is_passed_over_too() {
    lab(|_, user| {
        // As in a container that allows user namespaces, and covers parts of /proc.
        user.uid = 0;
        let covered =
            |words| user.execute(&format!("unshare -m sh -c 'mount --bind /dev/null /proc/uptime; doorward {words}'"));
        covered("run --rung netns true").fails(125, &["parts of /proc are covered"]);
        assert_eq!(covered("run --allow allowed.test/x curl -s https://allowed.test/x").out, "hello");
        assert_eq!(start_of(user), ["seccomp", "degraded"]);
    });
}

#[test]
fn where_any_call_for_mounts_is_refused_a_run_falls_back_as_doctor_says() {
    use libc::{SYS_fsmount, SYS_fsopen, SYS_mount, SYS_mount_setattr, SYS_move_mount, SYS_open_tree};
    lab(|_, user| {
        let refused = [SYS_mount, SYS_move_mount, SYS_open_tree, SYS_fsopen, SYS_fsmount, SYS_mount_setattr];
        for (call, rung) in refused.map(|call| (call, "seccomp")).into_iter().chain([(9999, "netns")]) {
            let refusing = |words| with_call_answered(user, call, 13, words);
            refusing("run true").fails(0, &[]);
            let doctor: Value = serde_json::from_str(&refusing("doctor --json").out).unwrap();
            assert_eq!([&start_of(user)[0], &doctor["rung"]], [rung; 2], "call {call}");
            if rung == "seccomp" {
                let flags = ["refuses mounts", "seccomp=unconfined", "apparmor=unconfined", "systempaths=unconfined"];
                refusing("run --rung netns true").fails(125, &flags);
            }
        }
    });
}

#[test]
fn the_hint_for_a_limit_on_namespaces_works_when_it_is_followed() {
    lab(|_, user| {
        user.uid = 0;
        for kinds in ["user", "pid", "net", "mnt", "ipc", "mnt ipc", "user pid net mnt ipc"] {
            let done = user.execute(&format!(
                "for kind in {kinds}; do echo 0 > /proc/sys/user/max_${{kind}}_namespaces; done
                 doorward run --rung netns true 2> ~/said && exit 1
                 for setting in $(grep -o 'user[.]max_[a-z_]*=[0-9]*' ~/said); do
                     echo ${{setting#*=}} > /proc/sys/$(tr . / <<< ${{setting%=*}}); cut -d_ -f2 <<< $setting
                 done
                 doorward run --rung netns true"
            ));
            assert_eq!((done.status, done.out.replace('\n', " ").as_str()), (0, kinds), "{done:?}");
        }
    });
}

#[test]
fn with_no_rung_nothing_starts_and_doctor_says_the_same() {
    lab(|_, user| {
        assert!(user.ok("doctor").starts_with("rung netns          works"));
        user.enter_container();
        assert_eq!(serde_json::from_str::<Value>(&user.ok("doctor --json")).unwrap()["rung"], "seccomp");
        user.set("DOORWARD_LANDLOCK_ABI", "0");
        let reasons = [
            "netns",
            "as in a stock container",
            "seccomp=unconfined",
            "Landlock ABI 2",
            "Linux 5.19",
            "seatbelt",
            "macOS",
        ];
        user.run("", "touch ran").fails(125, &reasons);
        let doctor = user.doorward("doctor");
        assert!(doctor.status == 1 && reasons.iter().all(|reason| doctor.out.contains(reason)), "{doctor:?}");
        assert_eq!(user.read("ran"), None);
    });
}

#[test]
fn an_unenforced_run_is_loud_has_no_credentials_and_can_be_forbidden() {
    lab(|lab, user| {
        let flags = format!("{} --allow-unenforced -q", keyed(user, ""));
        let script = "curl -s https://allowed.test/ https://denied.test/; env; touch ~/there; setsid sleep 600.4 & grep state $DOORWARD_STATUS";
        assert!(
            user.inside(&flags, script).contains(r#""state": "enforced""#) && lab.requests()[0].text().contains(SECRET)
        );

        user.enter_container();
        user.set("DOORWARD_LANDLOCK_ABI", "0");
        for key in ["allow_unenforced", "allow_degraded"] {
            user.write("~/ceiling.toml", format!("guard.{key} = false"));
            user.run(&format!("{flags} --ceiling ~/ceiling.toml"), script).fails(125, &["forbids an unenforced run"]);
        }
        assert_eq!(user.read("~/there"), None);
        lab.forget();
        let done = user.run(&flags, script);
        done.fails(0, &["UNENFORCED"]);
        assert!(
            done.out.starts_with("hello")
                && done.out.contains(r#""state": "unenforced""#)
                && !done.out.contains(SECRET),
            "{done:?}"
        );
        assert_eq!((start_of(user), user.refusals()), (["none".into(), "unenforced".into()], "not-listed".into()));
        assert!(
            lab.requests()[0].header("authorization").is_none()
                && user.read("~/there").is_some()
                && !LabUser::is_running("600.4")
        );
    });
}

#[test]
fn what_the_policy_asks_and_the_rung_cannot_give_needs_leave_which_a_ceiling_can_forbid() {
    lab(|_, user| {
        [".env", "deploy/script", "token", "~/notes"]
            .into_iter()
            .for_each(|name| drop(user.write(name, "dummy-secret")));
        let from_file = "[credentials.lab]\nfrom.file = 'token'\nto = ['allowed.test']";
        for (policy, loss) in [
            ("files.hide = ['.env']", ".env stays readable"),
            ("files.read_only = ['deploy']", "deploy stays writable"),
            (from_file, "token stays readable"),
        ] {
            let flags = user.policy(policy);
            assert_eq!(user.run(&flags, "true").errors, "");
            user.run(&format!("{flags} --rung seccomp"), "touch ran").fails(125, &[loss, "--allow-degraded"]);
            user.run(&format!("{flags} --rung seccomp --allow-degraded"), "true").fails(0, &["degraded", loss]);
        }
        let outside_the_project =
            format!("--rung seccomp {}", user.policy("files = { hide = ['~/notes'], read_only = ['.'] }"));
        assert_eq!(user.inside(&outside_the_project, "cat ~/notes; touch ran"), "");

        user.write("/etc/doorward/ceiling.toml", "guard.allow_degraded = false");
        let flags = format!("--allow-degraded {}", user.policy("guard.allow_degraded = true"));
        user.run(&format!("{flags} --rung seccomp"), "touch ran").fails(125, &["forbids a degraded run"]);
        assert_eq!((user.read("ran"), user.run(&flags, "true").status), (None, 0));
    });
}

#[test]
fn a_wall_that_does_not_stand_starts_nothing() {
    lab(|_, user| {
        // Applying Landlock seems to succeed, and does nothing.
        let hollow = |call| with_call_answered(user, call, 0, "run --rung seccomp touch ran");
        hollow(libc::SYS_landlock_restrict_self)
            .fails(125, &["its wall does not stand: a read-only file can be written"]);
        assert_eq!(user.read("ran"), None);
        hollow(9999).fails(0, &[]);
        assert!(user.read("ran").is_some());
    });
}

#[test]
fn the_apparmor_profile_names_this_program() {
    lab(|_, user| {
        let profile = user.ok("doctor --apparmor-profile");
        assert!(
            profile.contains(r#"profile doorward "/run/lab/bin/doorward""#) && profile.contains("userns,"),
            "{profile}"
        );
    });
}
