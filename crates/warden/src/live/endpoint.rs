//! A run's optional status endpoint on the loopback, for a monitor that speaks only HTTP.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use policy::{Mistake, Reason};
use serde_json::{Value, json};
use settings::OwnListener;

use super::{Clerks, Pull, Steward};
use crate::{API_TOKEN, bearer_token, is_same_secret, variable};

const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_HEAD: usize = 16 * 1024;
const MOST_CLIENTS: usize = 64;

impl Steward {
    /// Does nothing unless the policy has `kill.listen`.
    pub fn open_endpoint(self: &Arc<Self>) -> Result<(), Mistake> {
        let Some(run) = self.members().into_iter().next() else { return Ok(()) };
        let Some(wanted) = run.warden.generation().policy.document().kill.listen else { return Ok(()) };
        let open = || {
            let listener = TcpListener::bind(wanted)?;
            let address = listener.local_addr()?;
            let (registered, steward) =
                (OwnListener::register(&self.reach.places.state, address.port())?, self.clone());
            std::thread::Builder::new().spawn(move || {
                let _registered = registered;
                Clerks::new(MOST_CLIENTS, move |client: Arc<TcpStream>| drop(steward.serve(&client)))
                    .take_all(listener.incoming());
            })?;
            io::Result::Ok(address)
        };
        let address = open().map_err(|error| {
            Mistake::new(
                format!("`kill.listen` cannot listen at {wanted}: {error}"),
                "name a free port, or port 0 for any",
            )
        })?;
        run.warden.ledger.set_status("endpoint", json!(format!("http://{address}")));
        Ok(())
    }

    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        client.set_read_timeout(Some(PATIENCE))?;
        client.set_write_timeout(Some(PATIENCE))?;
        let (began, mut bytes, mut piece) = (Instant::now(), Vec::new(), [0; 4096]);
        let (_answering, (status, body)) = loop {
            let length = client.read(&mut piece)?;
            bytes.extend_from_slice(&piece[..length]);
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut head = httparse::Request::new(&mut headers);
            match head.parse(&bytes) {
                Ok(httparse::Status::Complete(_)) => break (self.answering(), self.route(&head)),
                Ok(_) if length > 0 && bytes.len() < LONGEST_HEAD && began.elapsed() < PATIENCE => {}
                _ => {
                    break (
                        self.answering(),
                        (http::StatusCode::BAD_REQUEST, json!({ "error": "that is no whole request" })),
                    );
                }
            }
        };
        let body = format!("{body}\n");
        let head = "content-type: application/json\r\nconnection: close\r\nwww-authenticate: Bearer";
        client.write_all(
            format!("HTTP/1.1 {status}\r\n{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes(),
        )?;
        // A close with a body unread is a reset, which can overtake the answer.
        client.set_read_timeout(Some(Duration::from_millis(50)))?;
        client.read(&mut piece).map(drop)
    }

    fn route(&self, head: &httparse::Request<'_, '_>) -> (http::StatusCode, Value) {
        use http::StatusCode;
        let authorization = head.headers.iter().find(|header| header.name.eq_ignore_ascii_case("authorization"));
        let given = authorization.and_then(|header| bearer_token(header.value));
        let is = |token: String| given.is_some_and(|given| is_same_secret(given, token));
        let is_known = [Some(self.token.clone()), variable(API_TOKEN)].into_iter().flatten().any(is);
        let error = |status, why: &str| (status, json!({ "error": why }));
        match (head.method.unwrap_or_default(), head.path.unwrap_or_default()) {
            ("GET", "/healthz") => (StatusCode::OK, json!({})),
            _ if !is_known => error(StatusCode::UNAUTHORIZED, Reason::Unauthenticated.word()),
            ("GET", "/v1/status") => (StatusCode::OK, self.status()),
            ("POST", "/v1/heartbeat") => {
                self.hear_heartbeat();
                (StatusCode::OK, json!({}))
            }
            ("POST", "/v1/kill") => {
                let pulled =
                    self.members().first().map(|run| self.pull(run, &Pull::whole("`POST /v1/kill`", Reason::Halted)));
                pulled
                    .transpose()
                    .map_or_else(|why| error(StatusCode::INTERNAL_SERVER_ERROR, &why), |_| (StatusCode::OK, json!({})))
            }
            (_, "/v1/status" | "/v1/heartbeat" | "/v1/kill") => {
                error(StatusCode::METHOD_NOT_ALLOWED, "that route takes another method")
            }
            _ => error(StatusCode::NOT_FOUND, "the routes are /healthz, /v1/status, /v1/heartbeat and /v1/kill"),
        }
    }
}
