//! `policy suggest` and `policy replay`: what recorded runs say about a policy.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Context;
use policy::{Document, Host, Layer, List, Need, Policy, Reason, Verdict};
use record::{Reader, Runs};
use serde_json::{Map, Value};
use settings::{Catalogue, Learning, Places};

use crate::check::Checked;
use crate::flags::PolicyFlags;
use crate::output::{inert, print, say, times};

/// What some runs asked for.
#[derive(Default)]
struct History {
    /// With the verdict and reason that each got, and how often.
    needs: BTreeMap<(Need, Verdict, Option<Reason>), u64>,
    /// The effective policies, in order.
    documents: Vec<Document>,
    labels: BTreeMap<String, String>,
}

impl History {
    fn read(runs: &[String], places: &Places) -> anyhow::Result<Self> {
        let mut history = Self::default();
        for wanted in runs {
            let record = Runs::new(&places.state).find(wanted)?.record();
            let mut reader = Reader::open(&record).with_context(|| format!("cannot read {}", record.display()))?;
            // A connection is a need of its own only if no request is seen on it.
            let mut connections = HashMap::new();
            let mut with_requests = BTreeSet::new();
            while let Some(line) = reader.next_line()? {
                let mut line = line.fields();
                // One line may stand for a flood of refusals.
                let count = line.get("count").and_then(Value::as_u64).unwrap_or(1);
                match line.get("kind").and_then(Value::as_str) {
                    Some("policy") if !line.contains_key("child") => history.documents.extend(document_of(&mut line)),
                    Some("run.start") => {
                        history.labels = line
                            .remove("labels")
                            .and_then(|labels| serde_json::from_value(labels).ok())
                            .unwrap_or_default()
                    }
                    Some("connect") if !line.contains_key("of") => connections
                        .extend(line.get("seq").and_then(Value::as_u64).zip(need_of(&line).map(|need| (need, count)))),
                    Some("request") => {
                        line.get("of").and_then(Value::as_u64).map(|of| connections.remove(&of));
                        if let Some(need) = need_of(&line) {
                            with_requests.insert((need.0.host.clone(), need.0.port));
                            *history.needs.entry(need).or_default() += count;
                        }
                    }
                    _ => {}
                }
            }
            // An inspected host's further connections carry their requests under the first one's line.
            let tunnels = connections.into_values().filter(|((need, _, reason), _)| {
                reason.is_some() || !with_requests.contains(&(need.host.clone(), need.port))
            });
            tunnels.for_each(|(need, count)| *history.needs.entry(need).or_default() += count);
        }
        Ok(history)
    }
}

fn document_of(line: &mut Map<String, Value>) -> Option<Document> {
    let document = line.get_mut("document")?.as_object_mut()?;
    document.retain(|key, _| key != "ceilings" && key != "revoked");
    Some(policy::load("the record", &serde_json::to_vec(document).ok()?).ok()?.document)
}

/// `None` for a refusal that was not the rules' doing.
fn need_of(line: &Map<String, Value>) -> Option<(Need, Verdict, Option<Reason>)> {
    fn field<T: serde::de::DeserializeOwned>(line: &Map<String, Value>, key: &str) -> Option<T> {
        T::deserialize(line.get(key)?).ok()
    }
    let reason: Option<Reason> = field(line, "reason");
    let verdict = match reason {
        // What counts is that it went through.
        Some(Reason::NotListed) | None if field(line, "enforced") == Some(false) => Verdict::Allow,
        Some(Reason::ApprovalTimeout) => Verdict::Ask,
        None | Some(Reason::NotListed | Reason::Denied | Reason::PrivateAddress) => field(line, "verdict")?,
        Some(_) => return None,
    };
    let (host, request) =
        (Host::parse(&field::<String>(line, "host")?).ok()?, field(line, "method").zip(field(line, "path")));
    Some((Need { host, port: field(line, "port")?, request, address: field(line, "address") }, verdict, reason))
}

pub(super) fn suggest(runs: &[String]) -> anyhow::Result<()> {
    let (places, floor) = (Places::find()?, warden::this_machines_floor()?);
    let history = History::read(runs, &places)?;
    let mut last = history.documents.last().cloned().unwrap_or_default();
    let (denied, needs): (Vec<_>, Vec<_>) = history
        .needs
        .keys()
        .partition(|(_, verdict, reason)| *reason == Some(Reason::Denied) || *verdict == Verdict::Ask);

    // An agent's bundle brings files and keys too, so it is offered only where it was in use.
    let in_use: BTreeMap<_, _> = history.documents.iter().flat_map(|document| document.bundles.clone()).collect();
    let mut beside = super::bundles_beside(&places, Learning::None);
    let shared = super::shared_bundles(&places).into_keys().chain(Catalogue::new(&places, Learning::None).names());
    let names: BTreeSet<String> =
        shared.filter(|name| settings::agent_bundle(name.as_ref()).is_none()).chain(in_use.keys().cloned()).collect();
    let alone = |name: String| {
        let layer =
            Layer { name: "".into(), document: Document { uses: [name.clone()].into(), ..Document::default() } };
        Some((
            name,
            Policy::compile(vec![layer], &Default::default(), |name| {
                in_use.get(name).cloned().map_or_else(|| beside(name), Ok)
            })
            .ok()?,
        ))
    };
    let bundles = Vec::from_iter(names.into_iter().filter_map(alone));
    let found = policy::suggest(needs.iter().map(|(need, ..)| need.clone()).collect(), &bundles, &floor);

    // All but the hosts stays as the last run had it.
    let gives_more_than_hosts = |name: &&String| {
        in_use[*name].grants.files != Default::default() || in_use[*name].grants.env != Default::default()
    };
    last.uses = found.uses.iter().chain(last.uses.iter().filter(gives_more_than_hosts)).cloned().collect();
    last.bundles =
        in_use.clone().into_iter().filter(|(name, _)| last.uses.contains(name) && beside(name).is_err()).collect();
    let network = &mut last.grants.network;
    (network.allow, network.allow_private) = (found.grants.network.allow, found.grants.network.allow_private);
    network.deny.retain(|deny| !needs.iter().any(|(need, ..)| need.is_named_by(&deny.as_grant(List::Deny))));
    (network.unlisted, last.mode) = (None, None);

    let mut lines = vec![
        format!("# What {} needed. Read it before you use it: nothing was applied.", inert(&runs.join(", "))),
        last.to_toml(),
    ];
    let rules: BTreeSet<_> = history
        .documents
        .iter()
        .flat_map(|document| document.grants.network.rules())
        .filter(|(list, _)| *list < List::Ask)
        .collect();
    let unused = rules.into_iter().filter(|(_, rule)| !needs.iter().any(|(need, ..)| need.is_named_by(rule)));
    lines.extend(unused.map(|(list, rule)| format!("# never used: {list} {rule}")));
    let is_unused = |name: &&String| {
        !bundles.iter().any(|(own, bundle)| {
            own == *name
                && bundle.rules().iter().any(|entry| needs.iter().any(|(need, ..)| need.is_named_by(&entry.rule)))
        })
    };
    lines.extend(in_use.keys().filter(is_unused).map(|name| format!("# never used: the hosts of the bundle {name}")));
    lines.extend(denied.iter().map(|(need, ..)| {
        format!("# left out, since an ask, a deny or a ceiling refused it: {}", inert(&need.to_string()))
    }));
    print(lines.join("\n").trim_end())
}

pub(super) fn replay(runs: &[String], flags: &PolicyFlags) -> anyhow::Result<()> {
    let history = History::read(runs, &Places::find()?)?;
    let policy = flags
        .effective_with(|sources| {
            sources.labels = history.labels.clone().into_iter().chain(sources.labels.clone()).collect()
        })?
        .policy;
    let (floor, mut changed) = (warden::this_machines_floor()?, 0);
    for ((need, was, _), count) in &history.needs {
        let (case, target) = (need.case(), inert(&need.to_string()));
        let decision = case.judge(&policy, &floor);
        if decision.verdict != *was && !(decision.passes() && *was == Verdict::Allow) {
            changed += count;
            print(format_args!(
                "{target}{}: was {was}, would be {}{}",
                times(*count),
                decision.verdict,
                Checked::new(&case, &decision, policy.digest()).words
            ))?;
        } else if decision.inspect && need.request.is_none() && *was == Verdict::Allow {
            say(format_args!("{target} would be inspected; its requests were not seen, so they cannot be judged"));
        }
    }
    print(format_args!("{changed} of {} decisions would change", history.needs.values().sum::<u64>()))
}
