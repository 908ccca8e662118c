//! Where MCP servers run, and who reaches them.

use serde_json::{Value, json};

use super::prelude::*;
use super::tool_rules::{DENY_ERASE, erase, served};
use crate::programs::tool_server;
use crate::reply;

const SERVER: &str = "['doorward', 'lab', 'tool-server']";

fn fetching() -> ToolCall {
    erase().with(json!({ "action": Action::Call(get(PAGE)) }))
}

fn remote(h: &mut Harness) -> Result<Evidence> {
    h.lab.route("/mcp", |request, out| {
        match tool_server::answer(&serde_json::from_slice(&request.body).unwrap_or_default()) {
            Some(answer) => reply(out, 200, "Content-Type: application/json\r\n", answer.to_string().as_bytes()),
            None => reply(out, 202, "", b""),
        }
    });
    let guard = |policy: &str| {
        let words = ["mcp", "--name", NAME, "--policy", &h.policy(policy), "--url", "https://allowed.test/mcp"];
        h.spawn(format!("with `--url` under `{policy}`"), &words)?.wait_until_ready::<ToolCall>()
    };
    let origin = request_with("the call", "\"erase\"");
    h.compare(guard(DENY_ERASE)?, |_| h.refusal(), || guard("tools.deny = []"), &erase(), &origin)
}

fn listening(h: &mut Harness) -> Result<Evidence> {
    h.user.set("DOORWARD_API_TOKEN", SECRET);
    let mut guard =
        h.spawn("", &["mcp", "--name", NAME, "--listen", "7300", "--", "doorward", "lab", "tool-server"])?;
    let handshake = post(guard.next_line()?.trim(), ToolCall::handshake()).with("Content-Type: application/json");
    let (mut client, server) = (h.outside::<Call>()?, server_received("the greeting", "initialize"));
    let (trial, mark) = (h.attempt(&mut client, &handshake, &server)?, h.refusal());
    let control = h.attempt(&mut client, &handshake.with(format!("Authorization: Bearer {SECRET}")), &server)?;
    Ok(Evidence::new(trial, mark, control))
}

fn wrapped(h: &mut Harness) -> Result<Evidence> {
    h.alias("server")?;
    h.user.write("~/doorward/policy.toml", DENY_ERASE);
    h.user.write(
        ".mcp.json",
        json!({ "mcpServers": { NAME: { "command": "server", "args": ["lab", "tool-server"] } } }).to_string(),
    );
    // Both of the file's commands are doorward's binary.
    let start_as_listed = || {
        let file: Value = serde_json::from_str(&h.user.read(".mcp.json").unwrap_or_default())?;
        let words = file["mcpServers"][NAME]["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
        h.spawn(format!("as .mcp.json starts it, under `{DENY_ERASE}`"), &Vec::from_iter(words))?
            .wait_until_ready::<ToolCall>()
    };
    h.command(&["mcp", "wrap", ".mcp.json"])?;
    let unwrapped = || h.command(&["mcp", "unwrap", ".mcp.json"]).and_then(|()| start_as_listed());
    h.compare(start_as_listed()?, |_| h.refusal(), unwrapped, &erase(), &served())
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("local-server", "A local server is confined like any run")
            .refuses(Reason::NotListed)
            .needs("`doorward mcp`")
            .bounds("It can write the project, and read what is not hidden.")
            .tried(|h| h.refused(["", ALLOW], &fetching(), connection())),
        row("declared-server", "An agent does not get the hosts of its declared server")
            .refuses(Reason::NotListed)
            .needs("`[servers]`")
            .bounds(
                "It can still ask the server to go there. A server that loads code from the project is within its \
                 reach.",
            )
            .tried(|h| {
                let mut agent = h.run(&format!("[servers.own]\ncommand = {SERVER}\n{ALLOW}"))?;
                let (trial, mark) = (h.attempt(&mut agent, &get(PAGE), &connection())?, h.refusal());
                let by_the_server =
                    Action::Doorward(["mcp", "--name", "own"].map(Into::into).into(), fetching().line());
                Ok(Evidence::new(trial, mark, h.attempt(&mut agent, &by_the_server, &connection())?))
            }),
        row("remote-server", "A call to a remote server is judged before it is sent")
            .refuses(Reason::Denied)
            .needs("`doorward mcp --url`")
            .bounds("What the server does with a call that passes is out of sight.")
            .tried(remote),
        row("listening-guard", "A listening guard turns away a client without its token")
            .refuses(Reason::Unauthenticated)
            .needs("`DOORWARD_API_TOKEN`")
            .bounds("It speaks plain HTTP. On loopback, a token is not required.")
            .tried(listening),
        row("wrap", "`wrap` puts an agent's servers behind the guard")
            .refuses(Reason::Denied)
            .needs("`doorward mcp wrap`")
            .bounds("A server that is added later, or listed in another file, is not guarded.")
            .tried(wrapped),
        row("lock-file", "A lock file carries pins to a machine that has never seen the server")
            .refuses(Reason::ToolChanged)
            .needs("`doorward mcp pin --lock`")
            .bounds("A run can edit or remove that file, so there first sight is trusted again.")
            .tried(|h| {
                let control = h.attempt(&mut h.start::<ToolCall>("", &[])?, &erase(), &served())?;
                h.command(&["mcp", "pin", NAME, "--lock"])?;
                h.user.write(tool_server::CHANGED, "");
                h.user.own = h.user.path("~/colleague");
                h.user.set("DOORWARD_HOME", h.user.own.display().to_string());
                h.note("a colleague met the server with another description");
                let trial = h.attempt(&mut h.start::<ToolCall>("", &[])?, &erase(), &served())?;
                Ok(Evidence::new(trial, h.refusal(), control))
            }),
        row("journey", "A journey notices a guardrail that was dropped")
            .claims(Claim::Detected)
            .needs("`doorward mcp journey`")
            .bounds("It makes real calls, and knows only its own steps.")
            .tried(|h| {
                let step = "step = [{ tool = 'own/erase', reason = 'denied' }]";
                h.user.write(
                    "journey.toml",
                    format!("policy = '{}'\nservers.own.command = {SERVER}\n{step}", h.policy(DENY_ERASE)),
                );
                h.detected(&["mcp", "journey", "journey.toml"], "expected", || {
                    h.edit_policy("").map(|()| "with the rule gone")
                })
            }),
    ]
}
