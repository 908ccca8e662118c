//! One client, on a pair of streams.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::caller::{Caller, Item};
use crate::guard::Guard;
use crate::lines::{self, Line, Lines};
use crate::message::{Message, Rejection};

/// How long the requests of a client that has closed its input may take to go out.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Relays until one side ends, and all that was answered is written. Returns whether the client
/// was the one.
pub async fn serve_streams(
    guard: &Arc<Guard>,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> bool {
    let (caller, mut items) = Caller::new(None);
    guard.server.subscribe(&caller);
    let (ended, end) = tokio::sync::oneshot::channel();
    let reading = async {
        let client_left = tokio::select! {
            () = read_client(guard, input, &caller) => true,
            () = caller.sink.closed() => true,
            () = guard.server.gone() => false,
            never = guard.watch_lists(Some(&caller)) => match never {},
        };
        guard.server.close().await;
        let _ = ended.send(());
        client_left
    };
    let writing = async {
        write_client(guard, &mut items, &mut output, end).await;
        drop(items);
    };
    tokio::join!(reading, writing).0
}

async fn read_client(guard: &Arc<Guard>, input: impl AsyncRead + Unpin, caller: &Caller) {
    let (mut lines, mut requests) = (Lines::new(input), JoinSet::new());
    while let Some(line) = lines.next().await {
        let message =
            match if let Line::Whole(line) = line { Message::parse(line) } else { Err(Rejection::too_large()) } {
                Ok(message) => message,
                Err(rejection) => {
                    caller.send(Item::FromGuard(guard.reject(&rejection))).await;
                    continue;
                }
            };
        // Tasks start in their order. What follows these must not even start before they are through.
        let comes_first = !message.is_request() || message.method() == Some("initialize");
        let handling = guard.clone().handle(message, caller.clone());
        if comes_first {
            drop(tokio::spawn(handling).await)
        } else {
            drop(requests.spawn(handling))
        }
        while requests.try_join_next().is_some() {}
    }
    guard.leave();
    let _ = timeout(DRAIN_TIMEOUT, async { while requests.join_next().await.is_some() {} }).await;
}

async fn write_client(
    guard: &Guard,
    items: &mut Receiver<Item>,
    output: &mut (impl AsyncWrite + Unpin),
    mut end: tokio::sync::oneshot::Receiver<()>,
) {
    loop {
        let item = tokio::select! { biased; item = items.recv() => item, _ = &mut end => None };
        let message = match item {
            Some(Item::FromServer(received)) => guard.filter(received.message, received.info.as_deref()),
            Some(Item::FromGuard(message)) => message,
            Some(Item::Head(..) | Item::Raw(_)) => continue,
            None => return,
        };
        if lines::write(output, message.text).await.is_err() {
            return;
        }
    }
}
