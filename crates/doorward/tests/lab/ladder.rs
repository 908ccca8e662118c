//! Which rung a run gets, and what it is told when that gives less than was planned.

use prove::Seat;
use serde_json::Value;

use crate::{SECRET, keyed, lab};

/// `limit` holds in the user's own namespace, and for this one command.
fn with_namespaces(seat: &Seat, limit: u32, words: &str) -> prove::Done {
    Seat { uid: 0, ..seat.clone() }
        .execute(&format!("echo {limit} > /proc/sys/user/max_user_namespaces; doorward {words}"))
}

/// Runs doorward under a filter that answers one system call with `errno`, and does not make it.
fn with_call_answered(seat: &Seat, call: i64, errno: u32, words: &str) -> prove::Done {
    let filter = Seat::python(&format!(
        "import ctypes, os, struct, sys; libc = ctypes.CDLL(None)
 steps = [(0x20, 0, 0, 0), (0x15, 0, 1, {call}), (6, 0, 0, 0x50000 + {errno}), (6, 0, 0, 0x7fff0000)]
 code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in steps))
 assert not libc.prctl(38, 1, 0, 0, 0) and not libc.prctl(22, 2, struct.pack('HP', 4, ctypes.addressof(code)))
 os.execvp('doorward', ['doorward', *sys.argv[1:]])"
    ));
    seat.execute(&format!("{filter} {words}"))
}

fn start_of(seat: &Seat) -> [Value; 2] {
    ["rung", "state"].map(|key| seat.records("run.start")[0][key].clone())
}

#[test]
fn a_run_takes_the_first_rung_that_works_and_a_named_one_never_falls_through() {
    lab(|_, seat| {
        with_namespaces(seat, 9, "run true").fails(0, &[]);
        assert_eq!(start_of(seat), ["netns", "enforced"]);
        let done = with_namespaces(seat, 0, "run -q true");
        assert!(
            done.status == 0
                && done.errors.lines().count() == 1
                && done.errors.contains("degraded: on the seccomp rung"),
            "{done:?}"
        );
        assert_eq!(start_of(seat), ["seccomp", "degraded"]);
        let start = &seat.records("run.start")[0];
        assert_eq!(
            [&start["planned"]["protected-files"], &start["achieved"]["protected-files"]],
            ["mounts", "reported"]
        );

        with_namespaces(seat, 0, "run --rung netns --allow-unenforced touch ran")
            .fails(125, &["netns", "switched off", "user.max_user_namespaces"]);
        for (rung, why) in
            [("seatbelt", "macOS"), ("cgroup", "not built"), ("uid", "not built"), ("none", "the rungs are")]
        {
            seat.run(&format!("--rung {rung}"), "touch ran").fails(125, &[rung, why]);
        }
        assert_eq!(seat.read("ran"), None);
        seat.run("--rung seccomp", "touch ran").fails(0, &["seccomp"]);
        assert!(seat.read("ran").is_some());
    });
}

#[test]
fn a_rung_that_fails_only_once_it_has_its_namespaces_is_passed_over_too() {
    lab(|_, seat| {
        // As in a container that allows user namespaces, and covers parts of /proc.
        seat.uid = 0;
        let covered =
            |words| seat.execute(&format!("unshare -m sh -c 'mount --bind /dev/null /proc/uptime; doorward {words}'"));
        covered("run --rung netns true").fails(125, &["parts of /proc are covered"]);
        assert_eq!(covered("run --allow allowed.test/x curl -s https://allowed.test/x").out, "hello");
        assert_eq!(start_of(seat), ["seccomp", "degraded"]);
    });
}

#[test]
fn where_any_call_for_mounts_is_refused_a_run_falls_back_as_doctor_says() {
    use libc::{SYS_fsmount, SYS_fsopen, SYS_mount, SYS_mount_setattr, SYS_move_mount, SYS_open_tree};
    lab(|_, seat| {
        let refused = [SYS_mount, SYS_move_mount, SYS_open_tree, SYS_fsopen, SYS_fsmount, SYS_mount_setattr];
        for (call, rung) in refused.map(|call| (call, "seccomp")).into_iter().chain([(9999, "netns")]) {
            let refusing = |words| with_call_answered(seat, call, 13, words);
            refusing("run true").fails(0, &[]);
            let doctor: Value = serde_json::from_str(&refusing("doctor --json").out).unwrap();
            assert_eq!([&start_of(seat)[0], &doctor["rung"]], [rung; 2], "call {call}");
            if rung == "seccomp" {
                let flags = ["refuses mounts", "seccomp=unconfined", "apparmor=unconfined", "systempaths=unconfined"];
                refusing("run --rung netns true").fails(125, &flags);
            }
        }
    });
}

#[test]
fn the_hint_for_a_limit_on_namespaces_works_when_it_is_followed() {
    lab(|_, seat| {
        seat.uid = 0;
        for kinds in ["user", "pid", "net", "mnt", "ipc", "mnt ipc", "user pid net mnt ipc"] {
            let done = seat.execute(&format!(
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
    lab(|_, seat| {
        assert!(seat.ok("doctor").starts_with("rung netns          works"));
        seat.enter_container();
        assert_eq!(serde_json::from_str::<Value>(&seat.ok("doctor --json")).unwrap()["rung"], "seccomp");
        seat.set("DOORWARD_LANDLOCK_ABI", "0");
        let reasons = [
            "netns",
            "as in a stock container",
            "seccomp=unconfined",
            "Landlock ABI 2",
            "Linux 5.19",
            "seatbelt",
            "macOS",
        ];
        seat.run("", "touch ran").fails(125, &reasons);
        let doctor = seat.doorward("doctor");
        assert!(doctor.status == 1 && reasons.iter().all(|reason| doctor.out.contains(reason)), "{doctor:?}");
        assert_eq!(seat.read("ran"), None);
    });
}

#[test]
fn an_unenforced_run_is_loud_has_no_credentials_and_can_be_forbidden() {
    lab(|lab, seat| {
        let flags = format!("{} --allow-unenforced -q", keyed(seat, ""));
        let script = "curl -s https://allowed.test/ https://denied.test/; env; touch ~/there; setsid sleep 600.4 & grep state $DOORWARD_STATUS";
        assert!(
            seat.inside(&flags, script).contains(r#""state": "enforced""#) && lab.requests()[0].text().contains(SECRET)
        );

        seat.enter_container();
        seat.set("DOORWARD_LANDLOCK_ABI", "0");
        for key in ["allow_unenforced", "allow_degraded"] {
            seat.write("~/ceiling.toml", format!("guard.{key} = false"));
            seat.run(&format!("{flags} --ceiling ~/ceiling.toml"), script).fails(125, &["forbids an unenforced run"]);
        }
        assert_eq!(seat.read("~/there"), None);
        lab.forget();
        let done = seat.run(&flags, script);
        done.fails(0, &["UNENFORCED"]);
        assert!(
            done.out.starts_with("hello")
                && done.out.contains(r#""state": "unenforced""#)
                && !done.out.contains(SECRET),
            "{done:?}"
        );
        assert_eq!((start_of(seat), seat.refusals()), (["none".into(), "unenforced".into()], "not-listed".into()));
        assert!(
            lab.requests()[0].header("authorization").is_none()
                && seat.read("~/there").is_some()
                && !Seat::is_running("600.4")
        );
    });
}

#[test]
fn what_the_policy_asks_and_the_rung_cannot_give_needs_leave_which_a_ceiling_can_forbid() {
    lab(|_, seat| {
        [".env", "deploy/script", "token", "~/notes"]
            .into_iter()
            .for_each(|name| drop(seat.write(name, "dummy-secret")));
        let from_file = "[credentials.lab]\nfrom.file = 'token'\nto = ['allowed.test']";
        for (policy, loss) in [
            ("files.hide = ['.env']", ".env stays readable"),
            ("files.read_only = ['deploy']", "deploy stays writable"),
            (from_file, "token stays readable"),
        ] {
            let flags = seat.policy(policy);
            assert_eq!(seat.run(&flags, "true").errors, "");
            seat.run(&format!("{flags} --rung seccomp"), "touch ran").fails(125, &[loss, "--allow-degraded"]);
            seat.run(&format!("{flags} --rung seccomp --allow-degraded"), "true").fails(0, &["degraded", loss]);
        }
        let outside_the_project =
            format!("--rung seccomp {}", seat.policy("files = { hide = ['~/notes'], read_only = ['.'] }"));
        assert_eq!(seat.inside(&outside_the_project, "cat ~/notes; touch ran"), "");

        seat.write("/etc/doorward/ceiling.toml", "guard.allow_degraded = false");
        let flags = format!("--allow-degraded {}", seat.policy("guard.allow_degraded = true"));
        seat.run(&format!("{flags} --rung seccomp"), "touch ran").fails(125, &["forbids a degraded run"]);
        assert_eq!((seat.read("ran"), seat.run(&flags, "true").status), (None, 0));
    });
}

#[test]
fn a_wall_that_does_not_stand_starts_nothing() {
    lab(|_, seat| {
        // Applying Landlock seems to succeed, and does nothing.
        let hollow = |call| with_call_answered(seat, call, 0, "run --rung seccomp touch ran");
        hollow(libc::SYS_landlock_restrict_self)
            .fails(125, &["its wall does not stand: a read-only file can be written"]);
        assert_eq!(seat.read("ran"), None);
        hollow(9999).fails(0, &[]);
        assert!(seat.read("ran").is_some());
    });
}

#[test]
fn the_apparmor_profile_names_this_program() {
    lab(|_, seat| {
        let profile = seat.ok("doctor --apparmor-profile");
        assert!(
            profile.contains(r#"profile doorward "/run/lab/bin/doorward""#) && profile.contains("userns,"),
            "{profile}"
        );
    });
}
