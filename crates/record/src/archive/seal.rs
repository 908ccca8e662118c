//! Writes a run's archive.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use super::manifest::{CHAINS, MANIFEST, Measured, Predicate, RECORD, Statement, Subject, measure, transcript_member};
use super::{Archive, report};
use crate::protection::Manifest;
use crate::reader::{each_line, first_line};
use crate::summary::is_plan;
use crate::{
    Audit, Break, FindError, FirstLine, Key, LineKeys, RecordSummary, Run, Runs, Verified, Verifier, transcript,
};

#[derive(Debug, thiserror::Error)]
pub enum SealError {
    /// A signature over it would vouch for the change.
    #[error("the record is {0}")]
    Broken(Break),
    #[error("the run was pruned")]
    Pruned,
    #[error(transparent)]
    Find(#[from] FindError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Writes the archive of a run, whole or not at all, and returns it with its SHA-256. Of a live run it
/// holds the lines so far. A manifest of protections becomes one of the signed members.
pub fn seal(
    runs: &Runs,
    run: &Run,
    key: &Key,
    output: &Path,
    protection: Option<&Manifest>,
) -> Result<(Archive, String), SealError> {
    let audit = Verifier { own: vec![key.public()], ..Verifier::default() }.whole(runs, run)?;
    seal_chains(&runs.chains_of(run)?, &audit, key, output, protection)
}

/// The same for chains that lie anywhere, the oldest first. `audit` is what was found of them.
pub fn seal_chains(
    chains: &[Run],
    audit: &Audit,
    key: &Key,
    output: &Path,
    protection: Option<&Manifest>,
) -> Result<(Archive, String), SealError> {
    for verified in &audit.runs {
        match verified {
            Verified { broken: Some(found), .. } => return Err(SealError::Broken(found.clone())),
            Verified { pruned: Some(_), .. } => return Err(SealError::Pruned),
            _ => {}
        }
    }
    let found = |chain: &Run| Some((chain.record(), audit.runs.iter().find(|verified| verified.run == chain.id)?));
    let mut chains = Vec::from_iter(chains.iter().filter_map(found));
    // The chain that seals the run is the archive's record, and decides what its report says.
    chains.sort_by_key(|(_, verified)| (!verified.chains.is_empty(), verified.sealed && !verified.goes_on));
    // A run may have left a link there, to have something else written over.
    if output.symlink_metadata().is_ok_and(|there| !there.is_file()) {
        return Err(io::Error::other("something other than a regular file is there").into());
    }
    let folder = output.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let draft = tempfile::NamedTempFile::with_prefix_in(".doorward", folder)?;
    write(draft.as_file(), &chains, folder, key, protection)?;
    let archive = Verifier::default().archive(draft.as_file());
    if let Some(found) = archive.record.broken {
        return Err(SealError::Broken(found));
    }
    let (sha256, _) = measure(draft.as_file())?;
    draft.as_file().sync_all()?;
    draft.persist(output).map_err(io::Error::from)?;
    Ok((archive, sha256))
}

struct Packer<'a> {
    zip: ZipWriter<BufWriter<&'a File>>,
    options: SimpleFileOptions,
    subjects: Vec<Subject>,
}

impl Packer<'_> {
    fn add(&mut self, name: &str, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        self.zip.start_file(name, self.options)?;
        let mut member = BufWriter::with_capacity(64 << 10, Measured::new(&mut self.zip));
        fill(&mut member)?;
        self.subjects.push(member.into_inner().map_err(io::IntoInnerError::into_error)?.subject(name));
        Ok(())
    }

    fn add_json(&mut self, name: &str, value: &Value) -> io::Result<()> {
        self.add(name, |out| writeln!(out, "{value:#}"))
    }
}

fn copy((record, verified): &(PathBuf, &Verified), mut out: &mut dyn Write) -> io::Result<()> {
    io::copy(&mut File::open(record)?.take(verified.bytes), &mut out).map(drop)
}

fn write(
    file: &File,
    chains: &[(PathBuf, &Verified)],
    scratch: &Path,
    key: &Key,
    protection: Option<&Manifest>,
) -> io::Result<()> {
    let (last @ (_, verified), others) = chains.split_last().ok_or(io::ErrorKind::NotFound)?;
    // What is drawn from the record covers all of its chains.
    let mut joined =
        (!others.is_empty()).then(|| tempfile::NamedTempFile::with_prefix_in(".doorward", scratch)).transpose()?;
    joined.iter_mut().try_for_each(|joined| chains.iter().try_for_each(|chain| copy(chain, joined)))?;
    let record = joined.as_ref().map_or(&*last.0, tempfile::NamedTempFile::path);
    let bytes = chains.iter().map(|(_, verified)| verified.bytes).sum();
    let (mut summary, time) = (RecordSummary::read(record, bytes)?, crate::now());
    // A run begins with its first chain.
    if let Some(first) = others.first().and_then(|(record, _)| first_line(record)) {
        summary.first = FirstLine::of(&first.bytes);
    }
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .last_modified_time(zip_time(&time).unwrap_or_default())
        .large_file(bytes > 1 << 31 || chains.iter().any(|(_, it)| it.transcript.iter().any(|it| it.bytes > 1 << 31)));
    let mut packer = Packer { zip: ZipWriter::new(BufWriter::new(file)), options, subjects: Vec::new() };
    let lines_with = |out: &mut dyn Write, wanted: fn(&LineKeys<'_>) -> bool| {
        each_line(record, bytes, |line| match wanted(&LineKeys::of(&line.bytes)) {
            true => out.write_all(&line.bytes).and_then(|()| out.write_all(b"\n")),
            false => Ok(()),
        })
    };

    let other_chains = Vec::from_iter(others.iter().map(|(_, other)| *other));
    let report = report::html(&summary, verified, &other_chains, &key.public(), &time);
    packer.add("report.html", |out| out.write_all(report.as_bytes()))?;
    packer.add(RECORD, |out| copy(last, out))?;
    for chain @ (_, Verified { run, .. }) in others {
        packer.add(&format!("{CHAINS}{run}.jsonl"), |out| copy(chain, out))?;
    }
    for (record, chain) in chains {
        let file = record.with_file_name(transcript::FILE);
        if let Some(head) = chain.transcript.as_ref().filter(|_| file.exists()) {
            let name = transcript_member(&chain.run, &verified.run);
            packer.add(&name, |mut out| io::copy(&mut File::open(file)?.take(head.bytes), &mut out).map(drop))?;
        }
    }
    packer.add("verdicts.jsonl", |out| lines_with(out, |keys| keys.verdict.is_string()))?;
    let (mut generations, mut has_plans) = (0, false);
    each_line(record, bytes, |line| {
        let keys = LineKeys::of(&line.bytes);
        has_plans |= is_plan(&keys.kind);
        if keys.kind != "policy" {
            return Ok(());
        }
        generations += 1;
        packer.add_json(&format!("policy-{generations}.json"), &serde_json::from_slice(&line.bytes)?)
    })?;
    let start = summary.start();
    let (planned, achieved) = start.map(|start| (&start.planned, &start.achieved)).unzip();
    let controls = json!({ "rung": start.map(|start| &start.rung), "planned": planned, "achieved": achieved });
    packer.add_json("controls.json", &controls)?;
    packer.add_json("posture.json", &json!(summary.posture()))?;
    if has_plans {
        packer.add("plans.jsonl", |out| lines_with(out, |keys| is_plan(&keys.kind)))?;
    }
    if let Some(protection) = protection {
        packer.add_json("protection.json", &json!(protection))?;
        packer.add("protection.md", |out| out.write_all(protection.markdown().as_bytes()))?;
    }

    let predicate = Predicate {
        run: verified.run.clone(),
        time,
        doorward: env!("CARGO_PKG_VERSION").into(),
        lines: verified.lines,
        head: verified.head.clone(),
        sealed: verified.sealed,
        required: summary.required.iter().map(ToString::to_string).collect(),
        missing: summary.missing().iter().map(ToString::to_string).collect(),
    };
    let manifest = Statement::new(std::mem::take(&mut packer.subjects), predicate).sign(key)?;
    packer.add(MANIFEST, |out| out.write_all(&manifest))?;
    packer.zip.finish()?.flush()
}

fn zip_time(time: &str) -> Option<DateTime> {
    let two = |at: usize| time.get(at..at + 2)?.parse().ok();
    DateTime::from_date_and_time(time.get(..4)?.parse().ok()?, two(5)?, two(8)?, two(11)?, two(14)?, two(17)?).ok()
}
