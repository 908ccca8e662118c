//! The one judge. Every door, and `check`, asks it.

mod index;

use std::net::IpAddr;

pub(crate) use index::Index;
use index::Slot;

use crate::floor::{self, Floor, Space};
use crate::rule::GRAPHQL_QUERY;
use crate::{Host, Inspect, Lent, List, Mode, Origin, Policy, Reason, Rule, Source, Verdict, path};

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

#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    pub host: &'a Host,
    pub port: u16,
    /// What the name resolved to, once that is known.
    pub resolved: Option<IpAddr>,
    /// `None` asks about the connection.
    pub request: Option<&'a Request<'a>>,
}

#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub method: &'a str,
    /// It travels in TLS.
    pub(crate) secure: bool,
    /// Its body is known to hold only GraphQL queries.
    pub graphql_query: bool,
    /// `None` if the path reads in too many ways to judge.
    pub(crate) readings: Option<Vec<Vec<u8>>>,
}

impl<'a> Request<'a> {
    /// `path` is without the query.
    pub fn new(method: &'a str, path: &str, secure: bool) -> Self {
        let graphql_query = method == GRAPHQL_QUERY;
        let method = if graphql_query { "POST" } else { method };
        Self { method, secure, graphql_query, readings: path::readings(path.as_bytes()) }
    }

    /// Whether it can change something at its host.
    pub fn is_write(&self) -> bool {
        is_write(self.method) && !self.graphql_query
    }
}

pub(crate) fn is_write(method: &str) -> bool {
    !matches!(method, "GET" | "HEAD" | "OPTIONS" | GRAPHQL_QUERY)
}

#[derive(Clone, Copy, Debug)]
pub struct Decision<'a> {
    pub verdict: Verdict,
    /// Set for every `Deny`.
    pub reason: Option<Reason>,
    /// The rule that decided. `None` if `unlisted` or the floor did.
    pub entry: Option<&'a Entry>,
    /// The ceiling that decided, if one did.
    pub ceiling: Option<&'a str>,
    /// False where a dry run lets through what the verdict would stop.
    pub enforced: bool,
    /// Each request on the connection must be judged too.
    pub inspect: bool,
    /// Whether a trusted bundle vouches for what comes back.
    pub origin: Origin,
}

impl Decision<'_> {
    pub fn refusal(reason: Reason) -> Self {
        Self {
            verdict: Verdict::Deny,
            reason: Some(reason),
            entry: None,
            ceiling: None,
            enforced: true,
            inspect: false,
            origin: Origin::Untrusted,
        }
    }

    /// The rule or the ceiling that decided, and where that stands.
    pub fn grounds(&self) -> Option<String> {
        match (self.entry, self.ceiling) {
            (Some(entry), Some(ceiling)) => Some(format!("the rule `{}` of the ceiling {ceiling}", entry.rule)),
            (None, Some(ceiling)) => Some(format!("the ceiling {ceiling}")),
            (Some(entry), None) if self.verdict == Verdict::Deny && entry.list != List::Deny => {
                Some(format!("the revoked {}", entry.source))
            }
            (entry, None) => entry.map(|entry| format!("the rule `{}` ({})", entry.rule, entry.source)),
        }
    }

    /// Whether it goes ahead without anybody being asked.
    pub fn passes(&self) -> bool {
        self.verdict == Verdict::Allow || !self.enforced
    }

    /// Whether it is stopped, with nobody to ask.
    pub(crate) fn refuses(&self) -> bool {
        self.verdict == Verdict::Deny && self.enforced
    }

    /// Of two equally strict decisions this one stands, unless only the other can name its rule.
    pub fn or_stricter(self, other: Self) -> Self {
        let strictness = |it: &Self| (!it.passes(), it.verdict, !it.passes() && it.entry.is_some(), it.origin);
        if strictness(&other) > strictness(&self) { other } else { self }
    }
}

/// The rules that speak of a question's host and port.
struct Candidates<'a> {
    index: &'a Index,
    of_host: Vec<&'a Slot>,
    /// Rules about the address behind the host. They can refuse it or open private space, but
    /// they allow no name.
    of_address: Vec<&'a Slot>,
    space: Space,
}

impl<'a> Candidates<'a> {
    fn new(index: &'a Index, question: &Question<'_>, floor: &Floor) -> Self {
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
        Self { index, of_host, of_address, space: address.map_or(Space::Public, |address| floor.space(address)) }
    }

    /// The rules among `slots` that match one reading of a request, or else the connection.
    fn matching(&self, slots: &[&'a Slot], reading: Option<(&Request<'_>, &[u8])>) -> Vec<&'a Entry> {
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
        if self.space == Space::Private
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
        if candidates.space == Space::Forbidden {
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

impl Policy {
    pub fn judge(&self, question: &Question<'_>, floor: &Floor) -> Decision<'_> {
        let network = &self.document().grants.network;
        let mut decision = self.index.judge(question, floor, self.unlisted(), self.mode());
        decision.inspect |= network.inspect == Some(Inspect::All);
        // Neither `unlisted` nor a dry run gives a revoked bundle's hosts back.
        if decision.entry.is_none()
            && decision.reason.is_none_or(|reason| reason == Reason::NotListed)
            && !self.revoked.entries.is_empty()
        {
            let connection = self.revoked.judge(
                &Question { request: None, resolved: None, ..*question },
                floor,
                Verdict::Deny,
                Mode::Enforce,
            );
            if connection.entry.is_some() && connection.verdict != Verdict::Deny {
                decision = Decision { entry: connection.entry, ..Decision::refusal(Reason::Denied) };
            }
        }
        let decision = self.bound_push(decision, question, floor);
        self.ceilings().iter().fold(decision, |decision, ceiling| ceiling.bound(decision, question, floor))
    }

    /// A name that is refused is never resolved.
    pub(crate) fn judge_as_the_door_does(&self, question: &Question<'_>, floor: &Floor) -> Decision<'_> {
        let by_name = question.resolved.map(|_| self.judge(&Question { resolved: None, ..*question }, floor));
        by_name.filter(Decision::refuses).unwrap_or_else(|| self.judge(question, floor))
    }

    /// Every set of rules that has a say in a decision.
    pub(crate) fn indexes(&self) -> impl Iterator<Item = &Index> {
        [&self.index, &self.revoked].into_iter().chain(self.ceilings().iter().map(|ceiling| &ceiling.policy.index))
    }

    /// Whether a rule about this `POST` turns on what its GraphQL body holds.
    pub fn reads_graphql(&self, question: &Question<'_>, floor: &Floor) -> bool {
        question.request.is_some_and(|request| request.method == "POST")
            && self.has_request_rule(question, floor, |entry, path| {
                entry.rule.methods.contains(GRAPHQL_QUERY) && entry.rule.matches_request("POST", true, path)
            })
    }

    /// Whether an `ask` is about this very request, so that an approval of its connection does not answer it.
    pub fn asks_about_request(&self, question: &Question<'_>, floor: &Floor) -> bool {
        let Some(request) = question.request else { return false };
        self.has_request_rule(question, floor, |entry, path| {
            entry.list == List::Ask && entry.rule.matches_request(request.method, request.graphql_query, path)
        })
    }

    /// Whether any rule that could match the request, in any of its readings, `fits`.
    fn has_request_rule(&self, question: &Question<'_>, floor: &Floor, fits: impl Fn(&Entry, &[u8]) -> bool) -> bool {
        self.indexes().any(|index| {
            let Candidates { mut of_host, of_address, .. } = Candidates::new(index, question, floor);
            of_host.extend(of_address);
            let mut readings = question.request.iter().flat_map(|request| request.readings.iter().flatten());
            readings.any(|path| index.requests(&of_host, path).any(|entry| fits(entry, path)))
        })
    }

    /// Whether no request to this name can pass unasked, so that its lookup can wait for an approval too.
    pub fn asks_before_any_request(&self, question: &Question<'_>, floor: &Floor) -> bool {
        let candidates = Candidates::new(&self.index, question, floor);
        // Without an address, a rule that refuses some requests by address could not be applied.
        let by_address =
            |entry: &Entry| matches!(entry.rule.host, crate::HostPattern::Block(_)) && entry.rule.is_request_rule();
        candidates.matching(&candidates.of_host, None).iter().all(|entry| entry.list == List::Ask)
            && self.unlisted() != Verdict::Allow
            && self.mode() == Mode::Enforce
            && !self.indexes().flat_map(|index| &index.entries).any(by_address)
    }

    /// Whether anything at all can come to be asked.
    pub fn ever_asks(&self) -> bool {
        let asks = |policy: &Self| {
            policy.unlisted() == Verdict::Ask || policy.rules().iter().any(|entry| entry.list == List::Ask)
        };
        self.after_untrusted() == Verdict::Ask
            || asks(self)
            || self.tool_rules().any(|rules| !rules.ask.is_empty())
            || self.ceilings().iter().any(|ceiling| asks(&ceiling.policy))
    }

    /// The credential that an allowed request carries. `is_set` says whether the source of a
    /// bundle's credential holds a value.
    pub fn credential(&self, question: &Question<'_>, floor: &Floor, is_set: impl Fn(&Lent) -> bool) -> Option<&Lent> {
        let request = question.request?;
        let mut claims = self
            .credentials()
            .iter()
            .filter_map(|lent| Some((lent, lent.rule_for(question.host, question.port, request)?)))
            .peekable();
        // The user's own come first, and replace any bundle's.
        if let (lent @ Lent { bundle: None, .. }, _) = claims.peek()? {
            return Some(lent);
        }
        let candidates = Candidates::new(&self.index, question, floor);
        let bundle_allows = |lent: &Lent| {
            request.readings.iter().flatten().all(|path| {
                let matching = candidates.matching(&candidates.of_host, Some((request, path)));
                matching.iter().any(|entry| entry.list < List::Ask && entry.source.bundle == lent.bundle)
            })
        };
        let best = claims.filter(|(lent, _)| is_set(lent) && bundle_allows(lent)).reduce(|best, next| {
            let narrower = best.0.bundle != next.0.bundle && best.1.covers(next.1) && !next.1.covers(best.1);
            if narrower { next } else { best }
        });
        best.map(|(lent, _)| lent)
    }

    /// Whether a credential may go to this host, so that its requests must be seen.
    pub fn lends_to(&self, host: &Host, port: u16, is_set: impl Fn(&Lent) -> bool) -> bool {
        let reaches = |lent: &Lent| lent.credential.to.iter().any(|rule| rule.reaches(host, port));
        self.credentials().iter().any(|lent| reaches(lent) && (lent.bundle.is_none() || is_set(lent)))
    }
}
