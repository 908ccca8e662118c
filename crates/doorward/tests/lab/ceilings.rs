//! Ceilings, `[[when]]` and trust: who may widen a policy, and who only cuts.

use crate::{SECRET, keyed, lab};

fn probes<const N: usize>(user: &prove::LabUser, flags: &str, hosts: [&str; N]) -> [String; N] {
    let mut live = user.shell(flags);
    let outcomes = hosts.map(|host| live.probe(&format!("http://{host}.test/")));
    live.finish();
    outcomes
}

#[test]
fn each_ceiling_is_judged_on_its_own_and_only_cuts() {
    lab(|_, user| {
        let all =
            "--allow allowed.test --allow api.allowed.test --allow denied.test --allow-private intranet.test --dry-run";
        let hosts = ["allowed", "api.allowed", "denied", "intranet", "neighbour"];
        user.write("~/one.toml", "network.allow = ['*.allowed.test', 'allowed.test', 'intranet.test']");
        user.write("~/two.toml", "network.allow = ['api.allowed.test', 'denied.test']");
        user.write("~/denials.toml", "network.deny = ['denied.test']");
        user.write("~/empty.toml", "network.allow = []");
        let no = "403 denied";
        assert_eq!(probes(user, all, hosts), ["200"; 5]);
        assert_eq!(probes(user, &format!("{all} --ceiling ~/one.toml"), hosts), ["200", "200", no, no, no]);
        assert_eq!(
            probes(user, &format!("{all} --ceiling ~/one.toml --ceiling ~/two.toml"), hosts),
            [no, "200", no, no, no]
        );
        assert_eq!(probes(user, &format!("{all} --ceiling ~/denials.toml"), hosts), ["200", "200", no, "200", "200"]);
        assert_eq!(probes(user, &format!("{all} --ceiling ~/empty.toml"), hosts), [no; 5]);
        assert_eq!(probes(user, "--ceiling ~/one.toml", ["allowed"]), ["403 not-listed"]);
        assert!(
            user.doorward(&format!("check {all} --ceiling ~/denials.toml denied.test"))
                .out
                .contains("`denied.test` of the ceiling /run/lab/home/denials.toml")
        );

        user.write("/etc/doorward/ceiling.toml", "network.allow = ['GET allowed.test/**']");
        assert_eq!(["", "-d x"].map(|more| user.probe(all, &format!("{more} https://allowed.test/"))), ["200", no]);
    });
}

#[test]
fn a_ceiling_bounds_files_variables_credentials_limits_and_guards() {
    lab(|lab, user| {
        user.outside("mkdir -p ~/cache/inner ~/private/open; echo dummy-secret > ~/private/open/file");
        user.set("NPM_TOKEN", "dummy-passed");
        let flags = keyed(
            user,
            "[files]\nwrite = ['~/cache']\nshow = ['~/private/open']\n[env]\npass = ['NPM_TOKEN']\n[limits]\nconnections = 900",
        ) + " --dry-run";
        let script = "for place in cache cache/inner; do mountpoint -q ~/$place || [ $place = cache/inner ] && touch ~/$place/x && echo $place; done; cat ~/private/open/file; echo $NPM_TOKEN
            curl -so /dev/null https://allowed.test/v1/a -o /dev/null https://allowed.test/v2";
        let carried = || Vec::from_iter(lab.requests().iter().map(|request| request.text().contains(SECRET)));
        assert_eq!(
            (user.inside(&flags, script).as_str(), carried()),
            ("cache\ncache/inner\ndummy-secret\ndummy-passed", vec![true, true])
        );

        lab.forget();
        user.write(
            "/etc/doorward/ceiling.toml",
            "mode = 'enforce'\nfiles = { write = ['~/cache/inner'], hide = ['~/private'] }\nenv.pass = []\nlimits.connections = 7\nsecrets.on_found = 'deny'
             credentials.any = { from.env = 'LAB_TOKEN', to = ['allowed.test/v1/**'] }",
        );
        let done = user.run(&flags, script);
        assert_eq!((done.out.as_str(), carried()), ("cache/inner", vec![true, false]));
        done.fails(
            0,
            &[
                "cuts `~/cache` in `files.write`",
                "cuts `NPM_TOKEN`",
                "cuts `lab` in `credentials`",
                "allows no dry run",
            ],
        );
        let shown = user.ok(&format!("policy show {flags}"));
        assert!(
            shown.contains("connections = 7  # ceiling /etc/doorward/ceiling.toml")
                && shown.contains("on_found = \"deny\""),
            "{shown}"
        );
    });
}

#[test]
fn when_selects_by_labels_and_a_ceilings_only_by_the_machines() {
    lab(|_, user| {
        let flags = user.policy(
            "[[when]]\nlabels = { team = 'a*', user = 'lab' }\nnetwork.allow = ['allowed.test']\nmode = 'enforce'
             [[when]]\nlabels = { user = 'somebody' }\nnetwork.allow = ['denied.test']\n[[when]]\nlabels = { trial = '*' }\nmode = 'dry-run'",
        );
        assert_eq!(probes(user, &format!("{flags} --label team=ab"), ["allowed", "denied"]), ["200", "403 not-listed"]);
        assert_eq!(probes(user, &format!("{flags} --label team=ba"), ["allowed"]), ["403 not-listed"]);
        assert!(
            user.ok(&format!("check {flags} --label team=a allowed.test"))
                .contains("policy.toml when team=a*,user=lab")
        );
        user.run(&format!("{flags} --label user=somebody"), "true").fails(125, &["comes from the machine"]);
        user.run(&format!("{flags} --label team=a --label trial=1"), "true").fails(125, &["two values"]);
        user.run("--ceiling ~/policy.toml", "true").fails(125, &["cannot select on the label"]);
        for (name, answer) in [("lab", "200"), ("somebody", "403 denied")] {
            user.write(
                "/etc/doorward/ceiling.toml",
                format!("[[when]]\nlabels.user = '{name}'\nnetwork.allow = ['allowed.test']"),
            );
            assert_eq!(probes(user, "--allow allowed.test", ["allowed"]), [answer]);
        }
    });
}

#[test]
fn a_found_policy_counts_only_as_it_was_trusted_and_for_that_path() {
    lab(|_, user| {
        user.write("doorward.toml", "network.allow = ['allowed.test']");
        user.run("", "touch ran").fails(125, &["not trusted yet", "allowed.test", "doorward policy trust"]);
        user.doorward("allow denied.test").fails(2, &["not trusted yet", "not edited"]);
        assert!(user.ok("policy trust").contains("allowed.test") && user.read("ran").is_none());
        user.write("doorward.toml", "# only its looks\n[network]\nallow = ['ALLOWED.test']");
        assert_eq!(probes(user, "", ["allowed"]), ["200"]);
        user.execute("mkdir ~/copy; cp doorward.toml ~/copy; cd ~/copy; doorward run true")
            .fails(125, &["not trusted yet"]);

        user.write(
            "doorward.toml",
            "network.allow = ['*.allowed.test']\n[bundles.claude]\nnetwork.allow = ['denied.test']",
        );
        let changes = [
            "has changed",
            "wider     network: any.allowed.test:443",
            "narrower  network: allowed.test:443",
            "--use claude denied.test:443",
        ];
        user.run("", "true").fails(125, &changes);
        let mut terminal = user.terminal();
        for (answer, status) in [("n", "status-125"), ("y", "status-0")] {
            terminal.send("doorward run true; echo status-$?");
            terminal.until("Trust it?");
            terminal.send(answer);
            terminal.until(status);
        }
        assert_eq!(probes(user, "", ["api.allowed"]), ["200"]);

        // Alone this deny decides nothing, but over the user's own layer it may.
        user.write("doorward.toml", "network.deny = ['denied.test']");
        user.ok("policy trust");
        user.write("doorward.toml", "");
        user.run("", "true").fails(125, &["wider     network: denied.test"]);
    });
}

#[test]
fn a_named_policy_replaces_what_the_project_grants_and_not_what_it_restricts() {
    lab(|_, user| {
        user.write(".env", "private");
        user.write("~/token", SECRET);
        user.write(
            "doorward.toml",
            "use = ['own']\nnetwork = { allow = ['v6.test'], deny = ['denied.test'], unlisted = 'allow' }\n\
             files.hide = ['.env']\ntools.deny = ['*/delete']\nlimits.upload = '1 MiB'\nsecrets.on_found = 'redact'\n\
             credentials.key = { from.file = '~/token', to = ['allowed.test'] }\n\
             credentials.tracker = { from.env = 'TRACKER', to = ['v6.test'] }\n\
             bundles.own.network.deny = ['api.allowed.test']\n\
             [[when]]\nlabels.team = 'a'\nnetwork.deny = ['allowed.test']",
        );
        let flags = user.policy(
            "network.allow = ['allowed.test', '*.allowed.test', 'denied.test', 'neighbour.test']\nfiles.show = ['~']",
        );
        let (hosts, no) = (["allowed", "api.allowed", "denied", "v6"], "403 denied");
        let read = "cat .env ~/token 2> /dev/null; printf %s $TRACKER";
        user.set("TRACKER", "-tracker");
        user.run(&flags, "true").fails(0, &["doorward.toml is not trusted, so its restrictions do not apply"]);
        assert_eq!(probes(user, &flags, hosts), ["200", "200", "200", "403 not-listed"]);
        assert_eq!(user.inside(&flags, read), format!("private{SECRET}-tracker"));

        user.ok("policy trust");
        assert_eq!(probes(user, &flags, hosts), ["200", no, no, "403 not-listed"]);
        assert_eq!(probes(user, &format!("{flags} --label team=a"), ["allowed"]), [no]);
        assert_eq!(user.inside(&flags, read), "");
        let checked = user.doorward(&format!("check {flags} denied.test"));
        checked.fails(1, &["the restrictions of doorward.toml still apply"]);
        let shown = user.ok(&format!("policy show {flags}"));
        assert!(checked.out.contains("doorward.toml") && shown.contains("*/delete") && shown.contains("upload"));
        assert!(shown.contains("redact") && !shown.contains("credentials"), "{shown}");
        assert!(user.ok(&format!("policy path {flags}")).contains("doorward.toml  (restrictions only)"));

        // Only trust lifts a restriction, and `doorward deny` adds one, in a live run too.
        let mut live = user.shell(&flags);
        user.write("doorward.toml", "");
        user.doorward(&format!("check {flags} denied.test")).fails(1, &["has changed since it was trusted"]);
        assert_eq!(live.probe("http://denied.test/"), no);
        user.ok("policy trust");
        assert_eq!([live.probe("http://denied.test/"), live.probe("http://neighbour.test/")], ["200"; 2]);
        user.ok("deny neighbour.test");
        assert_eq!(live.probe("http://neighbour.test/"), no);
    });
}

#[test]
fn rules_kept_for_the_project_and_a_policy_further_up_go_on_restricting() {
    lab(|_, user| {
        let flags = user.policy("network.allow = ['denied.test']");
        assert_eq!(probes(user, &flags, ["denied"]), ["200"]);
        user.outside("git init -q; doorward deny denied.test; doorward allow v6.test");
        assert_eq!(probes(user, &flags, ["denied", "v6"]), ["403 denied", "403 not-listed"]);

        user.write("doorward.toml", "network = { allow = ['allowed.test'], deny = ['neighbour.test'] }");
        user.write("part/doorward.toml", "network.allow = ['neighbour.test']");
        let check = |host: &str| user.execute(&format!("cd part; doorward check {host}.test")).out;
        user.ok("policy trust part/doorward.toml");
        assert!(check("neighbour").starts_with("allow"));
        user.ok("policy trust");
        assert!(check("neighbour").starts_with("deny (denied)") && check("allowed").starts_with("deny (not-listed)"));
    });
}
