//! The rules cut all hosts, addresses, ports, methods and paths into a finite number of kinds,
//! within which every decision is the same. So asking the judge about one of each kind is exact.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::Difference;
use super::names::kinds_of_name;
use crate::floor::{self, AddressClass, Floor};
use crate::path::{escaped, kinds_of_path};
use crate::rule::GRAPHQL_QUERY;
use crate::{Decision, Entry, Host, HostPattern, List, Need, Origin, Policy, Port, Question, Request, Verdict};

/// Past this many questions, the rest counts as wider.
const MAX_QUESTIONS: usize = 5_000_000;

/// A rule without its host, with the number of the index that holds it.
type RuleKey<'a> = (usize, List, Origin, bool, Port, &'a BTreeSet<&'static str>, Option<&'a crate::path::PathPattern>);

/// One of the two ways round for one kind of host, without the host.
#[derive(Clone)]
struct Finding {
    is_wider: bool,
    resolved: Option<IpAddr>,
    port: u16,
    request: Option<(&'static str, String)>,
    detail: String,
}

struct Comparison<'a> {
    sides: [&'a Policy; 2],
    floor: Floor,
    questions: usize,
}

pub(super) fn compare(old: &Policy, new: &Policy, difference: &mut Difference) {
    let mut comparison = Comparison { sides: [old, new], floor: Floor::default(), questions: 0 };
    let patterns: BTreeSet<&HostPattern> = comparison.entries().map(|entry| &entry.rule.host).collect();
    let addresses = addresses(&patterns);
    let Some(names) = kinds_of_name(&patterns) else {
        return difference.note(true, "network", "*", "its wildcards are too tangled to compare");
    };

    // What a name can resolve to, one address for each way in which that matters.
    let mut kinds = HashSet::new();
    let is_relevant = |(_, list, _, opens, ..): &RuleKey<'_>, space| {
        *list == List::Deny || (space == AddressClass::Private && (*opens || *list == List::AllowPrivate))
    };
    let answers = Vec::from_iter(addresses.iter().filter_map(|&address| {
        let (space, mut keys) = (comparison.floor.space(address), comparison.keys(&Host::Address(address)));
        keys.retain(|key| is_relevant(key, space));
        ((space == AddressClass::Private || !keys.is_empty()) && kinds.insert((space, keys.clone())))
            .then_some((address, keys))
    }));

    let mut by_kind: HashMap<_, Vec<Finding>> = HashMap::new();
    for host in names.into_iter().map(Host::Name).chain(addresses.iter().copied().map(Host::Address)) {
        let space = if let Host::Address(address) = host {
            Some(comparison.floor.space(address))
        } else {
            host.is_loopback().then_some(AddressClass::Private)
        };
        let keys = comparison.keys(&host);
        let findings = by_kind.entry((space, keys.clone())).or_insert_with(|| {
            let known = (host.is_loopback() && matches!(host, Host::Name(_))).then(|| Ipv4Addr::LOCALHOST.into());
            let mut findings = comparison.probe(&host, known, &keys);
            findings.iter_mut().for_each(|finding| finding.resolved = None);
            for (address, more) in answers.iter().filter(|_| space.is_none()) {
                let found = comparison.probe(&host, Some(*address), &[&keys[..], more].concat());
                // What shows for the name alone need not be said again for each address.
                let is_new =
                    |new: &Finding| !findings.iter().any(|old| old.is_wider == new.is_wider && old.resolved.is_none());
                findings.extend(Vec::from_iter(found.into_iter().filter(is_new)));
            }
            findings
        });
        for Finding { is_wider, resolved, port, request, detail } in findings.iter() {
            let flag = resolved.map(|address| format!("--resolved {address} ")).unwrap_or_default();
            let request = request.clone().map(|(method, path)| (method.to_owned(), path));
            let example = Need { host: host.clone(), port: *port, request, address: *resolved };
            difference.note(*is_wider, "network", format!("{flag}{example}"), detail);
        }
    }
}

impl<'a> Comparison<'a> {
    fn entries(&self) -> impl Iterator<Item = &'a Entry> + use<'a> {
        self.sides.into_iter().flat_map(Policy::indexes).flat_map(|index| &index.entries)
    }

    fn keys(&self, host: &Host) -> Vec<RuleKey<'a>> {
        let indexes = self.sides.into_iter().flat_map(Policy::indexes).enumerate();
        let key = |number, entry: &'a Entry| {
            (
                number,
                entry.list,
                entry.origin,
                entry.rule.host.names_private_space(),
                entry.rule.port,
                &*entry.rule.methods,
                entry.rule.path.as_ref(),
            )
        };
        let keys: BTreeSet<_> = indexes
            .flat_map(|(number, index)| index.about(host).into_iter().map(move |entry| key(number, entry)))
            .collect();
        keys.into_iter().collect()
    }

    fn decide(&mut self, question: &Question<'_>) -> [Decision<'a>; 2] {
        self.questions += 1;
        self.sides.map(|policy| policy.judge_name_then_address(question, &self.floor))
    }

    /// Asks about every kind of port, method and path that `keys` tell apart.
    fn probe(&mut self, host: &Host, resolved: Option<IpAddr>, keys: &[RuleKey<'a>]) -> Vec<Finding> {
        let mut ports = vec![443, 80];
        ports.extend(BTreeSet::from_iter(keys.iter().filter_map(|key| match key.4 {
            Port::One(port) if port != 80 && port != 443 => Some(port),
            _ => None,
        })));
        ports.extend((8080..=u16::MAX).chain(1..8080).find(|port| !ports.contains(port)));
        let patterns = Vec::from_iter(BTreeSet::from_iter(keys.iter().filter_map(|key| key.6)));
        let mut methods = BTreeSet::from_iter(keys.iter().flat_map(|key| key.5).copied());
        methods.extend(methods.contains(GRAPHQL_QUERY).then_some("POST"));
        let other = ["GET", "POST", "PUT", "DELETE", "OTHER"].into_iter().find(|method| !methods.contains(method));
        let methods = Vec::from_iter(other.into_iter().chain(methods));
        let paths = kinds_of_path(&patterns).map(|kinds| Vec::from_iter(kinds.iter().map(|(path, _)| escaped(path))));

        let mut findings: Vec<Finding> = Vec::new();
        // One example is enough for each pair of rules that decide differently.
        let mut reported = HashSet::new();
        for port in ports {
            let question = Question { host, port, resolved, request: None };
            let connection = self.decide(&question);
            let mut note = |decisions: [Decision<'_>; 2], request, change: Option<(bool, String)>| {
                let rules = decisions.map(|decision| decision.entry.map(std::ptr::from_ref));
                let fresh = change
                    .filter(|change| reported.insert((rules.map(|rule| rule.map(|rule| rule.addr())), change.clone())));
                findings.extend(fresh.map(|(is_wider, detail)| Finding { is_wider, resolved, port, request, detail }));
            };
            if connection.iter().all(|decision| !decision.inspect) {
                note(connection, None, change(connection));
                continue;
            }
            let Some(paths) = paths.as_ref().filter(|_| self.questions < MAX_QUESTIONS) else {
                note(connection, None, Some((true, "its rules are too tangled to compare".into())));
                continue;
            };
            let mut directions = HashSet::new();
            for (path, &method) in paths.iter().flat_map(|path| methods.iter().map(move |method| (path, method))) {
                let decisions =
                    self.decide(&Question { request: Some(&Request::new(method, path, port != 80)), ..question });
                let changed = change(decisions);
                directions.extend(changed.as_ref().map(|(is_wider, _)| *is_wider));
                note(decisions, Some((method, path.clone())), changed);
            }
            let [was_open, is_open] =
                connection.map(|decision| if decision.inspect { Verdict::Deny } else { decision.verdict });
            if was_open != is_open && !directions.contains(&(is_open < was_open)) {
                let detail = if is_open < was_open {
                    "no longer inspected, so any protocol passes"
                } else {
                    "inspected, so only HTTP passes"
                };
                note(connection, None, Some((is_open < was_open, detail.into())));
            }
        }
        findings
    }
}

/// Whether the second is the wider, and how they differ.
fn change([old, new]: [Decision<'_>; 2]) -> Option<(bool, String)> {
    if old.verdict != new.verdict {
        return Some((new.verdict < old.verdict, format!("{}, was {}", new.verdict, old.verdict)));
    }
    (old.origin != new.origin && new.verdict != Verdict::Deny)
        .then(|| (new.origin < old.origin, format!("its content is {}, was {}", new.origin, old.origin)))
}

/// The first address of each stretch between the borders of the rules' blocks and the floor's. Of
/// the stretches that only the floor sets apart, one public and one private are enough.
fn addresses(patterns: &BTreeSet<&HostPattern>) -> Vec<IpAddr> {
    let blocks = Vec::from_iter(
        patterns.iter().filter_map(|pattern| if let HostPattern::Block(block) = pattern { Some(*block) } else { None }),
    );
    let after = |block: &IpNet| match block.broadcast() {
        IpAddr::V4(last) => last.to_bits().checked_add(1).map(|bits| Ipv4Addr::from_bits(bits).into()),
        IpAddr::V6(last) => last.to_bits().checked_add(1).map(|bits| Ipv6Addr::from_bits(bits).into()),
    };
    let borders: BTreeSet<IpAddr> = blocks
        .iter()
        .copied()
        .chain(floor::borders())
        .flat_map(|block| [Some(block.network()), after(&block)])
        .flatten()
        .collect();
    let (floor, mut seen) = (Floor::default(), HashSet::new());
    let lengths: BTreeSet<u8> = blocks.iter().map(IpNet::prefix_len).collect();
    let innermost = |address: IpAddr| {
        let mut around =
            lengths.iter().rev().filter_map(|&length| IpNet::new(address, length).ok()).map(|block| block.trunc());
        around.find(|block| patterns.contains(&HostPattern::Block(*block)))
    };
    let is_new = |address: &IpAddr| {
        let space = floor.space(*address);
        space != AddressClass::Forbidden
            && seen.insert((space, innermost(*address), innermost(floor::carried(*address))))
    };
    borders.into_iter().filter(is_new).collect()
}
