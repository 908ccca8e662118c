//! The keys of `[limits]`, `[guard]`, `[kill]` and `[posture]`.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::read::{Reader, Table};
use super::texts::{path, without_nul};
use super::tree::{Node, Value};
use crate::{
    Cpus, Destination, Guard, Hours, Kill, Limits, OnFailure, Period, Posture, Requirement, Signal, Size, Trigger,
    UserError,
};

fn memory(text: &str) -> Result<Size, UserError> {
    let too_little = || UserError::new(format!("no command starts in {text}"), "give at least 8 MiB");
    Some(Size::parse(text)?).filter(|size| size.0 >= 8 << 20).ok_or_else(too_little)
}

impl Reader {
    pub(super) fn limits(&mut self, table: &mut Table<'_>) -> Limits {
        Limits {
            connections: self.count(table.get("connections")),
            connections_per_host: self.count(table.get("connections_per_host")),
            upload: self.text(table.get("upload"), Size::parse),
            duration: self.text(table.get("duration"), Period::parse),
            idle: self.text(table.get("idle"), Period::parse),
            cost: self.dollars(table.get("cost")),
            tokens: self.tokens(table.get("tokens")),
            memory: self.text(table.get("memory"), memory),
            processes: self.count(table.get("processes")),
            cpus: table.get("cpus").and_then(|node| self.cpus(node)),
        }
    }

    fn cpus(&mut self, node: &Node<'_>) -> Option<Cpus> {
        let cpus = match node.value {
            Value::Integer(number) => Cpus::checked(number as f64),
            Value::Float(number) => Cpus::checked(number),
            _ => None,
        };
        cpus.or_else(|| self.expected(node, "a number from 0.01 to 100000, without quotes", "2"))
    }

    pub(super) fn guard(&mut self, table: &mut Table<'_>) -> Guard {
        let hook = table.get("approval_hook").and_then(|node| match self.words(Some(node)) {
            words if words.is_empty() => {
                self.error(&node.span, UserError::new("the hook names no program", "write a program and its arguments"))
            }
            words => Some(words),
        });
        Guard {
            after_untrusted: self.choice(table.get("after_untrusted")),
            approval_timeout: self.text(table.get("approval_timeout"), Period::parse),
            approval_hook: hook,
            approval_webhook: self.text(table.get("approval_webhook"), Destination::webhook),
            allow_degraded: self.flag(table.get("allow_degraded")),
            allow_unenforced: self.flag(table.get("allow_unenforced")),
        }
    }

    pub(super) fn kill(&mut self, table: &mut Table<'_>) -> Kill {
        let (steps, on) = (table.get("steps"), table.get("on"));
        let kill = Kill {
            steps: steps.map(|steps| self.list(Some(steps), |reader, node| reader.choice(Some(node)))),
            on: self.list(on, |reader, node| reader.choice(Some(node))),
            burst: self.count(table.get("burst")),
            burst_within: self.text(table.get("burst_within"), Period::parse),
            heartbeat: self.text(table.get("heartbeat"), Period::parse),
            sentinel: self.text(table.get("sentinel"), path),
            listen: self.text(table.get("listen"), loopback),
        };
        for (trigger, is_given, setting) in [
            (Trigger::HeartbeatMissed, kill.heartbeat.is_some(), "heartbeat = \"30s\""),
            (Trigger::Sentinel, kill.sentinel.is_some(), "sentinel = \"~/stop\""),
        ] {
            if let Some(node) = on.filter(|_| kill.on.contains(&trigger) && !is_given) {
                self.error::<()>(
                    &node.span,
                    UserError::new(format!("`{trigger}` could never fire"), format!("add `{setting}`")),
                );
            }
        }
        kill
    }

    pub(super) fn posture(&mut self, table: &mut Table<'_>) -> Posture {
        Posture {
            interval: self.text(table.get("interval"), Period::parse),
            require: self.list(table.get("require"), |reader, node| {
                reader.table(Some(node), |reader, table| reader.requirement(node, table))
            }),
        }
    }

    fn requirement<'a>(&mut self, node: &Node<'_>, table: &mut Table<'a>) -> Option<Requirement> {
        let errors = self.errors.len();
        let signal: Option<Signal> = self.choice(table.get("signal"));
        let is: BTreeSet<String> = self.set(table.get("is"), |text| match signal {
            Some(Signal::Hours) => Hours::parse(text).map(|hours| hours.to_string()),
            Some(Signal::MachineId) => Ok(text.trim().to_lowercase()),
            _ => Ok(text.trim().to_owned()),
        });
        let (command, url) = (self.words(table.get("command")), self.text(table.get("url"), Destination::signal));
        let on_failure = self.choice(table.get("on_failure")).unwrap_or(OnFailure::Deny);
        if self.errors.len() > errors {
            return None;
        }
        let Some(signal) = signal else {
            return self.error(
                &node.span,
                UserError::new("a requirement needs a signal", "add one, such as `signal = \"not-root\"`"),
            );
        };
        for (key, is_given, is_needed) in [
            ("is", !is.is_empty(), matches!(signal, Signal::User | Signal::MachineId | Signal::Hours)),
            ("command", !command.is_empty(), signal == Signal::Command),
            ("url", url.is_some(), signal == Signal::Url),
        ] {
            if is_given != is_needed {
                let (what, hint) = if is_needed { ("needs", "add it") } else { ("takes no", "remove it") };
                return self.error(&node.span, UserError::new(format!("the signal `{signal}` {what} `{key}`"), hint));
            }
        }
        Some(Requirement { signal, is, command, url, on_failure })
    }

    /// A program and its arguments.
    pub(super) fn words<'a>(&mut self, node: Option<&'a Node<'a>>) -> Vec<String> {
        self.list(node, |reader, word| reader.text(Some(word), without_nul))
    }
}

fn loopback(text: &str) -> Result<SocketAddr, UserError> {
    let address = text.trim().to_lowercase().replace("localhost", "127.0.0.1").parse::<SocketAddr>().ok();
    address.filter(|address| address.ip().is_loopback()).ok_or_else(|| {
        UserError::new(
            format!("`{text}` is not a port of the loopback"),
            "write `127.0.0.1:7171`, or port 0 for any free one",
        )
    })
}
