//! Requests with absolute URLs, as a proxy gets them. Each may name another host, and each change of
//! host is a connection of its own to the enforcer.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::Request;
use http::header::PROXY_AUTHORIZATION;
use http::uri::{Scheme, Uri};
use hyper::body;
use policy::{Host, Reason};
use tokio::net::TcpStream;
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinSet;

use crate::client::{Client, ends_of};
use crate::door::Door;
use crate::http::exchange;
use crate::http::scan::plan::FromGuard;
use crate::http::server::serve_http1;
use crate::http::session::Session;
use crate::http::upstream::FirstConnection;
use crate::stop::Stop;

struct Forwarder {
    door: Arc<Door>,
    client: Arc<enforce::Client>,
    own_address: SocketAddr,
    /// The first request's `Proxy-Authorization`, by which the client was admitted.
    login: Option<Vec<u8>>,
    /// The last request's, with the task that watches for its pass to be withdrawn.
    current: Mutex<Option<(Arc<Session>, JoinSet<()>)>>,
    withdrawn: Arc<Notify>,
}

pub(crate) async fn serve(
    door: Arc<Door>,
    client: TcpStream,
    unread: Vec<u8>,
    own_address: SocketAddr,
    login: Option<Vec<u8>>,
) {
    door.enforcer
        .watch(&client)
        .during(serve_requests(Forwarder::new(door, ends_of(&client), own_address, login), client, unread, false))
        .await;
}

/// For the supervisor, which closes a connection only to cancel its request.
pub(crate) async fn serve_own(door: Arc<Door>, client: TcpStream) {
    serve_requests(Forwarder::new(door, None, (Ipv4Addr::LOCALHOST, 0).into(), None), client, Vec::new(), true).await;
}

async fn serve_requests(forwarder: Forwarder, client: TcpStream, unread: Vec<u8>, is_own: bool) {
    let answer = |mut request: Request<body::Incoming>, framed_well| {
        if is_own {
            request.extensions_mut().insert(FromGuard);
        }
        let (forwarder, sending) = (&forwarder, forwarder.door.sending());
        async move {
            let session = forwarder.session_for(&mut request).await;
            let session = session.unwrap_or_else(|stop| Arc::new(Session::stopped(forwarder.door.clone(), stop)));
            exchange::answer(session, sending, request, framed_well).await
        }
    };
    let served = tokio::select! {
        biased;
        () = forwarder.withdrawn.notified() => return,
        served = serve_http1(Client::new(client, unread), !is_own, answer) => served,
    };
    if let (Err(error), Some((session, _))) = (served, &*forwarder.current.lock().await) {
        session.note_failure(&error);
    }
}

impl Forwarder {
    fn new(
        door: Arc<Door>,
        ends: Option<(SocketAddr, SocketAddr)>,
        own_address: SocketAddr,
        login: Option<Vec<u8>>,
    ) -> Self {
        Self {
            client: door.enforcer.client(|| ends),
            door,
            own_address,
            login,
            current: Mutex::default(),
            withdrawn: Arc::default(),
        }
    }

    /// Also makes the request one for an origin.
    async fn session_for(&self, request: &mut Request<body::Incoming>) -> Result<Arc<Session>, Stop> {
        // A proxy in front of this one may send several clients' requests on one connection.
        if request.headers().get(PROXY_AUTHORIZATION).map(|value| value.as_bytes()) != self.login.as_deref() {
            let detail = "a request has another login than the first on its connection";
            return Err(self.door.refuse_at(self.own_address, Reason::Unauthenticated, detail));
        }
        let uri = request.uri().clone();
        let secure = uri.scheme() == Some(&Scheme::HTTPS);
        let authority = uri.authority().map(|it| it.as_str()).filter(|_| secure || uri.scheme() == Some(&Scheme::HTTP));
        let (host, port) = authority.and_then(|text| Host::with_optional_port(text).ok()).unzip();
        let port = port.flatten().unwrap_or(if secure { 443 } else { 80 });
        // Only the host is quoted: the rest of a URL may hold secrets.
        let named = uri.host().unwrap_or("no absolute http URL");
        let host = self.door.host_named(named, host, port, self.own_address).map_err(|stop| stop.as_bad_request())?;

        let target = format!("{}{}", uri.path(), uri.query().map(|query| format!("?{query}")).unwrap_or_default());
        *request.uri_mut() = Uri::try_from(target).unwrap_or_default();
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        request.headers_mut().remove("proxy-connection");

        let mut current = self.current.lock().await;
        let has_same_origin = |session: &Session| {
            session
                .upstream
                .as_ref()
                .is_ok_and(|it| (it.pass.host(), it.pass.port(), it.secure) == (&host, port, secure))
        };
        if let Some((session, _)) = current.as_ref().filter(|(session, _)| has_same_origin(session)) {
            return Ok(session.clone());
        }
        *current = None;
        let pass = self.door.enforcer.connect(host, port, self.client.clone()).await?;
        let session = Arc::new(Session::new(self.door.clone(), pass.clone(), secure, FirstConnection::NotDialled));
        let (withdrawn, mut watching) = (self.withdrawn.clone(), JoinSet::new());
        watching.spawn(async move {
            pass.withdrawn().await;
            withdrawn.notify_one();
        });
        Ok(current.insert((session, watching)).0.clone())
    }
}
