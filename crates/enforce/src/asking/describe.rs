//! Describes a connection or a request for the person who is asked about it.

use http::request::Parts;
use policy::{Decision, List, Verdict};
use record::ApprovalTarget;
use ring::digest::{Context, SHA256};

use crate::approvals::subject::{ApprovalSubject, PolicyEdit, QuestionDetails};
use crate::decisions::Subject;
use crate::enforcer::Enforcer;
use crate::generation::Generation;
use crate::request_head::overrides_in;

const MAX_BODY_SHOWN: usize = 400;

impl Enforcer {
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
            always: self.policy_edit(generation, decision, list, &place),
            fingerprint: Some(String::new()),
            scope,
        }
    }

    /// `untrusted` is the host whose untrusted content is the reason to ask. `body` is `None` if it is too long to wait for.
    pub(crate) fn approval_subject_of_request(
        &self,
        generation: &Generation,
        subject: Subject<'_>,
        (decision, untrusted, credential): (&Decision<'_>, Option<&str>, Option<&str>),
        (head, body): (&Parts, Option<&[u8]>),
    ) -> ApprovalSubject {
        let (scanner, place) = (generation.scanner(), subject.host.with_port(subject.port));
        let shown = |text: &str| scanner.masked(text).into_owned();
        let overrides = overrides_in(&head.headers);
        let overrides = String::from_iter(overrides.iter().map(|method| format!(" as {method}")));
        let target = format!("{}{overrides} {place}{}", head.method, head.uri.path());
        let reasons = (decision.verdict == Verdict::Ask).then(|| grounds_of(decision)).into_iter();
        let reasons =
            reasons.chain(untrusted.map(|host| shown(&format!("the run received untrusted content from {host}"))));
        // Two requests are one question only if they are the same to the byte.
        let fingerprint = body.map(|body| {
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
            let end = text.floor_char_boundary(MAX_BODY_SHOWN);
            format!(
                "{}{}",
                &text[..end],
                if end < text.len() { format!("... ({} bytes)", body.len()) } else { String::new() }
            )
        };
        ApprovalSubject {
            what: shown(&target),
            why: Vec::from_iter(reasons).join("; "),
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
            always: self.policy_edit(generation, decision, List::Allow, &target).filter(|_| untrusted.is_none()),
            scope: format!("{target} {:?} {credential:?}", untrusted.is_some()),
            fingerprint,
        }
    }

    /// A child run changes no file, and no secret is written into one.
    fn policy_edit(
        &self,
        generation: &Generation,
        decision: &Decision<'_>,
        list: List,
        exact: &str,
    ) -> Option<PolicyEdit> {
        PolicyEdit::of(decision, list, exact)
            .filter(|_| self.parent.is_none() && !generation.scanner().finds(exact.as_bytes()))
    }
}

fn grounds_of(decision: &Decision<'_>) -> String {
    decision.grounds().map_or("no rule names it".into(), |grounds| format!("{grounds} asks"))
}
