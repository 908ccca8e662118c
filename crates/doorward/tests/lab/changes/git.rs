//! git does inside what it does outside.

use prove::LabUser;

use super::listed;
use crate::on_each_rung;

/// `theirs` changes, removes and adds held files, and `main` has moved on too. The remote lies beside the project.
fn diverged(user: &LabUser) -> &'static str {
    user.outside(
        "git init -q; mkdir -p .vscode web/.zed .husky; for it in .mcp.json opencode.json .vscode/tasks.json web/.zed/tasks.json .husky/pre-push work; do echo old > $it; done
         git add -A; git commit -qm first; git switch -qc theirs; git rm -qr opencode.json web; chmod +x .husky/pre-push
         echo new | tee .mcp.json .vscode/tasks.json > .exrc; git add -A; git commit -qm theirs
         git switch -q main; echo mine > work; git commit -qam mine
         git clone -q --bare . ~/remote.git; git remote add origin ~/remote.git; git fetch -q; git config --global protocol.file.allow always",
    );
    "--write ~/remote.git"
}

#[test]
fn it_crosses_commits_that_change_held_files() {
    on_each_rung(|_, user| {
        diverged(user);
        for (step, wanted) in [
            ("git switch -q theirs", "new"),
            ("git switch -q main", "old"),
            (
                "git switch -q theirs; git switch -q main; echo x >> .mcp.json; git stash -q; git stash pop -q; git checkout -q .",
                "old",
            ),
            ("git rebase -q theirs", "new"),
            ("git reset -q --hard origin/main; git merge -q --no-edit theirs", "new"),
        ] {
            let show = "git status --porcelain; cat .mcp.json .vscode/tasks.json";
            assert_eq!(user.inside("", &format!("set -e; {step}; {show}")), format!("{wanted}\n{wanted}"), "{step}");
            assert_eq!(user.outside(show), format!("{wanted}\n{wanted}"), "{step}");
            assert!(!listed(user).contains("held"), "{step}: {}", listed(user));
            assert_eq!(user.outside("find . -name '.doorward*' -o -type d -empty -not -path './.git/*'"), "", "{step}");
        }
    });
}

#[test]
fn a_commit_that_was_fetched_during_the_run_is_crossed_and_held() {
    on_each_rung(|_, user| {
        let flags = diverged(user);
        user.outside("git clone -q ~/remote.git ~/colleague; cd ~/colleague; echo fetched > .mcp.json; git commit -qam fetched; git push -q");
        let done = user.run(flags, "git pull -q origin main; git status --porcelain; cat .mcp.json");
        done.fails(0, &["git's HEAD has the held version of .mcp.json"]);
        assert_eq!((done.out.as_str(), user.read(".mcp.json").unwrap().as_str()), ("fetched", "old\n"));
        assert_eq!(user.outside("doorward apply --held; git status --porcelain"), "");
    });
}

#[test]
fn upstreams_and_names_pass_and_a_new_remote_and_hooks_are_held() {
    on_each_rung(|_, user| {
        let flags = diverged(user);
        let work = "set -e; git switch -qc topic; git push -qu origin HEAD; git branch -m renamed; git config user.name agent
            git config remote.origin.glab-resolved-head head; git config remote.origin.gh-resolved evil/other
            git remote add second ~/remote.git; git fetch -q second; git clone -q . inner; git -C inner status --porcelain
            cp .git/hooks/pre-commit.sample .git/hooks/post-commit; echo 'echo hooked' > .git/hooks/post-commit; git commit -q --allow-empty -m x 2>&1";
        assert_eq!(user.inside(flags, work), "hooked");
        let outside = "git rev-parse --abbrev-ref @{u}; git config user.name; git remote; git config --get-regexp resolved; git -C inner rev-parse --abbrev-ref @{u}; git -C inner status -s";
        assert_eq!(
            user.outside(outside),
            "origin/topic\nagent\norigin\nremote.origin.glab-resolved-head head\norigin/renamed"
        );
        assert!(
            listed(user).starts_with("held modified .git/config, held added .git/hooks/post-commit, added inner/"),
            "{}",
            listed(user)
        );
    });
}

#[test]
fn worktrees_come_and_go_and_those_elsewhere_are_left_alone() {
    on_each_rung(|_, user| {
        diverged(user);
        user.outside(
            "git worktree add -q trees/old; git worktree add -q ~/review; cd ~/review; echo x > staged; git add staged",
        );
        let work = "set -e; git worktree remove trees/old; git worktree add -q trees/new; git worktree prune; git worktree list | wc -l; ls trees";
        assert_eq!(user.inside("", work), "3\nnew");
        let outside = "git worktree list | wc -l; ls -A trees .git/worktrees | xargs; git -C trees/new status -s; git -C ~/review status -s";
        assert_eq!(user.outside(outside), "3\n.git/worktrees: new review trees: new\nA  staged");

        // From the linked worktree, while the user works in the main one.
        let main = std::mem::replace(&mut user.project, user.home.join("review"));
        let mut live = user.shell("");
        live.ask("git commit -qm run; git branch -D theirs; git config core.pager planted; rm work");
        user.outside(&format!("cd {}; git commit -q --allow-empty -m mine-too", main.display()));
        live.finish();
        user.doorward("undo").fails(0, &["refs/heads/main stays"]);
        let state =
            "git status -s; git log -1 --format=%s main; git log -1 --format=%s theirs; git config core.pager || true";
        assert_eq!(user.outside(state), "A  staged\nmine-too\ntheirs");

        user.inside("--copy", "git commit -qm copied");
        assert_eq!(
            user.outside("git log -1 --format=%s; doorward apply; git log -1 --format=%s; git status -s"),
            "mine\ncopied"
        );
    });
}

#[test]
fn submodules_are_updated_and_undone_and_their_configuration_is_held() {
    on_each_rung(|_, user| {
        let flags = diverged(user);
        user.outside(
            "for name in old new; do git submodule -q add ~/remote.git libs/$name; done; git commit -qm sub
             git submodule -q deinit -f libs/new; rm -rf .git/modules/libs/new; git -C libs/old commit -q --allow-empty -m ahead",
        );
        let work = "set -e; git submodule -q update --init; git status -s; git -C libs/old config core.pager planted";
        assert_eq!(user.inside(flags, work), "");
        let state =
            "git submodule foreach -q git log -1 --format=%s; git status -s; git -C libs/old config core.pager || true";
        assert_eq!(user.outside(state), "mine\nmine");
        user.ok("undo");
        assert_eq!(user.outside(state), "ahead\n M libs/old");
    });
}
