//! Servers as their clients start them after `wrap`.

use prove::{ALLOWED, Lab, reply};

use super::*;

const TOKEN: &str = "dummy-8d2f6b0a4c1e9d7b3f5a";

/// Wraps the file, and returns the script by which a client would start the server `name`. Like those, it gives the
/// server few variables beside its entry's.
fn wrapped(user: &LabUser, name: &str, entry: Value) -> (String, String) {
    user.write(".mcp.json", json!({ "mcpServers": { name: entry } }).to_string());
    let done = user.doorward("mcp wrap .mcp.json");
    assert_eq!((done.status, &*done.out), (0, &*format!("wrapped {name}")), "{done:?}");
    let entry = serde_json::from_str::<Value>(&user.read(".mcp.json").unwrap()).unwrap()["mcpServers"][name].take();
    let set = entry["env"].as_object().into_iter().flatten().map(|(key, value)| format!("{key}={value}"));
    let words = [&entry["command"]].into_iter().chain(entry["args"].as_array().unwrap()).map(Value::to_string);
    let few = "env -i PATH=\"$PATH\" HOME=\"$HOME\" DOORWARD_HOME=\"$DOORWARD_HOME\"";
    (format!("{few} {}", Vec::from_iter(set.chain(words)).join(" ")), done.errors)
}

fn client_of(user: &LabUser, script: &str) -> Client {
    let mut client = Client { live: user.start(&format!("exec {script}")), requests: 0, greeting: Value::Null };
    let hello =
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "lab", "version": "1" } });
    client.greeting = client.ask("initialize", hello);
    client.live.send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
    client
}

fn in_a_run(user: &LabUser, flags: &str, script: &str) -> Client {
    user.write("client.sh", format!("exec {script}"));
    client_of(user, &format!("doorward run {flags} -- bash client.sh"))
}

/// Serves what `scripts/test` has installed, and sets the user's npm and uv up for it.
fn open_registry(lab: &Lab, user: &mut LabUser) {
    let packages = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/mcp");
    let packages = packages.canonicalize().expect("run these through scripts/test").display().to_string();
    let (folder, url) = (user.path("/run/lab/registry"), "https://allowed.test/registry");
    user.write("~/registry.py", include_str!("registry.py"));
    user.outside(&format!(
        "python3 ~/registry.py {packages} {} {url}; cp {packages}/python/bin/uv{{,x}} /run/lab/bin",
        folder.display()
    ));
    lab.route("/registry/", move |request, out| {
        let name = request.target.trim_start_matches("/registry/");
        let (name, kind) = match name.strip_prefix("simple/") {
            Some(name) => (format!("{}.html", name.trim_end_matches('/')), "text/html"),
            None if folder.join(name).exists() => (name.into(), "application/octet-stream"),
            None => (format!("{name}.json"), "application/json"),
        };
        let (status, body) = std::fs::read(folder.join(name)).map_or((404, Vec::new()), |body| (200, body));
        reply(out, status, &format!("Content-Type: {kind}\r\n"), if request.method == "HEAD" { b"" } else { &body })
    });
    user.write("~/.npmrc", format!("registry={url}/\naudit=false\nfund=false\nfetch-retries=0\n"));
    user.write("~/.config/uv/uv.toml", format!("[[index]]\nurl = '{url}/simple'\ndefault = true\n"));
}

#[test]
fn real_servers_that_npx_starts_work() {
    lab(|lab, user| {
        open_registry(lab, user);
        let note = user.write("~/notes/today", "written outside");
        for (name, arguments, tool, input, answer) in [
            ("everything", vec![], "echo", json!({ "message": "it works" }), "it works"),
            ("filesystem", vec![json!(note.parent())], "read_text_file", json!({ "path": note }), "written outside"),
            ("memory", vec![], "read_graph", json!({}), "entities"),
        ] {
            let args = [vec![json!("-y"), json!(format!("@modelcontextprotocol/server-{name}"))], arguments].concat();
            let (script, said) = wrapped(user, name, json!({ "command": "npx", "args": args }));
            assert!(said.contains("with the bundle `npm`"), "{said}");
            assert!(text(&client_of(user, &script).call(tool, input)).contains(answer));
        }
    });
}

#[test]
fn inside_a_run_npx_starts_a_server_for_a_client_that_hands_on_few_variables() {
    lab(|lab, user| {
        open_registry(lab, user);
        let entry = json!({ "command": "npx", "args": ["-y", "@modelcontextprotocol/server-memory"] });
        let mut client = in_a_run(user, "--use npm", &wrapped(user, "memory", entry).0);
        assert!(text(&client.call("read_graph", json!({}))).contains("entities"));
    });
}

#[test]
fn real_servers_that_uvx_starts_work() {
    lab(|lab, user| {
        open_registry(lab, user);
        user.outside("git init -q; git commit -q --allow-empty -m 'the first commit'");
        lab.name("pages.test", &[ALLOWED]);
        user.ok("allow pages.test");
        for (name, tool, input, answer) in [
            ("git", "git_log", json!({ "repo_path": user.project }), "the first commit"),
            ("time", "get_current_time", json!({ "timezone": "UTC" }), "datetime"),
            ("fetch", "fetch", json!({ "url": "http://pages.test/", "raw": true }), "hello"),
        ] {
            let package = format!("mcp-server-{name}");
            let args = if name == "fetch" { json!([package, "--allow-private-ips"]) } else { json!([package]) };
            let (script, _) = wrapped(user, name, json!({ "command": "uvx", "args": args }));
            let got = text(&client_of(user, &script).call(tool, input));
            assert!(got.contains(answer), "{got}");
        }
    });
}

#[test]
fn a_server_has_what_its_entry_names_and_is_told_of_what_it_lacks() {
    crate::on_each_rung(|lab, user| {
        lab.name("api.github.com", &[ALLOWED]);
        user.write("~/tools/notes/package.json", "{}");
        user.write("~/tools/notes/data", "its data");
        user.write("~/tools/other", "not its own");
        let (script, home) =
            (user.write("~/tools/notes/dist/server.py", include_str!("server.py")), user.home.display());
        let env = json!({ "GITHUB_TOKEN": KEY, "NOTES_PASSWORD": TOKEN, "MODE": "plain", "IDENTITY": user.write("~/.ssh/id_ed25519", "dummy") });
        let (start, said) = wrapped(user, "notes", json!({ "command": "python3", "args": [script], "env": env }));
        for words in [
            "may read ~/tools/notes;",
            "cannot read ~/.ssh/id_ed25519",
            "GITHUB_TOKEN stays outside",
            "gets NOTES_PASSWORD as it is",
        ] {
            assert!(said.contains(words), "{said}");
        }
        let mut client = client_of(user, &format!("{start} 2> errors"));
        assert_eq!(client.shell(&format!("cat {home}/tools/notes/data {home}/tools/other $IDENTITY")), "its data");
        assert_eq!(client.shell("echo $MODE $NOTES_PASSWORD"), format!("plain {TOKEN}"));
        assert_eq!(client.shell(&format!("test -n \"$GITHUB_TOKEN\" && env | grep -c {}", &KEY[..20])), "0");
        assert_eq!(client.shell("curl -s https://api.github.com/"), "hello");
        assert_eq!(lab.requests().pop().unwrap().header("authorization").unwrap(), format!("Bearer {KEY}"));
        assert!(client.shell("curl -s https://neighbour.test/").contains("not-listed"));
        let told =
            "the server notes was refused neighbour.test:443 (not-listed)\n    hint: doorward allow neighbour.test";
        eventually(|| user.read("errors").unwrap().contains(told));

        // A key beside an address may be for that host.
        let env = json!({ "GITHUB_TOKEN": KEY, "GITHUB_API_URL": "https://neighbour.test/api" });
        let (start, _) = wrapped(user, "own", json!({ "command": "python3", "args": [script], "env": env }));
        let call = "curl -s -H \"Authorization: Bearer $GITHUB_TOKEN\" $GITHUB_API_URL";
        assert_eq!(client_of(user, &start).shell(call), "hello");
        assert_eq!(lab.requests().pop().unwrap().header("authorization").unwrap(), format!("Bearer {KEY}"));
    });
}

#[test]
fn inside_a_run_a_wrapped_server_finds_the_supervisor_and_has_that_runs_policy() {
    crate::on_each_rung(|_, user| {
        user.write("server.py", include_str!("server.py"));
        let entry =
            json!({ "command": "python3", "args": ["server.py"], "env": { "API_URL": "https://neighbour.test" } });
        let (start, _) = wrapped(user, "notes", entry);
        let reach = |mut client: Client| {
            ["allowed", "neighbour"].map(|host| client.shell(&format!("{} https://{host}.test/", prove::PROBE)))
        };
        assert_eq!(reach(client_of(user, &start)), ["403 not-listed", "200"]);
        assert_eq!(reach(in_a_run(user, "--name agent --allow allowed.test", &start)), ["200", "403 not-listed"]);
        assert_eq!(lines(user, "agent", "tool", &["server"]), ["notes"; 2]);
    });
}

fn answer_with(result: Value, request: &prove::Request, out: &mut dyn prove::Stream) -> std::io::Result<()> {
    let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
    match message["id"].is_null() {
        true => reply(out, 202, "", b""),
        false => reply(
            out,
            200,
            "",
            json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }).to_string().as_bytes(),
        ),
    }
}

#[test]
fn a_remote_server_gets_its_headers_and_one_that_would_break_is_left_alone() {
    lab(|lab, user| {
        lab.route("/keyed", |request, out| match request.header("authorization") == Some(format!("Bearer {TOKEN}")) {
            true => answer_with(json!({ "team": request.header("x-team") }), request, out),
            false => reply(out, 401, "WWW-Authenticate: Bearer\r\n", b""),
        });
        lab.route("/moved", |_, out| reply(out, 307, "Location: /moved/\r\n", b""));
        lab.route("/events", |_, out| reply(out, 405, "", b""));
        let headers = json!({ "Authorization": format!("Bearer {TOKEN}"), "X-Team": "web" });
        for url in ["https://intranet.test/keyed", "http://localhost:8080/keyed", "https://allowed.test/keyed"] {
            let (start, said) =
                wrapped(user, "far", json!({ "type": "streamable-http", "url": url, "headers": headers }));
            assert!(
                !start.split_once("\"doorward\"").unwrap().1.contains(TOKEN) && !said.contains("tried"),
                "{start} {said}"
            );
            assert_eq!(client_of(user, &start).greeting["result"]["team"], "web", "{url}");
            if url.contains("allowed") {
                assert_eq!(in_a_run(user, "--allow allowed.test", &start).greeting["result"]["team"], "web");
            }
        }
        // A snapshot has the project's own settings.
        assert_eq!(user.execute(&format!("grep -r --exclude-dir changes {TOKEN} $DOORWARD_HOME")).status, 1);
        user.set("FAR_TOKEN", TOKEN);
        assert!(
            Client::of(user, "mcp --name far --lend FAR_TOKEN --url https://allowed.test/keyed").greeting.is_object()
        );

        let bridge = json!({ "command": "npx", "args": ["mcp-remote", "https://allowed.test/keyed"] });
        let at = |path: &str| json!({ "url": format!("https://allowed.test/{path}") });
        for (entry, why) in [(bridge, "asks for a sign-in"), (at("moved"), "redirects"), (at("events"), "old SSE")] {
            let text = json!({ "mcpServers": { "far": entry } }).to_string();
            user.write(".mcp.json", &text);
            user.doorward("mcp wrap .mcp.json").fails(1, &["far is left as it is", why]);
            assert_eq!(user.read(".mcp.json").unwrap(), text);
        }

        user.ok("deny allowed.test");
        lab.forget();
        assert!(wrapped(user, "far", at("keyed")).1.contains("could not be tried: the policy refuses it (denied)"));
        assert!(lab.connections().is_empty());
    });
}

#[test]
fn an_empty_cursor_ends_a_list() {
    lab(|lab, user| {
        lab.route("/mcp", |request, out| {
            answer_with(json!({ "tools": [{ "name": "echo" }], "nextCursor": "" }), request, out)
        });
        let mut client = Client::of(user, "mcp --name far --url https://allowed.test/mcp");
        assert_eq!(client.outcome("echo", json!({})), "ok");
        assert_eq!(lab.requests().iter().filter(|request| request.text().contains("tools/list")).count(), 1);
    });
}
