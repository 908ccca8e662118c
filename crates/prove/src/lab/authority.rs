//! The lab's certificate authority: the only one that the lab's machine trusts.

use std::net::TcpStream;
use std::sync::Arc;

use http_client::authorities::cryptography;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Debug)]
pub(super) struct Authority(Arc<CertifiedIssuer<'static, KeyPair>>);

impl Authority {
    pub(super) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "lab authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Self(Arc::new(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()))
    }

    pub(super) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(super) fn issue(&self, name: &str) -> (Certificate, KeyPair) {
        let (mut params, key) = (CertificateParams::new([name.to_owned()]).unwrap(), KeyPair::generate().unwrap());
        params.use_authority_key_identifier_extension = true;
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    pub(super) fn accept(&self, peer: TcpStream) -> StreamOwned<ServerConnection, TcpStream> {
        let builder =
            ServerConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions().unwrap();
        let certifier = Certifier { authority: self.clone(), address: peer.local_addr().unwrap().ip().to_string() };
        let config = builder.with_no_client_auth().with_cert_resolver(Arc::new(certifier));
        StreamOwned::new(ServerConnection::new(Arc::new(config)).unwrap(), peer)
    }
}

#[derive(Debug)]
struct Certifier {
    authority: Authority,
    /// The name for a client that asks for none.
    address: String,
}

impl ResolvesServerCert for Certifier {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().filter(|name| *name != "uncertified.test").unwrap_or(&self.address);
        let (certificate, key) = self.authority.issue(name.trim_end_matches('.'));
        CertifiedKey::from_der(vec![certificate.into()], key.into(), &cryptography()).ok().map(Arc::new)
    }
}
