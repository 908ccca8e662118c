//! `diff`, `undo`, `apply` and `--copy`.

mod git;
mod held;

use std::collections::BTreeMap;

use prove::LabUser;
use prove::eventually;
use serde_json::Value;

use crate::{lab, on_each_rung};

/// All that a person would miss of a repository, but for the ignored folder `build`.
const STATE: &str =
    "find . -path ./.git -prune -o -path ./build -prune -o -printf '%p %y %m %l\\n' -type f -exec md5sum {} + | sort
    git for-each-ref; git status --porcelain -b; git stash list; git fsck --no-dangling 2>&1";

/// Two commits and a stash, with work that is staged, unstaged, untracked and ignored.
fn repository(user: &LabUser) {
    user.outside(
        "git init -q; mkdir src build .vscode; printf '.env\\nbuild/\\n' > .gitignore; ln -s src/a link
         echo one | tee src/a src/b > build/tracked; echo '{}' | tee .mcp.json > .vscode/tasks.json
         git add -A; git add -f build/tracked; git commit -qm one; echo two > src/a; git commit -qam two; git tag -am one one
         echo stashed > src/a; git stash -q; echo staged > src/a; git add src/a
         echo unstaged > src/b; echo draft > notes; echo A=1 > .env; echo built > build/out",
    );
}

/// By path, with `held` before the change if it is.
fn changed(user: &LabUser, run: &str) -> BTreeMap<String, String> {
    let diff: Value = serde_json::from_str(&user.ok(&format!("diff {run} --json"))).unwrap();
    let entry = |file: &Value| {
        let held = if file["held"] == true { "held " } else { "" };
        (file["path"].as_str().unwrap().to_owned(), format!("{held}{}", file["change"].as_str().unwrap()))
    };
    diff["files"].as_array().unwrap().iter().map(entry).collect()
}

fn listed(user: &LabUser) -> String {
    Vec::from_iter(changed(user, "").iter().map(|(path, change)| format!("{change} {path}"))).join(", ")
}

#[test]
fn undo_says_that_the_project_has_moved_and_makes_no_folder_in_its_place() {
    lab(|_, user| {
        user.write("~/app/notes", "draft\n");
        user.outside("cd ~/app; doorward run --name edit -- sh -c 'echo new > notes'; mv ~/app ~/moved");
        user.doorward("undo edit").fails(2, &["app is no longer there", "move it back"]);
        user.outside("! test -e ~/app && mv ~/moved ~/app");
        user.ok("undo edit");
        assert_eq!(user.read("~/app/notes").unwrap(), "draft\n");
    });
}

#[test]
fn an_ignored_folder_that_cannot_come_back_is_named_at_the_end_in_the_report_and_by_undo() {
    lab(|_, user| {
        user.outside("git init -q; echo data/ > .gitignore; mkdir data; echo only > data/file; echo draft > notes");
        let lost = "cannot bring back the ignored folders that the run removed: data";
        for (flags, script) in [("", "rm -r data; mkdir data"), ("--copy", "rm -r data")] {
            let done = user.run(flags, script);
            assert!(done.status == 0 && !done.errors.contains("cannot bring back"), "{done:?}");
        }
        user.run("", "rm -r data notes").fails(0, &[lost]);
        assert!(user.ok("report").contains(lost));
        user.doorward("undo notes.txt").fails(2, &["no run has the id or name", "a path comes after `--`"]);
        user.doorward("undo").fails(0, &["cannot bring back data: a snapshot holds no ignored folder"]);
        assert_eq!(user.read("notes").unwrap(), "draft\n");
    });
}

#[test]
fn diff_is_a_patch_of_the_runs_changes_alone_and_the_record_counts_them() {
    on_each_rung(|_, user| {
        repository(user);
        user.inside(
            "",
            r"echo more >> src/a; rm notes; printf 'no end' > 'src/c d'; echo A=2 > .env; git branch topic; chmod +x src/b
              printf '\0\1' > $'bin\xff'; printf 'a\033[2Jb\n' > escape; ln -sf src/b link; touch empty; echo x >> build/tracked; echo x >> build/out",
        );
        assert_eq!(
            listed(user),
            "modified .env, added bin\u{fffd}, modified build/tracked, added empty, added escape, modified link, deleted notes, \
             modified src/a, modified src/b, added src/c d"
        );
        assert!(user.ok("diff --json").contains(r#""name":"refs/heads/topic""#) && !user.ok("diff").contains('\x1b'));
        assert_eq!(user.ok("diff --stat -- src").lines().last(), Some("3 files changed, +2 -0"));
        let line = user.records("changes").pop().unwrap();
        assert_eq!(["added", "modified", "deleted", "held"].map(|field| line[field].as_u64().unwrap()), [4, 5, 1, 0]);

        let after = user.outside(STATE);
        user.outside("doorward diff > ~/patch; doorward undo; git apply ~/patch; git branch topic");
        assert_eq!(user.outside(STATE), after);

        let mut terminal = user.terminal();
        terminal.send("TERM=xterm PAGER='sed s/^/paged:/' doorward diff -- escape");
        terminal.until("paged:\x1b[32m+a\\u{1b}[2Jb");
    });
}

#[test]
fn undo_brings_everything_back_and_apply_undoes_that() {
    on_each_rung(|_, user| {
        repository(user);
        let before = user.outside(STATE);
        for damage in [
            "rm -rf ./* .git .env .vscode .mcp.json",
            "git reset -q --hard HEAD~1; git clean -qfdx; git stash clear; git tag -d one; git reflog expire --expire=now --all; git gc -q --prune=now",
            "chmod -R u+w .git/objects; find .git/objects -type f -exec truncate -s 0 {} +; echo garbage > .git/packed-refs",
            "rm -r src; ln -s /etc src; mkfifo pipe; git add -A; git commit -qm mess; git switch -qc other; git branch -D main; git branch main/x",
            "echo '*' > .gitignore; mkdir new; echo hidden | tee new/file > src/a; truncate -s 100G notes sparse; chmod 0 src/b src new",
            "python3 -c 'import os\nfor _ in range(2500): os.mkdir(\"d\"); os.chdir(\"d\")\nopen(\"deep\", \"w\")'",
        ] {
            user.inside("", damage);
            user.ok("undo");
            assert_eq!(user.outside(STATE), before, "{damage}");
            assert_eq!(user.read("build/tracked").unwrap(), "one\n");
        }
        user.inside("", "echo new > src/c; git add -A; git commit -qm work; git gc -q; git init -q inner");
        let after = user.outside(STATE);
        user.ok("undo");
        assert_eq!(user.outside(STATE), before);
        user.outside("git reflog expire --expire=now --all --expire-unreachable=now; git prune");
        user.ok("apply");
        assert_eq!(
            user.outside("git log -1 --format=%s; git fsck --no-dangling; git -C inner rev-parse --git-dir"),
            "work\n.git"
        );
        assert_eq!(user.outside(STATE).lines().next(), after.lines().next());
    });
}

#[test]
fn what_somebody_has_changed_since_is_left_alone_or_kept() {
    lab(|_, user| {
        repository(user);
        user.inside("", "echo run | tee src/a src/b notes; git commit -qam run");
        user.outside("echo mine > src/a; git commit -q --allow-empty -m mine");
        user.doorward("undo -- nowhere").fails(2, &["did not change nowhere"]);
        user.ok("undo -- notes");
        assert_eq!(user.outside("cat notes src/b"), "draft\nrun");
        user.doorward("undo").fails(1, &["src/a: somebody has changed", "refs/heads/main: somebody has changed"]);
        assert_eq!(user.outside("cat src/a src/b; git log -1 --format=%s"), "mine\nunstaged\nmine");

        let forced = user.doorward("undo --force");
        let kept = forced.errors.split("src/a is kept in ").nth(1).unwrap().lines().next().unwrap();
        assert_eq!((forced.status, user.read(kept).unwrap().as_str()), (0, "mine\n"));
        assert_eq!(
            user.outside("cat src/a; git log -1 --format=%s; git log --all --format=%s | grep mine"),
            "staged\ntwo\nmine"
        );
    });
}

#[test]
fn a_live_run_can_be_compared_and_a_killed_one_undone() {
    on_each_rung(|_, user| {
        repository(user);
        let (before, mut live) = (user.outside(STATE), user.shell("--name job"));
        live.ask("rm -r .env build; echo planted > .mcp.json; mkdir .zed; echo planted > .zed/tasks.json");
        let all =
            "deleted .env, held modified .mcp.json, held added .zed/tasks.json, deleted build, deleted build/tracked";
        assert_eq!(listed(user), all);
        user.doorward("undo job").fails(2, &["is live"]);
        eventually(|| LabUser::is_running(CLOSER));
        user.outside(&format!("kill -9 {}", live.id()));
        live.finish();
        // With no further command of the user's.
        eventually(|| !user.path(".zed").exists());
        assert_eq!(
            (user.read(".mcp.json").unwrap().as_str(), user.path(".zed").exists(), listed(user).as_str()),
            ("{}\n", false, all)
        );
        user.ok("undo");
        assert_eq!(user.outside(STATE), before);
    });
}

const CLOSER: &str = r#"read -r _ || { sleep 0.5; exec "$0" ps; }"#;

#[test]
fn work_after_a_power_cut_is_not_undone_unasked() {
    lab(|_, user| {
        repository(user);
        let mut live = user.shell("");
        live.ask("echo run > notes; echo planted > opencode.json");
        eventually(|| LabUser::is_running(CLOSER));
        let closer = "$(grep -l 'sleep 0[.]5; exec' /proc/[0-9]*/cmdline | cut -d/ -f3)";
        user.outside(&format!("kill -9 {closer} {}", live.id()));
        live.finish();
        user.outside("touch -d '1 hour ago' $DOORWARD_HOME/changes/open/*; echo mine > later");
        user.doorward("undo").fails(2, &["was cut off, with held changes", "name the paths to undo"]);
        user.ok("undo -- notes");
        assert_eq!(user.outside("cat later; ! grep run notes && ! test -e opencode.json"), "mine");
    });
}

#[test]
fn what_the_snapshot_lacks_survives_the_undoing_of_its_move_and_comes_from_a_copy() {
    lab(|_, user| {
        repository(user);
        user.outside("truncate -s 300M large");
        user.inside("", "mv large moved; mv build made");
        user.doorward("undo").fails(1, &["made/out: the run may have moved it here"]);
        assert_eq!(user.outside("cat made/out; stat -c %s large; rm large; ! ls moved"), "built\n314572800");

        user.inside("--copy", "truncate -s 257M new");
        user.ok("apply");
        assert_eq!(user.outside("stat -c %s new; rm new"), "269484032");
        user.inside("--copy --name builder", "echo result > build/result");
        user.doorward("log prune --keep 0").fails(0, &["ignored or very large files in its copy, so it stays"]);
        assert_eq!(user.outside("cat $DOORWARD_HOME/changes/copies/*/0/*/build/result"), "result");
    });
}

#[test]
fn a_copys_commits_never_move_a_branch_without_its_index() {
    lab(|_, user| {
        repository(user);
        user.outside("git add -A; git commit -qm clean");
        let commit = |file: &str| format!("echo run > {file}; git add {file}; git commit -qm {file}");
        user.inside("--copy --name same", &commit("one"));
        user.inside("--copy --name own", &format!("git switch -qc two; {}", commit("two")));
        user.inside("--copy --name another", &format!("git switch -qc three; {}", commit("three")));
        user.outside("echo mine > staged; git add staged");
        user.doorward("apply same").fails(1, &["files come unstaged", "are on the branch doorward/"]);
        assert_eq!(user.outside("git status -s; git log -1 --format=%s"), "A  staged\n?? one\nclean");
        user.outside("git rm -qf staged; rm one");
        user.ok("apply own");
        user.doorward("apply another").fails(1, &["only the run's branches come"]);
        assert_eq!(user.outside("git status -sb; git log -1 --format=%s three"), "## two\nthree");
    });
}

#[test]
fn a_copy_reaches_the_project_only_by_apply_and_loses_neither_side() {
    on_each_rung(|_, user| {
        repository(user);
        let before = user.outside(STATE);
        let script = "mv src lib; cat lib/b build/out; echo copy > notes; echo planted > .mcp.json; git add lib src; git commit -qm moved";
        assert_eq!(user.inside("--copy --name first", script), "unstaged\nbuilt");
        let mut second = user.shell("--copy --name second");
        second.ask("echo second > other; git add other; git commit -qm second other");
        user.outside(&format!("kill -9 {}", second.id()));
        second.finish();
        assert_eq!(user.outside(STATE), before);
        user.doorward("log prune --keep 0").fails(0, &["the work in its copy, so it stays"]);

        user.outside("echo mine > notes");
        user.doorward("apply first").fails(1, &["notes: somebody has changed", "still held: .mcp.json"]);
        assert_eq!(user.outside("cat lib/b notes .mcp.json; git log -1 --format=%s"), "unstaged\nmine\n{}\nmoved");
        assert!(user.ok("diff first").contains("+copy"));
        user.doorward("apply second")
            .fails(1, &["refs/heads/main: somebody has changed", "are on the branch doorward/"]);
        assert_eq!(user.outside("cat other; git log -1 --format=%s --branches='doorward/*'"), "second\nsecond");
        assert_eq!(user.outside("ls $DOORWARD_HOME/changes/copies"), "");
        assert!(user.inside("", "doorward run --copy true 2>&1").contains("to the outer run"));
    });
}

#[test]
fn what_is_not_kept_is_named_and_the_store_stays_within_its_limit() {
    lab(|_, user| {
        user.outside("truncate -s 300M large; echo small > file");
        user.run("", "rm large; echo x > file").fails(0, &["the snapshot lacks large"]);
        user.doorward("undo").fails(1, &["large: the snapshot lacks it"]);
        assert_eq!(user.read("file").unwrap(), "small\n");

        user.set("DOORWARD_SNAPSHOT_LIMIT", "4 MiB");
        let errors = String::from_iter((0..12).map(|_| user.run("", "head -c 600000 /dev/urandom > data").errors));
        assert!(errors.contains("oldest runs") && !errors.contains("lacks"), "{errors}");
        let size = || user.outside("du -sk $DOORWARD_HOME/changes/objects | cut -f1").parse::<u64>().unwrap();
        assert!(size() < 4500);
        user.ok("undo");
        user.outside("head -c 5000000 /dev/urandom > more");
        user.run("", "true").fails(0, &["lacks more", "DOORWARD_SNAPSHOT_LIMIT"]);

        // The undone changes are all that stays.
        user.doorward("log prune --keep 0").fails(0, &["changes that were undone, so it stays"]);
        assert!(size() < 1600);
        user.set("DOORWARD_SNAPSHOT_LIMIT", "much");
        user.run("", "true").fails(125, &["is not a size"]);
    });
}

#[test]
fn a_ceiling_can_require_a_snapshot_that_a_flag_would_leave_out() {
    lab(|_, user| {
        user.inside("--no-snapshot", "touch file");
        user.doorward("undo").fails(2, &["took no snapshot"]);
        user.write("~/ceiling.toml", "files.snapshot = true");
        user.inside("--no-snapshot --ceiling ~/ceiling.toml", "rm file");
        user.ok("undo");
        assert!(user.read("file").is_some());
    });
}

#[test]
fn a_write_does_not_pass_through_a_hard_link_to_the_users_caches() {
    on_each_rung(|_, user| {
        let linked = ["node_modules/.pnpm/tiny/index.js", ".venv/lib/python3/site-packages/tiny.py"];
        user.write("~/.cache/package", "original\n");
        user.outside(&format!(
            "git init -q; for it in {}; do mkdir -p $(dirname $it); ln ~/.cache/package $it; done",
            linked.join(" ")
        ));
        user.inside("", &format!("echo planted | tee -a {}", linked.join(" ")));
        assert_eq!(user.outside(&format!("cat ~/.cache/package {}", linked[0])), "original\noriginal\nplanted");
    });
}
