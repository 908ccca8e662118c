//! A provider's bundle follows the gateway that the user's environment names.

use prove::PROBE;
use serde_json::json;

use super::{call_with, models_lab};
use crate::SECRET;

#[test]
fn a_gateway_gets_the_key_and_the_calls_and_the_provider_neither() {
    models_lab("", |lab, user, _| {
        for (bundle, key, variable, base, path) in [
            ("anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "https://intranet.test/v1/llm/", "/v1/messages"),
            ("openai", "OPENAI_API_KEY", "OPENAI_BASE_URL", "http://localhost:8080/v1", "/chat/completions"),
            (
                "google-ai",
                "GEMINI_API_KEY",
                "GOOGLE_GEMINI_BASE_URL",
                "https://neighbour.test",
                "/v1/models/lab-model:generateContent",
            ),
        ] {
            let mut user = user.clone();
            user.set(key, SECRET);
            user.set(variable, base);
            let (flags, base) = (format!("--use {bundle}"), base.trim_end_matches('/'));
            let call = call_with(json!({})).replace("https://allowed.test/v1/messages", &format!("{base}{path}"));
            lab.forget();
            let done = user.run(
                &flags,
                &format!("{PROBE} {call}; doorward run {flags} -- {PROBE} {call}; {PROBE} -d a {base}/files"),
            );
            done.fails(0, &[&format!("{variable} moves the bundle `{bundle}` to {base}")]);
            assert_eq!((done.out.as_str(), user.records("model").len()), ("200 200 403 not-listed", 2), "{done:?}");
            assert!(lab.requests().iter().all(|request| request.head.contains(SECRET)));
        }
        user.set("ANTHROPIC_API_KEY", SECRET);
        user.set("ANTHROPIC_API_BASE", "https://neighbour.test");
        for host in ["neighbour.test", "api.anthropic.com"] {
            user.ok(&format!("check --use claude POST https://{host}/v1/messages"));
        }
        for (url, status) in [("https://neighbour.test", 1), ("https://api.anthropic.com/", 0)] {
            user.set("ANTHROPIC_BASE_URL", url);
            assert_eq!(user.doorward("check --use claude POST https://api.anthropic.com/v1/messages").status, status);
        }
        user.set("ANTHROPIC_BASE_URL", format!("https://user:{SECRET}@neighbour.test"));
        let done = user.run("--use anthropic", "true");
        done.fails(125, &["ANTHROPIC_BASE_URL is no URL of a gateway"]);
        assert!(!done.errors.contains(SECRET));
    });
}
