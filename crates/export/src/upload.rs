//! Uploads an archive to a signed URL, in one `PUT` that replaces nothing.

use std::fs::File;
use std::io::Seek;
use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use http_client::{Client, Endpoint};
use policy::UserError;
use record::Delivery;
use serde::Serialize;

use crate::DeliveryError;

pub(crate) const VARIABLE: &str = "DOORWARD_EXPORT_URL";
const MAX_ATTEMPTS: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_A_SECOND: u64 = 100_000;

#[derive(Serialize)]
pub struct Receipt {
    pub(crate) time: String,
    /// The host alone: some stores keep the secret in the path.
    pub(crate) to: String,
    pub(crate) sha256: String,
    pub(crate) size: u64,
    pub(crate) status: u16,
    pub(crate) attempts: u32,
    pub(crate) etag: Option<String>,
    pub(crate) version: Option<String>,
}

pub fn export_endpoint() -> Result<Endpoint, UserError> {
    let unusable = |why: &dyn std::fmt::Display| {
        UserError::new(format!("{VARIABLE} {why}"), "set it to a URL that is signed for one `PUT`")
    };
    let url = config::text_variable(VARIABLE).ok_or_else(|| unusable(&"is not set"))?;
    Endpoint::parse_protected(&url).map_err(|why| unusable(&why))
}

pub fn export(mut archive: &File, endpoint: &Endpoint) -> Result<Receipt, DeliveryError> {
    let (sha256, size) = record::archive::measure(archive).map_err(DeliveryError::UnreadableArchive)?;
    let client = Client::new(endpoint.clone(), Duration::from_secs(30 + size / SLOWEST_BYTES_A_SECOND), &[]);
    let mut headers = HeaderMap::new();
    for (name, value, is_wanted) in [
        ("content-type", "application/zip", true),
        ("if-none-match", "*", true),
        // Azure needs to be told the kind of blob, and Google has its own way to say "only if new".
        ("x-ms-blob-type", "BlockBlob", endpoint.has_parameter("sv", "") && endpoint.has_parameter("sig", "")),
        ("x-goog-if-generation-match", "0", endpoint.has_parameter("x-goog-signedheaders", "if-generation-match")),
    ] {
        is_wanted.then(|| headers.insert(name, HeaderValue::from_static(value)));
    }
    let (mut attempts, mut pause) = (0, FIRST_PAUSE);
    loop {
        attempts += 1;
        archive.rewind().map_err(DeliveryError::UnreadableArchive)?;
        let why = match client.put(&headers, archive) {
            Ok(answer) if answer.is_success() => {
                let header = |name: &str| answer.header(name).map(record::inert);
                let version = ["x-amz-version-id", "x-ms-version-id", "x-goog-generation"].into_iter().find_map(header);
                let (time, to) = (record::now(), endpoint.host.clone());
                return Ok(Receipt {
                    time,
                    to,
                    sha256,
                    size,
                    status: answer.status,
                    attempts,
                    etag: header("etag"),
                    version,
                });
            }
            Ok(answer) if matches!(answer.status, 409 | 412) => {
                return Err(DeliveryError::AlreadyThere { status: answer.status, is_retry: attempts > 1 });
            }
            Ok(answer) if answer.is_retryable() => {
                pause = pause.max(answer.retry_after().unwrap_or_default()).min(MAX_PAUSE);
                DeliveryError::Refused(answer.refusal())
            }
            Ok(answer) => return Err(DeliveryError::Refused(answer.refusal())),
            Err(error) => DeliveryError::unreachable(error),
        };
        if attempts == MAX_ATTEMPTS {
            return Err(DeliveryError::GaveUp(why.into(), attempts));
        }
        std::thread::sleep(pause.min(MAX_PAUSE));
        pause *= 2;
    }
}

impl Receipt {
    /// An export's outcome, as the ledger of runs keeps it.
    pub fn delivery(endpoint: &Endpoint, outcome: &Result<Self, DeliveryError>) -> Delivery {
        let sha256 = outcome.as_ref().ok().map(|receipt| receipt.sha256.clone());
        Delivery { sha256, ..Delivery::new("export", &endpoint.host, outcome.as_ref().err().map(ToString::to_string)) }
    }
}
