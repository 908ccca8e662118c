//! Finds the rules about a host and port. The cost follows the labels of the name and the
//! segments of the path, not the number of rules.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;

use crate::rule::GRAPHQL_QUERY;
use crate::{Host, HostPattern, List, Name, Origin, Rule, Source, Wildcard, floor};

/// A rule in an effective policy.
#[derive(Clone, Debug)]
pub struct Entry {
    pub rule: Rule,
    pub list: List,
    pub source: Source,
    pub(crate) origin: Origin,
}

impl Entry {
    pub fn opens_private_space(&self) -> bool {
        self.list == List::AllowPrivate || self.rule.host.names_private_space()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Index {
    pub entries: Vec<Entry>,
    names: HashMap<Name, Ports>,
    below: HashMap<Name, Ports>,
    /// By their parents. Those under one parent are tried in turn.
    wildcards: HashMap<Name, BTreeMap<Arc<Wildcard>, Ports>>,
    blocks: HashMap<IpNet, Ports>,
    prefix_lengths: BTreeSet<u8>,
}

/// Sorted by port; `None` is every port.
type Ports = Vec<(Option<u16>, Slot)>;

/// The rules of one host pattern and port, as places in `entries`.
#[derive(Debug, Default)]
pub(crate) struct Slot {
    whole_host: Vec<usize>,
    /// Request rules, by the literal segments with which their paths begin.
    requests: BTreeMap<Vec<u8>, Vec<usize>>,
    /// One request rule of each kind, which is all that a connection needs to know.
    samples: Vec<usize>,
}

impl Index {
    pub(crate) fn new(entries: Vec<Entry>) -> Self {
        let mut index = Self::default();
        for (place, entry) in entries.iter().enumerate() {
            let ports = match &entry.rule.host {
                HostPattern::Name(name) => index.names.entry(name.clone()).or_default(),
                HostPattern::Below(name) => index.below.entry(name.clone()).or_default(),
                HostPattern::Wildcard(wildcard) => {
                    index.wildcards.entry(wildcard.parent.clone()).or_default().entry(wildcard.clone()).or_default()
                }
                HostPattern::Block(block) => {
                    index.prefix_lengths.insert(block.prefix_len());
                    index.blocks.entry(*block).or_default()
                }
            };
            for port in entry.rule.ports(entry.list).map_or(vec![None], |ports| ports.into_iter().map(Some).collect()) {
                let at = ports.binary_search_by_key(&port, |(port, _)| *port).unwrap_or_else(|at| {
                    ports.insert(at, (port, Slot::default()));
                    at
                });
                ports[at].1.add(place, &entries);
            }
        }
        Self { entries, ..index }
    }

    /// From the most specific to the least.
    pub(super) fn of_name<'a>(&'a self, name: &Name, port: u16, found: &mut Vec<&'a Slot>) {
        found.extend(self.ports_of_name(name).flat_map(|ports| on_port(ports, port)));
    }

    /// From the most specific to the least.
    pub(super) fn of_address<'a>(&'a self, address: IpAddr, port: u16, found: &mut Vec<&'a Slot>) {
        found.extend(self.ports_of_address(address).flat_map(|ports| on_port(ports, port)));
    }

    /// Every rule about `host`, on whatever port.
    pub(crate) fn about(&self, host: &Host) -> Vec<&Entry> {
        let ports: Vec<&Ports> = match host {
            Host::Name(name) => self.ports_of_name(name).collect(),
            Host::Address(address) => {
                self.ports_of_address(*address).chain(self.ports_of_address(floor::carried(*address))).collect()
            }
        };
        let slots = ports.into_iter().flatten().map(|(_, slot)| slot);
        slots
            .flat_map(|slot| slot.whole_host.iter().chain(slot.requests.values().flatten()))
            .map(|&place| &self.entries[place])
            .collect()
    }

    fn ports_of_name<'a>(&'a self, name: &Name) -> impl Iterator<Item = &'a Ports> {
        let under = move |parent| {
            let wildcards = self.wildcards.get(parent).into_iter().flatten();
            wildcards
                .filter(|(wildcard, _)| wildcard.matches(name))
                .map(|(_, ports)| ports)
                .chain(self.below.get(parent))
        };
        self.names.get(name).into_iter().chain(name.parents().flat_map(under))
    }

    fn ports_of_address(&self, address: IpAddr) -> impl Iterator<Item = &Ports> {
        let blocks = self.prefix_lengths.iter().rev().filter_map(move |&length| IpNet::new(address, length).ok());
        blocks.filter_map(|block| self.blocks.get(&block.trunc()))
    }

    pub(super) fn whole_host<'a>(&'a self, slots: &[&'a Slot]) -> impl Iterator<Item = &'a Entry> {
        slots.iter().flat_map(|slot| &slot.whole_host).map(|&place| &self.entries[place])
    }

    pub(super) fn request_samples<'a>(&'a self, slots: &[&'a Slot]) -> impl Iterator<Item = &'a Entry> {
        slots.iter().flat_map(|slot| &slot.samples).map(|&place| &self.entries[place])
    }

    /// The request rules that could match `path`.
    pub(crate) fn requests<'a>(&'a self, slots: &[&'a Slot], path: &[u8]) -> impl Iterator<Item = &'a Entry> {
        let folders =
            move || (0..=path.len()).rev().filter(|&end| end == 0 || path.get(end).is_none_or(|&byte| byte == b'/'));
        (slots.iter().filter(|slot| !slot.requests.is_empty()))
            .flat_map(move |slot| folders().filter_map(|end| slot.requests.get(&path[..end])))
            .flatten()
            .map(|&place| &self.entries[place])
    }
}

fn on_port(ports: &Ports, port: u16) -> impl Iterator<Item = &Slot> {
    let find = |port: Option<u16>| ports.binary_search_by_key(&port, |(port, _)| *port).ok().map(|at| &ports[at].1);
    find(Some(port)).into_iter().chain(find(None))
}

impl Slot {
    fn add(&mut self, place: usize, entries: &[Entry]) {
        let entry = &entries[place];
        if !entry.rule.is_request_rule() {
            return self.whole_host.push(place);
        }
        let kind = |entry: &Entry| -> (List, Origin, bool) {
            (entry.list, entry.origin, entry.rule.methods.contains(GRAPHQL_QUERY))
        };
        if !self.samples.iter().any(|&sample| kind(&entries[sample]) == kind(entry)) {
            self.samples.push(place);
        }
        let folder = entry.rule.path.as_ref().map(|path| path.folder()).unwrap_or_default();
        self.requests.entry(folder).or_default().push(place);
    }
}
