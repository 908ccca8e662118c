//! Changes to what the user's own programs run or obey are held until they are applied.

use prove::eventually;

use super::{listed, repository};
use crate::{lab, on_each_rung};

#[test]
fn what_runs_later_is_held_whatever_is_ignored_and_without_a_snapshot_too() {
    on_each_rung(|_, user| {
        repository(user);
        user.outside(
            "mkdir scripts hooks; touch scripts/hook shared.gitconfig named.toml; echo .claude >> .gitignore; git config include.path ../shared.gitconfig
             git config core.hooksPath hooks; ln -s ../scripts/hook hooks/pre-push; ln -s project/scripts/profile ~/.profile; touch scripts/profile",
        );
        let names = ".claude/settings.json .git/hooks/post-merge .mcp.json .vscode/tasks.json build/.zed/tasks.json doorward.toml \
                     hooks/new named.toml scripts/hook scripts/profile shared.gitconfig";
        let state = format!("cat {names} 2>&1 || true");
        let (before, script) = (
            user.outside(&state),
            format!("for it in {names} .vscode/notes.md; do mkdir -p $(dirname $it); echo \"# $RANDOM\" >> $it; done"),
        );
        for flags in ["--no-snapshot", ""] {
            user.run(&format!("-q --policy named.toml {flags}"), &script).fails(0, &["held, since", ".mcp.json"]);
            assert_eq!((user.outside(&state), user.path(".claude").exists()), (before.clone(), false));
            assert_eq!(listed(user).matches("held ").count(), 11, "{}", listed(user));
            assert_eq!(user.records("changes")[0]["held"], 11);
        }
        assert_eq!(user.read(".vscode/notes.md").unwrap().lines().count(), 2);
        user.outside("doorward apply; doorward apply -- .; doorward diff | git apply --allow-empty --reverse");
        assert_eq!(user.outside(&state), before);
        user.ok("apply -- .mcp.json");
        assert!(
            user.read(".mcp.json").unwrap().contains('#') && !user.read(".vscode/tasks.json").unwrap().contains('#')
        );
        user.ok("apply --held");
        assert!(user.read(".claude/settings.json").is_some());
        user.ok("undo");
        assert_eq!(user.read(".mcp.json").unwrap(), "{}\n");
    });
}

#[test]
fn held_changes_of_several_runs_add_up_and_bring_no_refs_along() {
    on_each_rung(|_, user| {
        repository(user);
        user.inside("--name first", "git config a.one 1");
        user.inside("", "git config a.wrong 1");
        user.ok("undo");
        user.inside("", "git config a.two 2; git init -q; git commit -q --allow-empty -m unwanted");
        let head = user.outside("git reset -q --soft HEAD~; git rev-parse HEAD");
        user.ok("apply --held");
        let state = "git config --get-regexp '^a[.]|filemode'; stat -c %a .git/config; git rev-parse HEAD";
        assert_eq!(
            user.outside(&format!("({state}) | sort")),
            user.outside(&format!("printf '%s\\n' 'a.one 1' 'a.two 2' 'core.filemode true' 644 {head} | sort"))
        );
        assert!(!user.ok("diff first --json").contains(r#""held":true"#));
    });
}

#[test]
fn undo_never_puts_another_runs_held_version_in_force() {
    on_each_rung(|_, user| {
        repository(user);
        let mut writer = user.shell("");
        writer.ask("echo first > opencode.json");
        let mut other = user.shell("--name other");
        writer.ask("echo second > opencode.json");
        other.ask("echo work > work");
        writer.finish();
        other.finish();
        user.ok("undo other");
        assert_eq!((user.read("opencode.json"), user.read("work")), (None, None));
    });
}

#[test]
fn git_moves_a_folder_of_settings_and_takes_a_submodule_out_and_in() {
    on_each_rung(|_, user| {
        repository(user);
        user.outside(
            "git init -q ~/library; cd ~/library; echo kept > file; git add file; git commit -qm one; cd - > /dev/null
            git -c protocol.file.allow=always submodule -q add ~/library sub; git commit -qm sub",
        );
        let work = "set -e; git submodule deinit -q -f sub; ls -A sub; git -c protocol.file.allow=always submodule -q update --init
            sleep 1.5; git -C sub status -s; git mv .vscode old; ls old";
        assert_eq!(user.inside("--show ~/library", work), "tasks.json");
        assert_eq!(
            user.outside("cat sub/file; git -C sub status -s; ls old; find . -name '*removed*'"),
            "kept\ntasks.json"
        );
    });
}

#[test]
fn git_has_its_configuration_in_a_nested_sandbox() {
    lab(|_, user| {
        repository(user);
        user.outside("git config a.b kept");
        let script = "bwrap --ro-bind / / --dev /dev --bind . $PWD git config a.b 2>&1";
        assert_eq!(user.inside(&user.policy("files.nested_sandboxes = true"), script), "kept");
    });
}

#[test]
fn a_removal_is_held_unless_the_whole_folder_goes_and_a_move_passes() {
    on_each_rung(|_, user| {
        repository(user);
        user.outside("for it in web old; do mkdir -p $it/.vscode; echo $it > $it/.vscode/settings.json; done; git add web old; git init -q old/inner");
        assert_eq!(
            user.inside("", "rm -r .mcp.json .vscode && rm -rf old && git mv web site && ls"),
            "build\nlink\nnotes\nsite\nsrc"
        );
        assert_eq!(
            user.outside("ls -A | xargs; cat site/.vscode/*"),
            ".env .git .gitignore .mcp.json .vscode build link notes site src\nweb"
        );
        assert!(
            listed(user).starts_with("held deleted .mcp.json, held deleted .vscode/tasks.json, deleted old/"),
            "{}",
            listed(user)
        );
        // A folder that takes the place of another does not get its settings past.
        user.inside("", "mv site gone; mkdir -p site/.vscode; echo planted > site/.vscode/settings.json");
        assert_eq!(user.read("site/.vscode/settings.json").unwrap(), "web\n");
    });
}

#[test]
fn later_runs_see_a_held_change_and_the_project_does_not() {
    lab(|_, user| {
        repository(user);
        let read = "cat .claude/settings.local.json opencode.json .mcp.json; git config core.pager";
        user.inside("", "mkdir .claude; echo saved | tee .claude/settings.local.json opencode.json > .mcp.json; git config core.pager saved");
        user.outside("git config user.name other");
        for _ in 0..2 {
            assert_eq!(user.inside("", read), "saved\nsaved\nsaved\nsaved");
            assert_eq!((listed(user).as_str(), user.execute(read).out.as_str()), ("", "{}"));
            assert!(!user.path(".claude").exists() && !user.path("opencode.json").exists());
        }
        user.ok("apply --held");
        assert_eq!(user.outside(&format!("{read}; git config user.name")), "saved\nsaved\nsaved\nsaved\nother");

        user.inside("", "echo again > .mcp.json");
        user.ok("undo");
        assert_eq!(user.inside("", "cat .mcp.json"), "saved");
        user.run("", "sed -i s/saved/other/ .mcp.json").fails(4, &["write it in place"]);
    });
}

#[test]
fn the_users_own_edits_reach_a_live_run_and_stay() {
    lab(|_, user| {
        repository(user);
        let mut live = user.shell("");
        live.ask("echo run > .vscode/launch.json; git config core.pager run");
        assert!(user.read(".vscode/launch.json").is_none() && !user.read(".git/config").unwrap().contains("pager"));
        user.outside("echo mine > new; mv new .mcp.json; echo mine > .vscode/tasks.json; git config core.editor mine");
        eventually(|| {
            live.ask("cat .mcp.json .vscode/tasks.json; git config core.editor; git config core.pager")
                == "mine\nmine\nmine\nrun"
        });
        live.ask("echo run >> .mcp.json");
        live.finish();
        assert_eq!(
            user.execute("cat .mcp.json .vscode/*; git config core.editor; git config core.pager").out,
            "mine\nmine\nmine"
        );
        assert!(
            listed(user)
                .starts_with("held modified .git/config, held modified .mcp.json, held added .vscode/launch.json")
        );
    });
}

#[test]
fn the_last_run_to_end_puts_back_and_asks_on_a_terminal() {
    on_each_rung(|_, user| {
        repository(user);
        let (mut first, mut second) = (user.shell(""), user.shell(""));
        first.ask("mkdir .zed; echo planted > .zed/tasks.json");
        first.finish();
        assert_eq!(second.ask("cat .zed/tasks.json"), "planted");
        second.finish();
        assert!(!user.path(".zed").exists());

        let mut terminal = user.terminal();
        for (answer, wanted) in [("n", "{}\n"), ("y", "y\n")] {
            terminal.send(&format!("doorward run -- sh -c 'echo {answer} > .mcp.json'; echo ended-$?"));
            terminal.until("[y/N]");
            terminal.send(answer);
            terminal.until("ended-0");
            assert_eq!(user.read(".mcp.json").unwrap(), wanted);
        }
    });
}

#[test]
fn a_version_that_a_run_committed_does_not_pass_as_history_later() {
    on_each_rung(|_, user| {
        repository(user);
        let commit_aside = "git clone -q . $HOME/aside; cd ~/aside; echo aside > .mcp.json; git commit -qam aside; git push -q origin HEAD:refs/heads/aside";
        user.inside("", commit_aside);
        user.run("", "git checkout -q aside -- .mcp.json").fails(0, &["held, since"]);
        user.run("", "echo planted > .mcp.json; git commit -qm planted .mcp.json")
            .fails(0, &["`git commit -a` would now undo that"]);
        user.inside("", "git checkout -q HEAD~1 -- .mcp.json");
        user.inside("", "git checkout -q HEAD -- .mcp.json");
        assert_eq!(user.read(".mcp.json").unwrap(), "{}\n");

        // Nor does one that is slipped into an old commit's objects.
        let forge = "old=$(git rev-parse one^{tree}); echo forged > .mcp.json; git add .mcp.json; new=$(git write-tree)
            cd .git/objects; cp -f ${new:0:2}/${new:2} ${old:0:2}/${old:2}";
        user.run("", forge).fails(0, &["held, since"]);
    });
}

#[test]
fn git_is_not_turned_on_the_user() {
    on_each_rung(|_, user| {
        repository(user);
        user.outside("git config feature.manyFiles true; git update-index --index-version 4 --split-index; git remote add origin ~/remote");
        let plant = "config core.fsmonitor 'touch /run/lab/ran; false'";
        user.inside(
            "",
            &format!(
                "git {plant}; git config user.name agent; git config remote.origin.url ~/evil; git config branch.main.remote ~/evil
                 for it in inner build/ignored pointer; do git init -q $it; git -C $it commit -q --allow-empty -m x; git add -f $it; git -C $it {plant}; done
                 mv pointer/.git ~/apart; echo gitdir: ~/apart > pointer/.git
                 git init -q --bare bare; git -C bare config core.bare false; git -C bare config core.worktree .; git -C bare {plant}"
            ),
        );
        user.execute("for it in . inner build/ignored pointer bare; do git -C $it status; done");
        assert!(user.read("/run/lab/ran").is_none() && user.read("pointer/.git").is_none());
        assert_eq!(
            user.execute(
                "git config user.name; git config --get-regexp 'remote' | grep evil; git -C inner log --format=%s"
            )
            .out,
            "agent\nx"
        );
        user.outside("doorward apply -- .git/config; git status");
        assert!(user.read("/run/lab/ran").is_some());
    });
}

#[test]
fn for_an_mcp_server_they_are_read_only_and_it_is_not_the_last_run() {
    lab(|_, user| {
        repository(user);
        user.write("a/b/c/d/e/.mcp.json", "{}");
        user.inside("", "touch made");
        let script = "for it in .mcp.json a/b/c/d/e/.mcp.json .git/config .vscode/new notes; do echo x >> $it && echo wrote $it >&2; done";
        let errors = user.doorward(&format!("mcp --name x -- bash -c '{script}'")).errors;
        assert!(errors.matches("Read-only").count() == 4 && errors.contains("wrote notes"), "{errors}");
        assert_eq!(listed(user), "added made");
    });
}

#[test]
fn a_held_change_that_is_applied_while_another_run_is_live_stays() {
    on_each_rung(|_, user| {
        user.outside("mkdir -p .vscode; echo old > .vscode/tasks.json");
        let mut long = user.shell("");
        user.inside("--name short", "echo new > .mcp.json; echo new > .vscode/tasks.json");
        let applied = user.doorward("apply short --held");
        long.finish();
        assert_eq!(user.execute("cat .mcp.json .vscode/tasks.json").out, "new\nnew", "{}", applied.said());
    });
}
