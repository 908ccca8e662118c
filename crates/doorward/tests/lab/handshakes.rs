//! No side of an inspected connection is made to use a costlier key exchange than it needs.

use prove::{ALLOWED, eventually};

use crate::serve::TOKEN;
use crate::{await_port, lab};

const ANY: &str = "--allow 'allowed.test:*/**'";

/// `execute` runs a script where `address` is a TLS server.
fn assert_first_choices_are_taken(address: &str, execute: impl Fn(&str) -> String) {
    for (offered, taken, hellos) in [
        ("X25519:P-256:P-384", "X25519", 1),
        ("X25519:P-256:P-384 -tls1_2", "X25519", 1),
        ("P-256:P-384", "prime256v1", 1),
        ("P-384:X25519", "secp384r1", 1),
        ("P-384", "secp384r1", 1),
        ("P-521:P-384", "secp384r1", 2),
        ("P-521:X25519:P-384", "X25519", 2),
    ] {
        let said = execute(&format!("openssl s_client -msg -groups {offered} -connect {address} < /dev/null 2>&1"));
        assert!(said.lines().any(|line| line.contains("Temp Key") && line.contains(taken)), "{offered}: {said}");
        assert_eq!(said.matches("ClientHello").count(), hellos, "{offered}: {said}");
    }
}

#[test]
fn a_client_gets_its_first_choice_of_the_known_key_exchanges() {
    lab(|_, user| assert_first_choices_are_taken("allowed.test:443", |script| user.inside(ANY, script)));
}

#[test]
fn so_does_a_client_of_the_daemons_routes() {
    lab(|lab, user| {
        user.set("DOORWARD_API_TOKEN", TOKEN);
        let pem = lab.certificate_file("allowed.test").display().to_string();
        let _daemon = user.start(&format!("exec doorward serve --api 7002 --tls-cert {pem} --tls-key {pem} 2> ~/log"));
        eventually(|| user.execute(": > /dev/tcp/127.0.0.1/7002").status == 0);
        assert_first_choices_are_taken("127.0.0.1:7002", |script| user.outside(script));
    });
}

#[test]
fn a_session_is_resumed_whatever_the_client_then_prefers() {
    lab(|_, user| {
        let connect = "openssl s_client -tls1_2 -connect allowed.test:443 < /dev/null";
        let script =
            format!("{connect} -groups P-256 -sess_out session; {connect} -groups P-384:P-256 -sess_in session");
        let said = user.inside(ANY, &script);
        let kinds = Vec::from_iter(said.lines().filter_map(|line| Some(line.split_once(", TLSv1.2, Cipher")?.0)));
        assert_eq!(kinds, ["New", "Reused"], "{said}");
    });
}

#[test]
fn an_origin_is_proposed_x25519_and_may_insist_on_another() {
    lab(|lab, user| {
        let pem = lab.certificate_file("allowed.test").display().to_string();
        for (port, groups) in [(4443, "P-384:X25519"), (4444, "P-256"), (4445, "P-384")] {
            let _origin = user
                .start(&format!("exec openssl s_server -www -cert {pem} -groups {groups} -accept {ALLOWED}:{port}"));
            await_port(user, port);
            let page = user.inside(ANY, &format!("curl -sf https://allowed.test:{port}/")).to_lowercase();
            assert!(page.contains("supported groups: x25519:"), "{groups}: {page}");
        }
    });
}
