//! Verifies an archive as it streams by. Nothing is unpacked to disk.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};

use serde::Serialize;
use zip::ZipArchive;

use super::manifest::{Measured, Statement, Subject};
use super::{CHAINS, MANIFEST, RECORD};
use crate::verify::Checker;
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

type Zip<'a> = ZipArchive<BufReader<&'a File>>;

impl Verifier {
    pub fn archive(&self, file: &File) -> Archive {
        let mut archive = Archive::default();
        if let Err(why) = self.check_archive(file, &mut archive) {
            archive.record.fail(Break::whole(why));
        }
        archive
    }

    fn check_archive(&self, file: &File, found: &mut Archive) -> Result<(), String> {
        let mut zip =
            ZipArchive::new(BufReader::new(file)).map_err(|error| format!("it is not a whole zip ({error})"))?;
        // Or another program could unpack other members than are checked here.
        zip.validate_header_consistency().map_err(|error| format!("its zip reads in two ways ({error})"))?;
        let mut envelope = Vec::new();
        copy_member(&mut zip, MANIFEST, MAX_MANIFEST, &mut envelope)?;
        let (Statement { subject, predicate, .. }, key) =
            Statement::open(&envelope).map_err(|why| format!("its manifest {why}"))?;
        (found.record.run, found.sealed_by, found.missing) = (predicate.run.clone(), Some(key), predicate.missing);
        self.accepts(&key).map_err(|why| format!("its manifest is {why}"))?;

        let listed = BTreeSet::from_iter(subject.iter().map(|subject| subject.name.as_bytes()));
        if let Some(name) = zip.file_names_raw().find(|name| !listed.contains(name) && *name != MANIFEST.as_bytes()) {
            return Err(format!("the member {} was added", String::from_utf8_lossy(name)));
        }
        if listed.len() < subject.len() {
            return Err("its manifest lists a member twice".into());
        }
        let record = subject.iter().find(|subject| subject.name == RECORD).ok_or("its manifest lists no record")?;
        let mut checker = Checker::new(self, Some(&predicate.run));
        let unchanged = check_member(&mut zip, record, &mut checker);
        let verified = checker.finish();
        // A changed record can say at which line.
        if unchanged.is_ok() || verified.lines > 0 {
            found.record = verified;
        }
        unchanged?;
        if (found.record.lines, &found.record.head, found.record.sealed)
            != (predicate.lines, &predicate.head, predicate.sealed)
        {
            return Err("its manifest describes another record".into());
        }
        let mut audit = Audit { runs: vec![found.record.clone()], ledger: None };
        for member in subject.iter().filter(|subject| subject.name != RECORD) {
            match member.name.strip_prefix(CHAINS).and_then(|name| name.strip_suffix(".jsonl")) {
                Some(id) => {
                    let mut checker = Checker::new(self, Some(id));
                    check_member(&mut zip, member, &mut checker)?;
                    audit.runs.push(checker.finish());
                }
                None => check_member(&mut zip, member, io::sink())?,
            }
        }
        audit.hold_against_seals();
        (found.record, found.chains) = (audit.runs.remove(0), audit.runs);
        match found.chains.iter().find_map(|chain| Some((&chain.run, chain.broken.as_ref()?))) {
            Some((chain, broken)) => Err(format!("its chain {chain} is {broken}")),
            None => Ok(()),
        }
    }
}

fn check_member(zip: &mut Zip<'_>, listed: &Subject, reader: impl Write) -> Result<(), String> {
    let mut measured = Measured::new(reader);
    copy_member(zip, &listed.name, listed.annotations.size, &mut measured)?;
    if measured.subject(&listed.name) == *listed {
        Ok(())
    } else {
        Err(format!("the member {} was changed", listed.name))
    }
}

/// Stops just past `most` bytes, however far the member would unpack.
fn copy_member(zip: &mut Zip<'_>, name: &str, most: u64, to: &mut impl Write) -> Result<(), String> {
    let index = zip.index_for_name_raw(name.as_bytes()).ok_or_else(|| format!("the member {name} is missing"))?;
    let unreadable = |error: &dyn std::fmt::Display| format!("the member {name} cannot be read ({error})");
    let member = zip.by_index(index).map_err(|error| unreadable(&error))?;
    if !member.is_file() {
        return Err(format!("the member {name} is not a file"));
    }
    let mut member = BufReader::with_capacity(256 << 10, member.take(most.saturating_add(1)));
    io::copy(&mut member, to).map(drop).map_err(|error| unreadable(&error))
}
