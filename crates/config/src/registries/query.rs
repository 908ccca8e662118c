//! Asks a package registry where it keeps its files.

use std::io::Read;
use std::time::Duration;

use ureq::ResponseExt;

use super::urls::host_and_path;

#[derive(Debug, thiserror::Error)]
#[error("{host} did not answer ({cause})")]
pub(super) struct Unanswered {
    host: String,
    cause: Box<dyn std::error::Error>,
}

pub(super) struct Answer {
    /// Where the redirects ended.
    pub url: String,
    pub text: String,
}

/// Fetches the start of a page, through the company proxy if the environment names one. A registry that says
/// "no such package" or wants a login has answered, with no page. One that is busy has not.
pub(super) fn get(url: &str) -> Result<Option<Answer>, Unanswered> {
    let agent = http_client::agent(http_client::config(&[]).timeout_global(Some(Duration::from_secs(10))));
    let failed = |cause| Unanswered { host: host_and_path(url).map(|(host, _)| host).unwrap_or_default(), cause };
    let response = match agent.get(url).call() {
        Err(ureq::Error::StatusCode(status @ 400..500)) if ![408, 429].contains(&status) => return Ok(None),
        other => other.map_err(|error| failed(error.into()))?,
    };
    let (url, mut start) = (response.get_uri().to_string(), Vec::new());
    response.into_body().into_reader().take(64 * 1024).read_to_end(&mut start).map_err(|error| failed(error.into()))?;
    Ok(Some(Answer { url, text: String::from_utf8_lossy(&start).into_owned() }))
}

/// Whether the host of a URL has only private addresses.
pub(super) fn is_private(url: &str) -> bool {
    #[expect(clippy::disallowed_methods, reason = "the registry is the user's own setting, not a run's")]
    let found = host_and_path(url).and_then(|(host, _)| std::net::ToSocketAddrs::to_socket_addrs(&host).ok());
    found.is_some_and(|mut found| {
        found.all(|address| policy::Floor::default().space(address.ip()) == policy::AddressClass::Private)
    })
}
