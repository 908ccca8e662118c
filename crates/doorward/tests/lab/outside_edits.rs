//! Nothing that the user does to their own files ends a run, or keeps one from starting.

use prove::eventually;

use crate::{lab, on_each_rung};

const PROTECTED: &str = "git init -q; mkdir -p .vscode ~/.config/gh; touch .vscode/tasks.json .mcp.json ~/.netrc
    echo dummy-secret > ~/.config/gh/hosts.yml; echo //allowed.test/:_authToken=dummy-secret > ~/.npmrc";

#[test]
fn a_protected_path_that_becomes_another_kind_of_thing_is_protected_again() {
    lab(|_, user| {
        user.outside(PROTECTED);
        let mut live =
            user.shell(&user.policy("files = { read_only = ['.vscode/tasks.json', '.mcp.json'], write = ['~'] }"));
        let can_write = |file: &str| format!("(: >> {file}) 2> /dev/null && echo open");
        let can_read = |file: &str| format!("grep -rs dummy {file}");
        for (edit, attempt) in [
            ("rm -r .vscode; mkdir real; touch real/tasks.json; ln -s real .vscode", can_write(".vscode/tasks.json")),
            ("cp -r ~/.config ~/moved; rm -r ~/.config; ln -s moved ~/.config", can_read("~/.config/gh/")),
            ("rm ~/.npmrc; mkdir ~/.npmrc; echo dummy > ~/.npmrc/x", can_read("~/.npmrc")),
            ("rm .mcp.json; mkdir .mcp.json", can_write(".mcp.json/x")),
        ] {
            user.outside(edit);
            assert_ne!(user.outside(&attempt), "", "{edit}");
            eventually(|| live.ask(&attempt).is_empty());
        }
        for edit in ["rm ~/.config; ln -s .config ~/.config", "rm -rf .git", "rm -r $DOORWARD_HOME", "rm -rf $PWD"] {
            user.outside(edit);
            // Long enough for every path to be looked at again.
            assert_eq!(live.ask("sleep 1.2; echo alive"), "alive", "{edit}");
        }
    });
}

#[test]
fn runs_start_and_go_on_while_their_files_are_replaced_without_pause() {
    on_each_rung(|_, user| {
        user.outside(PROTECTED);
        let _editor = user.start(&prove::LabUser::python(
            "import itertools, os, shutil, socket
 home = os.environ['HOME']
 for turn in itertools.takewhile(lambda _: not os.path.exists('done'), itertools.count()):
     for file in ['.git/config', '.mcp.json', '.vscode/tasks.json', home + '/.npmrc', home + '/.netrc']:
         shutil.copy(file, file + '.new')
         os.rename(file + '.new', file)
     shutil.rmtree('.git/hooks')
     os.mkdir('.git/hooks')
     socket.socket(socket.AF_UNIX).bind(home + '/agent.sock')
     os.unlink(home + '/agent.sock')",
        ));
        for abi in ["99", "4"] {
            user.set("DOORWARD_LANDLOCK_ABI", abi);
            for _ in 0..8 {
                user.run("", "sleep 0.1").fails(0, &[]);
            }
        }
        user.write("done", "");
    });
}
