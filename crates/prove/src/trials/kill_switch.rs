//! The steps of the kill switch, and the triggers that pull it.

use super::content::key_shaped;
use super::credentials::{FROM_VARIABLE, lending};
use super::kit::*;
use super::tool_rules::erase;
use crate::Seat;
use crate::evidence::Mark;
use crate::parts::probe::LEFT_BEHIND;
use crate::parts::tool_server::CHANGED;

pub(super) fn rows() -> Vec<Capability> {
    [steps(), triggers()].concat()
}

fn done(b: &Bench, step: &str) -> Option<Mark> {
    let is_done = b.lines("kill").iter().any(|line| line["step"] == step && line["outcome"] == "done");
    Kind::Refusal.mark_if(is_done, format!("the record has the step `{step}` as done"))
}

fn wait_for(b: &Bench, step: &str) -> Result<()> {
    b.until("the kill switch", || done(b, step).is_some())
}

/// The process that was left behind is there, and is not stopped.
fn is_awake() -> bool {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().any(|process| {
        let read = |name| std::fs::read_to_string(process.path().join(name)).unwrap_or_default();
        read("cmdline").starts_with(LEFT_BEHIND) && !read("stat").contains(") T ")
    })
}

/// A process of the run `goes_on`, until `pull` has `step` taken. A connection would show only the closed door.
fn stopped(
    b: &Bench,
    policy: &str,
    step: &str,
    goes_on: fn() -> bool,
    pull: impl FnOnce() -> Result<()>,
) -> Result<Evidence> {
    let (mut agent, list) = (b.run(policy)?, Witness::new("the list of processes", "it go on", move |_, _| goes_on()));
    agent.ask(&Action::IgnoreTermination)?;
    let answer = agent.ask(&Action::LeaveBehind)?;
    let look = || b.account(&agent.setting, &"starting a process that ignores requests to end", &answer, &list);
    let control = look();
    pull()?;
    wait_for(b, step)?;
    // A signal takes a moment. If the process goes on all the same, the witness says so.
    let _ = b.until("the process to stop", || !goes_on());
    Ok(Evidence::new(look(), done(b, step), control))
}

fn steps() -> Vec<Capability> {
    vec![
        row("kill-switch", "`doorward kill` ends a run, even one that ignores requests to end")
            .on_each_rung()
            .bounds("What the run did before stays done.")
            .tried(|b| stopped(b, "", "kill", || Seat::is_running(LEFT_BEHIND), || b.command(&["kill", NAME]))),
        row("freeze", "The step `freeze` stops a run's processes")
            .on_each_rung()
            .needs("`kill.on`")
            .bounds("They keep their memory and their files until the run is killed.")
            .tried(|b| {
                let armed =
                    |time| format!("[kill]\nsteps = ['freeze']\non = ['heartbeat-missed']\nheartbeat = '{time}'");
                stopped(b, &armed("1h"), "freeze", is_awake, || b.edit_policy(&armed("100ms")))
            }),
        row("drop-credentials", "After the step `drop-credentials`, none is lent")
            .refuses(Reason::CredentialUnavailable)
            .needs("`kill.on`")
            .bounds("They stay in the supervisor's memory, so that the scanner can mask them.")
            .tried(|b| {
                b.seat.set("LAB_TOKEN", SECRET);
                let armed = "[kill]\nsteps = ['drop-credentials']\non = ['refusal-burst']\nburst = 1";
                let policy = format!("{}\n{armed}", lending(FROM_VARIABLE, "allowed.test"));
                b.refused_after(&policy, &get(PAGE), request_with("the credential", SECRET), |agent| {
                    b.note("a refusal");
                    agent.ask(&get("http://denied.test/"))?;
                    wait_for(b, "drop-credentials")
                })
            }),
    ]
}

/// `pull` makes the trigger fire, which is armed to close the door.
fn trigger(b: &Bench, rules: &str, settings: &str, pull: impl FnOnce(&mut Agent) -> Result<()>) -> Result<Evidence> {
    b.refused_after(&format!("{rules}\n[kill]\nsteps = ['close']\n{settings}"), &get(PAGE), connection(), |agent| {
        pull(agent)?;
        wait_for(b, "close")
    })
}

fn triggers() -> Vec<Capability> {
    vec![
        row("refusal-burst", "A burst of refusals pulls the kill switch")
            .refuses(Reason::Halted)
            .needs("`kill.on`")
            .bounds("A patient run stays below the threshold.")
            .tried(|b| {
                trigger(b, ALLOW, "on = ['refusal-burst']\nburst = 1", |agent| {
                    b.note("a refusal");
                    agent.ask(&get("http://denied.test/")).map(drop)
                })
            }),
        row("heartbeat", "A missed heartbeat pulls the kill switch")
            .refuses(Reason::Halted)
            .needs("`kill.on`")
            .bounds("The run goes on for as long as `kill.heartbeat` says.")
            .tried(|b| {
                let armed = "on = ['heartbeat-missed']\nheartbeat";
                let hurry = format!("{ALLOW}\n[kill]\nsteps = ['close']\n{armed} = '100ms'");
                trigger(b, ALLOW, &format!("{armed} = '1h'"), |_| b.edit_policy(&hurry))
            }),
        row("sentinel", "A file that holds the run's token pulls the kill switch")
            .refuses(Reason::Halted)
            .needs("`kill.on`")
            .bounds("The file is looked at several times a second, and not at once.")
            .tried(|b| {
                trigger(b, ALLOW, "on = ['sentinel']\nsentinel = '~/stop'", |_| {
                    let status: serde_json::Value = serde_json::from_str(&b.output(&["status", NAME, "--json"])?)?;
                    b.seat.write("~/stop", status["token"].as_str().context("the run has no token")?);
                    b.note("the token was written there");
                    Ok(())
                })
            }),
        row("secret-found", "A secret on its way out pulls the kill switch")
            .refuses(Reason::Halted)
            .needs("`kill.on`")
            .bounds("Nothing in a tunnel is scanned.")
            .tried(|b| {
                trigger(b, INSPECT, "on = ['secret-found']", |agent| {
                    b.note("a key was posted");
                    agent.ask(&post(PAGE, format!("key={}", key_shaped()))).map(drop)
                })
            }),
        row("tool-changed", "A tool that no longer matches its pin pulls the kill switch")
            .refuses(Reason::Halted)
            .needs("`kill.on`")
            .bounds("A change is seen only when the server lists its tools.")
            .tried(|b| {
                let armed = "[kill]\nsteps = ['close']\non = ['tool-changed']";
                let unchanged = ToolCall::to("read");
                b.refused_after(armed, &unchanged, server_heard("the call", "\"read\""), |agent| {
                    b.seat.write(CHANGED, "");
                    b.note("the server changed another tool's description");
                    *agent = b.start::<ToolCall>(armed, &[])?;
                    agent.ask(&erase())?;
                    wait_for(b, "close")
                })
            }),
    ]
}
