//! Java reads neither the system's bundle nor a variable, but a key store of its own.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha1::{Digest, Sha1};

use crate::paths::find_program;
use crate::places::variable;

const JKS_MAGIC: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const DIGEST_LENGTH: usize = 20;

/// The stores of the system's Java, of `JAVA_HOME`, and of the `java` on `PATH`.
pub(super) fn trust_stores() -> Vec<PathBuf> {
    let on_path = variable("PATH").and_then(|path| find_program("java", &path)?.canonicalize().ok());
    let homes = variable("JAVA_HOME")
        .map(PathBuf::from)
        .into_iter()
        .chain(on_path.and_then(|java| Some(java.parent()?.parent()?.to_owned())));
    let own = homes.flat_map(|home| ["lib/security/cacerts", "jre/lib/security/cacerts"].map(|store| home.join(store)));
    let system = ["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"].map(PathBuf::from);
    let mut stores: Vec<PathBuf> = system
        .into_iter()
        .chain(own)
        .filter(|store| store.is_file())
        .filter_map(|store| store.canonicalize().ok())
        .collect();
    stores.sort();
    stores.dedup();
    stores
}

/// The store with one more authority, as JKS, which every Java reads. `None` if it is encrypted.
pub(super) fn with_authority(store: &Path, authority: &[u8]) -> Option<Vec<u8>> {
    // Changed in place, since each copy of so large a file shows in the time to start.
    let mut new = Vec::with_capacity(usize::try_from(store.metadata().ok()?.len()).ok()?.min(1 << 24) + 4096);
    std::io::Read::read_to_end(&mut std::fs::File::open(store).ok()?, &mut new).ok()?;
    if new.starts_with(&JKS_MAGIC) {
        new.truncate(new.len().checked_sub(DIGEST_LENGTH)?);
    } else {
        let certificates = Some(certificates_in_pkcs12(&new)).filter(|found| !found.is_empty())?;
        let entries = certificates.iter().enumerate().flat_map(|(n, der)| entry(&format!("system-{n}"), der));
        new = JKS_MAGIC.into_iter().chain((certificates.len() as u32).to_be_bytes()).chain(entries).collect();
    }
    let count = new.get_mut(JKS_MAGIC.len()..)?.first_chunk_mut()?;
    *count = u32::from_be_bytes(*count).checked_add(1)?.to_be_bytes();
    new.extend(entry("doorward", authority));
    // The store's checksum begins with its customary password and this phrase.
    let mut checksum = Sha1::new();
    checksum.update(Vec::from_iter("changeit".encode_utf16().flat_map(u16::to_be_bytes)));
    checksum.update(b"Mighty Aphrodite");
    checksum.update(&new);
    new.extend(checksum.finalize());
    Some(new)
}

fn entry(alias: &str, certificate: &[u8]) -> Vec<u8> {
    const TRUSTED_CERTIFICATE: [u8; 4] = 2u32.to_be_bytes();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes()[..], text.as_bytes()].concat();
    let made = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    [
        &TRUSTED_CERTIFICATE[..],
        &text(alias),
        &made.to_be_bytes(),
        &text("X.509"),
        &(certificate.len() as u32).to_be_bytes(),
        certificate,
    ]
    .concat()
}

/// Since Java 18 the store is PKCS #12 without a password, where each certificate stands in the
/// clear after the identifier of its kind.
fn certificates_in_pkcs12(mut store: &[u8]) -> Vec<&[u8]> {
    const X509_CERTIFICATE: &[u8] = b"\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01";
    let mut found = Vec::new();
    while let Some(place) = store.windows(X509_CERTIFICATE.len()).position(|bytes| bytes == X509_CERTIFICATE) {
        store = &store[place + X509_CERTIFICATE.len()..];
        if let [0xa0, 0x82, _, _, 0x04, 0x82, high, low, rest @ ..] = store {
            found.extend(rest.get(..usize::from(u16::from_be_bytes([*high, *low]))));
        }
    }
    found
}
