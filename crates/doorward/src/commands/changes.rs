//! `doorward diff`, `undo` and `apply`

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use config::Places;
use record::{FindError, Runs};
use serde_json::json;
use workspace::{Report, RunChanges, Selection, Style, listed};

use crate::context::only_outside;
use crate::output::{print, say};

#[derive(clap::Args)]
struct Which {
    /// An id, the start of one, or a name; the last run of this project if not given
    run: Option<String>,
    /// Only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Diff {
    /// List the files, with how many lines each has gained and lost
    #[arg(long)]
    stat: bool,
    /// List the files and refs as JSON
    #[arg(long, conflicts_with = "stat")]
    json: bool,
    #[command(flatten)]
    which: Which,
}

#[derive(clap::Args)]
pub(crate) struct Undo {
    /// Overwrite what somebody has changed since, and keep a copy of it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    which: Which,
}

#[derive(clap::Args)]
pub(crate) struct Apply {
    /// Take the held changes too: hooks, settings and policies, which your own tools will run or obey
    #[arg(long)]
    held: bool,
    #[command(flatten)]
    undo: Undo,
}

impl Which {
    fn find(&self) -> anyhow::Result<(Places, RunChanges, Vec<PathBuf>)> {
        only_outside("a run cannot reach its snapshots", "use git, or ask the person who started it")?;
        let places = Places::find()?;
        sandbox::raise_descriptor_limit();
        let run = self.run.as_deref().filter(|run| *run != "last").map(|run| Runs::new(&places.state).find(run));
        let run = match run.transpose() {
            Err(FindError::Unknown(word)) if word.contains(['/', '.']) || places.working.join(&word).exists() => {
                anyhow::bail!("no run has the id or name `{word}`\n    hint: a path comes after `--`")
            }
            found => found?,
        };
        let changes = RunChanges::find(&places, run.as_ref().map(|run| run.id.as_str()))?;
        let paths = self.paths.iter().map(|path| workspace::by_names(&places.working.join(path))).collect();
        Ok((places, changes, paths))
    }
}

pub(crate) fn diff(arguments: &Diff) -> anyhow::Result<ExitCode> {
    let (_, mut changes, paths) = arguments.which.find()?;
    let diff = changes.diff(&paths)?;
    if !changes.has_snapshot() {
        say(format_args!("run {} took no snapshot, so only its held changes are known", changes.run()));
    }
    if arguments.json {
        print(json!(diff))?;
        return Ok(ExitCode::SUCCESS);
    }
    let is_terminal = io::stdout().is_terminal();
    let has_colour = is_terminal && anstream::AutoStream::choice(&io::stdout()) != anstream::ColorChoice::Never;
    let style = Style { is_stat: arguments.stat, is_for_a_person: is_terminal || arguments.stat, has_colour };
    let mut pager = is_terminal.then(start_pager).flatten();
    let out: Box<dyn Write> = match pager.as_mut().and_then(|pager| pager.stdin.take()) {
        Some(pipe) => Box::new(pipe),
        None => Box::new(io::stdout().lock()),
    };
    let mut out = BufWriter::new(out);
    let printed = changes.print(&diff, style, &mut out).and_then(|()| out.flush());
    drop(out);
    pager.map(|mut pager| pager.wait()).transpose()?;
    match printed {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// As git chooses it, but for the repository's own configuration.
fn start_pager() -> Option<std::process::Child> {
    let less = || config::paths::find_program("less", &config::variable("PATH")?).map(|_| "less".into());
    let pager =
        ["GIT_PAGER", "PAGER"].into_iter().find_map(std::env::var_os).or_else(less).filter(|it| !it.is_empty())?;
    let mut command = Command::new("sh");
    command.arg("-c").arg(pager).envs(std::env::var_os("LESS").is_none().then_some(("LESS", "FRX")));
    command.stdin(Stdio::piped()).spawn().ok()
}

pub(crate) fn undo(arguments: &Undo) -> anyhow::Result<ExitCode> {
    let (_, mut changes, paths) = arguments.which.find()?;
    let report = changes.undo(&Selection { paths, force: arguments.force })?;
    let status = tell(&report, "put back", changes.run());
    if report.files + report.refs > 0 {
        say(format_args!("`doorward apply {}` takes the run's version again", changes.run()));
    }
    Ok(status)
}

pub(crate) fn apply(Apply { held, undo: Undo { force, which } }: &Apply) -> anyhow::Result<ExitCode> {
    let (places, mut changes, paths) = which.find()?;
    let (selection, mut status) = (Selection { paths, force: *force }, ExitCode::SUCCESS);
    // A held change waits through later runs, so it may be an earlier one's.
    let asks_for_held = which.run.is_none() && (*held || !selection.paths.is_empty());
    let earlier = if asks_for_held { changes.others_with_held_changes(&selection.paths)? } else { Vec::new() };
    for run in &earlier {
        let mut of_earlier = RunChanges::find(&places, Some(run))?;
        let report =
            if *held { of_earlier.apply_held(&selection)? } else { of_earlier.apply_named_held(&selection)? };
        status = if tell(&report, "applied", run) == ExitCode::SUCCESS { status } else { ExitCode::FAILURE };
    }
    let mut report = match changes.apply(&selection, *held) {
        Err(workspace::ChangesError::Unchanged(_)) if !earlier.is_empty() => return Ok(status),
        applied => applied?,
    };
    let waiting = changes.held();
    if !waiting.is_empty() && !held {
        let waiting = listed(waiting.into_iter());
        if selection.paths.is_empty()
            && supervisor::confirm(format_args!("Your own tools would run or obey {waiting}. Apply that too?"))
        {
            report.add(changes.apply_held(&selection)?);
        } else {
            say(format_args!("still held: {waiting}\n    hint: name its path, or give `--held`"));
        }
    }
    if !earlier.is_empty() && report.files + report.refs + report.left.len() + report.notes.len() == 0 {
        return Ok(status);
    }
    Ok(if tell(&report, "applied", changes.run()) == ExitCode::SUCCESS { status } else { ExitCode::FAILURE })
}

fn tell(report: &Report, verb: &str, run: &str) -> ExitCode {
    report.notes.iter().for_each(say);
    report.left.iter().for_each(|left| say(format_args!("left alone: {left}")));
    if report.has_conflicts {
        say("hint: `--force` overwrites that, and keeps a copy of it");
    }
    let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    say(format_args!("{verb} {} and {} of run {run}", counted(report.files, "file"), counted(report.refs, "ref")));
    if report.left.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
