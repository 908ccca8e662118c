//! Decides a run's lookup of SRV or TXT records, which only the machine's resolver can answer.

use policy::{Decision, Floor, Host, Name, Question, Verdict};
use record::Event;

use crate::enforcer::Enforcer;
use crate::generation::Generation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LookupKind {
    Srv,
    Txt,
}

impl LookupKind {
    /// With its number in DNS.
    fn word(self) -> (&'static str, u16) {
        match self {
            Self::Srv => ("SRV", 33),
            Self::Txt => ("TXT", 16),
        }
    }
}

/// The host that `_service._tcp.HOST` or `_dmarc.HOST` is about. Only so short a label is set aside, since it leaves
/// with the lookup.
pub fn owner_of(name: &Name) -> Name {
    let service = name.as_str().split_once('.').filter(|(label, _)| label.starts_with('_') && label.len() <= 16);
    let host = service.map(|(_, rest)| {
        ["_tcp.", "_udp.", "_tls."].iter().find_map(|protocol| rest.strip_prefix(protocol)).unwrap_or(rest)
    });
    host.and_then(|host| Name::parse(host).ok()).unwrap_or_else(|| name.clone())
}

impl Enforcer {
    /// The resolver's whole answer, if a connection to the name's owner would pass unasked on some port.
    pub async fn look_up(&self, name: &Name, kind: LookupKind) -> Option<std::io::Result<Vec<u8>>> {
        let (generation, owner, (word, number)) = (self.generation(), Host::Name(owner_of(name)), kind.word());
        let is_clean = !owner.is_loopback() && !generation.scanner().finds(name.as_str().as_bytes());
        let Some(origin) = self.best_decision(&generation, &owner).filter(|_| is_clean).map(|it| it.origin) else {
            // Programs ask for TXT records on the off chance, and go on without.
            if kind == LookupKind::Srv && is_clean && self.blanket_refusal(&generation).is_none() {
                self.log
                    .remember(&format!("the SRV records of {name} were not looked up, since {owner} is not allowed"));
            }
            return None;
        };
        self.usage.check_upload().ok()?;
        let recorded = match self.log.append(&Event::Lookup { host: name.to_string(), record_type: word.into() }) {
            Ok(recorded) => recorded,
            Err(error) => return Some(Err(error)),
        };
        self.note_activity();
        let answer = self.shared.resolver.query(name, number).await;
        // A TXT record is text that the host's owner wrote.
        if kind == LookupKind::Txt && answer.as_ref().is_ok_and(|answer| !answer.is_empty()) {
            self.note_content(origin, &owner, recorded.seq());
        }
        Some(answer)
    }

    /// Whether a rule allows it by name on some port. This decides nothing, and is not recorded.
    pub fn has_a_rule_on_some_port(&self, host: &Host) -> bool {
        self.generation().policy.ports_to_try(host).into_iter().any(|port| self.has_a_rule_for(host, port))
    }

    fn best_decision<'g>(&self, generation: &'g Generation, host: &Host) -> Option<Decision<'g>> {
        let judge =
            |port| self.judge(generation, &Question { host, port, resolved: None, request: None }, &Floor::default());
        let passing = generation.policy.ports_to_try(host).into_iter().map(judge).filter(Decision::passes);
        passing.min_by_key(|decision| (decision.verdict != Verdict::Allow, decision.origin))
    }
}
