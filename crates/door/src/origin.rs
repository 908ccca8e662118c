//! TLS towards an origin, verified against what this machine trusts.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use policy::Host;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

const PATIENCE: Duration = Duration::from_secs(30);

/// The versions of HTTP that the origin is offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Offer {
    Http1,
    Either,
}

/// One for each offer. Most runs never need them, so they are made at first use.
static CONFIGS: LazyLock<[Arc<ClientConfig>; 2]> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(settings::authorities::trusted());
    let config = ClientConfig::builder_with_provider(settings::authorities::cryptography())
        .with_safe_default_protocol_versions()
        .expect("ring has TLS 1.2 and 1.3")
        .with_root_certificates(roots)
        .with_no_client_auth();
    [vec![b"http/1.1".to_vec()], vec![b"h2".to_vec(), b"http/1.1".to_vec()]].map(|protocols| {
        let mut config = config.clone();
        config.alpn_protocols = protocols;
        Arc::new(config)
    })
});

pub(crate) async fn secure<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    host: &Host,
    offer: Offer,
) -> io::Result<TlsStream<S>> {
    let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
    tokio::time::timeout(PATIENCE, TlsConnector::from(CONFIGS[offer as usize].clone()).connect(name, stream)).await?
}

/// Whether the handshake failed because the origin speaks none of the versions offered.
pub(crate) fn refused_offer(error: &io::Error) -> bool {
    let alert = rustls::Error::AlertReceived(rustls::AlertDescription::NoApplicationProtocol);
    error.get_ref().and_then(|inner| inner.downcast_ref()) == Some(&alert)
}
