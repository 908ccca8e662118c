//! The first things to know about the seatbelt rung, for whoever has a Mac. On Linux the same steps run
//! on the seccomp rung, which keeps them true. They reach only the loopback.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

const RUNG: &str = if cfg!(target_os = "macos") { "seatbelt" } else { "seccomp" };

/// What a script prints in a home of its own: in a run with these flags, or outside.
fn output(flags: Option<&[&str]>, script: &str) -> String {
    let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for folder in ["project", ".aws"] {
        std::fs::create_dir(home.path().join(folder)).unwrap();
    }
    std::fs::write(home.path().join(".aws/credentials"), "dummy-secret").unwrap();
    // Otherwise the project would be the repository that holds this test.
    assert!(Command::new("git").args(["init", "-q"]).arg(home.path().join("project")).status().unwrap().success());
    let mut command = Command::new("/usr/bin/env");
    if let Some(flags) = flags {
        command.args([env!("CARGO_BIN_EXE_doorward"), "run", "--rung", RUNG, "--proxy-variables"]).args(flags);
    }
    command.args(["sh", "-c", &format!("{script}; exit 7")]).current_dir(home.path().join("project"));
    let done = command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", home.path()).output().unwrap();
    assert_eq!(done.status.code(), Some(7), "{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8_lossy(&done.stdout).trim().to_owned()
}

#[test]
fn only_the_project_is_writable_and_secrets_are_hidden() {
    let script = "for file in here ../there; do (echo > $file) && echo $file; done; cat ~/.aws/credentials";
    assert_eq!(output(None, script), "here\n../there\ndummy-secret");
    assert_eq!(output(Some(&[]), script), "here");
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
