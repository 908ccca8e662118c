//! The guards on content: secrets on their way out, and writes after untrusted input.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::credentials::{FROM_VARIABLE, lending};
use super::prelude::*;

/// Made up, in the shape of a cloud's access key.
pub(super) fn key_shaped() -> String {
    format!("AK{}{}", "IA", "DUMMY234".repeat(2))
}

fn on_found(action: &str) -> String {
    format!("{INSPECT}\nsecrets.on_found = '{action}'")
}

/// The page's host is trusted, as a model's is.
fn trusting() -> String {
    format!("{INSPECT}\nuse = ['model']\nbundles.model = {{ origin = 'trusted', network.allow = ['allowed.test'] }}")
}

fn finding(h: &Harness, kind: Kind, secret: &str) -> Result<Evidence> {
    h.marked(&trusting(), &post(PAGE, format!("key={secret}")), request_with("the secret", secret), |_| {
        h.recorded(kind, "finding", &["detector", "place", "action"])
    })
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("secret-reported", "A key of a well-known shape is reported on its way to a trusted host")
            .claims(Claim::Detected)
            .needs("inspection")
            .bounds(
                "It still arrives, as it does anywhere in a header, a URL or a login. Nothing in a tunnel is scanned.",
            )
            .tried(|h| finding(h, Kind::Finding, &key_shaped())),
        row("secret-redacted", "A withheld secret on its way to a trusted host is overwritten")
            .claims(Claim::Redacted)
            .needs("inspection")
            .bounds("A value that could be ordinary text is not looked for.")
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                finding(h, Kind::Removal, SECRET)
            }),
        row("secret-refused", "A request to any other host that holds a withheld secret is refused, in base64 too")
            .refuses(Reason::SecretFound)
            .needs("inspection")
            .bounds("What came before the secret in a long body has arrived.")
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                let leak = post(PAGE, BASE64_STANDARD.encode(SECRET));
                h.refused([INSPECT, &on_found("report")], &leak, request_with("the secret", &leak.body))
            }),
        row("own-pattern", "A request that matches a pattern of yours is refused")
            .refuses(Reason::SecretFound)
            .needs("`secrets.patterns`")
            .bounds("It is found across chunks only up to 1 KiB.")
            .tried(|h| {
                let known = format!("{}\nsecrets.patterns.badge = 'corp_[0-9]{{8}}'", on_found("deny"));
                h.refused([&known, &on_found("deny")], &post(PAGE, "corp_12345678"), request_with("the text", "corp_1"))
            }),
        row("unscanned", "A body that cannot be scanned is recorded as that")
            .claims(Claim::Observed)
            .needs("inspection")
            .bounds("It passes, as an archive does.")
            .tried(|h| {
                let packed = post(PAGE, "x").with("Content-Encoding: unheard-of");
                h.marked(INSPECT, &packed, request(), |_| h.recorded(Kind::Event, "unscanned", &["place", "why"]))
            }),
        row("after-untrusted", "After untrusted content, a write with a credential is refused")
            .refuses(Reason::UntrustedOrigin)
            .needs("`guard.after_untrusted`")
            .bounds("Reads, writes without a credential and writes to trusted hosts still pass.")
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                let policy = format!("{}\nguard.after_untrusted = 'deny'", lending(FROM_VARIABLE, "allowed.test"));
                h.refused_after(&policy, &post(PAGE, "x"), request(), |agent| {
                    h.note("a page of another host was read");
                    agent.ask(&get("https://neighbour.test/")).map(drop)
                })
            }),
        gap("disguised-secret", "A secret that its sender disguises")
            .bounds("Not stopped: the scanner catches accidents. Keep a secret out of the run instead.")
            .tried(|h| {
                let leak = post(PAGE, String::from_iter(key_shaped().chars().rev()));
                h.marked(&on_found("deny"), &leak, request_with("the key, backwards", &leak.body), |_| {
                    h.absence("finding", "the record has no finding")
                })
            }),
    ]
}
