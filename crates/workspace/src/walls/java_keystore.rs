//! Java reads neither the system's bundle nor a variable, but a key store of its own.

use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use config::files::read_bounded;
use config::paths::find_program;
use config::variable;
use sha1::{Digest, Sha1};

const JKS_MAGIC: [u8; 8] = [0xfe, 0xed, 0xfe, 0xed, 0, 0, 0, 2];
const DIGEST_LENGTH: u64 = 20;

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

pub(super) struct Store {
    count: u32,
    /// As JKS has them.
    entries: Box<dyn Read>,
}

impl Store {
    /// `None` if it is encrypted.
    pub(super) fn open(path: &Path) -> Option<Self> {
        let (mut file, mut head) = (File::open(path).ok()?, [0; 12]);
        file.read_exact(&mut head).ok()?;
        if let Some(count) = head.strip_prefix(&JKS_MAGIC) {
            let length = file.metadata().ok()?.len().checked_sub(head.len() as u64 + DIGEST_LENGTH)?;
            return Some(Self {
                count: u32::from_be_bytes(count.try_into().ok()?),
                entries: Box::new(file.take(length)),
            });
        }
        let whole = read_bounded(path).ok()?;
        let certificates = Some(certificates_in_pkcs12(&whole)).filter(|found| !found.is_empty())?;
        let entries = certificates.iter().enumerate().map(|(n, der)| entry(&format!("system-{n}"), der));
        Some(Self {
            count: certificates.len() as u32,
            entries: Box::new(Cursor::new(Vec::from_iter(entries).concat())),
        })
    }

    /// Writes it with one more authority, as JKS, which every Java reads. It goes piece by piece, since
    /// memory for so large a file shows in the time to start.
    pub(super) fn write_with(self, authority: &[u8], out: &mut File) -> io::Result<()> {
        // The store's checksum begins with its customary password and this phrase.
        let mut checksum = Sha1::new();
        checksum.update(Vec::from_iter("changeit".encode_utf16().flat_map(u16::to_be_bytes)));
        checksum.update(b"Mighty Aphrodite");
        let (count, own) = (self.count.saturating_add(1).to_be_bytes(), entry("doorward", authority));
        let (mut whole, mut piece) = (JKS_MAGIC.chain(&count[..]).chain(self.entries).chain(&own[..]), [0; 16 * 1024]);
        while let length @ 1.. = whole.read(&mut piece)? {
            checksum.update(&piece[..length]);
            out.write_all(&piece[..length])?;
        }
        out.write_all(&checksum.finalize())
    }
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
