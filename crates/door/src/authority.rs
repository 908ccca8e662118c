//! The run's own certificate authority. Its key is made in the supervisor's memory and stays there.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use policy::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use tokio_rustls::TlsAcceptor;

use crate::lock;

const MOST_HOSTS: usize = 1024;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    hosts: Mutex<HashMap<Host, Arc<ServerConfig>>>,
}

impl Authority {
    pub fn new() -> io::Result<Self> {
        let mut params = params("doorward authority for one run", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer =
            KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key)).map_err(io::Error::other)?;
        Ok(Self { issuer, hosts: Mutex::default() })
    }

    pub fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    pub fn certificate_der(&self) -> &[u8] {
        self.issuer.der()
    }

    pub(crate) fn acceptor(&self, host: &Host) -> io::Result<TlsAcceptor> {
        let mut hosts = lock(&self.hosts);
        if let Some(config) = hosts.get(host) {
            return Ok(config.clone().into());
        }
        if hosts.len() >= MOST_HOSTS {
            hosts.clear();
        }
        let config = Arc::new(self.certify(host)?);
        hosts.insert(host.clone(), config.clone());
        Ok(config.into())
    }

    /// Python's strict checks want the key usages and the authority's key identifier.
    fn certify(&self, host: &Host) -> io::Result<ServerConfig> {
        let mut names = vec![host.to_string()];
        if host.is_loopback() {
            names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        }
        let mut params = params("doorward", names)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate().map_err(io::Error::other)?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(io::Error::other)?;
        let builder = ServerConfig::builder_with_provider(settings::authorities::cryptography())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_no_client_auth();
        let mut config = builder.with_single_cert(vec![certificate.into()], key.into()).map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        Ok(config)
    }
}

fn params(common_name: &str, names: Vec<String>) -> io::Result<CertificateParams> {
    let mut params = CertificateParams::new(names).map_err(io::Error::other)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // Some clients refuse a certificate that is good for more than 398 days.
    let now = SystemTime::now();
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + 390 * DAY).into());
    Ok(params)
}
