//! Trust in a project's policy, across git's worktrees and branches.

use prove::LabUser;

use crate::lab;

const ONE: &str = "version = 1\nnetwork.allow = ['allowed.test']\n";
const BOTH: &str = "version = 1\nnetwork.allow = ['allowed.test', 'neighbour.test']\n";

fn commit_and_trust(user: &LabUser, policy: &str) {
    user.write("doorward.toml", policy);
    user.outside("git init -q; git add -A; git commit -qm policy; doorward policy trust");
}

fn at(user: &LabUser, folder: &str) -> LabUser {
    LabUser { project: user.path(folder), ..user.clone() }
}

#[track_caller]
fn assert_untrusted(user: &LabUser) {
    user.run("", "true").fails(125, &["doorward.toml", "doorward policy trust"]);
}

#[test]
fn a_trusted_file_is_trusted_in_the_other_worktrees_and_nowhere_else() {
    lab(|_, user| {
        commit_and_trust(user, &format!("{ONE}network.deny = ['denied.test']"));
        user.outside("git worktree add -q ~/linked; git worktree add -q trees/inner; git clone -q . ~/clone");
        let linked = at(user, "~/linked");
        for tree in [&linked, &at(user, "trees/inner")] {
            assert_eq!(tree.probe("", "https://allowed.test/"), "200");
        }
        assert_eq!(linked.probe(&linked.policy("network.unlisted = 'allow'"), "https://denied.test/"), "403 denied");
        assert_untrusted(&at(user, "~/clone"));

        // A folder that claims the repository, and a repository that claims the worktree.
        user.outside("mkdir ~/copy; cp ~/linked/{.git,doorward.toml} ~/copy; mkdir -p ~/clone/.git/worktrees/x");
        user.write("~/clone/.git/worktrees/x/gitdir", format!("{}/.git\n", user.project.display()));
        assert_untrusted(&at(user, "~/copy"));
        assert_untrusted(&at(user, "~/clone"));

        linked.write("doorward.toml", BOTH);
        assert_untrusted(&linked);
        linked.ok("policy trust");
        user.write("doorward.toml", BOTH);
        assert_eq!(user.probe("", "https://neighbour.test/"), "200");

        // What is taken away here does not come back from there.
        user.ok("deny neighbour.test");
        user.write("doorward.toml", BOTH);
        assert_untrusted(user);
    });
}

#[test]
fn a_path_that_leads_elsewhere_in_a_worktree_needs_trust_there() {
    lab(|_, user| {
        commit_and_trust(user, "version = 1\nfiles.write = ['../out']");
        user.outside("git worktree add -q ~/beside; git worktree add -q ~/far/away; mkdir ~/out");
        assert_eq!(at(user, "~/beside").inside("", "echo in"), "in");
        assert_untrusted(&at(user, "~/far/away"));
    });
}

#[test]
fn a_file_that_only_narrows_needs_no_new_trust() {
    lab(|_, user| {
        user.write("~/doorward/policy.toml", "limits.upload = '1 MB'");
        commit_and_trust(user, BOTH);
        user.write("doorward.toml", ONE);
        let mut shell = user.shell("");
        assert_eq!(
            [shell.probe("https://allowed.test/"), shell.probe("https://neighbour.test/")],
            ["200", "403 not-listed"]
        );

        // The trusted version is good for the next run, and for this one only if a person says so again.
        user.outside("git checkout -q doorward.toml");
        assert_eq!(user.probe("", "https://neighbour.test/"), "200");
        let run = shell.ask("echo $DOORWARD_RUN");
        prove::eventually(|| user.ok(&format!("status {run} --json")).contains("would widen this run"));
        assert_eq!(shell.probe("https://neighbour.test/"), "403 not-listed");
        user.ok("policy trust");
        assert_eq!(shell.probe("https://neighbour.test/"), "200");

        for (more, narrows) in [
            ("network.deny = ['neighbour.test']", true),
            ("files.hide = ['notes']", true),
            ("limits.upload = '1 kB'", true),
            // Narrower alone, but wider than the user's own.
            ("limits.upload = '1 GB'", false),
            ("use = ['apt']", false),
            ("files.write = ['~/notes']", false),
            ("env.set = { A = 'b' }", false),
            ("servers.far.command = ['true']", false),
            ("guard.approval_hook = ['true']", false),
            ("record.witness = ['https://neighbour.test/']", false),
            ("telemetry.endpoint = 'https://neighbour.test/'", false),
            ("[[when]]\nlabels.team = 'x'\nnetwork.allow = ['denied.test']", false),
        ] {
            user.write("doorward.toml", format!("{ONE}{more}"));
            let done = user.doorward("check https://allowed.test/");
            assert_eq!(
                (done.status == 0, done.errors.contains("policy trust")),
                (narrows, !narrows),
                "{more}: {done:?}"
            );
        }
    });
}

#[test]
fn allow_says_when_a_live_agent_will_see_its_edit_and_offers_the_personal_rules() {
    lab(|_, user| {
        commit_and_trust(user, ONE);
        assert_eq!(user.doorward("allow one.test").errors, "");
        let mut shell = user.shell("");
        user.doorward("allow two.test").fails(0, &["git tracks doorward.toml", "--personal"]);
        assert_eq!(user.doorward("allow two.test").errors, "");
        user.outside("git commit -qam rules");
        assert_eq!(shell.probe("https://neighbour.test/"), "403 not-listed");
        assert_eq!(user.doorward("allow --personal neighbour.test").errors, "");
        assert_eq!(shell.probe("https://neighbour.test/"), "200");
        assert_eq!(user.outside("git status --porcelain"), "");
    });
}
