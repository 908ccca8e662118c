//! The certificate authority of inspected connections. A run's key is made in the supervisor's memory and
//! stays there. A daemon's is stored.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use policy::Host;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sandbox::lock;

use crate::tls::server::TlsServer;

const MAX_HOSTS: usize = 256;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Some clients refuse a certificate that is good for more than 398 days.
const LEAF_DAYS: u32 = 390;
const DAEMONS_NAME: &str = "doorward authority of a daemon";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: (String, CertificateDer<'static>),
    /// Each with the time at which it was made.
    hosts: Mutex<HashMap<Host, (Arc<TlsServer>, SystemTime)>>,
}

impl Authority {
    pub fn new() -> io::Result<Self> {
        Self::make("doorward authority for one run", LEAF_DAYS)
    }

    /// A new certificate and its key, in PEM, good for ten years.
    pub fn generate_pem() -> io::Result<[String; 2]> {
        Self::make(DAEMONS_NAME, 3653).map(|made| [made.certificate.0, made.issuer.key().serialize_pem()])
    }

    /// From what `generate_pem` gave.
    pub fn from_pem([certificate, key]: &[String; 2]) -> io::Result<Self> {
        let issuer = Issuer::new(own_params(DAEMONS_NAME, 0)?, KeyPair::from_pem(key).map_err(io::Error::other)?);
        let der = CertificateDer::from_pem_slice(certificate.as_bytes()).map_err(io::Error::other)?;
        Ok(Self { issuer, certificate: (certificate.clone(), der), hosts: Mutex::default() })
    }

    fn make(name: &str, days: u32) -> io::Result<Self> {
        let (params, key) = (own_params(name, days)?, new_key()?);
        let certificate = params.self_signed(&key).map_err(io::Error::other)?;
        let certificate = (certificate.pem(), certificate.into());
        Ok(Self { issuer: Issuer::new(params, key), certificate, hosts: Mutex::default() })
    }

    /// In PEM, and in DER.
    pub fn certificate(&self) -> (&str, &[u8]) {
        (&self.certificate.0, &self.certificate.1)
    }

    pub(crate) fn server_for(&self, host: &Host) -> io::Result<Arc<TlsServer>> {
        let is_fresh = |(_, made): &&(_, SystemTime)| made.elapsed().is_ok_and(|age| age < 30 * DAY);
        if let Some((server, _)) = lock(&self.hosts).get(host).filter(is_fresh) {
            return Ok(server.clone());
        }
        let (server, mut hosts) = (Arc::new(self.certify(host)?), lock(&self.hosts));
        if hosts.len() >= MAX_HOSTS {
            hosts.clear();
        }
        hosts.insert(host.clone(), (server.clone(), SystemTime::now()));
        Ok(server)
    }

    /// Python's strict checks want the key usages and the authority's key identifier.
    fn certify(&self, host: &Host) -> io::Result<TlsServer> {
        let mut names = vec![host.to_string()];
        if host.is_loopback() {
            names.extend(["localhost", "127.0.0.1", "::1"].map(String::from));
        }
        let mut params = params("doorward", names, LEAF_DAYS)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(io::Error::other)?;
        TlsServer::new(vec![certificate.into()], key.into(), &["h2", "http/1.1", "http/1.0"]).map_err(io::Error::other)
    }
}

/// rcgen's default, P-384, has no assembly in ring, and would add 2 ms to every start and 1 ms to every handshake.
fn new_key() -> io::Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)
}

fn own_params(name: &str, days: u32) -> io::Result<CertificateParams> {
    let mut params = params(name, Vec::new(), days)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn params(common_name: &str, names: Vec<String>, days: u32) -> io::Result<CertificateParams> {
    let mut params = CertificateParams::new(names).map_err(io::Error::other)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    let now = SystemTime::now();
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + days * DAY).into());
    Ok(params)
}
