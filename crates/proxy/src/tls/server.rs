//! TLS towards a client, with the key exchange that the client prefers.
//!
//! rustls insists on P-384 with every client that knows it. That takes a second hello, and milliseconds
//! on each side. So P-384 is hidden from rustls, unless the client puts it before X25519 and P-256.

use std::io;
use std::sync::Arc;

use http_client::authorities::cryptography;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{Acceptor, ServerSessionMemoryCache};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{NamedGroup, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

const COSTLY: NamedGroup = NamedGroup::secp384r1;
/// Room for them is set aside at once, for every host that is inspected or refused.
const SESSIONS: usize = 28;

/// One identity that clients shake hands with.
pub struct TlsServer {
    usual: Arc<ServerConfig>,
    with_costly: Arc<ServerConfig>,
}

impl TlsServer {
    pub fn new(
        chain: Vec<CertificateDer<'static>>,
        key: PrivateKeyDer<'static>,
        alpn_protocols: &[&str],
    ) -> Result<Self, rustls::Error> {
        let identity = Arc::new(SingleCertAndKey::from(CertifiedKey::from_der(chain, key, &cryptography())?));
        let sessions = ServerSessionMemoryCache::new(SESSIONS);
        let config = |left_out: Option<NamedGroup>| {
            let mut provider = Arc::unwrap_or_clone(cryptography());
            provider.kx_groups.retain(|group| Some(group.name()) != left_out);
            let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
            let mut config = builder.with_no_client_auth().with_cert_resolver(identity.clone());
            config.alpn_protocols = alpn_protocols.iter().map(|&protocol| protocol.into()).collect();
            config.session_storage = sessions.clone();
            Ok::<_, rustls::Error>(config)
        };
        let (usual, with_costly) = (config(Some(COSTLY))?, config(None)?);
        Ok(Self { usual: usual.into(), with_costly: with_costly.into() })
    }

    pub async fn accept<S: AsyncRead + AsyncWrite + Unpin>(&self, client: S) -> io::Result<TlsStream<S>> {
        let begun = LazyConfigAcceptor::new(Acceptor::default(), client).await?;
        let known = &self.with_costly.crypto_provider().kx_groups;
        let offered = begun.client_hello().named_groups().unwrap_or_default();
        let first_choice = offered.iter().find(|&&name| known.iter().any(|group| group.name() == name));
        let config = if first_choice == Some(&COSTLY) { &self.with_costly } else { &self.usual };
        begun.into_stream(config.clone()).await
    }
}
