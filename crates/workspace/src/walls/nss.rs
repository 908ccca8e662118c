//! Chromium trusts what NSS's database in the home folder holds. A project's runs share a home, so the database there
//! only names a further one in each run's own folder, which no other run can read.

use std::io;
use std::path::Path;

use rustix::fs::Mode;
use sandbox::RunLayout;
use sha1::{Digest, Sha1};

use super::sqlite_file::{self, Value};
use crate::folder::{Folder, unless_missing};

/// In the run's own folder: its authority, and a copy of the user's certificates. NSS fixes how they end.
pub(super) const OWN_DATABASE: &str = "own-cert9.db";
pub(super) const USERS_DATABASE: &str = "user-cert9.db";
/// Chromium takes the second only if the first is missing.
pub(super) const FOLDERS: [&str; 2] = [".pki/nssdb", ".local/share/pki/nssdb"];
const MODULES: &str = "pkcs11.txt";
const MAX_MODULES: u64 = 1 << 20;

/// Adds the databases in `run_folder` to the modules of `home`, and takes out those of runs that have ended.
pub(super) fn name_in_home(home: &Path, run_folder: &Path) -> io::Result<()> {
    let folder = Folder::open(home)?.make_at(FOLDERS[0].as_ref(), Mode::RWXU, |_, _| Ok(()))?;
    let before = unless_missing(folder.read(MODULES.as_ref(), MAX_MODULES))?.unwrap_or_default();
    let before = String::from_utf8_lossy(&before);
    let run_folder =
        run_folder.to_str().filter(|path| !path.contains(['\'', '\n', '\\'])).ok_or(io::ErrorKind::InvalidFilename)?;
    let module = |prefix: &str| {
        let parameters = format!("configdir='sql:{run_folder}' certPrefix='{prefix}-' flags=readOnly,noKeyDB,noModDB");
        format!("library=libsoftokn3.so\nname=doorward {prefix} {run_folder}\nparameters={parameters}")
    };
    let is_kept =
        |module: &&str| match module.lines().find_map(|line| line.strip_prefix("name=doorward ")?.split_once(' ')) {
            Some((_, folder)) => Path::new(folder).exists() || RunLayout::default().folder == Path::new(folder),
            None => !module.is_empty(),
        };
    let (own, users) = (module("own"), module("user"));
    if !before.contains(&own) {
        let modules = before.split("\n\n").map(str::trim).filter(is_kept).chain([&*own, &*users]);
        folder.write(MODULES.as_ref(), String::from_iter(modules.flat_map(|module| [module, "\n\n"])).as_bytes())?;
    }
    Ok(())
}

/// The attributes of PKCS #11, and NSS's own, of which each has a column. A read of one that is missing would fail.
const ATTRIBUTES: &[std::ops::RangeInclusive<u32>] = &[
    0x0..=0x3,
    0x10..=0x12,
    0x80..=0x8b,
    0x90..=0x90,
    0x100..=0x10c,
    0x110..=0x111,
    0x170..=0x170,
    0xce53_4351..=0xce53_4358,
    0xce53_6351..=0xce53_6360,
    0xce53_63b4..=0xce53_63b5,
];

/// A database that trusts the self-signed `authority` to name servers.
pub(super) fn database(authority: &[u8]) -> Option<Vec<u8>> {
    let (_version, rest) = element(content(content(authority)?)?)?;
    let (serial, rest) = element(rest)?;
    let (name, _) = element(element(rest)?.1)?;
    let (fingerprint, number) = (Sha1::digest(authority), u32::to_be_bytes);
    let [certificate, x509, trust, delegator, must_verify] = [1, 0, 0xce53_4353, 0xce53_4352, 0xce53_4353].map(number);
    // On a token, not private, a label, the issuer, the serial number.
    let common: [(u32, &[u8]); 5] = [(0x1, &[1]), (0x2, &[0]), (0x3, b"doorward"), (0x81, name), (0x82, serial)];
    let objects: [&[(u32, &[u8])]; 2] = [
        // The class, the value, its type, the subject.
        &[(0x0, &certificate), (0x11, authority), (0x80, &x509), (0x101, name)],
        // The class; trust for servers, clients, code and mail; no step-up; the certificate's hash.
        &[
            (0x0, &trust),
            (0xce53_6358, &delegator),
            (0xce53_6359, &must_verify),
            (0xce53_635a, &must_verify),
            (0xce53_635b, &must_verify),
            (0xce53_6360, &[0]),
            (0xce53_63b4, &fingerprint),
        ],
    ];
    let attributes = || ATTRIBUTES.iter().cloned().flatten();
    let row = |id: u8| {
        let object = objects[usize::from(id) - 1];
        let value = |wanted| common.iter().chain(object).find(|(attribute, _)| *attribute == wanted);
        let values = attributes().map(|wanted| value(wanted).map_or(Value::Null, |(_, bytes)| Value::Blob(bytes)));
        Vec::from_iter([Value::Number(id)].into_iter().chain(values))
    };
    let columns = String::from_iter(attributes().map(|attribute| format!(", a{attribute:x}")));
    sqlite_file::one_table("nssPublic", &format!("id{columns}"), &[1, 2].map(row))
}

/// The first element of DER, whole, and what follows it.
fn element(der: &[u8]) -> Option<(&[u8], &[u8])> {
    let (header, length) = lengths(der)?;
    der.split_at_checked(header + length)
}

fn content(der: &[u8]) -> Option<&[u8]> {
    element(der)?.0.get(lengths(der)?.0..)
}

fn lengths(der: &[u8]) -> Option<(usize, usize)> {
    match *der {
        [_, length @ ..=0x7f, ..] => Some((2, length.into())),
        [_, 0x81, length, ..] => Some((3, length.into())),
        [_, 0x82, high, low, ..] => Some((4, u16::from_be_bytes([high, low]).into())),
        _ => None,
    }
}
