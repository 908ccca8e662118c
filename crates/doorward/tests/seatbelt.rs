//! The first things to know about the seatbelt rung, for whoever has a Mac. On Linux the same steps run
//! on the seccomp rung, which keeps them true. They reach only the loopback.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

const DOORWARD: &str = env!("CARGO_BIN_EXE_doorward");
const RUNG: &str = if cfg!(target_os = "macos") { "seatbelt" } else { "seccomp" };

/// A user's home, with a project and some secrets.
struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        for secret in [".aws/credentials", "Library/Keychains/login.keychain-db", "Library/Mail/letter"] {
            let file = home.0.path().join(secret);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "dummy-secret").unwrap();
        }
        // Otherwise the project would be the repository that holds this test.
        assert!(
            Command::new("git").args(["init", "-q"]).arg(home.0.path().join("project")).status().unwrap().success()
        );
        home
    }

    /// What a script prints in the project: in a run with these flags, or outside.
    fn output(&self, flags: Option<&[&str]>, script: &str) -> String {
        let mut command = Command::new("/usr/bin/env");
        if let Some(flags) = flags {
            command.args([DOORWARD, "run", "--rung", RUNG, "--proxy-variables"]).args(flags);
        }
        command.args(["sh", "-c", &format!("{script}; exit 7")]).current_dir(self.0.path().join("project"));
        let done = command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", self.0.path()).output().unwrap();
        assert_eq!(done.status.code(), Some(7), "{}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8_lossy(&done.stdout).trim().to_owned()
    }
}

fn output(flags: Option<&[&str]>, script: &str) -> String {
    Home::new().output(flags, script)
}

#[test]
fn only_the_project_is_writable_and_secrets_are_hidden() {
    let script = "for file in here ../there; do (echo > $file) && echo $file; done; cat ~/.aws/credentials";
    assert_eq!(output(None, script), "here\n../there\ndummy-secret");
    assert_eq!(output(Some(&[]), script), "here");
}

#[test]
fn the_users_library_is_closed() {
    let script = "cat ../Library/Keychains/login.keychain-db ../Library/Mail/letter";
    assert_eq!((output(None, script), output(Some(&[]), script)), ("dummy-secret".repeat(2), String::new()));
}

#[test]
fn the_project_cannot_be_moved_away_from_its_rules() {
    let script = r#"perl -e 'print rename($ARGV[0], $ARGV[1]) ? "moved" : "stays"' "$PWD" ~/moved"#;
    assert_eq!((output(None, script), output(Some(&[]), script)), ("moved".into(), "stays".into()));
}

#[test]
fn a_run_has_a_home_of_its_own_that_lasts() {
    let home = Home::new();
    home.output(Some(&[]), "mkdir -p ~/Library/Caches; echo kept > ~/Library/Caches/note");
    let script = "cat ~/Library/Caches/note";
    assert_eq!((home.output(Some(&[]), script), home.output(None, script)), ("kept".into(), String::new()));
}

#[test]
fn a_run_can_be_undone() {
    let home = Home::new();
    home.output(None, "echo before > file");
    home.output(Some(&[]), "echo after > file");
    assert_eq!(home.output(None, &format!("cat file; '{DOORWARD}' undo >&2; cat file")), "after\nbefore");
}

#[test]
fn a_hook_is_held_until_it_is_applied() {
    let home = Home::new();
    home.output(Some(&[]), "mkdir -p .git/hooks; echo hook > .git/hooks/pre-commit");
    let script = "cat .git/hooks/pre-commit";
    assert_eq!(home.output(None, script), "");
    assert_eq!(home.output(None, &format!("'{DOORWARD}' apply --held >&2; {script}")), "hook");
}

#[test]
fn a_server_is_reached_only_through_the_door_and_by_a_rule() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let place = server.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]).and_then(|_| client.write_all(b"HTTP/1.0 200 OK\r\n\r\n"));
        }
    });
    let ask = |way: &str| format!("curl -s -m 20 -o /dev/null -w '%{{http_code}}' --noproxy '{way}' http://{place}/");
    assert_eq!((output(None, &ask("*")), output(Some(&[]), &ask("*"))), ("200".into(), "000".into()));
    assert_eq!(
        (output(Some(&["--allow", &place]), &ask("")), output(Some(&[]), &ask(""))),
        ("200".into(), "403".into())
    );
}
