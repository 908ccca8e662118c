//! One client, on a pair of streams.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::Guard;
use crate::lines::{self, Line, Lines};
use crate::message::{Bad, Message};
use crate::server::{Caller, Item};

/// How long the requests of a client that has said its last may take to go out.
const LAST_REQUESTS: Duration = Duration::from_secs(30);

/// Relays until one side ends, and all that was answered is written. Returns whether the client
/// was the one.
pub async fn serve_streams(
    guard: &Arc<Guard>,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> bool {
    let (caller, mut items) = Caller::new(None);
    guard.server.attend(&caller);
    let (ended, end) = tokio::sync::oneshot::channel();
    let listening = async {
        let client_left = tokio::select! {
            () = hear(guard, input, &caller) => true,
            () = caller.sink.closed() => true,
            () = guard.server.gone() => false,
            never = guard.keep_watch(Some(&caller)) => match never {},
        };
        guard.server.close().await;
        let _ = ended.send(());
        client_left
    };
    let speaking = async {
        speak(guard, &mut items, &mut output, end).await;
        drop(items);
    };
    tokio::join!(listening, speaking).0
}

async fn hear(guard: &Arc<Guard>, input: impl AsyncRead + Unpin, caller: &Caller) {
    let (mut lines, mut requests) = (Lines::new(input), JoinSet::new());
    while let Some(line) = lines.next().await {
        let message = match if let Line::Whole(line) = line { Message::parse(line) } else { Err(Bad::too_large()) } {
            Ok(message) => message,
            Err(bad) => {
                caller.tell(Item::Own(guard.refuse_line(&bad))).await;
                continue;
            }
        };
        // Tasks start in their order. What follows these must not even start before they are through.
        let comes_first = !message.is_request() || message.method() == Some("initialize");
        let taken = guard.clone().take(message, caller.clone());
        if comes_first {
            drop(tokio::spawn(taken).await)
        } else {
            drop(requests.spawn(taken))
        }
        while requests.try_join_next().is_some() {}
    }
    guard.leave();
    let _ = timeout(LAST_REQUESTS, async { while requests.join_next().await.is_some() {} }).await;
}

async fn speak(
    guard: &Guard,
    items: &mut Receiver<Item>,
    output: &mut (impl AsyncWrite + Unpin),
    mut end: tokio::sync::oneshot::Receiver<()>,
) {
    loop {
        let item = tokio::select! { biased; item = items.recv() => item, _ = &mut end => None };
        let message = match item {
            Some(Item::Said(said)) => guard.show(said.message, said.asked.as_deref()),
            Some(Item::Own(message)) => message,
            Some(Item::Head(..) | Item::Raw(_)) => continue,
            None => return,
        };
        if lines::write(output, message.text).await.is_err() {
            return;
        }
    }
}
