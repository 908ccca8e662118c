//! Tells a client that was refused why, in the protocol that it speaks.

use std::time::Duration;

use policy::Host;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::client::Client;
use crate::door::Sending;
use crate::greeting::{Greeting, HELLO_TIMEOUT};
use crate::hello::{Hello, is_web_port};
use crate::http;
use crate::http::session::Session;
use crate::relay::reset;
use crate::stop::Stop;

/// Explains on a task of its own, so that the pass ends now.
pub(crate) fn spawn_explanation(
    sending: Sending,
    client: TcpStream,
    already_read: Vec<u8>,
    host: Host,
    port: u16,
    stop: Stop,
) {
    tokio::spawn(async move { explain(sending, client, already_read, &host, port, stop).await });
}

/// Tells a client that speaks HTTP or HTTPS why it goes no further, and resets any other.
async fn explain(sending: Sending, client: TcpStream, already_read: Vec<u8>, host: &Host, port: u16, stop: Stop) {
    let door = sending.0.clone();
    drop(sending);
    let mut greeting = Greeting::beginning_with(already_read);
    // A client that waits for the server to speak should not wait long for its refusal.
    let time_limit = if is_web_port(port) { HELLO_TIMEOUT } else { Duration::from_millis(250) };
    let Ok(_permit) = door.explanations.try_acquire() else { return reset(&client) };
    match timeout(time_limit, greeting.read(&client)).await {
        Ok(Ok(hello @ (Hello::Tls { .. } | Hello::Http1 | Hello::Http2))) => {
            let named = if let Hello::Tls { name: Some(name) } = &hello { Host::parse(name).ok() } else { None };
            let session = Session::stopped(door.clone(), stop);
            let answered = http::server::serve(
                door.sending(),
                Client::new(client, greeting.bytes),
                &hello,
                named.as_ref().unwrap_or(host),
                session,
            );
            // Past this, the client is not waiting for an answer.
            let _ = timeout(HELLO_TIMEOUT, Box::pin(answered)).await;
        }
        _ => reset(&client),
    }
}
