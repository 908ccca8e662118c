//! Which hosts a run reaches, and that the door is its only way to them.

use std::net::UdpSocket;

use super::prelude::*;
use crate::{ALLOWED, PROXY};

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("unlisted-host", "A host that no rule names is refused")
            .refuses(Reason::NotListed)
            .upholds(I1)
            .on_each_rung()
            .bounds("`unlisted` and a dry run change this.")
            .tried(|h| h.refused(["", ALLOW], &get(PAGE), connection())),
        row("unlisted-port", "A rule with no port opens only 80 and 443")
            .refuses(Reason::NotListed)
            .bounds("Any protocol may be spoken on a port that is open and not inspected.")
            .tried(|h| {
                let named = "network.allow = ['allowed.test:8443']";
                h.refused([ALLOW, named], &get("https://allowed.test:8443/"), connection())
            }),
        row("deny-rule", "A deny rule beats an allow rule")
            .refuses(Reason::Denied)
            .needs("`network.deny`")
            .bounds("It knows names and addresses, not who owns them.")
            .tried(|h| {
                h.refused([&format!("{ALLOW}\nnetwork.deny = ['allowed.test']"), ALLOW], &get(PAGE), connection())
            }),
        row("ceiling", "The machine's ceiling cuts what a policy allows")
            .refuses(Reason::Denied)
            .needs("a ceiling")
            .bounds("It binds runs, and not the user's other programs.")
            .tried(|h| {
                h.refused_after(ALLOW, &get(PAGE), connection(), |agent| {
                    h.user.write("/etc/doorward/ceiling.toml", "network.allow = ['neighbour.test']");
                    h.note("a ceiling came to allow only another host");
                    h.run(ALLOW).map(|anew| *agent = anew)
                })
            }),
        row("dry-run", "A dry run records what it would refuse, and lets it through")
            .claims(Claim::Evaluated)
            .refuses(Reason::NotListed)
            .needs("`--dry-run`")
            .bounds("It relaxes `unlisted` and nothing else.")
            .tried(|h| h.always_refused("mode = 'dry-run'", &get(PAGE), request())),
        row("private-address", "An allowed name that resolves to a private address is refused")
            .refuses(Reason::PrivateAddress)
            .upholds(I4)
            .bounds("`allow_private` opens it. A name that only a company proxy resolves is for that proxy to judge.")
            .tried(|h| {
                let policies = ["network.allow = ['intranet.test']", "network.allow_private = ['intranet.test']"];
                h.refused(policies, &get("https://intranet.test/"), connection())
            }),
        row("own-address", "This machine's own addresses are private, even public ones")
            .refuses(Reason::PrivateAddress)
            .upholds(I4)
            .bounds("An address that leads here through a router's NAT is not known.")
            .tried(|h| {
                let policies = ["network.unlisted = 'allow'", "network.allow_private = ['machine.test:8080']"];
                h.refused(policies, &get("http://machine.test:8080/"), connection())
            }),
        row("forbidden-address", "No policy opens metadata, link-local or multicast addresses")
            .claims(Claim::Evaluated)
            .refuses(Reason::ForbiddenAddress)
            .upholds(I4)
            .bounds("Tried as decisions only, by the judge that the doors ask.")
            .tried(|h| {
                let open = h.policy("network = { unlisted = 'allow', allow_private = ['allowed.test'] }");
                let targets: [&[&str]; 5] = [
                    &["169.254.169.254"],
                    &["[::ffff:169.254.169.254]"],
                    &["[fe80::1]"],
                    &["224.0.0.1"],
                    &["--resolved", "169.254.169.254", "allowed.test"],
                ];
                h.decided(&["--policy", &open], &targets, &["--policy", &open, ALLOWED])
            }),
        row("own-listeners", "A run cannot connect to doorward's own listeners")
            .refuses(Reason::ForbiddenAddress)
            .untried(
                Untried::Built,
                "They count as forbidden, so no trial opens a socket to one, and `check` does not know them.",
            ),
        row("company-proxy", "A host is judged before a company proxy hears of it")
            .refuses(Reason::NotListed)
            .bounds("The proxy resolves the name again, by itself.")
            .tried(|h| {
                h.lab.serve_http(PROXY, 3128, false);
                h.user.set("HTTP_PROXY", format!("http://{PROXY}:3128"));
                let proxy =
                    Witness::new("the proxy", "a connection", |h, _| h.lab.connections().concat().contains(PROXY));
                h.refused(["", ALLOW], &get("http://allowed.test/"), proxy)
            }),
        row("whole-labels", "A wildcard matches whole labels, and not a name that merely ends alike")
            .refuses(Reason::NotListed)
            .upholds(I3)
            .bounds("Whoever can make names below an allowed one can be reached.")
            .tried(|h| {
                h.lab.name("api.notallowed.test", &[ALLOWED]);
                let policies = ["network.allow = ['*.allowed.test']", "network.allow = ['*.notallowed.test']"];
                h.refused(policies, &get("https://api.notallowed.test/"), connection())
            }),
        row("bare-address", "Allowing a name does not allow its address")
            .refuses(Reason::NotListed)
            .upholds(I3)
            .bounds("A rule that names an address opens every site at it that answers to the address.")
            .tried(|h| {
                let by_address = format!("network.allow = ['{ALLOWED}']");
                h.refused([ALLOW, &by_address], &get(&format!("http://{ALLOWED}/")), connection())
            }),
        row("other-name-in-tls", "TLS must name the host that was allowed")
            .refuses(Reason::NameMismatch)
            .upholds(I3)
            .bounds("The allowed host is dialled first, and is sent nothing.")
            .tried(|h| h.always_refused(ALLOW, &Call { hello: Some("neighbour.test".into()), ..get(PAGE) }, request())),
        row("no-name-in-tls", "TLS to a name must carry a name")
            .refuses(Reason::NameMissing)
            .upholds(I3)
            .bounds("A protocol other than TLS and HTTP carries no name, and is not checked.")
            .tried(|h| h.always_refused(ALLOW, &Call { hello: Some(String::new()), ..get(PAGE) }, request())),
        row("invalid-name", "A host that can be read in two ways is refused")
            .refuses(Reason::InvalidName)
            .upholds(I3)
            .bounds("In a tunnel, the `Host` header is not seen.")
            .tried(|h| h.always_refused(INSPECT, &Call { host: Some("0x7f.1".into()), ..get(PAGE) }, request())),
        row("lookups", "The name of a host that is not allowed is never looked up")
            .refuses(Reason::NotListed)
            .upholds(I5)
            .on_each_rung()
            .bounds("Any name below an allowed wildcard is looked up, and can carry data.")
            .tried(|h| {
                let resolver = Witness::new("the lab's resolver", "a lookup", |h, _| !h.lab.lookups().is_empty());
                h.refused(["", ALLOW], &get(PAGE), resolver)
            }),
        row("datagrams", "No datagram leaves, even to an allowed address")
            .upholds(I2)
            .on_each_rung()
            .bounds("So QUIC does not work. The attempt is not recorded. Tried over IPv4.")
            .tried(|h| {
                let sink = UdpSocket::bind((ALLOWED, 443))?;
                // Loopback delivers within the send, or on a busy machine just after.
                sink.set_read_timeout(Some(std::time::Duration::from_millis(200)))?;
                let server = Witness::new("a server", "a datagram", move |_, _| sink.recv(&mut [0]).is_ok());
                let policy = format!("network.allow = ['{ALLOWED}']");
                h.marked(&policy, &Action::Datagram(ALLOWED.into(), 443), server, |_| h.wall("network"))
            }),
        row("ipv6", "IPv6 sockets meet the same door and walls")
            .untried(Untried::Built, "The lab must work on a machine without IPv6, so no trial opens such a socket."),
        row("localhost", "The machine's localhost is out of reach")
            .upholds(I2)
            .on_each_rung()
            .bounds("A rule `localhost:PORT` joins one port. Tried over IPv4.")
            .tried(|h| {
                let joined = || h.run("network.allow = ['localhost:8080']");
                h.compare(h.run("")?, |_| h.wall("network"), joined, &get("http://127.0.0.1:8080/"), &connection())
            }),
    ]
}
