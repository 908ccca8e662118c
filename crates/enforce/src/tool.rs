//! What the tool guard needs of a run. All guards of a run and of its child runs share it, so a new
//! connection to a server resets no count.

use std::time::Instant;

use policy::{OnFound, Rate, Reason, Signal, Trigger, Verdict};
use record::Event;
use sandbox::lock;

use crate::enforcer::Enforcer;
use crate::refusal::Refusal;
use crate::run_log::action_of;

impl Enforcer {
    /// Whether there is room for one call for each of `rates`. If not, the error is the rate that is used up.
    pub fn within_rates(&self, rates: &[&Rate], and_count: bool) -> Result<(), Rate> {
        let (mut calls, now) = (lock(&self.shared.tool_calls), Instant::now());
        for &rate in rates {
            let made = calls.entry(rate.clone()).or_default();
            while made.pop_front_if(|at| now.duration_since(*at) >= rate.per.0).is_some() {}
            if made.len() + rates.iter().filter(|other| **other == rate).count() > rate.max as usize {
                return Err(rate.clone());
            }
        }
        for &rate in rates.iter().filter(|_| and_count) {
            calls.entry(rate.clone()).or_default().push_back(now);
        }
        Ok(())
    }

    /// Whether a signal that `[posture]` requires passed when it was last read. Any other does not.
    pub fn posture_passes(&self, signal: Signal) -> bool {
        let posture = lock(&self.shared.posture);
        let mut outcomes = posture.iter().filter(|(of, _)| *of == signal).map(|(_, passed)| *passed).peekable();
        outcomes.peek().is_some() && outcomes.all(|passed| passed)
    }

    pub fn set_posture(&self, passed: Vec<(Signal, bool)>) {
        *lock(&self.shared.posture) = passed;
    }

    /// The host or server from which the run first received untrusted content.
    pub fn untrusted_source(&self) -> Option<&str> {
        self.shared.untrusted_from.get().map(String::as_str)
    }

    /// Call it before the client gets what an untrusted server said.
    pub fn note_server_content(&self, server: &str, of: u64) {
        if self.untrusted_source().is_none() && self.shared.untrusted_from.set(format!("the server {server}")).is_ok() {
            self.log.note(&Event::Untrusted { of, host: format!("mcp:{server}") });
        }
    }

    pub fn count_tool_refusal(&self, target: &str, reason: Reason, detail: Option<&str>) {
        let refusal = Refusal::new(target.into(), reason, detail.map(Into::into));
        self.log.count_refusal(&refusal, true);
        // What a closed door refuses says nothing about the run.
        if self.blanket_refusal(&self.generation()).is_none() {
            self.count_towards_burst();
        }
    }

    /// Records a message or a client that was turned away unread.
    pub fn refuse_message(&self, server: &str, reason: Reason, detail: &str) {
        let detail = &self.generation().scanner().masked(detail).into_owned();
        self.log.note(&Event::MessageRefused {
            server: server.into(),
            verdict: Verdict::Deny,
            reason,
            detail: detail.into(),
        });
        self.count_tool_refusal(&format!("a message to {server}"), reason, Some(detail));
    }

    pub fn note_tool_finding(&self, server: &str, of: u64, detector: &str, place: &str, on_found: OnFound) {
        let action = action_of(on_found);
        self.log.note(&Event::Finding {
            of,
            detector: detector.into(),
            place: place.into(),
            action: action.into(),
            to: None,
            caller: Default::default(),
        });
        if on_found != OnFound::Deny {
            self.log.count_finding(detector, format!("or from the server {server}"), action);
        }
        self.raise(Trigger::SecretFound, &format!("{detector} in {place}, at the server {server}"));
    }
}
