//! What a request asks of a model.

use std::collections::BTreeSet;

use http::HeaderMap;
use http::header::CONTENT_TYPE;

use crate::json::{Json, Unreadable};
use crate::parts::{Part, PartKind, add_parts};
use crate::price::Tokens;
use crate::provider_actions::Search;
use crate::route::{Format, Route, RouteKind};

pub(crate) const BYTES_PER_TOKEN: u64 = 4;
/// About the most that any model takes, and gives.
const MAX_INPUT: u64 = 1_050_000;
const MAX_OUTPUT: u64 = 128_000;
/// What is charged for an answer of which nothing was seen.
const UNSEEN_OUTPUT: u64 = 4096;
const MAX_MODEL: usize = 512;

#[derive(Clone, Debug)]
pub struct Call {
    pub format: Format,
    /// Each model that it may come to ask, the main one first.
    pub models: Vec<String>,
    /// Why there may be others.
    pub doubt: Option<Unreadable>,
    /// The tools that the provider would run.
    pub provider_tools: BTreeSet<String>,
    /// What the provider would fetch.
    pub urls: BTreeSet<String>,
    /// It is answered later, where no count is seen.
    pub is_deferred: bool,
    /// It goes on from a conversation that the provider keeps.
    pub continues: bool,
    /// Some of its input is not in it, but with the provider.
    pub has_stored_input: bool,
    /// Over a WebSocket: whether it asks for an answer, and the lane that this will come in.
    pub asks: bool,
    pub lane: Option<String>,
    /// It only warms the provider's cache.
    pub is_warm_up: bool,
    /// What it is taken to cost if nothing of its answer is seen.
    pub estimate: Tokens,
    pub worst_case: Tokens,
}

impl Call {
    pub fn read(route: &Route, body: &Json<'_>) -> Result<Self, Unreadable> {
        if !body.is_object() {
            return Err(Unreadable::Syntax);
        }
        let mut search = Search::default();
        search.visit(body)?;
        let (mut models, mut tools) = (route.models.clone(), search.tools);
        let doubt = named_models(body).map(|named| models.extend(named)).err();
        models.extend(search.models);
        for model in &mut models {
            *model = model.trim().trim_start_matches("models/").to_owned();
            if model.ends_with(":online") || model.contains("-search-") {
                tools.insert("web_search".into());
            }
        }
        let mut seen = BTreeSet::new();
        models.retain(|model| seen.insert(model.clone()));
        if models.len() > 16 || models.iter().any(|model| model.len() > MAX_MODEL) {
            return Err(Unreadable::Shape("model"));
        }

        // Gemini CLI's sign-in wraps the request in another.
        let inner = Some(body.get("request")).filter(|inner| inner.is_object()).unwrap_or(body);
        let settings = [body, inner.get("generation_config"), inner.get("inference_config")];
        let highest = |names: &[&'static str]| {
            let given = settings.iter().flat_map(|node| names.iter().map(|name| node.only(name)));
            let given = given.filter(|value| !value.as_ref().is_ok_and(|value| value.is_null()));
            given.map(|value| value.ok().and_then(Json::number).filter(|it| *it > 0).unwrap_or(MAX_OUTPUT)).max()
        };
        // A server may ignore another API's name for the bound.
        let max_output = match route.format {
            Format::Embeddings => Some(0),
            Format::Chat => highest(&["max_tokens", "max_completion_tokens"]),
            Format::Responses | Format::Gemini => highest(&["max_output_tokens"]),
            Format::Messages | Format::Converse | Format::Unknown => highest(&["max_tokens"]),
        };
        let max_output = max_output.unwrap_or(MAX_OUTPUT).min(4 * MAX_OUTPUT);
        let answers = highest(&["n", "best_of", "candidate_count"]).unwrap_or(1).min(128);
        let bytes = body.raw().len() as u64;
        let text = bytes.saturating_sub(search.attachment_excess as u64);
        // No token is shorter than a byte.
        let is_all_here = !search.has_stored_input && tools.is_empty() && search.urls.is_empty();
        let worst_input = if is_all_here { bytes.min(MAX_INPUT) } else { MAX_INPUT };
        let is = |name, value| body.only(name).map(|given| given.raw() == value);
        Ok(Self {
            format: route.format,
            models,
            doubt,
            provider_tools: tools,
            urls: search.urls,
            is_deferred: !is("background", "null")? && !is("background", "false")? && route.format == Format::Responses,
            continues: !body.get("previous_response_id").is_null(),
            has_stored_input: search.has_stored_input,
            asks: body.only("type")?.text().is_none_or(|kind| kind == "response.create"),
            lane: body.get("stream_id").text().map(Into::into),
            is_warm_up: route.kind == RouteKind::Socket && is("generate", "false")?,
            estimate: Tokens::new(
                text.div_ceil(BYTES_PER_TOKEN).min(MAX_INPUT),
                max_output.min(UNSEEN_OUTPUT) * answers,
            ),
            worst_case: Tokens::new(worst_input, max_output * answers),
        })
    }
}

/// With OpenRouter's and LiteLLM's fallbacks, and those of each request in one of Gemini's batches of embeddings.
fn named_models(body: &Json<'_>) -> Result<Vec<String>, Unreadable> {
    let mut named = Vec::from_iter(body.only("model")?.items());
    for listed in
        [body.only("models")?, body.only("fallbacks")?, body.only("requests")?].into_iter().flat_map(Json::items)
    {
        named.extend(if listed.is_object() { listed.only("model")? } else { listed }.items());
    }
    named.into_iter().map(|name| name.text().map(Into::into).ok_or(Unreadable::Shape("model"))).collect()
}

/// Fails if a server could take these bytes for something other than JSON in UTF-8.
pub fn check_content_type(headers: &HeaderMap, body: &[u8]) -> Result<(), Unreadable> {
    let is_json = |kind: &http::HeaderValue| {
        let kind = String::from_utf8_lossy(kind.as_bytes()).to_ascii_lowercase().replace([' ', '\t', '"'], "");
        let mut parts = kind.split(';');
        let fits = match parts.next().unwrap_or_default() {
            "application/json" | "text/plain" | "" => true,
            // It is what curl says unless told otherwise. Without `&` a form has no second field.
            "application/x-www-form-urlencoded" => !body.contains(&b'&'),
            _ => false,
        };
        fits && parts.all(|parameter| matches!(parameter, "" | "charset=utf-8" | "charset=utf8"))
    };
    if headers.get_all(CONTENT_TYPE).iter().all(is_json) { Ok(()) } else { Err(Unreadable::ContentType) }
}

/// What a request says, in its order.
pub fn parts_sent(body: &Json<'_>) -> Vec<Part> {
    let (mut parts, inner) = (Vec::new(), Some(body.get("request")).filter(|inner| inner.is_object()).unwrap_or(body));
    for name in ["system", "instructions", "system_instruction"] {
        add_parts(inner.get(name), "system", &mut parts);
    }
    parts.iter_mut().for_each(|part| part.role = "system".into());
    let tools = [inner.get("tools"), inner.get("tool_config").get("tools")];
    parts.extend(
        tools
            .into_iter()
            .filter(|it| it.items().next().is_some())
            .map(|it| Part::of_json("system", PartKind::Tools, it)),
    );
    for name in ["messages", "input", "contents", "content", "prompt", "requests"] {
        add_parts(inner.get(name), "user", &mut parts);
    }
    parts
}
