//! `doorward run` and `doorward check` inside a run.

use prove::{LabUser, PROBE, eventually};
use serde_json::json;

use crate::{SECRET, keyed, on_each_rung};

const BOTH: &str = "--allow allowed.test --allow neighbour.test";

fn probes(flags: &str) -> String {
    format!("for host in allowed neighbour; do doorward run {flags} -- {PROBE} https://$host.test/; echo -n ,; done")
}

#[test]
fn a_child_has_its_parents_policy_or_less_and_never_alters_it() {
    on_each_rung(|_, user| {
        let mut live = user.shell(BOTH);
        user.write("empty.toml", "");
        for (flags, answers) in [
            ("", "200 ,200 ,"),
            ("--deny neighbour.test", "200 ,403 denied,"),
            ("--allow neighbour.test", "403 denied,200 ,"),
            ("--policy empty.toml", "403 denied,403 denied,"),
            ("--deny neighbour.test -- doorward run", "200 ,403 denied,"),
            ("", "200 ,200 ,"),
        ] {
            assert_eq!(live.ask(&probes(flags)), answers, "{flags}");
        }
        let check = "for host in allowed neighbour denied; do doorward check $host.test > /dev/null; echo -n $?; done";
        assert_eq!(live.ask(&format!("{check}; doorward run --deny allowed.test -- sh -c '{check}'")), "001101");
        let digest =
            |command: &str| format!("doorward {command} allowed.test --json | grep -o '\"policy\": *\"[^\"]*'");
        let narrowed = live.ask(&digest("check --deny neighbour.test"));
        assert!(narrowed.contains("policy") && narrowed != live.ask(&digest("check")), "{narrowed}");
        assert_eq!(user.records("policy").iter().filter(|line| line["child"].is_null()).count(), 1);
    });
}

#[test]
fn a_child_that_asks_for_more_is_refused() {
    on_each_rung(|_, user| {
        user.outside("mkdir ~/outside sub");
        user.write("more.toml", "env.pass = ['OTHER_TOKEN']");
        let flags = "--allow '*.allowed.test' --deny up.allowed.test --label team=a";
        let mut live = user.shell(flags);
        for more in [
            "--allow denied.test",
            "--allow up.allowed.test",
            "--allow api.allowed.test:22",
            "--allow-private api.allowed.test",
            "--use github:read",
            "--dry-run",
            "--write ~/outside",
            "--policy more.toml",
            "--label team=b",
            "--deny api.allowed.test -- doorward run --allow api.allowed.test",
        ] {
            let said = live.ask(&format!("doorward run {more} -- touch ran 2>&1; echo $?"));
            assert!(
                said.contains("binding-diverged") && said.ends_with("125") && user.read("ran").is_none(),
                "{more}: {said}"
            );
        }
        assert_eq!(user.refusals(), "binding-diverged");
        assert_eq!(live.ask(&format!("doorward run {flags} --write sub -- touch ran sub/ran; echo $?")), "0");
    });
}

#[test]
fn the_parents_record_names_the_child_and_its_changes_and_halts_reach_it() {
    on_each_rung(|lab, user| {
        let flags = keyed(user, "");
        let mut live = user.shell(&flags);
        live.send("doorward run --name helper --label role=helper -- bash; echo back-$?");
        let child = live.ask("echo $DOORWARD_RUN");
        assert!(live.probe("https://allowed.test/") == "200" && lab.requests()[0].text().contains(SECRET));
        let (start, request) = (&user.records("child.start")[0], &user.records("request")[0]);
        assert_eq!(
            json!([start["child"], start["name"], start["parent"], request["child"]]),
            json!([child, "helper", start["run"], child])
        );

        user.ok("deny allowed.test --run last");
        assert_eq!(live.probe("https://allowed.test/"), "403 denied");
        assert!(
            user.ok("ps").contains(&child)
                && user.ok("status helper").contains(&child)
                && live.ask("doorward policy show").contains("neighbour.test")
        );
        assert!(user.ok("halt --run helper").contains("1 of 2") && user.ok("resume --run helper").contains("0 of 2"));
        user.ok("halt --label role=helper");
        assert_eq!(live.probe("https://neighbour.test/"), "403 halted");
        live.send("exit 7");
        live.until("back-7");
        assert_eq!(
            (live.probe("https://neighbour.test/").as_str(), &user.records("child.end")[0]["status"]),
            ("200", &json!(7))
        );
    });
}

#[test]
fn a_child_is_a_good_child_and_can_have_tighter_walls() {
    on_each_rung(|_, user| {
        user.write("private/notes", "dummy-secret");
        user.write("tight.toml", "files = { hide = ['private/notes'], read_only = ['.'] }");
        for uid in [1500, 0] {
            user.uid = uid;
            let mut live = user.shell("");
            let script = "sh -c 'cat; cat private/notes; echo > made && echo wrote; echo over'";
            assert!(
                live.ask(&format!("echo typed | doorward run -- {script}")).starts_with("typed\ndummy-secretwrote")
            );
            assert_eq!(live.ask(&format!("echo typed | doorward run --policy tight.toml -- {script}")), "typed\nover");
            assert_eq!(live.ask("cat private/notes; doorward run nothing; echo $?"), "dummy-secret127");
            for (signal, status) in [("TERM", "143"), ("KILL", "137")] {
                live.ask("doorward run -- sh -c 'sleep 600.9; :' < /dev/null &");
                eventually(|| LabUser::is_running("600.9"));
                assert_eq!(live.ask(&format!("kill -{signal} $!; wait $!; echo $?")), status);
                eventually(|| !LabUser::is_running("600.9"));
            }
        }
    });
}
