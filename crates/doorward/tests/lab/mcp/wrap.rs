use super::*;

#[test]
fn settings_are_wrapped_work_and_are_restored_to_the_byte() {
    lab(|_, seat| {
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
            (".codex/config.toml", 3, codex),
        ] {
            seat.write(file, &text);
            assert_eq!(seat.ok(&format!("mcp wrap {file}")).lines().count(), count, "{file}");
            let wrapped = seat.read(file).unwrap();
            assert!(
                wrapped.matches("--name").count() == count && seat.ok(&format!("mcp wrap {file}")).is_empty(),
                "{wrapped}"
            );
            if file == "claude_desktop_config.json" {
                let entry = &serde_json::from_str::<Value>(&wrapped).unwrap()["mcpServers"]["My Files"];
                assert_eq!(entry["command"], "/run/lab/bin/doorward");
                assert_eq!(Client::of(seat, &::record::plain(&entry["args"])).outcome("echo", json!({})), "ok");
                assert_eq!(lines(seat, "last", "tool", &["server"]), ["my-files"]);
            }
            seat.ok(&format!("mcp unwrap {file}"));
            assert_eq!(seat.read(file).unwrap(), text);
        }
        for (text, status, words) in [
            (r#"{"mcpServers": {"far": {"url": "https://allowed.test/", "headers": {"A": "b"}}}}"#, 1, "[credentials]"),
            (r#"{"mcpServers": {"#, 2, "does not parse"),
            ("{}", 2, "names no MCP server"),
        ] {
            seat.write("odd.json", text);
            seat.doorward("mcp wrap odd.json").fails(status, &[words]);
            assert_eq!(seat.read("odd.json").unwrap(), text);
        }
    });
}
