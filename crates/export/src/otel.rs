//! What the `OTEL_*` variables and `[telemetry]` ask for.

use std::path::Path;
use std::time::Duration;

use config::{Places, RunScope};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_client::Endpoint;
use percent_encoding::percent_decode_str;
use policy::{Policy, Protocol};
use serde_json::Value;

use config::text_variable;

/// A collector, and how to speak to it.
pub(crate) struct Collector {
    pub endpoint: Endpoint,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    pub gzip: bool,
    pub timeout: Option<Duration>,
    pub authorities: Vec<http_client::CertificateDer<'static>>,
}

/// The name and value of an exporter's variable. The one for traces goes before the general one.
fn setting(name: &str) -> Option<(String, String)> {
    let named = |name: String| Some((name.clone(), text_variable(&name)?));
    named(format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or_else(|| named(format!("OTEL_EXPORTER_OTLP_{name}")))
}

fn is(name: &str, word: &str) -> bool {
    text_variable(name).is_some_and(|value| value.split(',').any(|part| part.trim().eq_ignore_ascii_case(word)))
}

fn with_path(base: &str) -> String {
    let (place, query) = base.split_at(base.find('?').unwrap_or(base.len()));
    format!("{}/v1/traces{query}", place.trim_end_matches('/').trim_end_matches("/v1/traces"))
}

/// `KEY=VALUE,KEY=VALUE`, percent-encoded. The error never quotes it.
fn pairs((name, text): &(String, String)) -> Result<Vec<(String, String)>, String> {
    let decoded = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pair = |pair: &str| pair.split_once('=').map(|(key, value)| (decoded(key), decoded(value)));
    let all: Option<_> = text.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect();
    all.ok_or_else(|| format!("{name} is not of the form KEY=VALUE,KEY=VALUE"))
}

/// Every collector that is asked for: each with where it was named, and what is wrong with it, if anything.
pub(crate) fn collectors(
    policy: &Policy,
    run_scope: &RunScope,
    mut remark: impl FnMut(&str),
) -> Vec<(&'static str, Result<Collector, String>)> {
    let url = match setting("ENDPOINT") {
        Some((name, url)) if name.contains("TRACES") => Some(url),
        Some((_, base)) => Some(with_path(&base)),
        None => is("OTEL_TRACES_EXPORTER", "otlp").then(|| with_path("http://localhost:4318")),
    };
    let is_off = is("OTEL_SDK_DISABLED", "true")
        || (text_variable("OTEL_TRACES_EXPORTER").is_some() && !is("OTEL_TRACES_EXPORTER", "otlp"))
        || ["always_off", "parentbased_always_off"].iter().any(|sampler| is("OTEL_TRACES_SAMPLER", sampler));
    let telemetry = &policy.document().telemetry;
    let mut found = Vec::new();
    match &url {
        Some(url) if !is_off => {
            if text_variable("OTEL_TRACES_SAMPLER").is_some_and(|sampler| !sampler.ends_with("always_on")) {
                remark("OTEL_TRACES_SAMPLER is not followed: every run is traced");
            }
            found.push(("OTEL_EXPORTER_OTLP_ENDPOINT", from_variables(url, telemetry.protocol, run_scope)));
        }
        Some(_)
            if text_variable("OTEL_TRACES_EXPORTER").is_some()
                && !["otlp", "none"].iter().any(|word| is("OTEL_TRACES_EXPORTER", word)) =>
        {
            remark(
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
            remark(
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
    fn at(url: &str, protocol: Option<Protocol>) -> Result<Self, String> {
        Ok(Self {
            endpoint: Endpoint::parse(url).map_err(|why| format!("its value {why}"))?,
            protocol: protocol.unwrap_or(Protocol::Protobuf),
            headers: HeaderMap::new(),
            gzip: false,
            timeout: None,
            authorities: Vec::new(),
        })
    }
}

fn from_variables(url: &str, protocol: Option<Protocol>, run_scope: &RunScope) -> Result<Collector, String> {
    let mut collector = Collector::at(url, protocol)?;
    if let Some((name, word)) = setting("PROTOCOL") {
        collector.protocol = serde_json::from_value(word.to_lowercase().into())
            .map_err(|_| format!("{name} is `{word}`, and doorward speaks only `http/protobuf` and `http/json`"))?;
    }
    if let Some((name, word)) = setting("COMPRESSION").filter(|(_, word)| !word.eq_ignore_ascii_case("none")) {
        collector.gzip = word.eq_ignore_ascii_case("gzip");
        collector
            .gzip
            .then_some(())
            .ok_or_else(|| format!("{name} is `{word}`, and doorward knows only `gzip` and `none`"))?;
    }
    if let Some((name, number)) = setting("TIMEOUT") {
        let milliseconds: u32 = number.parse().map_err(|_| format!("{name} is not a number of milliseconds"))?;
        collector.timeout = (milliseconds > 0).then(|| Duration::from_millis(milliseconds.into()));
    }
    if let Some(headers) = setting("HEADERS") {
        for (key, value) in pairs(&headers)? {
            let header = HeaderName::try_from(key).ok().zip(HeaderValue::try_from(value).ok());
            let (key, value) = header.ok_or_else(|| format!("{} holds something that is no HTTP header", headers.0))?;
            collector.headers.append(key, value);
        }
    }
    if let Some((name, file)) = setting("CERTIFICATE") {
        if run_scope.can_write(&run_scope.places.working.join(&file)) {
            return Err(format!("{name} names a file that the run can write"));
        }
        collector.authorities = http_client::authorities_in(Path::new(&file))?;
    }
    match setting("CLIENT_CERTIFICATE").or_else(|| setting("CLIENT_KEY")) {
        Some((name, _)) => Err(format!("{name} is set, and doorward cannot show a client certificate")),
        None => Ok(collector),
    }
}

/// Who sends the trace.
pub(crate) fn resource() -> Result<Vec<(String, Value)>, String> {
    const GIVEN: &str = "OTEL_RESOURCE_ATTRIBUTES";
    let given = text_variable(GIVEN).map_or(Ok(Vec::new()), |text| pairs(&(GIVEN.into(), text)))?;
    let name = |name: String| ("service.name".to_owned(), name);
    let all = [name("doorward".into())].into_iter().chain(given).chain(text_variable("OTEL_SERVICE_NAME").map(name));
    Ok(std::collections::BTreeMap::from_iter(all).into_iter().map(|(key, value)| (key, value.into())).collect())
}
