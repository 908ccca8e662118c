//! No fuzzer finds a signature. So an input is read as an edit of genuine evidence, and also as the work
//! of a forger, who signs whatever it likes with a key of its own.

use std::collections::BTreeMap;
use std::io::{Cursor, Read};
use std::sync::LazyLock;

use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};

pub const ARCHIVE: &[u8] = include_bytes!("../../crates/doorward/tests/fixtures/format-1/evidence.zip");

pub static MEMBERS: LazyLock<BTreeMap<Vec<u8>, Vec<u8>>> = LazyLock::new(|| members(ARCHIVE));
static FORGER: LazyLock<Ed25519KeyPair> = LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());

/// Three bytes of `edit` say where, one how much is cut out, and the rest is put in.
pub fn edited(genuine: &[u8], edit: &[u8]) -> Vec<u8> {
    let [high, middle, low, cut, put @ ..] = edit else { return genuine.into() };
    let from = u32::from_be_bytes([0, *high, *middle, *low]) as usize % (genuine.len() + 1);
    [&genuine[..from], put, genuine.get(from + usize::from(*cut)..).unwrap_or_default()].concat()
}

pub fn members(archive: &[u8]) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let mut zip = zip::ZipArchive::new(Cursor::new(archive)).unwrap();
    let indices = 0..zip.len();
    let member = |index| {
        let (mut member, mut bytes) = (zip.by_index(index).unwrap(), Vec::new());
        member.read_to_end(&mut bytes).unwrap();
        (member.name_raw().to_vec(), bytes)
    };
    indices.map(member).collect()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

pub fn forgers_key() -> String {
    hex::encode(FORGER.public_key())
}

pub fn forgers_signature(message: &[u8]) -> Vec<u8> {
    FORGER.sign(message).as_ref().into()
}
