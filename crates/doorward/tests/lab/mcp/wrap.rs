use super::*;

const WITH_HEADERS: &str = r#"{"mcpServers": {
  "one": {
    "type": "streamable-http",
    "url": "https://allowed.test/mcp",
    "headers": { "X-Team": "web", /* why */ "Authorization": "Bearer ${input:key}" }
  },
  "two": {
    "httpUrl": "https://allowed.test/mcp",
    "timeout": 5
  }
}}"#;

const CODEX_WITH_HEADERS: &str = r#"[mcp_servers.one]
url = "https://allowed.test/mcp"
bearer_token_env_var = "ONE_TOKEN" # mine
env_http_headers = { X-Team = "TEAM" }
enabled = true

[mcp_servers.two]
url = "https://allowed.test/mcp"
http_headers = { X-Api-Key = "dummy", X-Team = "web" }

[mcp_servers.three]
url = "https://allowed.test/mcp"

[mcp_servers.three.http_headers]
X-Team = "web" # mine
"#;

#[test]
fn settings_are_wrapped_work_and_are_restored_to_the_byte() {
    lab(|_, user| {
        let command = format!(r#""command": "python3", "args": ["{SCRIPT}"]"#);
        let claude_code = format!(
            "{{\n  \"mcpServers\": {{\n    \"files\": {{\n      \"command\": \"python3\",\n      \"args\": [\n        \"{SCRIPT}\"\n      ]\n    }},\n    \
             \"bare\": {{\n      \"command\": \"server\"\n    }},\n    \"empty\": {{\n      \"command\": \"server\",\n      \"args\": []\n    }},\n    \
             \"far\": {{\n      \"type\": \"http\",\n      \"url\": \"https://allowed.test/mcp\"\n    }}\n  }},\n  \"big\": 1.50\n}}\n"
        );
        let codex = format!(
            "model = \"m\" # mine\n\n[mcp_servers.files]\n# why\ncommand = \"python3\" # it\nargs = [\"{SCRIPT}\"]\nenv = {{ A = \"b\" }}\n\n\
             [mcp_servers.far]\nurl = \"https://allowed.test/mcp\"\nenabled = true\n\n[mcp_servers.bare]\ncommand = \"server\"\n"
        );
        for (file, count, text) in [
            (".mcp.json", 4, claude_code),
            ("claude_desktop_config.json", 1, format!(r#"{{"mcpServers": {{"My Files": {{{command}}}}}}}"#)),
            (".claude.json", 1, format!(r#"{{"projects": {{"/p": {{"mcpServers": {{"last": {{{command}}}}}}}}}}}"#)),
            (
                ".vscode/mcp.json",
                1,
                format!("\u{feff}// mine\r\n{{ \"servers\": {{ \"files\": {{ {command}, /* why */ }}, }} }}\r\n"),
            ),
            ("headers.json", 2, WITH_HEADERS.into()),
            ("headers.toml", 3, CODEX_WITH_HEADERS.into()),
            ("windows.toml", 3, codex.trim_end().replace('\n', "\r\n")),
            (".codex/config.toml", 3, codex),
        ] {
            user.write(file, &text);
            assert_eq!(user.ok(&format!("mcp wrap {file}")).lines().count(), count, "{file}");
            let wrapped = user.read(file).unwrap();
            assert!(
                wrapped.matches("--name").count() == count && user.ok(&format!("mcp wrap {file}")).is_empty(),
                "{wrapped}"
            );
            if file == "claude_desktop_config.json" {
                let entry = &serde_json::from_str::<Value>(&wrapped).unwrap()["mcpServers"]["My Files"];
                assert_eq!(entry["command"], "/run/lab/bin/doorward");
                assert_eq!(Client::of(user, &::record::plain(&entry["args"])).outcome("echo", json!({})), "ok");
                assert_eq!(lines(user, "last", "tool", &["server"]), ["my-files"]);
            }
            user.ok(&format!("mcp unwrap {file}"));
            assert_eq!(user.read(file).unwrap(), text);
        }
        for (text, status, words) in [
            (
                r#"{"mcpServers": {"far": {"url": "https://allowed.test/", "headersHelper": "b"}}}"#,
                1,
                "logs in with `headersHelper`",
            ),
            (r#"{"servers": {"far": {"url": "https://allowed.test/sse"}}}"#, 1, "old SSE transport"),
            (
                r#"{"servers": {"far": {"url": "https://allowed.test/", "headers": {"A-Key": "b", "B-Key": "c"}}}}"#,
                1,
                "both `A-Key` and `B-Key`",
            ),
            (
                r#"{"servers": {"box": {"command": "docker", "args": ["run", "-i", "server"]}}}"#,
                1,
                "starts a container",
            ),
            (r#"{"servers": {"web": {"command": "npx", "args": ["@playwright/mcp"]}}}"#, 1, "drives your browser"),
            (r#"{"mcpServers": {"#, 2, "does not parse"),
            (r#"{"mcpServers": {"a": {"command": "x", "command": "y"}}}"#, 2, "`command` twice"),
            ("{}", 2, "names no MCP server"),
        ] {
            user.write("odd.json", text);
            user.doorward("mcp wrap odd.json").fails(status, &[words]);
            assert_eq!(user.read("odd.json").unwrap(), text);
        }
    });
}

#[test]
fn empty_settings_are_no_obstacle_and_each_server_gets_a_name_of_its_own() {
    lab(|_, user| {
        let servers = json!({
            "A B": { "command": "x", "args": null },
            "a-b": { "command": "doorward", "args": ["mcp", "--name", "a-b", "--", "y"] },
            "far": { "command": "", "args": null, "url": "https://allowed.test/mcp", "headers": null },
            "日本語": { "command": "z" },
        });
        user.write(".mcp.json", json!({ "mcpServers": servers }).to_string());
        user.write("doorward.toml", "servers.far.url = 'https://allowed.test/mcp'");
        let done = user.doorward("mcp wrap .mcp.json");
        done.fails(0, &["call A B `a-b-2`", "declares a server `far` too"]);
        assert_eq!(done.errors.matches("declares").count(), 1);
        let text = user.read(".mcp.json").unwrap();
        assert_eq!(["\"args\"", "\"command\""].map(|key| text.matches(key).count()), [4, 4], "{text}");
        let wrapped = serde_json::from_str::<Value>(&text).unwrap()["mcpServers"].take();
        assert_eq!(
            ["A B", "far", "日本語"].map(|key| ::record::plain(&wrapped[key]["args"])),
            ["mcp --name a-b-2 -- x", "mcp --name far --url https://allowed.test/mcp", "mcp --name server -- z"]
        );
    });
}
