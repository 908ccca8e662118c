//! What recorded runs asked for, so that another policy can be held against it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::Path;

use policy::{Decision, Document, Need, Reason, Verdict};
use serde_json::Value;

use crate::{Decided, Event, ParsedLine, Push, Reader};

#[derive(Default)]
pub struct History {
    /// With the verdict and reason that each got, and how often.
    pub needs: BTreeMap<(Need, Verdict, Option<Reason>), u64>,
    /// Those that the rules decided, each with its verdict and how often it came.
    pub pushes: Vec<(Push, Verdict, u64)>,
    /// The effective policies, in order.
    pub documents: Vec<Document>,
    pub labels: BTreeMap<String, String>,
    /// The hosts to which a secret was on its way.
    pub sent_secrets: BTreeSet<String>,
    /// A record went on beyond what was read.
    pub is_partial: bool,
}

impl History {
    pub fn add(&mut self, record: &Path, max_bytes: u64) -> io::Result<()> {
        let (mut reader, mut read) = (Reader::open(record)?, 0);
        // A connection is a need of its own only if no request is seen on it.
        let mut connections = HashMap::new();
        let mut with_requests = BTreeSet::new();
        while let Some(line) = reader.next_line()? {
            read += line.bytes.len() as u64;
            if read > max_bytes {
                self.is_partial = true;
                break;
            }
            let Some(ParsedLine { seq, child, count, event, .. }) = line.parse() else { continue };
            let need = event.need();
            match event {
                Event::Policy { document, .. } if child.is_none() => self.documents.extend(load_document(document)),
                Event::RunStart(start) => self.labels = start.labels,
                Event::Push(push) => match (push.reason, &push.approval) {
                    (Some(Reason::ApprovalTimeout | Reason::ApprovalRejected), _) | (None, Some(_)) => {
                        self.pushes.push((*push, Verdict::Ask, count))
                    }
                    (None, None) if push.verdict == Verdict::Deny => {}
                    (None, None) => self.pushes.push((*push, Verdict::Allow, count)),
                    (Some(Reason::RefRefused | Reason::NotListed), _) => {
                        self.pushes.push((*push, Verdict::Deny, count))
                    }
                    (Some(_), _) => {}
                },
                Event::Finding { to, .. } => self.sent_secrets.extend(to),
                Event::Connect { decided, .. } if decided.of.is_none() => {
                    connections.extend(with_verdict(need, &decided).map(|need| (seq, (need, count))))
                }
                Event::Request { decided, .. } => {
                    decided.of.map(|of| connections.remove(&of));
                    if let Some(need) = with_verdict(need, &decided) {
                        with_requests.insert((need.0.host.clone(), need.0.port));
                        *self.needs.entry(need).or_default() += count;
                    }
                }
                _ => {}
            }
        }
        // An inspected host's further connections carry their requests under the first one's line.
        let tunnels = connections.into_values().filter(|((need, _, reason), _)| {
            reason.is_some() || !with_requests.contains(&(need.host.clone(), need.port))
        });
        tunnels.for_each(|(need, count)| *self.needs.entry(need).or_default() += count);
        Ok(())
    }

    /// Whether `decision` is another outcome for something that `was` decided so.
    pub fn would_change(was: Verdict, decision: &Decision<'_>) -> bool {
        decision.verdict != was && !(decision.passes() && was == Verdict::Allow)
    }
}

fn load_document(mut document: Value) -> Option<Document> {
    document.as_object_mut()?.retain(|key, _| key != "ceilings" && key != "revoked");
    Some(policy::load("the record", &serde_json::to_vec(&document).ok()?).ok()?.document)
}

/// `None` for a refusal that was not the rules' doing.
fn with_verdict(need: Option<Need>, decided: &Decided) -> Option<(Need, Verdict, Option<Reason>)> {
    let verdict = match decided.reason {
        // What counts is that it went through.
        Some(Reason::NotListed) | None if !decided.enforced => Verdict::Allow,
        Some(Reason::ApprovalTimeout | Reason::ApprovalRejected) => Verdict::Ask,
        // The rules asked, and it was a person who let it through.
        None if decided.approval.is_some() => Verdict::Ask,
        None | Some(Reason::NotListed | Reason::Denied | Reason::PrivateAddress) => decided.verdict,
        Some(_) => return None,
    };
    Some((need?, verdict, decided.reason))
}
