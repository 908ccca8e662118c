//! TLS towards an origin, verified against what this machine trusts.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use policy::Host;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

const TIMEOUT: Duration = Duration::from_secs(30);

/// The versions of HTTP that the origin is offered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Offer {
    Http1,
    Either,
}

/// One for each offer. Most runs never need them, so they are made at first use.
static CONFIGS: LazyLock<[Arc<ClientConfig>; 2]> = LazyLock::new(|| {
    let config = ClientConfig::builder_with_provider(http_client::authorities::cryptography())
        .with_safe_default_protocol_versions()
        .expect("ring has TLS 1.2 and 1.3")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new()))
        .with_no_client_auth();
    [vec![b"http/1.1".to_vec()], vec![b"h2".to_vec(), b"http/1.1".to_vec()]].map(|protocols| {
        let mut config = config.clone();
        config.alpn_protocols = protocols;
        Arc::new(config)
    })
});

pub(crate) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    host: &Host,
    offer: Offer,
) -> io::Result<TlsStream<S>> {
    let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
    tokio::time::timeout(TIMEOUT, TlsConnector::from(CONFIGS[offer as usize].clone()).connect(name, stream)).await?
}

/// Whether the handshake failed because the origin speaks none of the versions offered.
pub(crate) fn refused_offer(error: &io::Error) -> bool {
    let alert = rustls::Error::AlertReceived(rustls::AlertDescription::NoApplicationProtocol);
    error.get_ref().and_then(|inner| inner.downcast_ref()) == Some(&alert)
}

/// The usual verification, and what OpenSSL adds to it: a self-signed certificate that the user
/// trusts may itself be the server's.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    algorithms: rustls::crypto::WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new() -> Self {
        let (trusted, mut roots) = (http_client::authorities::trusted(), RootCertStore::empty());
        roots.add_parsable_certificates(trusted.iter().cloned());
        Self { trusted, roots, algorithms: http_client::authorities::cryptography().signature_verification_algorithms }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = rustls::server::ParsedCertificate::try_from(own)?;
        match rustls::client::verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            chain,
            now,
            self.algorithms.all,
        ) {
            // That it is an authority's is found after its dates, and reported as "other".
            Err(rustls::Error::InvalidCertificate(rustls::CertificateError::Other(_)))
                if self.trusted.contains(own) => {}
            verified => verified?,
        }
        rustls::client::verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, own, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, own, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
