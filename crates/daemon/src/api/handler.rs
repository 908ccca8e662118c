//! What the routes' handlers share: reading a body, waiting for the database, and answering.

use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Extension, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use policy::UserError;
use sandbox::lock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::Semaphore;

use crate::caller::Caller;
use crate::failure::Failure;
use crate::node::Node;

const MAX_BODY: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// For what needs the database, which may have fallen silent.
const TIMEOUT: Duration = Duration::from_secs(30);
/// Each may hold a connection to the database.
const MAX_AT_ONCE: usize = 16;

pub(super) type Answer = Result<Response, Failure>;
pub(super) type NodeState = State<&'static Node>;

/// The guard has found the caller, and held it against the route.
pub(super) type Called = Extension<Caller>;

pub(super) fn ok(value: impl Serialize) -> Response {
    ([(CONTENT_TYPE, "application/json")], format!("{}\n", json!(value))).into_response()
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        // Several errors stay one text, each with its own hint.
        let one = policy::UserError::parts_of(&self.text).filter(|(_, hint)| !hint.contains('\n'));
        let (error, hint) = one.map_or((&*self.text, None), |(error, hint)| (error, Some(hint)));
        (self.status, ok(json!({ "error": error, "hint": hint }))).into_response()
    }
}

/// On a thread that may wait. The work goes on if its caller hangs up, so nothing is left half done.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::unavailable)?
}

/// The same, for work that needs the database. A halt or a kill `is_urgent`, and waits for no other.
pub(super) async fn with_store(node: &Node, is_urgent: bool, work: impl FnOnce() -> Answer + Send + 'static) -> Answer {
    static TURNS: Semaphore = Semaphore::const_new(MAX_AT_ONCE);
    in_time(node, (!is_urgent).then_some(&TURNS), work).await
}

pub(super) async fn in_time<T: Send + 'static>(
    node: &Node,
    turns: Option<&'static Semaphore>,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    // What is urgent takes effect on this node even without the database.
    let outage = lock(&node.blocks).outage.clone().filter(|_| turns.is_some());
    outage.map_or(Ok(()), |why| Err(Failure::unavailable(why)))?;
    let in_turn = async {
        let turn = if let Some(turns) = turns { turns.acquire().await.ok() } else { None };
        blocking(move || (work(), turn).0).await
    };
    let silent = "the database does not answer\n    hint: ask again, to learn whether it was done";
    tokio::time::timeout(TIMEOUT, in_turn).await.map_err(|_| Failure::unavailable(silent))?
}

pub(super) async fn receive(body: Body) -> Result<Bytes, Failure> {
    let received = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, MAX_BODY)).await;
    let incomplete = || Failure::bad("the body is larger than 8 MiB, or did not arrive whole within 30 seconds");
    let bytes = received.ok().and_then(Result::ok).ok_or_else(incomplete)?;
    // JSON's own text lets a reader skip a byte order mark, and PowerShell writes one.
    Ok(bytes.slice_ref(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)))
}

/// `shape` shows what the body should be.
pub(super) async fn parse<T: DeserializeOwned>(body: Body, shape: &str) -> Result<T, Failure> {
    parse_bytes(&receive(body).await?, shape)
}

fn parse_bytes<T: DeserializeOwned>(bytes: &[u8], shape: &str) -> Result<T, Failure> {
    // A struct would be read from a list too.
    let fields = serde_json::from_slice::<serde_json::Map<_, _>>(bytes);
    fields.and_then(|fields| serde_json::from_value(fields.into())).map_err(|error| {
        Failure::bad(UserError::new(format!("the body does not read: {error}"), format!("send {shape}, in UTF-8")))
    })
}

/// A longer one than 130 years is as good as that.
pub(super) fn duration(field: &str, text: &str) -> Result<Duration, Failure> {
    let wrong = |_| {
        Failure::bad(UserError::new(
            format!("`{field}` is no duration"),
            "write a number and a unit, such as 10m or 7d",
        ))
    };
    Ok(humantime::parse_duration(text).map_err(wrong)?.min(Duration::from_secs(1 << 32)))
}

/// For how long what is replaced still works. The body may be empty.
pub(super) async fn overlap(body: Body) -> Result<Option<Duration>, Failure> {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Rotation {
        overlap: Option<String>,
    }
    let bytes = receive(body).await?;
    let given = (!bytes.is_empty())
        .then(|| parse_bytes::<Rotation>(&bytes, r#"nothing, or {"overlap": "10m"}"#))
        .transpose()?;
    given.and_then(|given| given.overlap).map(|text| duration("overlap", &text)).transpose()
}
