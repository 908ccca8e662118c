//! The connections to the routes, with TLS if it is asked for.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use config::Stamp;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use policy::UserError;
use proxy::{Listener, PendingHandshakes, TlsServer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;

use crate::log::RecurringTask;

/// For a handshake, and for a request's head.
const TIMEOUT: Duration = Duration::from_secs(60);
/// Clients that have not shown the token yet. Any more push the oldest out, so none can keep a halt waiting.
const MAX_STRANGERS: usize = 128;

pub(super) struct Tls {
    files: [PathBuf; 2],
    stamps: [Option<Stamp>; 2],
    server: Arc<TlsServer>,
}

impl Tls {
    pub(super) fn read(files: [PathBuf; 2]) -> Result<Self, UserError> {
        let stamps = files.each_ref().map(|file| Stamp::of(file));
        let unusable = |file: &PathBuf, why: &dyn std::fmt::Display| {
            UserError::new(
                format!("cannot use {} for TLS: {why}", file.display()),
                "give a certificate's chain and its key, both in PEM",
            )
        };
        let chain = CertificateDer::pem_file_iter(&files[0])
            .and_then(Iterator::collect)
            .map_err(|why| unusable(&files[0], &why))?;
        let key = PrivateKeyDer::from_pem_file(&files[1]).map_err(|why| unusable(&files[1], &why))?;
        let server = TlsServer::new(chain, key, &[]).map_err(|why| unusable(&files[0], &why))?;
        Ok(Self { files, stamps, server: server.into() })
    }

    /// A renewed certificate is used as soon as both files fit together.
    fn server(&mut self) -> Arc<TlsServer> {
        static RENEWING: RecurringTask = RecurringTask::new("reading the routes' certificate again");
        if self.files.each_ref().map(|file| Stamp::of(file)) != self.stamps
            && let Some(renewed) = RENEWING.report(Self::read(self.files.clone()))
        {
            *self = renewed;
        }
        self.server.clone()
    }
}

pub(super) async fn serve(listener: Listener, mut tls: Option<Tls>, routes: Router) {
    let pending_handshakes = Arc::new(PendingHandshakes::new(MAX_STRANGERS));
    loop {
        let Ok((client, source)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let (server, routes, pending_handshakes) =
            (tls.as_mut().map(Tls::server), routes.clone(), pending_handshakes.clone());
        tokio::spawn(async move {
            let is_known = Arc::new(Notify::new());
            let conversation = async {
                let Some(server) = server else { return serve_connection(client, routes, is_known.clone()).await };
                if let Ok(Ok(secured)) = tokio::time::timeout(TIMEOUT, server.accept(client)).await {
                    serve_connection(secured, routes, is_known.clone()).await;
                }
            };
            let pushed_out = async {
                tokio::select! {
                    biased;
                    () = is_known.notified() => {}
                    () = pending_handshakes.wait(source) => return,
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = conversation => {}
                () = pushed_out => {}
            }
        });
    }
}

async fn serve_connection(client: impl AsyncRead + AsyncWrite + Unpin, routes: Router, is_known: Arc<Notify>) {
    let routes = TowerToHyperService::new(routes);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(Known(is_known.clone()));
        routes.call(request)
    });
    let mut builder = http1::Builder::new();
    // A client that breaks off has nothing more coming.
    let _ = builder
        .timer(TokioTimer::new())
        .header_read_timeout(TIMEOUT)
        .serve_connection(TokioIo::new(client), service)
        .await;
}

/// Whoever finds the token in a request says so here, which keeps its connection.
#[derive(Clone)]
pub(super) struct Known(pub Arc<Notify>);
