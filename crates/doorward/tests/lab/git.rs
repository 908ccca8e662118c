//! A day's work with git succeeds, and cannot be turned on the user.

mod descriptions;
mod forges;
mod glab;
mod logins;
mod pushes;

use prove::{ALLOWED, LabUser};

use crate::{ALLOW, SECRET, await_port, keyed, lab};

const REMOTE: &str = "https://allowed.test/git/repo.git";

/// Makes the project a clone of a repository on `allowed.test`.
fn clone(user: &LabUser) {
    user.outside(&format!(
        "git init -q --bare /run/lab/www/repo.git; git clone -q {REMOTE} .; echo one > file; git add -A; git commit -qm first; git push -q origin main"
    ));
}

fn branches(user: &LabUser) -> String {
    user.outside("git -C /run/lab/www/repo.git branch --format='%(refname:short)' | xargs")
}

#[test]
fn a_read_only_rule_lets_git_clone_and_not_push() {
    lab(|lab, user| {
        clone(user);
        let flags = "--allow 'GET allowed.test/**' --allow 'POST allowed.test/**/git-upload-pack'";
        let script = format!(
            "git clone -q {REMOTE} /tmp/copy; cd /tmp/copy; git log --format=%s; git push -q origin main:pushed; echo $?"
        );
        assert_eq!(
            (user.inside(flags, &script).as_str(), user.refusals().as_str(), branches(user).as_str()),
            ("first\n1", "not-listed", "main")
        );
        let flags = keyed(user, "basic_user = 'x-access-token'");
        assert_eq!((user.inside(&flags, &script).as_str(), branches(user).as_str()), ("first\n0", "main pushed"));
        let basic = user.outside(&format!("printf x-access-token:{SECRET} | base64"));
        assert_eq!(lab.requests().pop().unwrap().header("authorization"), Some(format!("Basic {basic}")));
    });
}

#[test]
fn a_days_work_succeeds() {
    lab(|_, user| {
        clone(user);
        user.write(".env", "dummy-secret");
        user.write("deep/folder/.keep", "");
        let flags = format!("{ALLOW} {}", user.policy("files.hide = ['.env']"));
        user.project = user.path("deep/folder");
        let work = "set -e; git checkout -qb topic origin/main; mkdir a b; echo x > a/new; git add -A; git mv a/new b/; git commit -qm second
            git switch -q main; echo two >> ../../file; git stash -q; git stash pop -q; git commit -qam third; git push -q
            git switch -q topic; git rebase -q main; git push -qu origin topic; git commit -q --allow-empty -m fourth; git push -q
            git pull -q origin topic; git switch -q main; git merge -q topic; git branch -qd topic; git tag one; git gc -q
            git log --format=%s origin/topic | xargs; git ls-tree -r --full-tree --name-only HEAD | xargs; git status --porcelain";
        assert_eq!(user.inside(&flags, work), "fourth second third first\ndeep/folder/.keep deep/folder/b/new file");
        assert_eq!(branches(user), "main topic");
    });
}

#[test]
fn a_push_over_ssh_uses_the_agent_and_never_sees_the_key() {
    lab(|_, user| {
        clone(user);
        user.outside(
            "mkdir ~/.ssh; ssh-keygen -qN '' -t ed25519 -f ~/.ssh/id_ed25519; ssh-keygen -qN '' -t ed25519 -f ~/host; cp ~/.ssh/id_ed25519.pub ~/.ssh/authorized_keys
             echo \"allowed.test $(cat ~/host.pub)\" > ~/.ssh/known_hosts; printf 'Host forge\\nHostName allowed.test\\n' > ~/.ssh/config
             git remote set-url origin forge:/run/lab/www/repo.git",
        );
        let _server = user.start(&format!("exec /usr/sbin/sshd -De -f /dev/null -h ~/host -o ListenAddress={ALLOWED} -o StrictModes=no -o PidFile=none"));
        user.set("SSH_AUTH_SOCK", "/run/lab/agent.sock");
        let mut agent = user.start("ssh-agent -Da $SSH_AUTH_SOCK");
        agent.until("Agent pid");
        user.outside("ssh-add -q");
        await_port(user, 22);
        let push = "git switch -qC topic; git push -qu origin topic; echo $?";
        assert_eq!(user.inside("--allow allowed.test:22", push), "128");
        assert_eq!(
            user.inside(&user.policy("network.allow = ['allowed.test:22']\nfiles.sockets = ['$SSH_AUTH_SOCK']"), push),
            "0"
        );
        assert_eq!(branches(user), "main topic");
    });
}

#[test]
fn ssh_accepts_the_machines_configuration_whoever_owns_it() {
    lab(|_, user| {
        // In the lab, a file of the real machine's that is not ours is nobody's, as root's are in a run.
        user.write("/etc/ssh/ssh_config", "Include /etc/ssh/ssh_config.d/*.conf");
        user.write("/etc/ssh/ssh_config.d/lab.conf", "ConnectTimeout 42");
        assert!(
            user.inside("", "ssh -G allowed.test; grep lab.conf /proc/self/mountinfo").contains("connecttimeout 42")
        );
    });
}

#[test]
fn a_planted_git_file_grants_nothing() {
    lab(|_, user| {
        user.outside("git init -q ~/other; echo \"gitdir: $HOME/other/.git\" > .git");
        user.run("", "touch ~/other/.git/planted").fails(1, &["does not name this project as its own", "No such file"]);
        user.run("--write ~/other", "touch ~/other/.git/planted").fails(0, &[]);
    });
}
