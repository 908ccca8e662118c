//! A project in which the examples of the help and the manual find what they name.

use prove::{ALLOWED, Done, Lab, LabUser, Live, eventually};
use serde_json::Value;

use crate::prove::words::checkout;

/// Prints a client's side of one call to the tool `search`.
pub(crate) const MCP_CALL: &str = r#"printf '%s\n' '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{}}' \
    '{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"search"}}'"#;

const FILES: [(&str, &str); 7] = [
    ("doorward.toml", "network.allow = ['docs.example.com']"),
    ("draft.toml", "version = 1"),
    ("expected.toml", "expect.allow = ['docs.example.com']"),
    ("hosts.txt", "example.com"),
    ("README.md", "doorward"),
    (".mcp.json", r#"{"mcpServers": {"files": {"command": "mcp-server-filesystem", "args": ["."]}}}"#),
    (
        "journey.toml",
        "servers.files.command = ['mcp-server-filesystem', '.']\nstep = [{ tool = 'files/list_allowed_directories' }]",
    ),
];

/// They stand in for programs that a machine with the tests need not have.
const PROGRAMS: [(&str, &str); 3] = [
    ("claude", "touch written-by-the-agent"),
    ("make", "curl -fsS https://example.com/"),
    ("journalctl", "cat $DOORWARD_HOME/runs/*/record.jsonl"),
];

pub(crate) struct Scene {
    pub user: LabUser,
    key: String,
}

/// Waits for a question, and returns its id.
pub(crate) fn question(user: &LabUser) -> String {
    let mut open = Value::Null;
    eventually(|| {
        open = serde_json::from_str(&user.ok("approvals --json")).unwrap();
        open[0].is_object()
    });
    open[0]["id"].as_str().unwrap().into()
}

impl Scene {
    pub(crate) fn new(lab: &Lab, user: &mut LabUser) -> Self {
        ["", "docs.", "mcp.", "bucket."].iter().for_each(|name| lab.name(&format!("{name}example.com"), &[ALLOWED]));
        crate::mcp::oauth::serve(lab, user, "https://mcp.example.com/mcp", "https://mcp.example.com");
        FILES.iter().for_each(|(name, text)| _ = user.write(name, text));
        PROGRAMS.iter().for_each(|(name, text)| _ = user.write(&format!("~/bin/{name}"), format!("#!/bin/sh\n{text}")));
        let servers = checkout().join("target/mcp").canonicalize().expect("run these through scripts/test");
        user.write("~/doorward/policy.toml", format!("files.show = ['{}']", servers.display()));
        user.set(
            "PATH",
            format!("{}/bin:{}/node_modules/.bin:{}", user.home.display(), servers.display(), user.env["PATH"]),
        );
        user.set("DOORWARD_API_TOKEN", "dummy-token-of-the-routes");
        user.set("DOORWARD_EXPORT_URL", "https://bucket.example.com/");
        user.outside("chmod +x ~/bin/*; doorward policy trust; doorward run -- true; doorward evidence seal last -o evidence.zip");
        Self { key: user.ok("evidence key"), user: user.clone() }
    }

    /// Asserts that a line succeeds, or if it is one that goes on, that it begins. Returns what it printed.
    #[track_caller]
    pub(crate) fn works(&self, line: &str) -> String {
        if !["doorward console", "doorward serve", "--follow", "--listen"].iter().any(|word| line.contains(word)) {
            let done = self.run(line);
            // With no trial, the contract is not seen to hold.
            let is_unmeasured = line.contains("doorward drift") && done.out.contains("cannot be measured");
            assert_eq!(done.status, i32::from(is_unmeasured), "{line}: {done:#?}");
            // One that writes into a file has a result all the same.
            return if line.contains('>') { line.into() } else { done.out };
        }
        let (_, nightly) = self.prepare(line);
        let mut live = self.user.start(&format!("exec 2>&1; exec {line}"));
        let first = live.until("\n");
        assert!(!first.starts_with("doorward: ") && !live.has_ended(), "{line}: {first}");
        self.user.outside(&format!("kill {}", live.id()));
        live.finish();
        nightly.map(|mut nightly| nightly.finish());
        first
    }

    pub(crate) fn run(&self, line: &str) -> Done {
        let (line, nightly) = self.prepare(line);
        let mut user = self.user.clone();
        // In a container no trial can run, which makes these quick. They have tests of their own.
        if line.contains("doorward prove") || line.contains("doorward drift") {
            user.enter_container();
        }
        let done = user.execute(&line);
        nightly.map(|mut nightly| nightly.finish());
        if line.contains("doorward halt") {
            user.ok("resume --all");
        }
        done
    }

    /// Makes true what the line takes for granted, and fills in its blanks.
    fn prepare(&self, line: &str) -> (String, Option<Live>) {
        let (user, mut line) = (&self.user, line.replace(" HEX", &format!(" {}", self.key)));
        if line.contains("doorward init") {
            user.outside("rm doorward.toml");
        }
        if line.contains("doorward undo -- src/main.rs") {
            user.inside("", "mkdir -p src; echo change >> src/main.rs");
        }
        if let Some(name) = line.split_once("token create ").and_then(|(_, rest)| rest.split(' ').next()) {
            user.doorward(&format!("token revoke {name}"));
        }
        if let Some(name) = line.split_once("token revoke ").and_then(|(_, rest)| rest.split(' ').next()) {
            user.doorward(&format!("token create --role viewer {name}"));
        }
        if line.contains("--show ~/notes") {
            user.write("~/notes/today", "");
        }
        if line.contains("mcp log") {
            user.ok("mcp login tracker --url https://mcp.example.com/mcp");
        }
        if line.contains("check push") {
            user.write(
                "~/pushing.toml",
                "git.push = [{ repo = 'github.com/acme/app', branches = ['agent/*'], tags = ['v*'], delete = true }]",
            );
            line = line.replace("check push", "check --policy ~/pushing.toml push");
        }
        if line.contains("mcp pin") && !user.own.join("pins/files.json").exists() {
            user.ok("mcp journey journey.toml");
        }
        if line.contains("mcp unwrap") || line.contains("mcp wrap") {
            user.ok(if line.contains("unwrap") { "mcp wrap .mcp.json" } else { "mcp unwrap .mcp.json" });
        }
        let mut nightly =
            (line.contains(" nightly") || line.contains(" ID")).then(|| user.shell("--name nightly --ask"));
        if let Some(nightly) = nightly.as_mut().filter(|_| line.contains(" ID")) {
            // Each is a new host, since an earlier answer may have been for always.
            nightly.send("curl -s http://$DOORWARD_RUN.example.com/ &");
            line = line.replace(" ID", &format!(" {}", question(user)));
        }
        (line, nightly)
    }
}
