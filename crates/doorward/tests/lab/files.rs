//! What a run can read and write.

use prove::eventually;

use crate::{lab, on_each_rung};

/// With the user's own home for `~`, which in a run may name another.
fn in_real_home(script: &str) -> String {
    script.replace('~', "/run/lab/home")
}

/// Prints each path that can be written.
fn writable(paths: &str) -> String {
    format!("for path in {paths}; do (echo x >> $path) 2> /dev/null && echo $path; done; true")
}

#[test]
fn only_the_project_its_own_tmp_and_grants_are_writable_for_root_too() {
    on_each_rung(|_, user| {
        user.outside("mkdir ~/cache");
        let _outer = ["/tmp", "/dev/shm"].map(|folder| tempfile::NamedTempFile::new_in(folder).unwrap());
        let script = writable("here /dev/shm/own /run/lab/x /run/x /dev/x");
        for uid in [1500, 0] {
            user.uid = uid;
            let undo = "mount -o remount,bind,rw /run; umount -l /tmp; ls ${TMPDIR:-/tmp}; touch ${TMPDIR:-/tmp}/own";
            assert_eq!(user.inside("", &format!("{undo} && {script}")), "here\n/dev/shm/own");
            if user.rung == "netns" {
                assert_eq!(
                    user.inside("", "ls -A /dev/shm; find /proc/sys/kernel/panic /proc/sysrq-trigger -writable"),
                    ""
                );
            }
        }
        user.inside("--write ../cache", &writable(&in_real_home("$HOME/cache/kept ~/.bashrc $HOME/.bashrc")));
        assert!(user.read("here").is_some() && user.read("~/cache/kept").is_some() && user.read("~/.bashrc").is_none());
    });
}

#[test]
fn a_project_under_tmp_works_and_a_home_is_not_made_writable_by_standing_in_it() {
    on_each_rung(|_, user| {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        user.project = folder.path().to_owned();
        let other = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        assert_eq!(user.inside("", &format!("echo x > here; cat here {}; echo $?", other.path().display())), "x\n1");
        assert!(user.read("here").is_some());
        for folder in [user.home.clone(), "/".into()] {
            user.project = folder;
            user.run("", "touch ~/.profile").fails(125, &["--write"]);
            user.inside("--write ~/project", &writable(&in_real_home("~/project/x ~/.profile")));
            assert!(user.read("~/project/x").is_some() && user.read("~/.profile").is_none());
        }
    });
}

#[test]
fn well_known_secrets_are_hidden_and_the_policy_can_hide_and_show_more() {
    on_each_rung(|_, user| {
        let secrets = [
            "~/.ssh/id_ed25519",
            "~/.aws/credentials",
            "~/.netrc",
            "~/.config/gh/hosts.yml",
            "~/.codex/auth.json",
            "~/dotfiles/pypirc",
            ".env",
        ];
        secrets.iter().for_each(|name| drop(user.write(name, "dummy-secret\n")));
        ["~/.ssh/known_hosts", "~/.aws/config"].iter().for_each(|name| drop(user.write(name, "wanted\n")));
        user.write("~/.npmrc", "registry=wanted\n//allowed.test/:_authToken=dummy-secret\n");
        user.write("~/.config/pip/pip.conf", "index-url = https://user:dummy-secret@allowed.test/simple");
        assert_eq!(
            user.inside("", "cat ${PIP_CONFIG_FILE:-~/.config/pip/pip.conf}"),
            "index-url = https://allowed.test/simple"
        );
        user.outside("ln -s dotfiles/pypirc ~/.pypirc; ln -s nowhere ~/.pgpass");
        let script = format!(
            "for file in {}; do cat $file; ln $file hard; cat hard; rm -f hard; done; cat ~/.npmrc ~/.ssh/known_hosts ~/.aws/config",
            in_real_home(&secrets.join(" "))
        );
        assert_eq!(user.execute(&script).out.matches("dummy-secret").count(), 15);
        // The seccomp rung hides nothing in the project.
        let hide = if user.rung == "netns" { "hide = ['.env']" } else { "" };
        user.outside(if hide.is_empty() { "rm .env" } else { "" });
        let flags = user.policy(&format!("[files]\n{hide}\nshow = ['~', '~/.aws/config']"));
        assert_eq!(user.inside(&flags, &script), "registry=wanted\nwanted\nwanted");
        assert_eq!(
            user.inside(
                &format!("{flags} --write ~"),
                &(in_real_home("mv ~/.config ~/moved; mv .env moved; cat moved ~/moved/gh/*; ") + &script)
            ),
            "registry=wanted\nwanted\nwanted"
        );
        assert_eq!(user.inside("--use codex", "cat ~/.codex/auth.json"), "dummy-secret");
    });
}

#[test]
fn doorwards_own_files_are_out_of_reach_whatever_is_granted() {
    on_each_rung(|_, user| {
        user.env.remove("DOORWARD_HOME");
        user.write("~/.config/other", "");
        user.inside("", "true");
        let script = "cat ~/.local/state/doorward/runs/*/*; mv ~/.config ~/old; mv ~/.local/state ~/.local/old; mkdir -p ~/.config/doorward";
        assert_eq!(
            user.inside(
                "--write ~",
                &in_real_home(&format!("{script}; {}", writable("~/.config/doorward/policy.toml ~/.config/other")))
            ),
            "/run/lab/home/.config/other"
        );
        assert_eq!(user.outside("ls ~/.local/state/doorward/runs | wc -l"), "2");
        user.run("--write ~/.config/doorward", "true").fails(125, &["doorward's own"]);
    });
}

#[test]
fn in_a_granted_folder_what_runs_later_can_be_neither_changed_nor_renamed_away() {
    lab(|_, user| {
        let names = "~/other/.mcp.json ~/other/api/.vscode/tasks.json ~/other/.git/config deploy/script ~/.bashrc ~/.claude/CLAUDE.md";
        names.split(' ').for_each(|name| drop(user.write(name, "# original")));
        user.outside(
            "mkdir ~/real; echo '# original' > ~/real/profile; ln -s real/profile ~/.profile; ln -s nowhere ~/.zshrc",
        );
        let script = format!(
            "for file in {names} ~/.profile ~/real/profile; do echo x >> $file; rm -f $file; mv $file gone; mv $(dirname $file) ~/gone; mkdir -p $(dirname $file); echo x > $file; done
             rm ~/.zshrc; {}",
            writable("~/other/api/source")
        );
        let flags = user.policy("files = { read_only = ['deploy/'], write = ['~', '~/other'] }");
        for flags in [flags.clone(), flags.clone() + " --use claude"] {
            assert_eq!(user.inside(&flags, &script), "/run/lab/home/other/api/source");
            for name in names.split(' ').chain(["~/.profile"]) {
                assert_eq!(user.read(name).unwrap().trim(), "# original", "{name}");
            }
        }
        assert!(user.path("~/.zshrc").is_symlink());
        user.run(&format!("-q {flags}"), "mkdir ~/other/.zed; touch ~/other/.zed/tasks.json")
            .fails(0, &["the run made ~/other/.zed"]);
        assert!(user.records("file").iter().any(|line| line["event"] == "made"));
    });
}

#[test]
fn a_protected_file_that_is_replaced_or_appears_is_protected_again() {
    lab(|_, user| {
        user.write(".env", "dummy-old");
        user.outside("git init -q");
        user.outside("mkdir -p ~/.docker");
        let mut live = user.shell(&user.policy("files = { hide = ['.env', 'later'], show = ['~/.docker'] }"));
        for (change, file) in [
            ("git config user.name other", ".git/config"),
            ("echo dummy-new > draft; mv draft .env", ".env"),
            ("rm .env; sleep 0.1; echo dummy-new > .env", ".env"),
            ("echo dummy-new > later", "later"),
            ("echo dummy-new > ~/.docker/config.json", "config.json"),
        ] {
            let before = user.records("file").len();
            user.outside(change);
            eventually(|| user.records("file").len() > before);
            let line = user.records("file").pop().unwrap();
            assert!(
                line["path"].as_str().unwrap().ends_with(file)
                    && line["event"] == "protected-again"
                    && line["gap_ms"].is_u64(),
                "{line}"
            );
            assert_eq!(live.ask("cat .env later ~/.docker/*; git config planted.key 1"), "");
            assert!(!user.read(".git/config").unwrap().contains("planted"));
        }
    });
}

#[test]
fn a_secret_that_appears_while_the_start_waits_is_hidden_from_the_first() {
    lab(|_, user| {
        let signs_in = "['sh', '-c', 'sleep 0.1; cd ~/.docker; echo dummy-login | tee config.json plain']";
        user.outside("mkdir ~/.docker");
        for waits in [
            format!("posture.require = [{{ signal = 'command', command = {signs_in} }}]"),
            format!("credentials.lab = {{ to = ['allowed.test'], from.command = {signs_in} }}"),
        ] {
            let (flags, readable) = (user.policy(&waits) + " --show ~/.docker", "cd ~/.docker; grep -sl dummy *");
            assert_eq!(user.inside(&flags, readable), "plain", "{waits}");
            user.outside("rm ~/.docker/*");
        }
    });
}

#[test]
fn a_path_that_cannot_be_honoured_is_named() {
    lab(|_, user| {
        user.outside("mkdir ~/elsewhere ~/.aws; ln -s ~/elsewhere planted");
        for (setting, status, words) in [
            ("write = ['/etc/passwd/missing']", 125, "cannot be made"),
            ("write = ['planted']", 125, "which a run can change"),
            ("write = ['~/.aws']", 125, "`files.show`"),
            ("write = ['/proc/sys']", 125, "belongs to the kernel"),
            ("hide = ['$UNSET/x']", 125, "UNSET"),
            ("hide = ['.']", 125, "holds the working folder"),
            ("sockets = ['~/elsewhere']", 125, "is not a socket"),
            ("hide = ['missing']", 0, "`missing` in `files.hide`"),
            ("read_only = ['missing']", 0, "`missing` in `files.read_only`"),
            ("sockets = ['$UNSET']", 0, "UNSET"),
            ("write = ['~/policy.toml']", 0, "is protected, and stays so"),
        ] {
            user.run(&format!("-q {}", user.policy(&format!("files.{setting}"))), "true").fails(status, &[words]);
        }
        assert_eq!(
            user.inside(&user.policy("files = { hide = ['~'], write = ['../elsewhere'] }"), "ls ~ | grep -v policy"),
            "elsewhere\nproject"
        );
    });
}
