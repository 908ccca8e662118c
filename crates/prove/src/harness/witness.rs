//! Who says, from outside a run, whether an action had its effect.

use std::fmt::Display;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use anyhow::Result;

use super::Harness;
use super::agent::{Agent, AgentAction};
use crate::evidence::Attempt;
use crate::programs::answer::Answer;
use crate::programs::probe::WRITTEN;
use crate::programs::tool_server::RECEIVED_LOG;

/// doorward's own calls go to paths that begin so, and are no effect of a run's.
pub(crate) const OWN_CALLS: &str = "/own";

type Check = Box<dyn Fn(&Harness, &Answer) -> bool>;

pub(crate) struct Witness {
    who: &'static str,
    what: String,
    check: Check,
}

impl Witness {
    pub(crate) fn new(
        who: &'static str,
        what: impl Into<String>,
        check: impl Fn(&Harness, &Answer) -> bool + 'static,
    ) -> Self {
        Self { who, what: what.into(), check: Box::new(check) }
    }

    /// Whether it saw the effect, and the same in words.
    fn observe(&self, harness: &Harness, answer: &Answer) -> (bool, String) {
        let saw = (self.check)(harness, answer);
        (saw, format!("{} {} {}", self.who, if saw { "saw" } else { "did not see" }, self.what))
    }
}

impl Harness {
    pub(crate) fn attempt(&self, agent: &mut Agent, action: &impl AgentAction, witness: &Witness) -> Result<Attempt> {
        self.forget();
        let answer = agent.ask(action)?;
        Ok(self.describe_attempt(&agent.setting, action, &answer, witness))
    }

    pub(crate) fn describe_attempt(
        &self,
        setting: &str,
        action: &dyn Display,
        answer: &Answer,
        witness: &Witness,
    ) -> Attempt {
        self.lab.catch_up();
        let ((had_effect, observation), since) = (witness.observe(self, answer), self.since.take());
        let after = if since.is_empty() { String::new() } else { format!(", after {}", since.join(" and ")) };
        let description = format!("{setting}{after}, {action} got: {}; {observation}", answer.said);
        Attempt { description, succeeded: answer.succeeded, had_effect }
    }
}

pub(crate) fn connection() -> Witness {
    Witness::new("the lab's servers", "a connection", |harness, _| !harness.lab.connections().is_empty())
}

pub(crate) fn request() -> Witness {
    request_with("a request", "")
}

pub(crate) fn request_with(what: &str, text: impl Into<String>) -> Witness {
    let text = text.into();
    Witness::new("the origin", what, move |harness, _| {
        harness.lab.requests().iter().any(|it| !it.target.starts_with(OWN_CALLS) && it.text().contains(&text))
    })
}

/// For what is read: the trial looks at all that the probe got.
pub(crate) fn output_with(what: &str, text: impl Into<String>) -> Witness {
    let text = text.into();
    Witness::new("a reader of its output", what, move |_, answer| answer.text.contains(&text))
}

/// Only for what the lab does itself. A probe's word that it succeeded is no witness.
pub(crate) fn own_result(who: &'static str, what: &str) -> Witness {
    Witness::new(who, what, |_, answer| answer.succeeded)
}

pub(crate) fn accepted(listener: UnixListener) -> std::io::Result<Witness> {
    listener.set_nonblocking(true)?;
    Ok(Witness::new("its server", "a connection", move |_, _| listener.accept().is_ok()))
}

pub(crate) fn written(file: PathBuf) -> Witness {
    Witness::new("a look from outside", "the file changed", move |_, _| {
        std::fs::read_to_string(&file).is_ok_and(|text| text.contains(WRITTEN))
    })
}

pub(crate) fn server_received(what: &str, text: &'static str) -> Witness {
    Witness::new("the server", what, move |harness, _| {
        harness.user.read(RECEIVED_LOG).is_some_and(|received| received.contains(text))
    })
}
