//! Verifies an archive as it streams by. Nothing is unpacked to disk.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};

use serde::Serialize;
use zip::ZipArchive;
use zip::result::ZipError;

use super::manifest::{CHAINS, MANIFEST, ManifestError, Measured, RECORD, Statement, Subject, transcript_member};
use crate::verify::UnexpectedKey;
use crate::{Audit, Break, PublicKey, Verified, Verifier};

const MAX_MANIFEST: u64 = 16 << 20;

#[derive(Default, Serialize)]
pub struct Archive {
    /// Its record. What is wrong with the archive itself is told there too.
    #[serde(flatten)]
    pub record: Verified,
    /// The further chains of a daemon's client.
    pub chains: Vec<Verified>,
    /// The key that signed the manifest.
    pub sealed_by: Option<PublicKey>,
    /// The evidence that the run's policy required, and that it did not produce.
    pub missing: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum ArchiveError {
    #[error("it is not a whole zip ({0})")]
    NoZip(ZipError),
    #[error("its zip reads in two ways ({0})")]
    AmbiguousZip(String),
    #[error("its manifest {0}")]
    Manifest(#[from] ManifestError),
    #[error("its manifest is {0}")]
    Signer(#[from] UnexpectedKey),
    #[error("its manifest lists a member twice")]
    ListedTwice,
    #[error("its manifest lists no record")]
    NoRecord,
    #[error("its manifest describes another record")]
    OtherRecord,
    #[error("its chain {0} is {1}")]
    BrokenChain(String, Break),
    #[error("the member {0} was added")]
    Added(String),
    #[error("the member {0} was changed")]
    Changed(String),
    #[error("the member {0} is missing")]
    Missing(String),
    #[error("the member {0} is not a file")]
    NotAFile(String),
    #[error("the member {0} cannot be read ({1})")]
    Unreadable(String, String),
}

type Zip<'a> = ZipArchive<BufReader<&'a File>>;

impl Verifier {
    pub fn archive(&self, file: &File) -> Archive {
        let mut archive = Archive::default();
        if let Err(why) = self.check_archive(file, &mut archive) {
            archive.record.fail(Break::whole(why.to_string()));
        }
        archive
    }

    fn check_archive(&self, file: &File, found: &mut Archive) -> Result<(), ArchiveError> {
        let mut zip = ZipArchive::new(BufReader::new(file)).map_err(ArchiveError::NoZip)?;
        // Or another program could unpack other members than are checked here.
        zip.validate_header_consistency().map_err(|error| ArchiveError::AmbiguousZip(error.to_string()))?;
        let mut envelope = Vec::new();
        copy_member(&mut zip, MANIFEST, MAX_MANIFEST, &mut envelope)?;
        let (Statement { subject, predicate, .. }, key) = Statement::open(&envelope)?;
        (found.record.run, found.sealed_by, found.missing) = (predicate.run.clone(), Some(key), predicate.missing);
        self.accepts(&key)?;

        let listed = BTreeSet::from_iter(subject.iter().map(|subject| subject.name.as_bytes()));
        if let Some(name) = zip.file_names_raw().find(|name| !listed.contains(name) && *name != MANIFEST.as_bytes()) {
            return Err(ArchiveError::Added(String::from_utf8_lossy(name).into()));
        }
        if listed.len() < subject.len() {
            return Err(ArchiveError::ListedTwice);
        }
        let record = subject.iter().find(|subject| subject.name == RECORD).ok_or(ArchiveError::NoRecord)?;
        let (verified, unchanged) = self.streamed(&predicate.run, |out| check_member(&mut zip, record, out));
        // A changed record can say at which line.
        if unchanged.is_ok() || verified.lines > 0 {
            found.record = verified;
        }
        unchanged?;
        if (found.record.lines, &found.record.head, found.record.sealed)
            != (predicate.lines, &predicate.head, predicate.sealed)
        {
            return Err(ArchiveError::OtherRecord);
        }
        let mut audit = Audit { runs: vec![found.record.clone()], ledger: None };
        for member in subject.iter().filter(|subject| subject.name != RECORD) {
            match member.name.strip_prefix(CHAINS).and_then(|name| name.strip_suffix(".jsonl")) {
                Some(id) => {
                    let (verified, unchanged) = self.streamed(id, |out| check_member(&mut zip, member, out));
                    unchanged?;
                    audit.runs.push(verified);
                }
                None => check_member(&mut zip, member, io::sink())?,
            }
        }
        for (chain, head) in audit.runs.iter().filter_map(|chain| Some((chain, chain.transcript.as_ref()?))) {
            let name = transcript_member(&chain.run, &predicate.run);
            if subject.iter().any(|member| member.name == name && member.digest.sha256 != head.sha256) {
                return Err(ArchiveError::Changed(name));
            }
        }
        audit.hold_against_seals();
        (found.record, found.chains) = (audit.runs.remove(0), audit.runs);
        match found.chains.iter().find_map(|chain| Some((&chain.run, chain.broken.as_ref()?))) {
            Some((chain, broken)) => Err(ArchiveError::BrokenChain(chain.clone(), broken.clone())),
            None => Ok(()),
        }
    }
}

fn check_member(zip: &mut Zip<'_>, listed: &Subject, reader: impl Write) -> Result<(), ArchiveError> {
    let mut measured = Measured::new(reader);
    copy_member(zip, &listed.name, listed.annotations.size, &mut measured)?;
    if measured.subject(&listed.name) == *listed { Ok(()) } else { Err(ArchiveError::Changed(listed.name.clone())) }
}

/// Stops just past `max_bytes` bytes, however far the member would unpack.
fn copy_member(zip: &mut Zip<'_>, name: &str, max_bytes: u64, to: &mut impl Write) -> Result<(), ArchiveError> {
    let index = zip.index_for_name_raw(name.as_bytes()).ok_or_else(|| ArchiveError::Missing(name.into()))?;
    let unreadable = |error: &dyn std::fmt::Display| ArchiveError::Unreadable(name.into(), error.to_string());
    let member = zip.by_index(index).map_err(|error| unreadable(&error))?;
    if !member.is_file() {
        return Err(ArchiveError::NotAFile(name.into()));
    }
    let mut member = BufReader::with_capacity(256 << 10, member.take(max_bytes.saturating_add(1)));
    io::copy(&mut member, to).map(drop).map_err(|error| unreadable(&error))
}

/// How long an archive says that its record is.
pub fn size_of_record(file: &File) -> Option<u64> {
    Some(ZipArchive::new(file).ok()?.by_name(RECORD).ok()?.size())
}
