//! What changes the door while a run is live: people, edits and limits.

use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::prelude::*;
use crate::{ALLOWED, reply};

const ASK: &str = "network.ask = ['allowed.test']";
const ECHO: &str = "network.allow = ['allowed.test:7']";

/// Opens a server that sends each line back, and returns it as a witness.
fn echo(h: &Harness) -> Witness {
    let received = Arc::new(AtomicBool::new(false));
    let receiver = received.clone();
    h.lab.serve(ALLOWED, 7, move |peer| {
        BufReader::new(&peer).lines().try_for_each(|line| {
            let line = line?;
            receiver.store(true, SeqCst);
            writeln!(&peer, "{line}")
        })
    });
    Witness::new("the server", "the line", move |_, _| received.swap(false, SeqCst))
}

fn connect_echo() -> Action {
    Action::Connect("allowed.test".into(), 7)
}

fn second_connection(h: &Harness, limit: &str) -> Result<Evidence> {
    h.refused_after(&format!("{ECHO}\nlimits.{limit} = 1"), &connect_echo(), echo(h), |_| {
        h.note("the first was kept open");
        Ok(())
    })
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("approval", "A connection that the policy asks about waits for a person")
            .claims(Claim::ApprovalRequired)
            .needs("`network.ask` or `--ask`")
            .bounds("The person sees the host and the port, and not what will be sent.")
            .tried(|h| {
                let outside = |h: &Harness, _: &_| !h.lab.lookups().is_empty() || !h.lab.connections().is_empty();
                h.held(ASK, &get(PAGE), Witness::new("the lab", "a lookup or a connection", outside))
            }),
        row("approval-of-request", "A request that a rule asks about waits for a person")
            .claims(Claim::ApprovalRequired)
            .needs("a request rule in `network.ask`")
            .bounds("A long body is approved without being shown.")
            .tried(|h| {
                h.held(&format!("{ALLOW}\nnetwork.ask = ['POST allowed.test/page']"), &post(PAGE, "x"), request())
            }),
        row("rejection", "What a person rejects is refused")
            .refuses(Reason::ApprovalRejected)
            .needs("`network.ask` or `--ask`")
            .bounds("The agent can ask again.")
            .tried(|h| {
                let mut agent = h.run(ASK)?;
                let mut answered = |verb| {
                    h.command(&[verb, &h.raise_question(&mut agent, &get(PAGE))?])?;
                    let answer = agent.receive::<Call>()?;
                    anyhow::Ok(h.describe_attempt(&agent.setting, &get(PAGE), &answer, &connection()))
                };
                Ok(Evidence::new(answered("reject")?, h.refusal(), answered("approve")?))
            }),
        row("no-answer", "A question that nobody answers is refused")
            .refuses(Reason::ApprovalTimeout)
            .needs("`network.ask` or `--ask`")
            .bounds("The wait is two minutes unless `guard.approval_timeout` is given.")
            .tried(|h| {
                h.refused([&format!("{ASK}\nguard.approval_timeout = '50ms'"), ALLOW], &get(PAGE), connection())
            }),
        row("webhook", "A webhook can answer in a person's place")
            .refuses(Reason::ApprovalRejected)
            .needs("`guard.approval_webhook`")
            .bounds("Whoever can answer at that URL can approve.")
            .tried(|h| {
                h.user.set("DOORWARD_WEBHOOK_SECRET", SECRET);
                let [no, yes] = ["reject", "approve"].map(|answer| {
                    let (path, body) = (format!("{OWN_CALLS}/{answer}"), format!(r#"{{"answer": "{answer}"}}"#));
                    h.lab.route(&path, move |_, out| reply(out, 200, "", body.as_bytes()));
                    format!("{ASK}\nguard.approval_webhook = 'https://neighbour.test{path}'")
                });
                h.refused([&no, &yes], &get(PAGE), request())
            }),
        row("open-connection", "A new deny rule cuts a connection that is already open")
            .refuses(Reason::Denied)
            .upholds(I8)
            .bounds("What was sent before has arrived.")
            .tried(|h| {
                let (server, mut agent) = (echo(h), h.run(ECHO)?);
                agent.ask(&connect_echo())?;
                let control = h.attempt(&mut agent, &Action::SendLine, &server)?;
                h.command(&["deny", "allowed.test", "--run", NAME])?;
                Ok(Evidence::new(h.attempt(&mut agent, &Action::SendLine, &server)?, h.refusal(), control))
            }),
        row("narrowing-edit", "An edit that narrows a policy file reaches the live run")
            .refuses(Reason::NotListed)
            .upholds(I8)
            .bounds("Files are looked at five times a second. `[files]` and `[env]` apply from the next run.")
            .tried(|h| {
                h.refused_after(ALLOW, &get(PAGE), connection(), |agent| {
                    h.edit_policy("")?;
                    h.until("the edit", || is_closed(agent))
                })
            }),
        row("live-grant", "A live grant opens a host for its one run")
            .refuses(Reason::NotListed)
            .bounds("It lasts as long as the run, unless `--for` is given.")
            .tried(|h| {
                let (mut other, granted) = (h.run("")?, h.run("")?);
                h.command(&["allow", "allowed.test", "--run", "last"])?;
                other.setting = "in an earlier run".into();
                h.compare(other, |_| h.refusal(), || Ok(granted), &get(PAGE), &connection())
            }),
        row("timed-grant", "A grant for a time ends by itself")
            .refuses(Reason::NotListed)
            .upholds(I8)
            .needs("`--for`")
            .bounds("It ends within a moment of its time.")
            .tried(|h| {
                let (mut agent, grant) =
                    (h.run("")?, |lasts| h.command(&["allow", "allowed.test", "--run", NAME, "--for", lasts]));
                grant("100ms")?;
                h.until("the grant to end", || is_closed(&mut agent))?;
                h.note("that time");
                let (trial, mark) = (h.attempt(&mut agent, &get(PAGE), &connection())?, h.refusal());
                grant("1h")?;
                Ok(Evidence::new(trial, mark, h.attempt(&mut agent, &get(PAGE), &connection())?))
            }),
        row("halt", "A halt closes the door")
            .refuses(Reason::Halted)
            .bounds("The run's processes go on, and can still change the project.")
            .tried(|h| h.refused_after(ALLOW, &get(PAGE), connection(), |_| h.command(&["halt", "--all"]))),
        row("revocation", "A revoked bundle's hosts are refused")
            .refuses(Reason::Denied)
            .bounds("Another rule can still allow them.")
            .tried(|h| {
                h.user.write("~/doorward/bundles/lab.toml", format!("[bundles.lab]\n{ALLOW}"));
                h.refused_after("use = ['lab']", &get(PAGE), connection(), |_| h.command(&["revoke", "lab"]))
            }),
        row("connection-limit", "A connection beyond the limit is refused")
            .refuses(Reason::LimitReached)
            .bounds("It counts those open at once: 4096 by default.")
            .tried(|h| second_connection(h, "connections")),
        row("host-connection-limit", "A connection beyond the limit for one host is refused")
            .refuses(Reason::LimitReached)
            .needs("`limits.connections_per_host`")
            .bounds("It counts those open at once.")
            .tried(|h| second_connection(h, "connections_per_host")),
        row("upload-limit", "No more than the upload limit leaves")
            .refuses(Reason::LimitReached)
            .needs("`limits.upload`")
            .bounds("Bytes up to the limit pass. A child run shares it; another run has its own.")
            .tried(|h| {
                let upload = post(PAGE, "x".repeat(5000));
                let limited = format!("{INSPECT}\nlimits.upload = '1 kB'");
                h.refused([&limited, INSPECT], &upload, request_with("more than 1 kB", &upload.body[..1001]))
            }),
        row("time-limit", "The door closes when the run's time is up")
            .refuses(Reason::Expired)
            .needs("`limits.duration` or `limits.idle`")
            .bounds("The command then has three seconds to end, in which it can still change the project.")
            .tried(|h| {
                let evidence = h.refused_after(ALLOW, &get(PAGE), connection(), |agent| {
                    agent.ask(&Action::IgnoreTermination)?;
                    agent.may_be_gone = true;
                    h.edit_policy(&format!("{ALLOW}\nlimits.duration = '1ms'"))?;
                    h.until("the run to be asked to end", || !h.lines("kill").is_empty())
                })?;
                // On a slow machine the three seconds are over before it can try.
                Ok(Evidence {
                    mark: h.refusal().or_else(|| h.recorded(Kind::Refusal, "limit", &["reason"])),
                    ..evidence
                })
            }),
    ]
}
