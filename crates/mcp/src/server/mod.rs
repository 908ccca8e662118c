//! The server's side: a process on a socket, or a URL behind the run's door.

mod local;
pub(crate) mod remote;

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use local::Local;
pub use remote::Address;
pub(crate) use remote::{Remote, is_event_stream};
use serde_json::Value;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};

use crate::message::{Bad, Message, Unsound};
use crate::outline::{Outline, Role};

/// What comes back to a client.
pub(crate) enum Item {
    /// The start of an answer over HTTP.
    Head(StatusCode, HeaderMap),
    /// From the server, so the guard has yet to look at it.
    Said(Said),
    /// From the guard.
    Own(Message),
    /// A part of an HTTP body that is no message: an error page, or an event without data.
    Raw(Bytes),
}

pub(crate) struct Said {
    pub message: Message,
    /// The request that it answers or came with, where that is known.
    pub asked: Option<Arc<Asked>>,
    /// The other lines of its server-sent event.
    pub event: String,
}

/// What the guard remembers of a request.
#[derive(Default)]
pub(crate) struct Asked {
    pub method: String,
    /// Its line in the record.
    pub seq: Option<u64>,
    pub is_stateless: bool,
    /// The definition of the tool that it calls.
    pub tool: Option<Arc<Value>>,
}

/// Who sent a message, and where its answers go.
#[derive(Clone)]
pub(crate) struct Caller {
    pub sink: mpsc::Sender<Item>,
    /// Those of a client over HTTP, which has a sink for each request.
    pub headers: Option<HeaderMap>,
}

/// What a server's readers tell the guard.
pub(crate) struct News {
    /// Grows with each notice that a list has changed.
    pub changes: watch::Sender<u64>,
    pub gone: watch::Sender<bool>,
    remark: Box<dyn Fn(&str) + Send + Sync>,
}

/// What to do about something of the server's that is no sound message.
enum Remedy {
    None,
    /// The call with this id fails for that reason. A null id could be any call's.
    Fail(Value, String),
    /// The server waits for this.
    Reply(Message),
}

pub struct Server {
    pub(crate) news: Arc<News>,
    pub(crate) way: Way,
    is_closed: std::sync::atomic::AtomicBool,
}

#[derive(Clone)]
pub(crate) enum Way {
    Local(Arc<Local>),
    Remote(Arc<Remote>),
}

impl Item {
    /// One that came in no server-sent event.
    pub(crate) fn said(message: Message, asked: Option<Arc<Asked>>) -> Self {
        Self::Said(Said { message, asked, event: String::new() })
    }
}

impl Caller {
    pub(crate) fn new(headers: Option<HeaderMap>) -> (Self, mpsc::Receiver<Item>) {
        let (sink, items) = mpsc::channel(32);
        (Self { sink, headers }, items)
    }

    /// Ids are unique only within one of these.
    pub(crate) fn session(&self) -> String {
        let id = self.headers.as_ref().and_then(|headers| headers.get(crate::headers::SESSION)?.to_str().ok());
        id.unwrap_or_default().to_owned()
    }

    /// Without sessions an id says nothing of whose request it is. There, to close the response is to cancel.
    pub(crate) fn cancels_by_closing(&self, is_stateless: bool) -> bool {
        is_stateless && self.headers.is_some()
    }

    pub(crate) async fn tell(&self, item: Item) {
        // A client that has gone needs no answer.
        let _ = self.sink.send(item).await;
    }
}

impl News {
    fn new(remark: impl Fn(&str) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { changes: Default::default(), gone: Default::default(), remark: Box::new(remark) })
    }

    fn remedy(&self, Unsound { bytes, code, why }: Unsound) -> Remedy {
        let Outline { role, id } = Outline::of(&bytes);
        match role {
            Role::Answer => return Remedy::Fail(id, format!("the server's answer is refused: {why}")),
            Role::Noise => (self.remark)(String::from_utf8_lossy(&bytes[..bytes.len().min(64 << 10)]).trim_end()),
            Role::Request | Role::Notice => {
                (self.remark)(&format!("doorward: a message of the server's is dropped: {why}"))
            }
        }
        if role == Role::Request { Remedy::Reply(Bad { id, code, why }.answer()) } else { Remedy::None }
    }

    fn hear(&self, message: &Message) {
        if message.method().is_some_and(|method| method.ends_with("/list_changed")) {
            self.changes.send_modify(|count| *count += 1);
        }
    }
}

impl Way {
    async fn send(&self, message: Message, caller: &Caller, asked: Asked) {
        match self {
            Self::Local(local) => local.send(message, caller, Arc::new(asked)).await,
            Self::Remote(remote) => remote.send(message, caller, Arc::new(asked)).await,
        }
    }
}

impl Server {
    /// Call it within a runtime. `remark` gets the lines that are no messages, and word of what is dropped.
    pub fn local(
        socket: std::os::unix::net::UnixStream,
        remark: impl Fn(&str) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let news = News::new(remark);
        Ok(Self {
            way: Way::Local(Local::start(UnixStream::from_std(socket)?, news.clone())),
            news,
            is_closed: false.into(),
        })
    }

    /// `visit` gives a connection to the run's door, which judges every request.
    pub fn remote(
        address: Address,
        visit: impl Fn() -> io::Result<UnixStream> + Send + Sync + 'static,
        remark: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        let news = News::new(remark);
        Self {
            way: Way::Remote(Arc::new(Remote::new(address, Box::new(visit), news.clone()))),
            news,
            is_closed: false.into(),
        }
    }

    pub(crate) async fn send(&self, message: Message, caller: &Caller, asked: Asked) {
        self.way.send(message, caller, asked).await;
    }

    /// Cancels a request of the guard's own, which was sent with `headers`. It does not wait.
    pub(crate) fn cancel(&self, id: &Value, mut headers: Option<HeaderMap>) {
        let (way, notice) = (self.way.clone(), Message::cancellation(id));
        headers.iter_mut().for_each(|headers| crate::headers::repeat(headers, &notice, None));
        let asked = Asked { method: notice.method().unwrap_or_default().into(), ..Asked::default() };
        // Without a runtime the run is over, and the server ends with it.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                let (nobody, _) = Caller::new(headers);
                way.send(notice, &nobody, asked).await;
            });
        }
    }

    /// Gives `caller` what the server says outside any request.
    pub(crate) fn attend(&self, caller: &Caller) {
        match &self.way {
            Way::Local(local) => local.attend(caller),
            Way::Remote(remote) => remote.attend(caller),
        }
    }

    /// Tells the server that no more will come, and gives it a while to answer and end.
    pub(crate) async fn close(&self) {
        if self.is_closed.swap(true, std::sync::atomic::Ordering::Relaxed) {
            return;
        }
        match &self.way {
            Way::Local(local) => local.close().await,
            Way::Remote(remote) => remote.close().await,
        }
    }

    pub(crate) async fn gone(&self) {
        // The sender is in `self`.
        let _ = self.news.gone.subscribe().wait_for(|gone| *gone).await;
    }
}
