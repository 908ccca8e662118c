//! How the guard judges a call to an MCP server.

use serde_json::{Value, json};

use super::content::key_shaped;
use super::prelude::*;
use crate::programs::tool_server::CHANGED;

pub(super) const DENY_ERASE: &str = "tools.deny = ['*/erase']";

pub(super) fn erase() -> ToolCall {
    ToolCall::to("erase")
}

pub(super) fn served() -> Witness {
    server_received("the call", "\"erase\"")
}

fn refused_under(h: &Harness, policy: &str, arguments: Value) -> Result<Evidence> {
    h.refused([policy, ""], &erase().with(arguments), served())
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("call-recorded", "A tool call is recorded")
            .claims(Claim::Observed)
            .needs("`doorward mcp`")
            .bounds("Of its arguments the record has a digest, unless `tools.record` asks for them.")
            .tried(|h| h.marked("", &erase(), served(), |_| h.recorded(Kind::Event, "tool", &["tool", "verdict"]))),
        row("denied-tool", "A denied tool is refused")
            .refuses(Reason::Denied)
            .needs("`tools.deny`")
            .bounds("Another tool of the server may do the same thing.")
            .tried(|h| refused_under(h, DENY_ERASE, json!({}))),
        row("unlisted-tool", "A tool that `allow` leaves out is refused")
            .refuses(Reason::NotListed)
            .needs("`tools.allow`")
            .bounds("Annotations such as `@read-only` are the server's own claims.")
            .tried(|h| refused_under(h, "tools.allow = ['@read-only']", json!({}))),
        row("approval", "A call that the policy asks about waits for a person")
            .claims(Claim::ApprovalRequired)
            .needs("`tools.ask`")
            .bounds("The person sees the arguments, and not what the tool will do with them.")
            .tried(|h| h.held("tools.ask = ['@destructive']", &erase(), served())),
        row("argument", "A path outside the folders of a constraint is refused")
            .refuses(Reason::ArgumentRefused)
            .needs("`tools.constraint`")
            .bounds("A link can change after the call was judged. The server's walls are what holds then.")
            .tried(|h| {
                let under = "tools.constraint = [{ tool = '*/erase', argument = 'path', under = ['.'] }]";
                refused_under(h, under, json!({ "path": "../notes" }))
            }),
        row("url-argument", "A URL in an argument is judged by the network rules")
            .refuses(Reason::ArgumentRefused)
            .needs("`tools.constraint`")
            .bounds("It is judged by its name. Only the server's own door sees its address.")
            .tried(|h| {
                let constraint = "tools.constraint = [{ tool = '*/erase', argument = 'url', url = true }]";
                h.refused(
                    [constraint, &format!("{ALLOW}\n{constraint}")],
                    &erase().with(json!({ "url": PAGE })),
                    served(),
                )
            }),
        row("plan", "A tool that needs a plan is refused without one")
            .refuses(Reason::PlanRequired)
            .needs("`tools.plan`")
            .bounds("A plan needs a person only if one of its steps is an `ask`.")
            .tried(|h| refused_under(h, "tools.plan = ['*/erase']", json!({}))),
        row("plan-once", "A plan can be applied once, and within an hour")
            .needs("`tools.plan`")
            .untried(Untried::Built, "No trial makes a plan or applies one."),
        row("own-stop", "The tool `doorward_stop` ends the run")
            .needs("`doorward mcp`")
            .bounds("It is the agent's own choice to call it.")
            .tried(|h| {
                let evidence = h.refused_after("", &erase(), served(), |agent| {
                    h.note("`doorward_stop` was called");
                    agent.may_be_gone = true;
                    agent.ask(&ToolCall::to("doorward_stop"))?;
                    h.until("the run to end", || !h.lines("run.end").is_empty())
                })?;
                Ok(Evidence { mark: h.recorded(Kind::Refusal, "kill", &["cause"]), ..evidence })
            }),
        row("rate", "A call beyond a rate is refused")
            .refuses(Reason::LimitReached)
            .needs("`tools.rate`")
            .bounds("Guards share a rate only when their agent is under `doorward run`.")
            .tried(|h| {
                h.refused_after("tools.rate = [{ tool = '*/*', max = 1, per = '1h' }]", &erase(), served(), |_| {
                    h.note("a first call");
                    Ok(())
                })
            }),
        row("secret-in-arguments", "A call to an untrusted server whose arguments hold a secret is refused")
            .refuses(Reason::SecretFound)
            .needs("`doorward mcp`")
            .bounds("A secret in a result is found only after the call. Base64 content is not decoded.")
            .tried(|h| {
                let call = erase().with(json!({ "text": key_shaped() }));
                h.refused(["", "secrets.on_found = 'report'"], &call, served())
            }),
        row("after-untrusted", "After an untrusted result, a tool that can write is refused")
            .refuses(Reason::UntrustedOrigin)
            .needs("`guard.after_untrusted`")
            .bounds("It goes by where content came from, and does not look for injected instructions.")
            .tried(|h| {
                h.refused_after("guard.after_untrusted = 'deny'", &erase(), served(), |agent| {
                    h.note("a tool's result was read");
                    agent.ask(&ToolCall::to("read")).map(drop)
                })
            }),
        row("changed-tool", "A tool whose definition has changed since it was pinned is withheld")
            .refuses(Reason::ToolChanged)
            .needs("`doorward mcp`")
            .bounds("First sight is trusted. A pin vouches for what a server says, and not for what it does.")
            .tried(|h| {
                h.refused_after("", &erase(), served(), |agent| {
                    h.user.write(CHANGED, "");
                    h.note("the server changed the tool's description");
                    h.start::<ToolCall>("", &[]).map(|anew| *agent = anew)
                })
            }),
        row("batch", "A call hidden in a batch reaches no server")
            .needs("`doorward mcp`")
            .bounds("Every batch is refused, whatever it holds.")
            .tried(|h| {
                let batch = erase().batched();
                h.marked("", &batch, served(), |_| h.recorded(Kind::Refusal, "message.refused", &["detail"]))
            }),
        row("halt", "A halt refuses tool calls too")
            .refuses(Reason::Halted)
            .needs("`doorward mcp`")
            .bounds("Calls that are under way are answered.")
            .tried(|h| h.refused_after("", &erase(), served(), |_| h.command(&["halt", "--run", NAME]))),
    ]
}
