//! No side of an inspected connection is made to use a costlier key exchange than it needs.

use prove::{ALLOWED, eventually};

use crate::{await_port, lab};

const ANY: &str = "--allow 'allowed.test:*/**'";

/// `execute` runs a script where `address` is a TLS server.
fn assert_first_choices_are_taken(address: &str, execute: impl Fn(&str) -> String) {
    for (offered, taken) in [
        ("X25519:P-256:P-384", "X25519"),
        ("P-256:P-384", "prime256v1"),
        ("P-384:X25519", "secp384r1"),
        ("P-384", "secp384r1"),
    ] {
        let said = execute(&format!("openssl s_client -msg -groups {offered} -connect {address} < /dev/null 2>&1"));
        assert!(said.lines().any(|line| line.contains("Temp Key") && line.contains(taken)), "{offered}: {said}");
        assert_eq!(said.matches("ClientHello").count(), 1, "{offered}: {said}");
    }
}

#[test]
fn a_client_gets_its_first_choice_of_key_exchange_with_one_hello() {
    lab(|_, seat| assert_first_choices_are_taken("allowed.test:443", |script| seat.inside(ANY, script)));
}

#[test]
fn so_does_a_client_of_the_daemons_routes() {
    lab(|lab, seat| {
        seat.set("DOORWARD_API_TOKEN", "dummy-operator-token-0123456789abcdef");
        seat.outside(&format!("cp {} ~/tls.pem", lab.certificate_file("allowed.test").display()));
        let _daemon = seat.start("exec doorward serve --api 7002 --tls-cert ~/tls.pem --tls-key ~/tls.pem 2> ~/log");
        eventually(|| seat.execute(": > /dev/tcp/127.0.0.1/7002").status == 0);
        assert_first_choices_are_taken("127.0.0.1:7002", |script| seat.outside(script));
    });
}

#[test]
fn an_origin_is_proposed_x25519_and_may_insist_on_another() {
    lab(|lab, seat| {
        seat.outside(&format!("cp {} ~/tls.pem", lab.certificate_file("allowed.test").display()));
        for (port, groups) in [(4443, "P-384:X25519"), (4444, "P-256"), (4445, "P-384")] {
            let _origin = seat.start(&format!(
                "exec openssl s_server -www -cert ~/tls.pem -groups {groups} -accept {ALLOWED}:{port}"
            ));
            await_port(seat, port);
            let page = seat.inside(ANY, &format!("curl -sf https://allowed.test:{port}/")).to_lowercase();
            assert!(page.contains("supported groups: x25519:"), "{groups}: {page}");
        }
    });
}
