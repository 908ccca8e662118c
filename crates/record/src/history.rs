//! What recorded runs asked for, so that another policy can be held against it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::Path;

use crate::Reader;
use policy::{Decision, Document, Host, Need, Reason, Verdict};
use serde_json::{Map, Value};

#[derive(Default)]
pub struct History {
    /// With the verdict and reason that each got, and how often.
    pub needs: BTreeMap<(Need, Verdict, Option<Reason>), u64>,
    /// The effective policies, in order.
    pub documents: Vec<Document>,
    pub labels: BTreeMap<String, String>,
    /// A record went on beyond what was read.
    pub is_partial: bool,
}

impl History {
    pub fn add(&mut self, record: &Path, most_bytes: u64) -> io::Result<()> {
        let (mut reader, mut read) = (Reader::open(record)?, 0);
        // A connection is a need of its own only if no request is seen on it.
        let mut connections = HashMap::new();
        let mut with_requests = BTreeSet::new();
        while let Some(line) = reader.next_line()? {
            read += line.bytes.len() as u64;
            if read > most_bytes {
                self.is_partial = true;
                break;
            }
            let mut line = line.fields();
            // One line may stand for a flood of refusals.
            let count = line.get("count").and_then(Value::as_u64).unwrap_or(1);
            match line.get("kind").and_then(Value::as_str) {
                Some("policy") if !line.contains_key("child") => self.documents.extend(document_of(&mut line)),
                Some("run.start") => {
                    self.labels =
                        line.remove("labels").and_then(|labels| serde_json::from_value(labels).ok()).unwrap_or_default()
                }
                Some("connect") if !line.contains_key("of") => connections
                    .extend(line.get("seq").and_then(Value::as_u64).zip(need_of(&line).map(|need| (need, count)))),
                Some("request") => {
                    line.get("of").and_then(Value::as_u64).map(|of| connections.remove(&of));
                    if let Some(need) = need_of(&line) {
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

fn document_of(line: &mut Map<String, Value>) -> Option<Document> {
    let document = line.get_mut("document")?.as_object_mut()?;
    document.retain(|key, _| key != "ceilings" && key != "revoked");
    Some(policy::load("the record", &serde_json::to_vec(document).ok()?).ok()?.document)
}

/// `None` for a refusal that was not the rules' doing.
pub fn need_of(line: &Map<String, Value>) -> Option<(Need, Verdict, Option<Reason>)> {
    fn field<T: serde::de::DeserializeOwned>(line: &Map<String, Value>, key: &str) -> Option<T> {
        T::deserialize(line.get(key)?).ok()
    }
    let reason: Option<Reason> = field(line, "reason");
    let verdict = match reason {
        // What counts is that it went through.
        Some(Reason::NotListed) | None if field(line, "enforced") == Some(false) => Verdict::Allow,
        Some(Reason::ApprovalTimeout | Reason::ApprovalRejected) => Verdict::Ask,
        // The rules asked, and it was a person who let it through.
        None if line.contains_key("approval") => Verdict::Ask,
        None | Some(Reason::NotListed | Reason::Denied | Reason::PrivateAddress) => field(line, "verdict")?,
        Some(_) => return None,
    };
    let (host, request) =
        (Host::parse(&field::<String>(line, "host")?).ok()?, field(line, "method").zip(field(line, "path")));
    Some((Need { host, port: field(line, "port")?, request, address: field(line, "address") }, verdict, reason))
}
