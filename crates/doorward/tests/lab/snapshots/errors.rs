//! Wrong command lines, as a new user writes them.

use super::assert_current;
use crate::lab;

const WRONG: &str = "\
rnu -- true
launch
help nothing
policy vaildate doorward.toml
evidence sign
run
run --alow example.com -- true
run --allow
run --allow '*' -- true
run --allow 'https://*.com' -- true
run --use npn -- true
run --label team -- true
run --rung docker -- true
run --publish 0 -- true
run --publish 80:web -- true
run --timeout 5 -- true
run -e 'A B=1' -- true
run --allow npm -- true
run --envy A -- true
exec nightly
exec nightly -- true
use npn
use example.com
use npm --remove
allow npm
deny github:write
allow --remove example.com
run --name last -- true
run --name '' -- true
run --name a --name b -- true
run --policy missing.toml -- true
check
check GET example.com more
check --resolved nowhere example.com
check example.com:0
allow GET example.com/v1
allow example.com --for 5m
allow example.com --run last --for 5
allow example.com --run last --policy doorward.toml
approve 7k --for 5
approve 7k --for 5m --always
reject 7k
halt
halt --all --run last
status
stop
kill nightly
log --verdict denied
log --reason unlisted
log --since yesterday
log --json --csv
log --verbose
log prune --older-than 7
log prune --keep some
verify --key 123
verify missing.zip
evidence seal last
evidence export evidence.zip
policy validate missing.toml
policy diff doorward.toml
policy trust
policy test missing.toml
policy import missing.json
bundles nmp
mcp
mcp --name files mcp-server-filesystem
mcp --name files --url https://mcp.example.com/ -- true
mcp --name files --listen soon -- true
mcp wrap missing.json
mcp journey missing.toml
console --listen soon
console --listen 0.0.0.0:7070
serve --http soon
serve --drain soon
serve --api 9090
serve --tls-cert routes.pem
prove --area nework
drift
completions
completions tcsh
man /etc/passwd";

#[test]
fn each_error_is_said_in_one_form_with_its_hint() {
    lab(|_, user| {
        let mut transcript = String::new();
        for words in WRONG.lines() {
            let done = user.doorward(words);
            assert_eq!(
                (done.status, done.out.as_str()),
                (if words.starts_with("run") || words.starts_with("exec") { 125 } else { 2 }, ""),
                "{words}"
            );
            transcript += &format!("$ doorward {words}\n{}\n\n", done.errors);
        }
        assert_current("crates/doorward/tests/snapshots/errors.txt", &transcript);
        for said in transcript.trim_end().split("\n\n") {
            let lines = Vec::from_iter(said.lines());
            assert!(
                matches!(lines[..], [_, what, hint] if what.starts_with("doorward: ") && hint.starts_with("    hint: ")),
                "{said}"
            );
        }
    });
}
