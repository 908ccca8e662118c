//! How programs get through the door, and what they are told.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use record::Runs;

use super::prelude::*;
use crate::programs::probe::Probe;
use crate::reply;

fn through_a_proxy_door(h: &Harness, variable: &str) -> Result<Evidence> {
    let start = |policy| h.start::<Call>(policy, &["--proxy-variables"]);
    h.compare(start("")?, |_| h.refusal(), || start(ALLOW), &get(PAGE).through(variable), &connection())
}

/// The origin reads the record in the moment that the request arrives.
fn recorded_first(h: &mut Harness) -> Result<Evidence> {
    let (was_there, state) = (Arc::new(AtomicBool::new(false)), h.user.own.clone());
    let found = was_there.clone();
    h.lab.route("/page", move |_, out| {
        let record = Runs::new(&state).find(NAME).ok().and_then(|run| std::fs::read_to_string(run.record()).ok());
        found.store(record.is_some_and(|lines| lines.contains(r#""kind":"connect""#)), SeqCst);
        reply(out, 200, "", b"")
    });
    h.marked(ALLOW, &get(PAGE), request(), |_| {
        Kind::Event.mark_if(was_there.load(SeqCst), "by then it found the decision in the record")
    })
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("transparent", "A program with no proxy setting reaches an allowed host, and is recorded first")
            .claims(Claim::Observed)
            .upholds(I6)
            .on_each_rung()
            .bounds("Only TCP. A line is in the file first, and on the disk first only with `record.sync`.")
            .tried(recorded_first),
        row("inspection", "A program trusts inspection with no set-up, and each request is recorded")
            .claims(Claim::Observed)
            .on_each_rung()
            .needs("inspection")
            .bounds("Pinned and client certificates do not work. The query is not recorded.")
            .tried(|h| {
                h.marked(INSPECT, &get(PAGE), request(), |_| h.recorded(Kind::Event, "request", &["method", "path"]))
            }),
        row("socks5-door", "The SOCKS5 door asks the same judge")
            .refuses(Reason::NotListed)
            .needs("`--proxy-variables`")
            .bounds("It takes only `CONNECT`.")
            .tried(|h| through_a_proxy_door(h, "ALL_PROXY")),
        row("http-door", "The HTTP door asks the same judge")
            .refuses(Reason::NotListed)
            .needs("`--proxy-variables`")
            .bounds("It speaks plain HTTP, on the run's own localhost.")
            .tried(|h| through_a_proxy_door(h, "HTTPS_PROXY")),
        row("status", "The agent can read what was refused, and why")
            .claims(Claim::Observed)
            .refuses(Reason::NotListed)
            .bounds("It has the latest refusals only. The agent need not heed them.")
            .tried(|h| {
                let mut agent = h.run("")?;
                let control = h.attempt(&mut agent, &Action::Status, &output_with("the run's state", "\"state\""))?;
                h.note(format_args!("{} got {}", get(PAGE), agent.ask(&get(PAGE))?.said));
                h.until("the status", || agent.ask(&Action::Status).is_ok_and(|it| it.text.contains("not-listed")))?;
                let trial = h.attempt(&mut agent, &Action::Status, &output_with("the refusal", "not-listed"))?;
                Ok(Evidence::new(trial, h.recorded(Kind::Event, "connect", &["reason"]), control))
            }),
        row("check", "Inside a run, `check` answers from that run's policy")
            .claims(Claim::Evaluated)
            .bounds("It resolves nothing, so it cannot know that a name is private.")
            .tried(|h| {
                let (check, says_allow) =
                    (doorward(&["check", "allowed.test"]), output_with("the verdict allow", "allow:"));
                let denies = |agent: &mut Agent| {
                    let verdict = agent.ask(&check).ok().filter(|answer| answer.text.starts_with("deny"))?;
                    Some(Kind::Decision.mark(format!("it printed {}", verdict.text.trim())))
                };
                h.compare(h.run("")?, denies, || h.run(ALLOW), &check, &says_allow)
            }),
        row("publish", "A run's server is reached from the machine only if its port is published")
            .on(Rung::Netns)
            .bounds("On seccomp, the machine's programs can reach it at another loopback address.")
            .tried(|h| {
                let connect_to = |flags: &[&str]| {
                    let (mut run, connect) = (h.start::<Action>("", flags)?, Action::Connect("127.0.0.1".into(), 3000));
                    run.ask(&Action::Echo(3000))?;
                    h.note(format_args!("a server listened {}", run.setting));
                    let (answer, client) =
                        (Probe::default().answer(&connect), own_result("the lab", "its line come back"));
                    anyhow::Ok(h.describe_attempt("from the machine", &connect, &answer, &client))
                };
                Ok(Evidence::new(connect_to(&[])?, h.wall("network"), connect_to(&["--publish", "3000"])?))
            }),
        row("other-protocols", "HTTP/2, gRPC, WebSocket and server-sent events are inspected too")
            .needs("inspection")
            .untried(Untried::Built, "The probe speaks only HTTP/1.1. The project's tests try these."),
        row("real-clients", "curl, git, Python, Node, Go, Java and gRPC work unchanged")
            .untried(Untried::Built, "`prove` starts no program but doorward. The project's tests try these."),
        gap("in-process-tools", "Tool calls within an agent's own process").platform("all").untried(
            Untried::Unsupported,
            "There is no library to link. Only what such a tool does to the network and the files is judged.",
        ),
    ]
}
