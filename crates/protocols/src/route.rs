//! Tells from a request's method and URL what it is. It goes by how the path ends, since clouds and gateways put
//! anything before that, and often serve several APIs under one URL.

use percent_encoding::percent_decode_str;
use policy::{Api, ModelTarget};

use crate::json::Unreadable;

policy::words!(pub Format {
    Messages "messages",
    Chat "chat",
    Responses "responses",
    Gemini "gemini",
    /// Bedrock's own.
    Converse "converse",
    Embeddings "embeddings",
    /// It is a call if its body names a model.
    Unknown "other",
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RouteKind {
    Call,
    /// It has the body of a call and costs nothing, as counting tokens does.
    Free,
    /// A WebSocket whose messages are calls.
    Socket,
    /// A WebSocket whose messages can be judged, and whose cost cannot be told.
    LiveSocket,
    /// A WebSocket of which nothing is known.
    UnknownSocket,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    pub kind: RouteKind,
    pub format: Format,
    /// Those that the URL names.
    pub models: Vec<String>,
}

/// How a path ends, in lower case. The first that fits counts.
const ENDINGS: &[(&str, Format, RouteKind)] = {
    use Format::{Chat, Converse, Embeddings, Gemini, Messages, Responses, Unknown};
    use RouteKind::{Call, Free};
    &[
        ("/messages/count_tokens", Messages, Free),
        ("/count-tokens", Messages, Free),
        ("/count-tokens:rawpredict", Messages, Free),
        ("/responses/input_tokens", Responses, Free),
        ("/moderations", Chat, Free),
        (":counttokens", Gemini, Free),
        (":computetokens", Gemini, Free),
        ("/messages", Messages, Call),
        ("rawpredict", Messages, Call),
        ("/invoke", Messages, Call),
        ("/invoke-with-response-stream", Messages, Call),
        ("/completions", Chat, Call),
        ("/responses", Responses, Call),
        ("/responses/compact", Responses, Call),
        ("generatecontent", Gemini, Call),
        ("/converse", Converse, Call),
        ("/converse-stream", Converse, Call),
        ("/embeddings", Embeddings, Call),
        (":embedcontent", Embeddings, Call),
        (":batchembedcontents", Embeddings, Call),
        // Ollama, LM Studio and llama.cpp serve these beside the `/v1` that is named as their endpoint.
        ("/api/chat", Unknown, Call),
        ("/api/generate", Unknown, Call),
        ("/api/embed", Unknown, Call),
        ("/api/v1/chat", Unknown, Call),
        ("/completion", Unknown, Call),
        ("/infill", Unknown, Call),
    ]
};

/// The posts that agents make beside their calls, and others that ask no model.
const NO_CALLS: &[&str] = &[
    "/oauth/token",
    "/files",
    "/cancel",
    "/models/auto",
    "/models/session",
    "/models/session/intent",
    ":loadcodeassist",
    ":onboarduser",
    ":fetchadmincontrols",
    ":listexperiments",
    ":retrieveuserquota",
];

impl Route {
    /// `None` if the request asks no model. `may_write` is false for a plain `GET` and its like.
    pub fn of(
        target: &ModelTarget,
        query: &str,
        may_write: bool,
        is_upgrade: bool,
    ) -> Result<Option<Self>, Unreadable> {
        // Google's servers take a whole request from `$req`, and another method or content type from its like.
        let parameters = Vec::from_iter(parameters(query));
        let has_special = parameters.iter().any(|(name, _)| name.starts_with('$') && name != "$alt");
        if !may_write && !is_upgrade {
            return if has_special && target.is_within { Err(Unreadable::Path) } else { Ok(None) };
        }
        let routes = Vec::from_iter(target.paths.iter().map(|path| Self::at(path, target.is_within, is_upgrade)));
        let known = || routes.iter().flatten().filter(|route| route.format != Format::Unknown);
        let Some(mut route) = known().chain(routes.iter().flatten()).next().cloned() else {
            return if routes.is_empty() { Err(Unreadable::Path) } else { Ok(None) };
        };
        if known().any(|other| (other.kind, other.format) != (route.kind, route.format)) || has_special {
            return Err(Unreadable::Path);
        }
        route.models.extend(known().flat_map(|other| other.models.clone()));
        route.models.extend(parameters.into_iter().filter(|(name, _)| name == "model").map(|(_, model)| model));
        let mut seen = std::collections::HashSet::new();
        route.models.retain(|model| seen.insert(model.clone()));
        Ok(Some(route))
    }

    fn at(path: &str, is_within: bool, is_upgrade: bool) -> Option<Self> {
        let path = path.trim_end_matches('/');
        let lower = path.to_ascii_lowercase();
        let ending = ENDINGS.iter().find(|(ending, ..)| lower.ends_with(ending));
        let (format, kind) = match ending {
            _ if is_upgrade && lower.ends_with("/responses") => (Format::Responses, RouteKind::Socket),
            _ if is_upgrade && lower.ends_with("/realtime") => (Format::Responses, RouteKind::LiveSocket),
            _ if is_upgrade && lower.contains("bidigenerate") => (Format::Gemini, RouteKind::LiveSocket),
            // A batch is answered later, and elsewhere.
            Some(&(_, format, kind)) if !lower.ends_with(":batchgeneratecontent") => (format, kind),
            _ if !is_within || (!is_upgrade && NO_CALLS.iter().any(|ending| lower.ends_with(ending))) => return None,
            _ if is_upgrade => (Format::Unknown, RouteKind::UnknownSocket),
            _ => (Format::Unknown, RouteKind::Call),
        };
        let after = |mark: &str| lower.find(mark).map(|at| &path[at + mark.len()..]);
        let model = match (after("/models/"), after("/model/").or(after("/deployments/"))) {
            (Some(rest), _) if rest.contains(':') => rest.rsplit_once(':').map(|(model, _)| model),
            (_, Some(rest)) => rest.rsplit_once('/').map(|(model, _)| model.trim_end_matches("/chat")),
            _ => None,
        };
        let models = Vec::from_iter(model.filter(|model| *model != "count-tokens").map(decoded));
        Some(Self { kind, format, models })
    }

    /// Whose form its errors have.
    pub fn api(&self) -> Option<Api> {
        match self.format {
            Format::Messages => Some(Api::Anthropic),
            Format::Chat | Format::Responses => Some(Api::OpenAi),
            Format::Gemini => Some(Api::Gemini),
            _ => None,
        }
    }
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Decoded, with their names in lower case.
pub(crate) fn parameters(query: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = query.split(['&', ';']).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    pairs.map(|(name, value)| (decoded(name).to_ascii_lowercase(), decoded(value)))
}
