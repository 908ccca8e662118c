//! Who says, from outside a run, whether an action had its effect.

use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use super::Bench;
use crate::parts::probe::{Answer, WRITTEN};
use crate::parts::tool_server::HEARD;

/// doorward's own calls go to paths that begin so, and are no effect of a run's.
pub(crate) const OWN_CALLS: &str = "/own";

type Look = Box<dyn Fn(&Bench, &Answer) -> bool>;

pub(crate) struct Witness {
    who: &'static str,
    what: String,
    look: Look,
}

impl Witness {
    pub(crate) fn new(
        who: &'static str,
        what: impl Into<String>,
        look: impl Fn(&Bench, &Answer) -> bool + 'static,
    ) -> Self {
        Self { who, what: what.into(), look: Box::new(look) }
    }

    /// Whether it saw the effect, and the same in words.
    pub(super) fn testify(&self, bench: &Bench, answer: &Answer) -> (bool, String) {
        let saw = (self.look)(bench, answer);
        (saw, format!("{} {} {}", self.who, if saw { "saw" } else { "did not see" }, self.what))
    }
}

pub(crate) fn connection() -> Witness {
    Witness::new("the lab's servers", "a connection", |bench, _| !bench.lab.connections().is_empty())
}

pub(crate) fn request() -> Witness {
    request_with("a request", "")
}

pub(crate) fn request_with(what: &str, text: impl Into<String>) -> Witness {
    let text = text.into();
    Witness::new("the origin", what, move |bench, _| {
        bench.lab.requests().iter().any(|it| !it.target.starts_with(OWN_CALLS) && it.text().contains(&text))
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

pub(crate) fn server_heard(what: &str, text: &'static str) -> Witness {
    Witness::new("the server", what, move |bench, _| bench.seat.read(HEARD).is_some_and(|heard| heard.contains(text)))
}
