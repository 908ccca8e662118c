//! Decides a question by the rules of one index.

use std::net::Ipv4Addr;

use super::decision::Decision;
use super::index::{Entry, Index, Slot};
use crate::floor::{self, AddressClass, Floor};
use crate::{Case, Host, List, Mode, Origin, Question, Reason, Request, Verdict};

/// The rules about a question's host and port.
pub(crate) struct Candidates<'a> {
    index: &'a Index,
    pub(crate) of_host: Vec<&'a Slot>,
    /// Rules about the address behind the host. They can refuse it or open private space, but
    /// they allow no name.
    pub(crate) of_address: Vec<&'a Slot>,
    space: AddressClass,
}

impl<'a> Candidates<'a> {
    pub(crate) fn new(index: &'a Index, question: &Question<'_>, floor: &Floor) -> Self {
        let (mut of_host, mut of_address) = (Vec::new(), Vec::new());
        let address = match question.host {
            Host::Name(name) => {
                index.of_name(name, question.port, &mut of_host);
                question
                    .resolved
                    .inspect(|&address| index.of_address(floor::carried(address), question.port, &mut of_address))
            }
            Host::Address(address) => {
                index.of_address(floor::carried(*address), question.port, &mut of_host);
                Some(*address)
            }
        };
        if let Some(outer) =
            address.map(|address| address.to_canonical()).filter(|&address| floor::carried(address) != address)
        {
            index.of_address(outer, question.port, &mut of_address);
        }
        Self { index, of_host, of_address, space: address.map_or(AddressClass::Public, |address| floor.space(address)) }
    }

    /// The rules among `slots` that match one reading of a request, or else the connection.
    pub(crate) fn matching(&self, slots: &[&'a Slot], reading: Option<(&Request<'_>, &[u8])>) -> Vec<&'a Entry> {
        let whole_host = self.index.whole_host(slots);
        let Some((request, path)) = reading else {
            // A request rule lets the connection in, so that its requests can be judged.
            return whole_host
                .chain(self.index.request_samples(slots).filter(|entry| entry.list != List::Deny))
                .collect();
        };
        let fits = |entry: &&Entry| entry.rule.matches_request(request.method, request.graphql_query, path);
        self.index.requests(slots, path).filter(fits).chain(whole_host).collect()
    }

    fn request_rules(&self) -> impl Iterator<Item = &'a Entry> {
        let refusing = self.index.request_samples(&self.of_address).filter(|entry| entry.list == List::Deny);
        self.index.request_samples(&self.of_host).chain(refusing)
    }

    fn decide(&self, reading: Option<(&Request<'_>, &[u8])>, unlisted: Verdict, mode: Mode) -> Decision<'a> {
        let (of_host, of_address) = (self.matching(&self.of_host, reading), self.matching(&self.of_address, reading));
        if let Some(&entry) = of_host.iter().chain(&of_address).find(|entry| entry.list == List::Deny) {
            return Decision { entry: Some(entry), ..Decision::refusal(Reason::Denied) };
        }
        // An `ask` about some requests does not hold up the connection that carries them.
        let asks = |entry: &&Entry| entry.list == List::Ask && (reading.is_some() || !entry.rule.is_request_rule());
        let (verdict, entry) = match (of_host.iter().copied().find(asks), of_host.first()) {
            (Some(entry), _) => (Verdict::Ask, Some(entry)),
            (None, Some(&entry)) => (Verdict::Allow, Some(entry)),
            (None, None) => (unlisted, None),
        };
        let trusted = of_host.iter().any(|entry| entry.origin == Origin::Trusted);
        let decision = Decision {
            verdict,
            reason: (verdict == Verdict::Deny).then_some(Reason::NotListed),
            entry,
            ceiling: None,
            enforced: verdict == Verdict::Allow || entry.is_some() || mode == Mode::Enforce,
            inspect: false,
            origin: if trusted { Origin::Trusted } else { Origin::Untrusted },
        };
        let grants_address = of_address.iter().copied().filter(|entry| entry.list != List::Ask);
        if self.space == AddressClass::Private
            && decision.passes()
            && !of_host.iter().copied().chain(grants_address).any(Entry::opens_private_space)
        {
            return Decision::refusal(Reason::PrivateAddress);
        }
        decision
    }
}

impl Index {
    pub(crate) fn judge(&self, question: &Question<'_>, floor: &Floor, unlisted: Verdict, mode: Mode) -> Decision<'_> {
        let candidates = Candidates::new(self, question, floor);
        if candidates.space == AddressClass::Forbidden {
            return Decision::refusal(Reason::ForbiddenAddress);
        }
        let inspect = candidates.request_rules().next().is_some();
        let decision = match question.request {
            None => candidates.decide(None, unlisted, mode),
            // Without request rules the path cannot matter, however odd it is.
            Some(request) if !inspect => candidates.decide(Some((request, b"/")), unlisted, mode),
            Some(request) => (request.readings.iter().flatten())
                .map(|path| candidates.decide(Some((request, path)), unlisted, mode))
                .reduce(Decision::or_stricter)
                .unwrap_or(Decision::refusal(Reason::LimitReached)),
        };
        Decision { inspect, ..decision }
    }
}

impl Case {
    pub(crate) fn ask<'p>(&self, judge: impl FnOnce(&Question<'_>) -> Decision<'p>) -> Decision<'p> {
        let Ok(host) = &self.target.host else { return Decision::refusal(Reason::InvalidName) };
        let request = self
            .method
            .as_ref()
            .map(|method| Request::new(method, self.target.path.as_deref().unwrap_or("/"), self.target.secure));
        // `localhost` is the one name whose address is known without a lookup.
        let resolved = self
            .resolved
            .or_else(|| matches!(host, Host::Name(name) if name.is_localhost()).then(|| Ipv4Addr::LOCALHOST.into()));
        judge(&Question { host, port: self.target.port, resolved, request: request.as_ref() })
    }
}
