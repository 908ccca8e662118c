//! How long a server asks its client to wait.

use std::time::{Duration, SystemTime};

use http_client::Answer;

/// The header holds seconds or a date.
pub(crate) fn retry_after(answer: &Answer) -> Option<Duration> {
    let value = answer.header("retry-after")?;
    let until = || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    value.parse().ok().map(Duration::from_secs).or_else(until)
}
