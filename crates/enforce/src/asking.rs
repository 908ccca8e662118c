//! Turns a connection or a request whose verdict is `ask` into a matter for a person.

use std::net::IpAddr;

use http::request::Parts;
use policy::{Decision, Floor, Host, List, Question, Space, Verdict};
use ring::digest::{Context, SHA256};

use crate::Enforcer;
use crate::decisions::Subject;
use crate::{ApprovalSubject, Consent, Generation, PolicyEdit, QuestionDetails};
use record::ApprovalTarget;

const SHOWN_OF_BODY: usize = 400;

/// What a person has approved of one connection.
#[derive(Clone, Default)]
pub(crate) struct Consents {
    pub name: Option<Consent>,
    /// The private address that the name turned out to have.
    pub address: Option<(IpAddr, Consent)>,
}

impl Consents {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Consent> {
        self.address.iter().map(|(_, consent)| consent).chain(&self.name)
    }
}

/// Whether the person who approved the host could not know that it leads there.
pub(crate) fn turns_out_private(host: &Host, address: IpAddr, floor: &Floor) -> bool {
    matches!(host, Host::Name(name) if !name.is_localhost()) && floor.space(address) == Space::Private
}

impl Enforcer {
    /// As `judge`, with an `ask` that `consents` answer as an `allow`.
    pub(crate) fn judge_with<'g>(
        &self,
        generation: &'g Generation,
        question: &Question<'_>,
        floor: &Floor,
        consents: &Consents,
    ) -> Decision<'g> {
        let decision = self.judge(generation, question, floor);
        if decision.passes() || decision.verdict != Verdict::Ask {
            return decision;
        }
        let consent = match question.resolved.filter(|&address| turns_out_private(question.host, address, floor)) {
            Some(private) => {
                consents.address.as_ref().filter(|(approved, _)| *approved == private).map(|(_, consent)| consent)
            }
            None => consents.name.as_ref(),
        };
        match consent.is_some_and(|consent| self.still_consents(consent))
            && !generation.policy.asks_about_request(question, floor)
        {
            true => Decision { verdict: Verdict::Allow, ..decision },
            false => decision,
        }
    }

    /// `subject.address` is set for the second question, about a private address.
    pub(crate) fn approval_subject_of_connection(
        &self,
        generation: &Generation,
        subject: Subject<'_>,
        decision: &Decision<'_>,
    ) -> ApprovalSubject {
        let Subject { host, port, address, .. } = subject;
        let (scanner, place) = (generation.scanner(), host.with_port(port));
        let scope = format!("{place}{}", address.map(|address| format!(" at {address}")).unwrap_or_default());
        let mut why = if address.is_some() { "its address is private".into() } else { grounds_of(decision) };
        if generation.policy.lends_to(host, port, generation.is_set()) {
            why.push_str(", and its requests may carry a credential");
        }
        let list = if address.is_some() { List::AllowPrivate } else { List::Allow };
        ApprovalSubject {
            what: scanner.masked(&scope).into_owned(),
            why,
            about: QuestionDetails {
                target: ApprovalTarget {
                    host: Some(scanner.masked(&host.to_string()).into_owned()),
                    port: Some(port),
                    address,
                    ..ApprovalTarget::default()
                },
                ..QuestionDetails::default()
            },
            always: self.lasting(generation, decision, list, &place),
            likeness: Some(String::new()),
            scope,
        }
    }

    /// `untrusted` is the host for whose sake the guard asks. `body` is `None` if it is too long to wait for.
    pub(crate) fn approval_subject_of_request(
        &self,
        generation: &Generation,
        subject: Subject<'_>,
        (decision, untrusted, credential): (&Decision<'_>, Option<&str>, Option<&str>),
        (head, body): (&Parts, Option<&[u8]>),
    ) -> ApprovalSubject {
        let (scanner, place) = (generation.scanner(), subject.host.with_port(subject.port));
        let shown = |text: &str| scanner.masked(text).into_owned();
        let overrides = crate::request::overrides_in(&head.headers);
        let overrides = String::from_iter(overrides.iter().map(|method| format!(" as {method}")));
        let target = format!("{}{overrides} {place}{}", head.method, head.uri.path());
        let whys = (decision.verdict == Verdict::Ask).then(|| grounds_of(decision)).into_iter();
        let whys = whys.chain(untrusted.map(|host| shown(&format!("the run received untrusted content from {host}"))));
        // Two requests are one question only if they are the same to the byte.
        let likeness = body.map(|body| {
            let headers = head.headers.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), value.as_bytes()]);
            let mut all = Context::new(&SHA256);
            for part in [head.uri.query().unwrap_or_default().as_bytes(), body].into_iter().chain(headers) {
                all.update(&part.len().to_le_bytes());
                all.update(part);
            }
            hex::encode(all.finish())
        });
        let start = |body: &[u8]| {
            let text = shown(&String::from_utf8_lossy(body));
            let end = text.floor_char_boundary(SHOWN_OF_BODY);
            format!(
                "{}{}",
                &text[..end],
                if end < text.len() { format!("... ({} bytes)", body.len()) } else { String::new() }
            )
        };
        ApprovalSubject {
            what: shown(&target),
            why: Vec::from_iter(whys).join("; "),
            about: QuestionDetails {
                target: ApprovalTarget {
                    host: Some(shown(&subject.host.to_string())),
                    port: Some(subject.port),
                    method: Some(head.method.to_string()),
                    path: Some(shown(head.uri.path())),
                    credential: credential.map(str::to_owned),
                    ..ApprovalTarget::default()
                },
                query: head.uri.query().map(shown),
                body: body.map_or(Some("(streamed, and not seen yet)".into()), |body| {
                    (!body.is_empty()).then(|| start(body))
                }),
                ..QuestionDetails::default()
            },
            always: self.lasting(generation, decision, List::Allow, &target).filter(|_| untrusted.is_none()),
            scope: format!("{target} {:?} {credential:?}", untrusted.is_some()),
            likeness,
        }
    }

    /// A child run changes no file, and no secret is written into one.
    fn lasting(&self, generation: &Generation, decision: &Decision<'_>, list: List, exact: &str) -> Option<PolicyEdit> {
        PolicyEdit::of(decision, list, exact)
            .filter(|_| self.parent.is_none() && !generation.scanner().finds(exact.as_bytes()))
    }
}

fn grounds_of(decision: &Decision<'_>) -> String {
    decision.grounds().map_or("no rule names it".into(), |grounds| format!("{grounds} asks"))
}
