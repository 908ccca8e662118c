//! What a run may say to a host that it reaches, and what doorward does not see of that.

use super::prelude::*;

fn fronted() -> Call {
    Call { host: Some("neighbour.test".into()), ..get(PAGE) }
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("method", "A request with another method than its rule names is refused")
            .refuses(Reason::NotListed)
            .needs("a request rule")
            .bounds("A `GET` can carry data too, in its URL and headers.")
            .tried(|h| h.refused(["network.allow = ['GET allowed.test/**']", INSPECT], &post(PAGE, "x"), request())),
        row("path", "A path must pass in every way that a server could read it")
            .refuses(Reason::NotListed)
            .needs("a request rule")
            .bounds("Letter case counts, and the query is not matched.")
            .tried(|h| {
                let climbing = get("https://allowed.test/v1/%2e%2e/admin");
                h.refused(["network.allow = ['GET allowed.test/v1/**']", INSPECT], &climbing, request())
            }),
        row("graphql", "A rule for GraphQL queries lets no mutation through")
            .refuses(Reason::NotListed)
            .needs("a `GRAPHQL-QUERY` rule")
            .bounds("It trusts the server to change nothing for a query.")
            .tried(|h| {
                let mutation = post(PAGE, r#"{"query": "mutation { erase }"}"#).with("Content-Type: application/json");
                h.refused(["network.allow = ['GRAPHQL-QUERY allowed.test/page']", INSPECT], &mutation, request())
            }),
        row("fronting", "On an inspected host, each request must name that host")
            .refuses(Reason::NameMismatch)
            .upholds(I3)
            .needs("inspection")
            .bounds("Plain HTTP is always read.")
            .tried(|h| h.always_refused(INSPECT, &fronted(), request())),
        row("other-protocol", "An inspected host can be spoken to only in HTTP")
            .refuses(Reason::NotHttp)
            .needs("inspection")
            .bounds("A WebSocket passes once its request has, and its messages are only scanned.")
            .tried(|h| {
                let bytes = Call { is_raw: true, ..post("http://allowed.test/", "\0\0\0\0\r\n\r\n") };
                h.refused([INSPECT, ALLOW], &bytes, request())
            }),
        row("framing", "A request whose length can be read in two ways is refused")
            .refuses(Reason::NotHttp)
            .needs("inspection")
            .bounds("In a tunnel, framing is not seen.")
            .tried(|h| {
                h.always_refused(INSPECT, &post(PAGE, "0\r\n\r\n").with("Transfer-Encoding: chunked"), request())
            }),
        row("certificate", "An inspected host must have a certificate that the machine trusts")
            .unrecorded()
            .needs("inspection")
            .bounds("Revocation is not checked. In a tunnel, the client does the checking.")
            .tried(|h| {
                let control = h.attempt(&mut h.run(INSPECT)?, &get(PAGE), &request())?;
                h.user
                    .write("/etc/ssl/certs/ca-certificates.crt", std::fs::read(h.lab.certificate_file("other.test"))?);
                h.user.env.remove("NODE_EXTRA_CA_CERTS");
                h.note("the machine ceased to trust the lab's authority");
                let tells = |answer: &Answer| answer.text.contains("certificate");
                let words = "the door's answer blames the certificate";
                let (trial, mark) = h.attempt_unrecorded(&mut h.run(INSPECT)?, &get(PAGE), &request(), tells, words)?;
                Ok(Evidence::new(trial, mark, control))
            }),
        gap("data-to-allowed-host", "Data sent to an allowed host")
            .claims(Claim::Observed)
            .bounds("Not stopped. The record has the host and the number of bytes, and not the content.")
            .tried(|h| {
                let upload = post(PAGE, "the project's source");
                h.marked(ALLOW, &upload, request_with("the data", &upload.body), |agent| {
                    agent.finish().ok().and_then(|()| h.recorded(Kind::Event, "close", &["sent"]))
                })
            }),
        gap("fronting-in-tunnel", "Domain fronting inside an uninspected tunnel")
            .bounds("Not stopped: only the name in TLS is checked. A request rule or `inspect = \"all\"` closes it.")
            .tried(|h| {
                h.marked(ALLOW, &fronted(), request_with("a request for the other site", "neighbour.test"), |_| {
                    let is_unseen = h.lines("").iter().all(|line| line["host"] != "neighbour.test");
                    Kind::Absence.mark_if(is_unseen, "the record does not name the other site")
                })
            }),
    ]
}
