//! Tells a client that was refused why, in the protocol that it speaks.

use crate::Sending;
use crate::client::Client;
use crate::connection::{is_web_port, speak_http};
use crate::greeting::{Greeting, HELLO_TIMEOUT};
use crate::hello::Hello;
use crate::http::{Session, Stop};
use crate::relay::reset;
use policy::Host;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Explains on a task of its own, so that the pass ends now.
pub(crate) fn explain_apart(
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
    let Ok(_turn) = door.explanations.try_acquire() else { return reset(&client) };
    match timeout(time_limit, greeting.hear(&client)).await {
        Ok(Ok(hello @ (Hello::Tls { .. } | Hello::Http1 | Hello::Http2))) => {
            let named = if let Hello::Tls { name: Some(name) } = &hello { Host::parse(name).ok() } else { None };
            let session = Session::stopped(door.clone(), stop);
            let told = speak_http(
                door.sending(),
                Client::new(client, greeting.bytes),
                &hello,
                named.as_ref().unwrap_or(host),
                session,
            );
            // Past this, the client is not waiting for an answer.
            let _ = timeout(HELLO_TIMEOUT, Box::pin(told)).await;
        }
        _ => reset(&client),
    }
}
