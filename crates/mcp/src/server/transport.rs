//! One interface to a server, whichever way it is reached.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::HeaderMap;
use serde_json::Value;
use tokio::net::UnixStream;

use super::endpoint::Endpoint;
use super::local::Local;
use super::monitor::Monitor;
use super::remote::Remote;
use crate::Address;
use crate::caller::{Caller, RequestInfo};
use crate::headers;
use crate::message::Message;
use crate::pass::Outgoing;

pub struct Server {
    pub(crate) monitor: Arc<Monitor>,
    pub(crate) transport: Transport,
    is_closed: AtomicBool,
}

#[derive(Clone)]
pub(crate) enum Transport {
    Local(Arc<Local>),
    Remote(Arc<Remote>),
}

impl Transport {
    async fn send(&self, message: Message, caller: &Caller, info: RequestInfo) {
        match self {
            Self::Local(local) => local.send(message, caller, Arc::new(info)).await,
            Self::Remote(remote) => remote.send(message, caller, Arc::new(info)).await,
        }
    }
}

impl Server {
    /// Call it within a runtime. `on_output` gets the lines that are not messages, and a note on each dropped one.
    pub fn local(
        socket: std::os::unix::net::UnixStream,
        on_output: impl Fn(&str) + Send + Sync + 'static,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let monitor = Monitor::new(on_output);
        Ok(Self {
            transport: Transport::Local(Local::start(UnixStream::from_std(socket)?, monitor.clone())),
            monitor,
            is_closed: false.into(),
        })
    }

    /// `connect_to_door` gives a connection to the run's door, which judges every request.
    pub fn remote(
        address: Address,
        login: crate::Login,
        connect_to_door: impl Fn() -> io::Result<UnixStream> + Send + Sync + 'static,
        on_output: impl Fn(&str) + Send + Sync + 'static,
    ) -> Self {
        let monitor = Monitor::new(on_output);
        Self {
            transport: Transport::Remote(Arc::new(Remote::new(Endpoint::new(
                address,
                login,
                Box::new(connect_to_door),
                monitor.clone(),
            )))),
            monitor,
            is_closed: false.into(),
        }
    }

    pub(crate) async fn send(&self, outgoing: Outgoing, caller: &Caller, info: RequestInfo) {
        self.transport.send(outgoing.into_message(), caller, info).await;
    }

    /// Cancels a request of the guard's own, which was sent with `headers`. It does not wait.
    pub(crate) fn cancel(&self, id: &Value, mut headers: Option<HeaderMap>) {
        let (transport, notice) = (self.transport.clone(), Message::cancellation(id));
        headers.iter_mut().for_each(|headers| headers::mirror_body(headers, &notice, None));
        let info = RequestInfo { method: notice.method().unwrap_or_default().into(), ..RequestInfo::default() };
        // Without a runtime the run is over, and the server ends with it.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                let (nobody, _) = Caller::new(headers);
                transport.send(notice, &nobody, info).await;
            });
        }
    }

    /// Gives `caller` what the server says outside any request.
    pub(crate) fn subscribe(&self, caller: &Caller) {
        match &self.transport {
            Transport::Local(local) => local.subscribe(caller),
            Transport::Remote(remote) => remote.subscribe(caller),
        }
    }

    /// Tells the server that no more will come, and gives it a while to answer and end.
    pub(crate) async fn close(&self) {
        if self.is_closed.swap(true, Relaxed) {
            return;
        }
        match &self.transport {
            Transport::Local(local) => local.close().await,
            Transport::Remote(remote) => remote.close().await,
        }
    }

    pub(crate) async fn gone(&self) {
        // The sender is in `self`.
        let _ = self.monitor.gone.subscribe().wait_for(|gone| *gone).await;
    }
}
