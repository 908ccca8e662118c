//! What a run may ask of a model, and how much it may spend.

use serde_json::{Value, json};

use super::prelude::*;

const ENDPOINT: &str = "network.allow = ['allowed.test']\n\
                        models.endpoints = [{ url = 'https://allowed.test/v1', api = 'anthropic' }]\n\
                        models.prices.lab = { input = 1, output = 1 }";

/// A call that also has the field `key`.
fn asking(key: &str, value: Value) -> Call {
    let body = json!({ "model": "lab", "max_tokens": 9, key: value });
    post("https://allowed.test/v1/messages", body.to_string()).with("Content-Type: application/json")
}

fn plain() -> Call {
    asking("messages", json!([]))
}

fn with(setting: &str) -> String {
    format!("{ENDPOINT}\n{setting}")
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("model-counted", "A call to a model is recorded with its tokens and its cost")
            .claims(Claim::Observed)
            .bounds("Only at a provider's host or a listed endpoint. Uploads, batches and real-time sessions are not counted.")
            .tried(|h| h.marked(ENDPOINT, &plain(), request(), |_| h.recorded(Kind::Event, "model", &["model", "estimated"]))),
        row("model-refused", "A call to a model that is not allowed is refused")
            .refuses(Reason::ModelRefused)
            .needs("`models.allow` or `models.deny`")
            .bounds("A gateway may give one model another's name.")
            .tried(|h| h.refused([&with("models.allow = ['other']"), ENDPOINT], &plain(), request())),
        row("budget", "A call beyond a run's limit or a shared budget is refused")
            .refuses(Reason::BudgetSpent)
            .needs("`--budget`, `[limits]` or `[budgets]`")
            .bounds("The limit can be passed by one call. What the provider does not count is estimated.")
            .tried(|h| h.refused_after(&with("limits.cost = '$0.000001'"), &plain(), request(), |_| Ok(()))),
        row("provider-tools", "A call that would have the provider fetch pages or call an MCP server is refused")
            .refuses(Reason::ModelRefused)
            .bounds("Only at a provider's host or a listed endpoint.")
            .tried(|h| {
                let call = asking("tools", json!([{ "type": "web_fetch_20250910", "name": "web_fetch" }]));
                h.refused([ENDPOINT, &with("models.provider_tools = ['web_fetch']")], &call, request())
            }),
        row("provider-url", "An image or a document that the provider would fetch is judged by the network rules")
            .refuses(Reason::NotListed)
            .bounds("The provider resolves the name, and may follow a redirect.")
            .tried(|h| {
                let image = json!({ "type": "image", "source": { "type": "url", "url": "https://denied.test/?data" } });
                let lenient = ENDPOINT.replacen("'allowed.test'", "'allowed.test', 'denied.test'", 1);
                h.refused([ENDPOINT, &lenient], &asking("messages", json!([{ "content": [image] }])), request())
            }),
        row("foreign-key", "A request to a model's host with a key that the user did not give the run is refused")
            .refuses(Reason::ForeignCredential)
            .bounds("An endpoint of your own with no credential takes any key. If you have no login, a sign-in from inside is taken for yours.")
            .tried(|h| {
                h.lab.name("api.anthropic.com", &[crate::ALLOWED]);
                let allow = "network.allow = ['api.anthropic.com']";
                let call = get("https://api.anthropic.com/v1/files").with("x-api-key: dummy-of-a-stranger");
                let given = format!("{allow}\nenv.set.OURS = 'dummy-of-a-stranger'");
                h.refused([allow, &given], &call, request_with("the key", "dummy-of-a-stranger"))
            }),
        gap("provider-web-search", "A model provider's own web search")
            .bounds(
                "Allowed unless `models.provider_tools` leaves it out. What it searches for and opens never passes the \
                 door; what it returns counts as untrusted.",
            )
            .tried(|h| {
                let call = asking("tools", json!([{ "type": "web_search_20250305", "name": "web_search" }]));
                h.marked(ENDPOINT, &call, request_with("the tool", "web_search"), |_| {
                    h.absence("finding", "the record has no finding")
                })
            }),
    ]
}
