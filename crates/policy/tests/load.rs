//! Files as people save them, and files with errors.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

mod common;

use proptest::prelude::*;

const WHOLE: &str = r#"version = 1
use = ["own"]
mode = "dry-run"
[network]
allow = ["a.test", "GET,HEAD b.test/v1/**", "[2001:4::1]:22"]
synthetic_range = "240.0.0.0/16"
[files]
hide = [".env"]
[env]
set.NAME = "é\"\n"
[credentials.one]
from = { command = ["print", "it"] }
to = ["http://a.test"]
ttl = "90s"
[secrets]
patterns.corp = 'corp_\d+'
[bundles.own]
credentials.z = { from.env = "Z", to = ["c.test"] }
credentials.a = { from.file = "a", to = ["c.test"], basic_user = "me" }
"#;

fn digest(bytes: impl AsRef<[u8]>) -> String {
    policy::load("test", bytes.as_ref()).map_err(|error| error.to_string()).unwrap().document.digest().to_string()
}

#[test]
fn the_digest_is_of_canonical_json() {
    let canonical = br#"{"network":{"allow":["a.test","b.test:443"]},"version":1}"#;
    let expected = hex::encode(ring::digest::digest(&ring::digest::SHA256, canonical));
    assert_eq!(digest("network.allow = ['https://B.test/', 'a.test.']"), format!("sha256:{expected}"));
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let windows = format!("\u{feff}# why\r\n{}", WHOLE.replace('\n', "\r\n"));
    let document = policy::load("test", WHOLE.as_bytes()).unwrap().document;
    for variant in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        WHOLE
            .replace("\"a.test\"", "\" A.Test. \", \"a.test\"")
            .replace("GET,HEAD", "head, get ")
            .replace("dry-run", " Dry-Run")
            .into(),
        serde_json::to_vec(&document.normal()).unwrap(),
        document.to_toml().into(),
    ] {
        assert_eq!(digest(&variant), digest(WHOLE), "{}", String::from_utf8_lossy(&variant));
    }
    assert_ne!(
        digest(
            WHOLE
                .replace("credentials.z", "credentials.b")
                .replace("credentials.a =", "credentials.z =")
                .replace("credentials.b", "credentials.a")
        ),
        digest(WHOLE)
    );
}

#[test]
fn each_error_comes_with_a_hint() {
    for (text, hint) in [
        ("network.allow = ['*']", "unlisted"),
        ("network.allow = ['*.com']", "*.example.com"),
        ("network.allow = ['*.co.uk']", "*.example.co.uk"),
        ("network.allow = ['a*.test']", "top-level suffix"),
        ("network.deny = ['api.*.co.uk']", "write the site out"),
        ("network.allow = ['example.*']", "write the site out"),
        ("network.allow = ['10.*.0.1']", "10.0.0.0/8"),
        ("network.allow = ['*a*.a.test']", "at most one"),
        ("network.allow = ['a..*.a.test']", "at most one"),
        ("credentials.a = { from.env = 'A', to = ['a.test'], in_url = true }", "placeholder"),
        ("network.allow = ['.a.test']", "`a.test` and `*.a.test`"),
        ("network.allow = ['a.test, b.test']", "a rule of its own"),
        ("network.allow = ['169.254.0.0/17']", "forbidden space"),
        ("network.allow = ['64:ff9b::a9fe:a9fe']", "forbidden space"),
        ("network.deny = ['2130706433']", "four decimal numbers"),
        ("network.deny = ['0x7f.1']", "four decimal numbers"),
        ("network.deny = ['010.0.0.1']", "four decimal numbers"),
        ("network.deny = ['10.0.0.5/8']", "did you mean `10.0.0.0/8`"),
        ("network.deny = ['10.0.0.0:22/8']", "10.0.0.0/8:22"),
        ("network.deny = ['10.0.0.0/33']", "at most 32"),
        ("network.allow = ['https://user:word@a.test/']", "up to the `@`"),
        ("network.allow = ['ssh://a.test']", "example.com:22"),
        ("network.allow = ['a.test/v1/../x']", "without `.` and `..`"),
        ("network.allow = 'a.test'", "[\"a.test\"]"),
        ("network.allow = [“a.test”]", "straight quotes"),
        ("network.unlisted = 'dney'", "did you mean `deny`?"),
        ("network.synthetic_range = '127.0.0.0/8'", "198.18.0.0/15"),
        ("allow = []", "under `[network]`"),
        ("version = 2", "upgrade doorward"),
        ("limits.connections = 0", "from 1"),
        ("bundles.own.network.unlisted = 'allow'", "unknown key `unlisted`"),
        ("credentials.a = { to = ['a.test'] }", "from = { env"),
        ("credentials.a = { from.env = 'A', to = ['a.test'], value = 'Bearer it' }", "never stands in a policy"),
        ("secrets.patterns.a = '(a'", "regular expression"),
        (r#"{"network": {"deny": ["a.test"], "deny": []}}"#, "given twice"),
        (r#"{"network": {"allow": ["a.test"]"#, "a JSON policy"),
    ] {
        let error = policy::load("file.toml", text.as_bytes()).err().unwrap().to_string();
        assert!(error.contains(hint) && error.contains("file.toml:1:"), "{text}\n{error}");
    }
    assert!(
        policy::load("test", b"network.deny = ['*.com', '169.254.169.254']")
            .is_ok_and(|loaded| loaded.warnings.is_empty())
    );
}

#[test]
fn between_two_bundles_the_narrower_credential_wins_and_a_tie_names_both() {
    let text = |to: &str| {
        format!(
        "use = ['wide', 'other']\n[bundles.wide]\nnetwork.allow = ['*.a.test']\ncredentials.key = {{ from.env = 'A', to = ['*.a.test/v1/**'] }}
         [bundles.other]\nnetwork.allow = ['*.a.test']\ncredentials.key = {{ from.env = 'B', to = ['{to}'] }}"
    )
    };
    let (policy, host) = (common::compile(&text("x.a.test/v1/x/*")), policy::Host::parse("x.a.test").unwrap());
    for (path, name) in [("/v1/x/y", "other/key"), ("/v1/y", "wide/key")] {
        let question = policy::Question {
            host: &host,
            port: 443,
            resolved: None,
            request: Some(&policy::Request::new("GET", path, true)),
        };
        assert_eq!(policy.credential(&question, &policy::Floor::default(), |_| true).unwrap().name, name);
    }
    for to in ["*.a.test/v1/**", "x.a.test"] {
        let errors =
            policy::Policy::compile(vec![common::layer(&text(to))], &policy::Context::default(), |_| unreachable!())
                .unwrap_err();
        assert!(errors[0].what.contains("wide/key") && errors[0].what.contains("other/key"));
    }
}

proptest! {
    #![proptest_config(common::seeded(3000))]

    #[test]
    fn a_damaged_file_loads_and_reads_back_or_is_refused_with_a_hint(place: prop::sample::Index, cut in 0..9usize, noise in prop::collection::vec(any::<u8>(), 0..3), json: bool) {
        let mut bytes = if json { serde_json::to_vec_pretty(&common::layer(WHOLE).document.normal()).unwrap() } else { WHOLE.into() };
        let place = place.index(bytes.len());
        bytes.splice(place..(place + cut).min(bytes.len()), noise);
        match policy::load("test", &bytes) {
            Ok(loaded) => prop_assert_eq!(digest(loaded.document.to_toml()), loaded.document.digest().to_string()),
            Err(error) => prop_assert!(error.to_string().contains("hint: ")),
        }
    }
}

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, line: usize, cause: &str) {
    let error = policy::load("test", bytes.as_ref()).err().unwrap().to_string();
    assert!(error.contains(cause) && error.contains(&format!("test:{line}:")), "{error}");
}

#[test]
fn a_no_break_space_is_itself_within_a_value_and_is_named_between_values() {
    let meant = digest(r#"files.hide = ["a\u00a0b"]"#);
    assert_ne!(meant, digest("files.hide = ['a b']"));
    // The JSON parser takes it for a space.
    for text in ["files.hide = ['a~b'] #~why", "{~\"files\":~{\"hide\": [\"a~b\"]}}"] {
        assert_eq!(digest(text.replace('~', "\u{a0}")), meant, "{text}");
    }
    for text in ["\n~files.hide = ['a']", "\nfiles.hide =~['a']", "\nfiles.hide = ['a']~# why", "use = [\n~'a',\n]"] {
        assert_refused(text.replace('~', "\u{a0}"), 2, "no-break space");
    }
}

#[test]
fn a_file_that_cannot_be_read_as_it_was_saved_is_refused_with_the_cause() {
    for text in [WHOLE, r#"{"mode": "dry-run"}"#] {
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_refused(Vec::from_iter(text.encode_utf16().flat_map(unit)), 1, "UTF-16 with no byte-order mark");
        }
    }
    assert_refused(format!("# why\n{WHOLE}").replace('\n', "\r"), 1, "carriage return alone");
}

#[test]
fn an_older_encoding_passes_in_a_comment_and_never_changes_a_value() {
    assert_eq!(digest(b"files.hide = ['a'] # caf\xe9\r\n"), digest("files.hide = ['a']"));
    let imported = policy::import(b"{ // caf\xe9\n/* caf\xe9 */ \"allow\": [\"a.test\"]}").unwrap();
    assert_eq!(imported.document.grants.network.allow.len(), 1);
    for text in [
        &b"\nfiles.hide = ['caf\xe9']"[..],
        b"\nfiles.hide = ['#caf\xe9']",
        b"\nfiles.hide = [\"\\\" # \xe9\"]",
        b"\nenv.set.'caf\xe9' = 'a'",
        b"\nenv.set.caf\xe9 = 'a'",
        b"{\n\"files\": {\"hide\": [\"caf\xe9\"]}}",
    ] {
        assert_refused(text, 2, "is neither UTF-8 nor UTF-16");
    }
    let refused = policy::import(b"{\"filesystem\": {\"denyRead\": [\"caf\xe9\"]}}").err().unwrap();
    assert!(refused.what.contains("is neither UTF-8 nor UTF-16"), "{refused}");
}
