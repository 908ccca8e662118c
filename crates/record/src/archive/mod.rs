//! Evidence archives: a zip with a run's record, what was drawn from it, and a signed manifest.

mod check;
mod manifest;
mod report;
mod seal;

use std::fs::File;
use std::io::{self, Seek};

pub use check::Archive;
pub use seal::{SealError, seal, seal_chains, seal_with};

const MANIFEST: &str = "manifest.dsse.json";
const RECORD: &str = "record.jsonl";
/// The folder of the further chains of a daemon's client.
const CHAINS: &str = "chains/";

/// How long an archive says that its record is.
pub fn size_of_record(file: &File) -> Option<u64> {
    Some(zip::ZipArchive::new(file).ok()?.by_name(RECORD).ok()?.size())
}

/// The hex SHA-256 and the size of a whole file.
pub fn measure(mut file: &File) -> io::Result<(String, u64)> {
    let mut measured = manifest::Measured::new(io::sink());
    file.rewind()?;
    io::copy(&mut file, &mut measured)?;
    let subject = measured.subject("");
    Ok((subject.digest.sha256, subject.annotations.size))
}
