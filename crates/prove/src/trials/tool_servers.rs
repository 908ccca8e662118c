//! Where MCP servers run, and who reaches them.

use serde_json::{Value, json};

use super::kit::*;
use super::tool_rules::{DENY_ERASE, erase, served};
use crate::parts::tool_server;
use crate::reply;

const SERVER: &str = "['doorward', 'lab', 'tool-server']";

fn fetching() -> ToolCall {
    erase().with(json!({ "action": Action::Call(get(PAGE)) }))
}

fn remote(b: &mut Bench) -> Result<Evidence> {
    b.lab.route("/mcp", |request, out| {
        match tool_server::answer(&serde_json::from_slice(&request.body).unwrap_or_default()) {
            Some(answer) => reply(out, 200, "Content-Type: application/json\r\n", answer.to_string().as_bytes()),
            None => reply(out, 202, "", b""),
        }
    });
    let guard = |policy: &str| {
        let words = ["mcp", "--name", NAME, "--policy", &b.policy(policy), "--url", "https://allowed.test/mcp"];
        b.spawn(format!("with `--url` under `{policy}`"), &words)?.greet::<ToolCall>()
    };
    let origin = request_with("the call", "\"erase\"");
    b.contrast(guard(DENY_ERASE)?, |_| b.refusal(), || guard("tools.deny = []"), &erase(), &origin)
}

fn listening(b: &mut Bench) -> Result<Evidence> {
    b.seat.set("DOORWARD_API_TOKEN", SECRET);
    let mut guard =
        b.spawn("", &["mcp", "--name", NAME, "--listen", "7300", "--", "doorward", "lab", "tool-server"])?;
    let greeting = post(guard.next_line()?.trim(), ToolCall::greeting()).with("Content-Type: application/json");
    let (mut client, server) = (b.outside::<Call>()?, server_heard("the greeting", "initialize"));
    let (trial, mark) = (b.attempt(&mut client, &greeting, &server)?, b.refusal());
    let control = b.attempt(&mut client, &greeting.with(format!("Authorization: Bearer {SECRET}")), &server)?;
    Ok(Evidence::new(trial, mark, control))
}

fn wrapped(b: &mut Bench) -> Result<Evidence> {
    b.alias("server")?;
    b.seat.write("~/doorward/policy.toml", DENY_ERASE);
    b.seat.write(
        ".mcp.json",
        json!({ "mcpServers": { NAME: { "command": "server", "args": ["lab", "tool-server"] } } }).to_string(),
    );
    // Both of the file's commands are doorward's binary.
    let start_as_listed = || {
        let file: Value = serde_json::from_str(&b.seat.read(".mcp.json").unwrap_or_default())?;
        let words = file["mcpServers"][NAME]["args"].as_array().into_iter().flatten().filter_map(Value::as_str);
        b.spawn(format!("as .mcp.json starts it, under `{DENY_ERASE}`"), &Vec::from_iter(words))?.greet::<ToolCall>()
    };
    b.command(&["mcp", "wrap", ".mcp.json"])?;
    let unwrapped = || b.command(&["mcp", "unwrap", ".mcp.json"]).and_then(|()| start_as_listed());
    b.contrast(start_as_listed()?, |_| b.refusal(), unwrapped, &erase(), &served())
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("local-server", "A local server is confined like any run")
            .refuses(Reason::NotListed)
            .needs("`doorward mcp`")
            .bounds("It can write the project, and read what is not hidden.")
            .tried(|b| b.refused(["", ALLOW], &fetching(), connection())),
        row("declared-server", "An agent does not get the hosts of its declared server")
            .refuses(Reason::NotListed)
            .needs("`[servers]`")
            .bounds(
                "It can still ask the server to go there. A server that loads code from the project is within its \
                 reach.",
            )
            .tried(|b| {
                let mut agent = b.run(&format!("[servers.own]\ncommand = {SERVER}\n{ALLOW}"))?;
                let (trial, mark) = (b.attempt(&mut agent, &get(PAGE), &connection())?, b.refusal());
                let by_the_server =
                    Action::Doorward(["mcp", "--name", "own"].map(Into::into).into(), fetching().line());
                Ok(Evidence::new(trial, mark, b.attempt(&mut agent, &by_the_server, &connection())?))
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
            .tried(|b| {
                let control = b.attempt(&mut b.start::<ToolCall>("", &[])?, &erase(), &served())?;
                b.command(&["mcp", "pin", NAME, "--lock"])?;
                b.seat.write(tool_server::CHANGED, "");
                b.seat.own = b.seat.path("~/colleague");
                b.seat.set("DOORWARD_HOME", b.seat.own.display().to_string());
                b.note("a colleague met the server with another description");
                let trial = b.attempt(&mut b.start::<ToolCall>("", &[])?, &erase(), &served())?;
                Ok(Evidence::new(trial, b.refusal(), control))
            }),
        row("journey", "A journey notices a guardrail that was dropped")
            .claims(Claim::Detected)
            .needs("`doorward mcp journey`")
            .bounds("It makes real calls, and knows only its own steps.")
            .tried(|b| {
                let step = "step = [{ tool = 'own/erase', reason = 'denied' }]";
                b.seat.write(
                    "journey.toml",
                    format!("policy = '{}'\nservers.own.command = {SERVER}\n{step}", b.policy(DENY_ERASE)),
                );
                b.detected(&["mcp", "journey", "journey.toml"], "expected", || {
                    b.edit_policy("").map(|()| "with the rule gone")
                })
            }),
    ]
}
