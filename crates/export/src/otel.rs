//! What the `OTEL_*` variables and `[telemetry]` ask for.

use std::path::Path;
use std::time::Duration;

use config::{Places, RunScope, text_variable};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_client::Endpoint;
use percent_encoding::percent_decode_str;
use policy::{Policy, Protocol};
use serde_json::Value;

/// A collector, and how to speak to it.
pub(crate) struct Collector {
    pub endpoint: Endpoint,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub gzip: bool,
    pub timeout: Option<Duration>,
    pub authorities: Vec<http_client::CertificateDer<'static>>,
}

/// Why no trace can be sent to a collector. Most name the variable at fault.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error("its value {0}")]
    Url(String),
    #[error("{0} is not of the form KEY=VALUE,KEY=VALUE")]
    Pairs(String),
    #[error("{0} is `{1}`, and doorward speaks only `http/protobuf` and `http/json`")]
    Protocol(String, String),
    #[error("{0} is `{1}`, and doorward knows only `gzip` and `none`")]
    Compression(String, String),
    #[error("{0} is not a number of milliseconds")]
    Timeout(String),
    #[error("{0} holds something that is no HTTP header")]
    Header(String),
    #[error("{0} names a file that the run can write")]
    WritableCertificate(String),
    #[error("{0}")]
    Certificate(String),
    #[error("{0} is set, and doorward cannot show a client certificate")]
    ClientCertificate(String),
    #[error(transparent)]
    Record(#[from] std::io::Error),
}

/// The name and value of an exporter's variable. The one for traces goes before the general one.
fn setting(name: &str) -> Option<(String, String)> {
    let named = |name: String| Some((name.clone(), text_variable(&name)?));
    named(format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| named(format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn lists(name: &str, word: &str) -> bool {
    text_variable(name).is_some_and(|value| value.split(',').any(|part| part.trim().eq_ignore_ascii_case(word)))
}

fn with_path(base: &str) -> String {
    let (place, query) = base.split_at(base.find('?').unwrap_or(base.len()));
    format!("{}/v1/traces{query}", place.trim_end_matches('/').trim_end_matches("/v1/traces"))
}

/// `KEY=VALUE,KEY=VALUE`, percent-encoded. The error never quotes it.
fn pairs((name, text): &(String, String)) -> Result<Vec<(String, String)>, SetupError> {
    let decoded = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pair = |pair: &str| pair.split_once('=').map(|(key, value)| (decoded(key), decoded(value)));
    let all: Option<_> = text.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect();
    all.ok_or_else(|| SetupError::Pairs(name.clone()))
}

/// Every collector that is asked for: each with where it was named, and what is wrong with it, if anything.
pub(crate) fn collectors(
    policy: &Policy,
    run_scope: &RunScope,
    mut notify: impl FnMut(&str),
) -> Vec<(&'static str, Result<Collector, SetupError>)> {
    let url = match setting("ENDPOINT") {
        Some((name, url)) if name.contains("TRACES") => Some(url),
        Some((_, base)) => Some(with_path(&base)),
        None => lists("OTEL_TRACES_EXPORTER", "otlp").then(|| with_path("http://localhost:4318")),
    };
    let is_off = lists("OTEL_SDK_DISABLED", "true")
        || (text_variable("OTEL_TRACES_EXPORTER").is_some() && !lists("OTEL_TRACES_EXPORTER", "otlp"))
        || ["always_off", "parentbased_always_off"].iter().any(|sampler| lists("OTEL_TRACES_SAMPLER", sampler));
    let telemetry = &policy.document().telemetry;
    let mut found = Vec::new();
    match &url {
        Some(url) if !is_off => {
            if text_variable("OTEL_TRACES_SAMPLER").is_some_and(|sampler| !sampler.ends_with("always_on")) {
                notify("OTEL_TRACES_SAMPLER is not followed: every run is traced");
            }
            found.push(("OTEL_EXPORTER_OTLP_ENDPOINT", from_variables(url, telemetry.protocol, run_scope)));
        }
        Some(_)
            if text_variable("OTEL_TRACES_EXPORTER").is_some()
                && !["otlp", "none"].iter().any(|word| lists("OTEL_TRACES_EXPORTER", word)) =>
        {
            notify(
                "OTEL_TRACES_EXPORTER does not name `otlp`, the only exporter that doorward has, so it sends no trace there",
            );
        }
        _ => {}
    }
    // A variable cannot turn off what a policy or a ceiling asks for.
    let Some(own_url) = telemetry.endpoint.as_ref().and_then(|endpoint| endpoint.url()).map(with_path) else {
        return found;
    };
    let collector = if url.is_none() && is_the_users_own(policy, &run_scope.places) {
        from_variables(&own_url, telemetry.protocol, run_scope)
    } else {
        if url.is_none() && setting("HEADERS").is_some() {
            notify(
                "the OTEL headers are not sent to `telemetry.endpoint`, since neither your policy nor the machine's names it",
            );
        }
        Collector::at(&own_url, telemetry.protocol)
    };
    let is_second = |new: &Collector| {
        found.iter().flat_map(|(_, known)| known).any(|known| known.endpoint.is_same_as(&new.endpoint))
    };
    if !collector.as_ref().is_ok_and(is_second) {
        found.push(("telemetry.endpoint", collector));
    }
    found
}

/// The user's secret headers must not go wherever a project's policy says.
fn is_the_users_own(policy: &Policy, places: &Places) -> bool {
    let machine_ceiling = format!("ceiling {}/ceiling.toml", Places::MACHINE);
    let own =
        [Places::machine_policy().display().to_string(), places.user_policy().display().to_string(), machine_ceiling];
    let mut naming = policy
        .layers()
        .iter()
        .filter(|layer| layer.document.telemetry.endpoint == policy.document().telemetry.endpoint);
    naming.any(|layer| own.iter().any(|name| *layer.name == **name || layer.name.starts_with(&format!("{name} when "))))
}

impl Collector {
    fn at(url: &str, protocol: Option<Protocol>) -> Result<Self, SetupError> {
        Ok(Self {
            endpoint: Endpoint::parse(url).map_err(|why| SetupError::Url(why.to_string()))?,
            protocol: protocol.unwrap_or(Protocol::Protobuf),
            headers: HeaderMap::new(),
            gzip: false,
            timeout: None,
            authorities: Vec::new(),
        })
    }
}

fn from_variables(url: &str, protocol: Option<Protocol>, run_scope: &RunScope) -> Result<Collector, SetupError> {
    let mut collector = Collector::at(url, protocol)?;
    if let Some((name, word)) = setting("PROTOCOL") {
        collector.protocol =
            serde_json::from_value(word.to_lowercase().into()).map_err(|_| SetupError::Protocol(name, word))?;
    }
    if let Some((name, word)) = setting("COMPRESSION").filter(|(_, word)| !word.eq_ignore_ascii_case("none")) {
        collector.gzip = word.eq_ignore_ascii_case("gzip");
        if !collector.gzip {
            return Err(SetupError::Compression(name, word));
        }
    }
    if let Some((name, number)) = setting("TIMEOUT") {
        let milliseconds: u32 = number.parse().map_err(|_| SetupError::Timeout(name))?;
        collector.timeout = (milliseconds > 0).then(|| Duration::from_millis(milliseconds.into()));
    }
    if let Some(headers) = setting("HEADERS") {
        for (key, value) in pairs(&headers)? {
            let header = HeaderName::try_from(key).ok().zip(HeaderValue::try_from(value).ok());
            let (key, value) = header.ok_or_else(|| SetupError::Header(headers.0.clone()))?;
            collector.headers.append(key, value);
        }
    }
    if let Some((name, file)) = setting("CERTIFICATE") {
        if run_scope.can_write(&run_scope.places.working.join(&file)) {
            return Err(SetupError::WritableCertificate(name));
        }
        collector.authorities = http_client::authorities_in(Path::new(&file))
            .map_err(|error| SetupError::Certificate(error.to_string()))?;
    }
    match setting("CLIENT_CERTIFICATE").or_else(|| setting("CLIENT_KEY")) {
        Some((name, _)) => Err(SetupError::ClientCertificate(name)),
        None => Ok(collector),
    }
}

/// Who sends the trace.
pub(crate) fn resource() -> Result<Vec<(String, Value)>, SetupError> {
    const GIVEN: &str = "OTEL_RESOURCE_ATTRIBUTES";
    let given = text_variable(GIVEN).map_or(Ok(Vec::new()), |text| pairs(&(GIVEN.into(), text)))?;
    let name = |name: String| ("service.name".to_owned(), name);
    let all = [name("doorward".into())].into_iter().chain(given).chain(text_variable("OTEL_SERVICE_NAME").map(name));
    Ok(std::collections::BTreeMap::from_iter(all).into_iter().map(|(key, value)| (key, value.into())).collect())
}
