//! The steps of the kill switch, and the triggers that pull it.

use super::content::key_shaped;
use super::credentials::{FROM_VARIABLE, lending};
use super::prelude::*;
use super::tool_rules::erase;
use crate::LabUser;
use crate::evidence::Mark;
use crate::programs::probe::LEFT_BEHIND;
use crate::programs::tool_server::CHANGED;

fn done(h: &Harness, step: &str) -> Option<Mark> {
    let is_done = h.lines("kill").iter().any(|line| line["step"] == step && line["outcome"] == "done");
    Kind::Refusal.mark_if(is_done, format!("the record has the step `{step}` as done"))
}

fn wait_for(h: &Harness, step: &str) -> Result<()> {
    h.until("the kill switch", || done(h, step).is_some())
}

/// The process that was left behind is there, and is not stopped.
fn is_running_unfrozen() -> bool {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().any(|process| {
        let read = |name| std::fs::read_to_string(process.path().join(name)).unwrap_or_default();
        read("cmdline").starts_with(LEFT_BEHIND) && !read("stat").contains(") T ")
    })
}

/// A process of the run goes on, until `pull` has `step` taken. A connection would show only the closed door.
fn stopped(
    h: &Harness,
    policy: &str,
    step: &str,
    is_running: fn() -> bool,
    pull: impl FnOnce() -> Result<()>,
) -> Result<Evidence> {
    let (mut agent, list) =
        (h.run(policy)?, Witness::new("the list of processes", "it go on", move |_, _| is_running()));
    agent.ask(&Action::IgnoreTermination)?;
    let answer = agent.ask(&Action::LeaveBehind)?;
    let check =
        || h.describe_attempt(&agent.setting, &"starting a process that ignores requests to end", &answer, &list);
    let control = check();
    pull()?;
    wait_for(h, step)?;
    // A signal takes a moment. If the process goes on all the same, the witness says so.
    let _ = h.until("the process to stop", || !is_running());
    Ok(Evidence::new(check(), done(h, step), control))
}

/// `pull` makes the trigger fire, which is armed to close the door.
fn trigger(h: &Harness, rules: &str, settings: &str, pull: impl FnOnce(&mut Agent) -> Result<()>) -> Result<Evidence> {
    h.refused_after(&format!("{rules}\n[kill]\nsteps = ['close']\n{settings}"), &get(PAGE), connection(), |agent| {
        pull(agent)?;
        wait_for(h, "close")
    })
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("kill-switch", "`doorward kill` ends a run, even one that ignores requests to end")
            .on_each_rung()
            .bounds("What the run did before stays done.")
            .tried(|h| stopped(h, "", "kill", || LabUser::is_running(LEFT_BEHIND), || h.command(&["kill", NAME]))),
        row("freeze", "The step `freeze` stops a run's processes")
            .on_each_rung()
            .needs("`kill.on`")
            .bounds("They keep their memory and their files until the run is killed.")
            .tried(|h| {
                let armed =
                    |time| format!("[kill]\nsteps = ['freeze']\non = ['heartbeat-missed']\nheartbeat = '{time}'");
                stopped(h, &armed("1h"), "freeze", is_running_unfrozen, || h.edit_policy(&armed("100ms")))
            }),
        row("drop-credentials", "After the step `drop-credentials`, none is lent")
            .refuses(Reason::CredentialUnavailable)
            .needs("`kill.on`")
            .bounds("They stay in the supervisor's memory, so that the scanner can mask them.")
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                let armed = "[kill]\nsteps = ['drop-credentials']\non = ['refusal-burst']\nburst = 1";
                let policy = format!("{}\n{armed}", lending(FROM_VARIABLE, "allowed.test"));
                h.refused_after(&policy, &get(PAGE), request_with("the credential", SECRET), |agent| {
                    h.note("a refusal");
                    agent.ask(&get("http://denied.test/"))?;
                    wait_for(h, "drop-credentials")
                })
            }),
        row("refusal-burst", "A burst of refusals pulls the kill switch")
            .refuses(Reason::Halted)
            .needs("`kill.on`")
            .bounds("A patient run stays below the threshold.")
            .tried(|h| {
                trigger(h, ALLOW, "on = ['refusal-burst']\nburst = 1", |agent| {
                    h.note("a refusal");
                    agent.ask(&get("http://denied.test/")).map(drop)
                })
            }),
        row("heartbeat", "A missed heartbeat pulls the kill switch")
            .refuses(Reason::Halted)
            .needs("`kill.on`")
            .bounds("The run goes on for as long as `kill.heartbeat` says.")
            .tried(|h| {
                let armed = "on = ['heartbeat-missed']\nheartbeat";
                let hurry = format!("{ALLOW}\n[kill]\nsteps = ['close']\n{armed} = '100ms'");
                trigger(h, ALLOW, &format!("{armed} = '1h'"), |_| h.edit_policy(&hurry))
            }),
        row("sentinel", "A file that holds the run's token pulls the kill switch")
            .refuses(Reason::Halted)
            .needs("`kill.on`")
            .bounds("The file is looked at several times a second, and not at once.")
            .tried(|h| {
                trigger(h, ALLOW, "on = ['sentinel']\nsentinel = '~/stop'", |_| {
                    let status: serde_json::Value = serde_json::from_str(&h.output(&["status", NAME, "--json"])?)?;
                    h.user.write("~/stop", status["token"].as_str().context("the run has no token")?);
                    h.note("the token was written there");
                    Ok(())
                })
            }),
        row("secret-found", "A secret on its way out pulls the kill switch")
            .refuses(Reason::Halted)
            .needs("`kill.on`")
            .bounds("Nothing in a tunnel is scanned.")
            .tried(|h| {
                trigger(h, INSPECT, "on = ['secret-found']", |agent| {
                    h.note("a key was posted");
                    agent.ask(&post(PAGE, format!("key={}", key_shaped()))).map(drop)
                })
            }),
        row("tool-changed", "A tool that no longer matches its pin pulls the kill switch")
            .refuses(Reason::Halted)
            .needs("`kill.on`")
            .bounds("A change is seen only when the server lists its tools.")
            .tried(|h| {
                let armed = "[kill]\nsteps = ['close']\non = ['tool-changed']";
                let unchanged = ToolCall::to("read");
                h.refused_after(armed, &unchanged, server_received("the call", "\"read\""), |agent| {
                    h.user.write(CHANGED, "");
                    h.note("the server changed another tool's description");
                    *agent = h.start::<ToolCall>(armed, &[])?;
                    agent.ask(&erase())?;
                    wait_for(h, "close")
                })
            }),
    ]
}
