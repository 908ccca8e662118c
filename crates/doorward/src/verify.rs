//! `doorward verify`

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use policy::Verdict;
use record::archive::Archive;
use record::{Audit, FindError, Key, PublicKey, Runs, State, Verified, Verifier, Witness};
use serde_json::json;
use settings::Places;

use crate::database::DatabaseFlag;
use crate::output::{inert, painted, print, say, unreadable};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 intact and sealed, 1 broken, 3 intact but never sealed.")]
pub(crate) struct Arguments {
    /// A run, an evidence archive or a record's file; without it, every run
    #[arg(value_name = "RUN|FILE")]
    target: Option<String>,
    /// Accept only this public key; give it again for each further one
    #[arg(long, value_name = "HEX")]
    key: Vec<PublicKey>,
    /// Hold the record against the checkpoints in a witness's log
    #[arg(long, value_name = "FILE")]
    witness: Vec<PathBuf>,
    /// Verify the copies in the index, and not the files
    #[arg(long)]
    index: bool,
    #[command(flatten)]
    database: DatabaseFlag,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn verify(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let bar = ProgressBar::no_length();
    let (state, moved) = (Places::find().map(|places| places.state), bar.clone());
    let own = state.iter().filter(|_| arguments.key.is_empty()).find_map(|state| Key::find(state).map_err(say).ok()?);
    let verifier = Verifier {
        given: arguments.key.clone(),
        own: own.map(|key| key.public()),
        witness: read_witnesses(&arguments.witness)?,
        progress: Box::new(move |bytes| moved.inc(bytes)),
    };
    let examined = examine(arguments, state.as_deref().map_err(Clone::clone), &verifier, &bar);
    bar.finish_and_clear();
    let (audit, sealed_by, missing) = match examined? {
        Examined::Runs(audit) => (audit, None, Vec::new()),
        Examined::Archive(archive) => (
            Audit { runs: [archive.chains, vec![archive.record]].concat(), ledger: None },
            archive.sealed_by,
            archive.missing,
        ),
    };
    if audit.state() != State::Broken {
        require_something(&audit, arguments)?;
    }

    let keys = BTreeSet::from_iter(audit.runs.iter().filter_map(|run| run.key).chain(sealed_by));
    let source = |key: &PublicKey| match (verifier.given.contains(key), verifier.own == Some(*key)) {
        (true, _) => ("given", "given"),
        (_, true) => ("own", "found, and it is the one that you sign with"),
        _ => ("found", "merely found in what it signs; pass the owner's with --key to know who signed"),
    };
    if arguments.json {
        let with_state = |run: &Verified| {
            let mut fields = json!(run);
            fields["state"] = json!(run.state());
            fields
        };
        print(json!({
            "state": audit.state(),
            "runs": Vec::from_iter(audit.runs.iter().map(with_state)),
            "ledger": audit.ledger,
            "keys": Vec::from_iter(keys.iter().map(|key| json!({ "key": key, "source": source(key).0 }))),
            "sealed_by": sealed_by,
            "missing": missing,
        }))?;
    } else {
        tell(&audit, arguments, keys.len() > 1)?;
        sealed_by
            .filter(|_| keys.len() > 1)
            .map_or(Ok(()), |key| print(format_args!("the archive was sealed by {key}")))?;
        if !missing.is_empty() {
            print(inert(&format!("required evidence is missing: {}", missing.join(", "))))?;
        }
        keys.iter().try_for_each(|key| print(format_args!("key {key} ({})", source(key).1)))?;
    }
    Ok(match audit.state() {
        State::Broken => 1,
        State::Unsealed => 3,
        State::Intact | State::Pruned => 0,
    }
    .into())
}

enum Examined {
    Runs(Audit),
    Archive(Box<Archive>),
}

fn examine(
    arguments: &Arguments,
    state: Result<&Path, policy::Mistake>,
    verifier: &Verifier,
    bar: &ProgressBar,
) -> anyhow::Result<Examined> {
    let size = |path: &Path| path.metadata().map_or(0, |file| file.len());
    let (runs, target) = (state.clone().map(Runs::new), arguments.target.as_deref());
    if arguments.index || arguments.database.is_given() {
        let (runs, mut index) = (runs?, arguments.database.open(state?)?);
        let chains = target.map(|wanted| arguments.database.find(&runs, &mut index, wanted)).transpose()?;
        measure(bar, None);
        return Ok(Examined::Runs(verifier.index(&mut index, chains.as_deref())?));
    }
    let Some(target) = target else {
        let runs = runs?;
        measure(bar, Some(runs.all()?.iter().map(|run| size(&run.record())).sum()));
        return Ok(Examined::Runs(verifier.all(&runs)?));
    };
    // A run goes before a file, since a run can make a file named `last`.
    let is_file = Path::new(target).exists() && target != "last";
    match runs.as_ref().map(|runs| (runs.find_listed(target), runs)) {
        Ok((Ok(run), runs)) => {
            measure(bar, Some(size(&run.record())));
            return Ok(Examined::Runs(verifier.whole(runs, &run)?));
        }
        _ if is_file => {}
        Ok((Err(FindError::Unknown(_)), _)) if target.contains(['/', '.']) => {
            bail!(
                "there is no file {target}, and no such run\n    hint: check the path; `doorward verify` alone takes every run"
            )
        }
        Ok((Err(error), _)) => return Err(error.into()),
        Err(mistake) => return Err(mistake.clone().into()),
    }
    let unreadable = unreadable(target.as_ref());
    let (mut file, mut start) = (File::open(target).map_err(&unreadable)?, Vec::new());
    (&file).take(1).read_to_end(&mut start).map_err(&unreadable)?;
    if start == b"{" && !target.ends_with(".zip") || target.ends_with(".jsonl") {
        measure(bar, Some(size(target.as_ref())));
        let found = verifier.records(BufReader::with_capacity(256 << 10, start.chain(file))).map_err(&unreadable)?;
        let held =
            found.into_iter().map(|found| if let Ok(runs) = &runs { verifier.copy(runs, found) } else { Ok(found) });
        let mut audit = Audit { runs: held.collect::<Result<_, _>>()?, ledger: None };
        audit.hold_against_seals();
        return Ok(Examined::Runs(audit));
    }
    file.rewind().with_context(|| format!("cannot read {target} as an archive, which must be a regular file"))?;
    measure(bar, record::archive::size_of_record(&file));
    Ok(Examined::Archive(verifier.archive(&file).into()))
}

/// The bar draws itself only on a terminal.
fn measure(bar: &ProgressBar, total: Option<u64>) {
    let template = if total.is_some() { "verifying {wide_bar} {bytes} of {total_bytes}" } else { "verifying {bytes}" };
    ProgressStyle::with_template(template).into_iter().for_each(|style| bar.set_style(style));
    total.inspect(|total| bar.set_length(*total));
}

fn read_witnesses(logs: &[PathBuf]) -> anyhow::Result<Option<Witness>> {
    let mut witness = Witness::default();
    for log in logs {
        let read = File::open(log).and_then(|file| witness.read(BufReader::new(file)));
        if read.map_err(unreadable(log))? == 0 {
            bail!(
                "{} holds no checkpoint\n    hint: give the witness's log as plain text, as `journalctl -t doorward` prints it",
                log.display()
            );
        }
    }
    Ok((!logs.is_empty()).then_some(witness))
}

/// To have checked nothing is no success.
fn require_something(audit: &Audit, arguments: &Arguments) -> anyhow::Result<()> {
    match &audit.runs[..] {
        [] if arguments.index || arguments.database.is_given() => {
            bail!("the index holds no such run\n    hint: `doorward log index` brings it up to date")
        }
        [] => Err(FindError::NoRuns.into()),
        [Verified { run, pruned: Some((time, was)), .. }] if arguments.target.is_some() => {
            bail!("run {run} was pruned at {time}, and was {was} then")
        }
        runs if !arguments.witness.is_empty() && runs.iter().all(|run| run.witnessed.is_none()) => {
            bail!(
                "the witness has no checkpoint of what was verified\n    hint: give the part of its log from the time of the run"
            )
        }
        _ => Ok(()),
    }
}

fn tell(audit: &Audit, arguments: &Arguments, with_keys: bool) -> anyhow::Result<()> {
    let word = |state: State| match state {
        State::Broken => painted(Verdict::Deny, state),
        State::Unsealed => painted(Verdict::Ask, state),
        State::Intact | State::Pruned => painted(Verdict::Allow, state),
    };
    for run in &audit.runs {
        let (lines, unsigned) = (run.lines, run.lines - run.signed);
        let mut rest = match (&run.broken, &run.pruned) {
            (Some(found), _) => found.to_string().trim_start_matches("broken").to_owned(),
            (None, Some((time, was))) if was == "broken" => format!(" at {time:.19}, when it did not verify"),
            (None, Some(_)) => continue,
            (None, None) if run.goes_on => {
                format!(", {lines} lines; this chain is sealed, and its run is live or was sealed on another node")
            }
            (None, None) if lines == 0 => ": its node died before any of it reached the database".into(),
            (None, None) if run.sealed => format!(", {lines} lines, sealed"),
            (None, None) => format!(
                ", {lines} lines, of which the last {unsigned} are not signed; it is live, or its supervisor died"
            ),
        };
        match run.witnessed {
            _ if arguments.witness.is_empty() || run.lines == 0 || run.broken.is_some() => {}
            Some(line) => rest += &format!("; the witness saw it up to line {line}"),
            None => rest += "; the witness did not see it",
        }
        rest.extend(run.key.filter(|_| with_keys).map(|key| format!("; key {:.16}…", key.to_string())));
        let name = if run.run.is_empty() { arguments.target.as_deref().unwrap_or_default() } else { &run.run };
        print(format_args!("{}: {}{}", inert(name), word(run.state()), inert(&rest)))?;
        run.failures.iter().try_for_each(|failure| print(inert(&format!("    after its last line, {failure}"))))?;
    }
    audit.ledger.iter().try_for_each(|found| print(format_args!("the ledger of runs is {found}")))?;
    if arguments.target.is_none() {
        let counts = [State::Intact, State::Unsealed, State::Broken, State::Pruned].into_iter().filter_map(|state| {
            let count = audit.runs.iter().filter(|run| run.state() == state).count();
            (count > 0).then(|| format!("{count} {state}"))
        });
        print(format_args!("all runs: {}", Vec::from_iter(counts).join(", ")))?;
    }
    Ok(())
}
