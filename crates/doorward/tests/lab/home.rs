//! A run's own home: what it shows of the user's, what it keeps, and what goes back.

mod agents;
mod packages;

use std::os::unix::fs::PermissionsExt;

use prove::LabUser;
use serde_json::Value;

use crate::{lab, on_each_rung};

fn program(user: &LabUser, name: &str, script: &str) {
    std::fs::set_permissions(user.write(name, script), std::fs::Permissions::from_mode(0o755)).unwrap();
}

fn homes(user: &LabUser) -> Vec<Value> {
    serde_json::from_str(&user.ok("home --json")).unwrap()
}

#[test]
fn the_users_files_are_closed_until_they_are_shown_and_a_failure_says_so() {
    on_each_rung(|_, user| {
        for name in ["~/Documents/taxes", "~/other/.env", "~/.bashrc", "~/.config/new-tool/token"] {
            let path = user.write(name, "dummy-private").display().to_string();
            let refused = user.run("", &format!("cat {path} {name}"));
            refused.fails(1, &[&format!("`--show {name}`")]);
            assert_eq!(refused.out, "");
            assert_eq!(
                user.inside(&format!("--show {path}"), &format!("cat {path} {name}")),
                "dummy-private".repeat(2)
            );
            assert_eq!(user.inside("", &format!("test -e {name} || echo gone")), "gone");
        }
        program(user, "~/tools/agent", "#!/bin/sh\necho started");
        let closed = user.doorward("run -- ~/tools/agent");
        assert!([126, 127].contains(&closed.status) && closed.errors.contains("`--show ~/tools/agent`"), "{closed:?}");
        assert_eq!(user.ok("run --show ~/tools -- ~/tools/agent"), "started");
    });
}

#[test]
fn the_whole_home_is_shown_without_its_secrets_caches_and_agents_folders() {
    on_each_rung(|_, user| {
        let closed = "~/.ssh/id_ed25519 ~/.config/gh/hosts.yml ~/.cache/tool/data ~/.claude/projects/x/1.jsonl ~/.aws/credentials";
        closed.split(' ').for_each(|name| drop(user.write(name, "dummy-secret\n")));
        ["~/notes", "~/.config/tool/rc", "~/.aws/config"].iter().for_each(|name| drop(user.write(name, "wanted\n")));
        let (real, flags) =
            (closed.replace('~', &user.home.to_string_lossy()), user.policy("files.show = ['~', '~/.aws/config']"));
        let script = format!(
            "cat ~/notes ~/.config/tool/rc ~/.aws/config {closed} {real}; echo x >> ~/notes; mkdir -p ~/.cache/new && echo made"
        );
        assert_eq!(user.inside(&flags, &script), "wanted\nwanted\nwanted\nmade");
        assert!(user.read("~/notes").unwrap() == "wanted\n" && !user.path("~/.cache/new").exists());
        assert_eq!(user.inside("--show ~/.ssh", "cat ~/.ssh/id_ed25519"), "dummy-secret");

        user.write("~/wide.toml", "files.show = ['~']");
        for (entry, status) in [("~/notes", 0), ("~/.ssh", 1)] {
            user.write("~/other.toml", format!("files.show = ['{entry}']"));
            let cut =
                user.doorward("check --policy ~/other.toml --ceiling ~/wide.toml allowed.test").errors.contains("cuts");
            assert_eq!(i32::from(cut), status, "{entry}");
        }
    });
}

#[test]
fn a_run_on_another_rung_is_refused_only_while_the_first_lives() {
    lab(|_, user| {
        for (first, other) in [("netns", "seccomp"), ("seccomp", "netns")] {
            let mut live = user.shell(&format!("--rung {first}"));
            let refused = user.run(&format!("--rung {other}"), "true");
            refused.fails(125, &["uses it on another rung", "hint: use the same `--rung`"]);
            assert_eq!(user.inside(&format!("--rung {first}"), "echo beside"), "beside");
            assert_eq!(live.finish(), 0);
            assert_eq!(user.inside(&format!("--rung {other}"), "echo after"), "after");
        }
    });
}

#[test]
fn it_is_kept_for_the_project_and_listed_and_cleared() {
    on_each_rung(|_, user| {
        let write =
            "mkdir -p ~/.cache/tool; echo kept > ~/.cache/tool/data; echo rc > ~/.toolrc; chmod 0 ~/.cache/tool";
        user.inside("", write);
        let read = "chmod 700 ~/.cache/tool; cat ~/.cache/tool/data ~/.toolrc";
        assert_eq!(user.inside("", read), "kept\nrc");
        assert!(!user.path("~/.cache").exists() && !user.path("~/.toolrc").exists());
        let first = std::mem::replace(&mut user.project, user.home.join("second"));
        std::fs::create_dir(&user.project).unwrap();
        assert_eq!(user.inside("", read), "");
        let listed = homes(user);
        assert!(
            listed.len() == 2
                && listed[0]["project"] == first.to_str().unwrap()
                && listed[0]["bytes"].as_u64() > Some(0)
        );

        // Only the caches of a home go by themselves, and only when it has long been unused.
        user.outside(&format!(
            "touch -d '40 days ago' {}/../live $DOORWARD_HOME/homes/caches-cleared",
            listed[0]["path"].as_str().unwrap()
        ));
        user.inside("", "true");
        user.project = first;
        assert_eq!(user.inside("", read), "rc");

        let mut live = user.shell("");
        user.doorward("home clear").fails(1, &["a live run"]);
        live.finish();
        user.ok("home clear");
        assert_eq!((homes(user).len(), user.inside("", read).as_str()), (1, ""));
        user.ok("home clear --all");
        assert!(homes(user).is_empty());
    });
}

#[test]
fn temporary_files_lie_on_the_disk_and_end_with_the_run() {
    lab(|_, user| {
        let mut live = user.shell("");
        assert_eq!(
            live.ask(
                "for it in /tmp /var/tmp $XDG_RUNTIME_DIR; do echo x > $it/mark; done; stat -c %a $XDG_RUNTIME_DIR"
            ),
            "700"
        );
        assert_eq!(user.outside("find $DOORWARD_HOME/tmp -name mark | wc -l"), "3");
        live.finish();
        assert_eq!(user.outside("ls $DOORWARD_HOME/tmp"), "");
    });
}

#[test]
fn a_folder_on_the_path_opens_no_other_files_and_the_run_can_install_beside_the_users_programs() {
    on_each_rung(|_, user| {
        let closed = ["~/src/other/.env", "~/Downloads/taxes", "~/.dotfiles/scripts/sh/tokens"];
        closed.iter().for_each(|name| drop(user.write(name, "dummy-private")));
        user.write("~/src/lib/words", "words\n");
        program(user, "~/src/bin/one", "#!/bin/sh\ncat \"${0%/*}/../lib/words\"");
        program(user, "~/Downloads/two", "#!/bin/sh\necho two");
        program(user, "~/.dotfiles/scripts/sh/three", "#!/bin/sh\necho three");
        user.outside("git init -q ~/.dotfiles; mkdir -p ~/.local/bin; ln -s ~/.dotfiles/scripts/sh/three ~/.local/bin");
        user.set(
            "PATH",
            format!("{0}/src/bin:{0}/Downloads:{0}/.local/bin:{1}", user.home.display(), user.env["PATH"]),
        );
        let real = closed.join(" ").replace('~', &user.home.to_string_lossy());
        let script = format!("one; two; three; cat {real}; echo own | tee ~/.local/bin/new ~/.cache/new");
        assert_eq!(user.inside("", &script), "words\ntwo\nthree\nown");
        assert_eq!(user.outside("ls ~/.local/bin"), "three");
    });
}

#[test]
fn settings_above_the_project_are_readable_unless_they_hold_a_password() {
    on_each_rung(|_, user| {
        user.write("~/.npmrc", "fund=false\n");
        assert_eq!(user.inside("", "cat ../.npmrc"), "fund=false");
        user.write("~/.npmrc", "//registry.test/:_authToken=dummy-token\n");
        let done = user.run("", "cat ../.npmrc; yarn() { false; }; yarn");
        assert!(!done.out.contains("dummy-token"));
        assert_eq!(done.errors.contains("~/.npmrc holds a password"), user.rung == "seccomp", "{done:?}");
    });
}

#[test]
fn a_wildcard_in_a_flag_hides_at_any_depth() {
    lab(|_, user| {
        ["a.pem", "deep/b.pem", "deep/c.txt"].iter().for_each(|name| drop(user.write(name, name)));
        assert_eq!(user.inside("--hide '*.pem'", "cat a.pem deep/*"), "deep/c.txt");
    });
}

#[test]
fn programs_on_the_path_bring_their_installations_and_no_more() {
    on_each_rung(|_, user| {
        let beside = |file: &str| format!("#!/bin/sh\ncat \"$(dirname \"$(realpath \"$0\")\")/{file}\"");
        program(user, "~/.local/share/linked/1.0/bin/linked", &beside("../lib/words"));
        program(user, "~/.nvm/versions/node/v1/bin/versioned", &beside("../share/words"));
        program(user, "~/.npm-global/lib/node_modules/tool/cli.js", &beside("../other/words"));
        program(user, "~/.pyenv/shims/shimmed", &beside("../versions/3/words"));
        program(user, "~/.cargo/bin/rustup", "#!/bin/sh\ncat ~/.rustup/words");
        program(user, "~/work/bin/own", "#!/bin/sh\necho words");
        program(user, "~/at-the-top", "#!/bin/sh\necho words");
        for folder in [
            ".local/share/linked/1.0/lib",
            ".nvm/versions/node/v1/share",
            ".npm-global/lib/node_modules/other",
            ".pyenv/versions/3",
            ".rustup",
        ] {
            user.write(&format!("~/{folder}/words"), "words\n");
        }
        let private = [
            "~/.local/share/diary/day",
            "~/work/.env",
            "~/work/src/main.c",
            "~/.cargo/credentials",
            "~/notes",
            "~/own/script",
        ];
        private.iter().for_each(|name| drop(user.write(name, "dummy-private")));
        user.outside(
            "mkdir -p ~/.local/bin ~/.nvm/versions/node/v1/lib ~/work/lib bin; cd ~/.local/bin
             ln -s 1.0 ../share/linked/current; ln -s ../share/linked/current/bin/linked ~/.npm-global/lib/node_modules/tool/cli.js .",
        );
        // A run can leave such links for the next.
        user.outside("chmod +x ~/own/script; ln -s ~/own/script bin/planted; ln -s ~/work/src planted");
        let folders = [
            ".local/bin",
            ".nvm/versions/node/v1/bin",
            ".pyenv/shims",
            ".cargo/bin",
            "work/bin",
            "",
            "project/bin",
            "project/planted",
        ];
        let path = folders.map(|folder| user.home.join(folder).display().to_string()).join(":");
        user.set("PATH", format!("{}:{path}", user.env["PATH"]));
        let private = private.join(" ").replace('~', &user.home.to_string_lossy());
        let script = format!("linked; versioned; cli.js; shimmed; ~/.cargo/bin/rustup; own; at-the-top; cat {private}");
        assert!(user.outside(&script).contains("dummy-private"));
        assert_eq!(user.inside("", &script), ["words"; 7].join("\n"));
    });
}

#[test]
fn settings_come_without_passwords_and_with_the_files_that_they_name() {
    on_each_rung(|_, user| {
        let home = user.home.display();
        user.write("~/.gitconfig", format!(
            "[include]\npath = {home}/dotfiles/common\n[includeIf \"gitdir:~/project/\"]\npath = ~/dotfiles/work\n[core]\nexcludesFile = ~/dotfiles/ignored"
        ));
        user.write("~/dotfiles/common", "[user]\nemail = a@lab.test\n[github]\ntoken = dummy-secret");
        user.write("~/dotfiles/work", "[user]\nname = At Work");
        user.write("~/dotfiles/ignored", "*.swp");
        user.write("~/dotfiles/diary", "dummy-secret");
        user.write("~/.ssh/config", "Include hosts.d/*");
        user.write("~/.ssh/hosts.d/lab", "Port 2222");
        user.outside("git init -q; touch a a.swp");
        let script = format!(
            "git add -A; git commit -qm x; git log --format=%an,%ae; git ls-files; cat ~/.ssh/hosts.d/lab; grep -rh dummy ~/dotfiles/* {home}/dotfiles/*"
        );
        assert_eq!(user.inside("", &script), "At Work,a@lab.test\na\nPort 2222");

        user.inside("", "git config --global alias.planted '!true'");
        assert!(!user.read("~/.gitconfig").unwrap().contains("planted"));
        user.write("~/dotfiles/work", "[user]\nname = Renamed");
        assert_eq!(user.inside("", "git config user.name"), "Renamed");
        assert_eq!(user.inside(&user.policy("files.hide = ['~/dotfiles']"), "git config user.name"), "");
    });
}

#[test]
fn what_a_run_leaves_in_its_home_cannot_turn_the_next_start_on_the_users_files() {
    on_each_rung(|_, user| {
        user.write("~/victim/known_hosts", "original");
        user.write("~/victim/pip.conf", "original");
        let victim = user.path("~/victim").display().to_string();
        user.inside("", &format!("mkdir ~/.config; ln -s {victim} ~/.config/pip; ln -s {victim} ~/.ssh; rm ~/.gitconfig; mkfifo ~/.gitconfig ~/.npmrc"));
        ["~/.ssh/known_hosts", "~/.config/pip/pip.conf", "~/.npmrc"]
            .iter()
            .for_each(|name| drop(user.write(name, "wanted\n")));
        assert_eq!(
            user.inside("", "cat ~/.ssh/known_hosts ~/.config/pip/pip.conf ~/.npmrc; git config user.name"),
            "wanted\nwanted\nwanted\nlab"
        );
        user.ok("home clear");
        assert_eq!(user.outside("cat ~/victim/*"), "originaloriginal");
    });
}

#[test]
fn a_variable_that_moves_a_cache_leads_into_the_runs_home() {
    on_each_rung(|_, user| {
        user.write("/run/lab/elsewhere/config.toml", "build.jobs = 1");
        user.set("CARGO_HOME", "/run/lab/elsewhere");
        user.set("XDG_CACHE_HOME", user.path("~/caches").display().to_string());
        let script = "for it in $CARGO_HOME $XDG_CACHE_HOME; do mkdir -p $it && echo x > $it/new; done; cat $CARGO_HOME/* $XDG_CACHE_HOME/new";
        assert_eq!(user.inside("", script), "build.jobs = 1x\nx");
        assert!(user.read("/run/lab/elsewhere/new").is_none() && !user.path("~/caches").exists());
    });
}

#[test]
fn wildcards_hide_and_protect_what_exists() {
    lab(|_, user| {
        let names = [".env", "api/.env", "deep/er/server.pem", "app/[id]/page", "~/keys/a.key"];
        names.iter().for_each(|name| drop(user.write(name, "dummy-secret")));
        ["notes", "deploy/a.sh"].iter().for_each(|name| drop(user.write(name, "plain")));
        let script = "echo x >> deploy/a.sh; cat .env api/.env deep/er/* app/*/page ~/keys/* notes deploy/a.sh";
        let flags = user.policy("[files]\nshow = ['~/keys']\nread_only = ['deploy/*.sh']\nhide = ['**/.env', '*.pem', 'app/[id]', '~/keys/*.key']");
        assert_eq!(user.inside(&flags, script), "plainplain");
        assert_eq!(user.inside("--show ~/keys", script), "dummy-secret".repeat(5) + "plainplainx");
        user.run(&user.policy("files.hide = ['!*.pem']"), "true").fails(125, &["cannot take another back"]);
        user.run(&user.policy("files.show = ['~/keys/*']"), "true").fails(125, &["a grant cannot"]);
    });
}

#[test]
fn gpg_signs_once_its_agent_is_granted() {
    on_each_rung(|_, user| {
        let socket = user.outside(
            "git init -q; gpg -q --batch --passphrase '' --quick-generate-key lab@lab.test ed25519 sign never 2> /dev/null
             git config --global user.signingkey lab@lab.test; gpgconf --list-dirs agent-socket",
        );
        let script = "git commit -qS --allow-empty -m x && echo signed; cat ~/.gnupg/private-keys-v1.d/*";
        assert_eq!(user.inside("", script), "");
        assert_eq!(user.inside(&user.policy(&format!("files.sockets = ['{socket}']")), script), "signed");
        user.outside("git verify-commit HEAD; gpgconf --kill gpg-agent");
    });
}
