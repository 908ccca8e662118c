//! The snapshot before a run, and what the record and the person are told of its changes after it.

use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use config::{Places, RunScope};
use enforce::{Enforcer, RunLog};
use policy::Policy;
use record::{ChangedPath, Changes, Event};
use sandbox::lock;
use tokio::runtime::Handle;
use workspace::{Outcome, RunChanges, Selection, Tracking, Walls, listed};

use crate::doors::start_after;
use crate::{confirm, say};

/// A snapshot that takes longer shows its progress.
const PROGRESS_AFTER: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Looking for the user's edits takes at most one part in so many of a core.
const IDLE_SHARE: u32 = 200;
/// The record names so many held files.
const MAX_LINES: usize = 100;

pub(crate) fn begin(
    walls: &mut Walls,
    run: &str,
    policy: &Policy,
    is_quiet: bool,
) -> anyhow::Result<Option<Arc<Tracking>>> {
    let (files, (done, is_done)) = (AtomicU64::new(0), mpsc::channel::<()>());
    let what = if policy.works_on_a_copy() { "copying the project" } else { "taking a snapshot of the project" };
    let (is_done, began) = (Mutex::new(is_done), Instant::now());
    let show = || {
        let is_slow = |pause| lock(&is_done).recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout);
        if is_slow(PROGRESS_AFTER.saturating_sub(began.elapsed())) {
            let or_else = if policy.works_on_a_copy() { "" } else { "; `--no-snapshot` would do without `undo`" };
            say(format_args!("{what}{or_else}"));
            let is_terminal = std::io::stderr().is_terminal();
            // With nowhere to show progress, the work goes on all the same.
            while is_terminal && is_slow(LOOK_EVERY) {
                let _ = write!(std::io::stderr(), "\r{} files", files.load(Relaxed));
            }
            let _ = is_terminal.then(|| write!(std::io::stderr(), "\r\x1b[K"));
        }
    };
    let tracking = std::thread::scope(|scope| {
        // A project that has not changed is spared the thread.
        let tracking = walls.track_changes(run, policy, &|| {
            if files.fetch_add(1, Relaxed) == 0 && !is_quiet {
                let _ = std::thread::Builder::new().spawn_scoped(scope, show);
            }
        });
        drop(done);
        tracking
    });
    let hint = "check the state folder's disk; `doorward log prune` frees room there";
    Ok(tracking.map_err(|error| anyhow::anyhow!("cannot finish {what}: {error}\n    hint: {hint}"))?.map(Arc::new))
}

/// Lets the run's changes be closed rightly if the supervisor is killed. A run that is over at once pays nothing for it.
pub(crate) fn prepare_for_a_kill(tracking: &Arc<Tracking>, runtime: &Handle, run_scope: RunScope) -> KillGuard {
    let (tracking, closer) = (Arc::downgrade(tracking), Arc::new(Mutex::new(Some(None))));
    let guard = KillGuard(closer.clone());
    runtime.spawn(async move {
        tokio::time::sleep(LOOK_EVERY).await;
        // Without it, the next command closes them.
        let start = || start_closer(&run_scope).ok().map(Closer);
        lock(&closer).iter_mut().for_each(|closer| *closer = start());
        while tracking.upgrade().is_some_and(|tracking| tracking.note_alive()) {
            tokio::time::sleep(Tracking::ALIVE_EVERY).await;
        }
    });
    guard
}

/// Ends the closer when it is dropped. Once its place is `None`, none is started.
pub(crate) struct KillGuard(Arc<Mutex<Option<Option<Closer>>>>);

impl Drop for KillGuard {
    fn drop(&mut self) {
        lock(&self.0).take();
    }
}

/// A shell that waits for its input to end, and then runs a command, since any closes the runs that were cut off.
struct Closer(Child);

fn start_closer(run_scope: &RunScope) -> io::Result<Child> {
    let program = std::env::current_exe()?;
    if run_scope.can_write(&program) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let folders = ["HOME", "DOORWARD_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"]
        .into_iter()
        .filter_map(|name| Some((name, run_scope.places.working.join(config::variable(name)?))));
    let mut shell = Command::new("/bin/sh");
    // The pause lets the run's processes end.
    shell.args(["-c", r#"read -r _ || { sleep 0.5; exec "$0" ps; }"#]).arg(program);
    shell.env_clear().envs(folders).env("PATH", run_scope.safe_path()).current_dir("/").process_group(0);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}

impl Drop for Closer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Keeps the run's private copies of held files up with the user's own edits.
pub(crate) fn follow_the_user(tracking: &Arc<Tracking>, runtime: &Handle, log: &Arc<RunLog>) {
    let (tracking, log) = (tracking.clone(), log.clone());
    if tracking.has_private_copies() {
        start_after(runtime, LOOK_EVERY, move || {
            loop {
                let began = Instant::now();
                if let Err(error) = tracking.follow_the_user() {
                    log.notify(&format!("the run does not see your edit of a held file: {error}"));
                }
                std::thread::sleep((began.elapsed() * IDLE_SHARE).clamp(LOOK_EVERY, LOOK_EVERY * 20));
            }
        });
    }
}

/// Takes the held changes out of the project, and writes the record's lines.
pub(crate) fn finish(tracking: &Tracking, enforcer: &Enforcer) -> Outcome {
    let outcome = match tracking.finish() {
        Ok(outcome) => outcome,
        Err(error) => {
            let note = format!(
                "cannot finish reading the run's changes, so hooks and settings may be as it left them: {error}\n    \
                 hint: the next doorward command tries again"
            );
            enforcer.log.note(&Event::Notice { text: note.clone() });
            return Outcome { notes: vec![note], ..Outcome::default() };
        }
    };
    let (summary, scanner) = (&outcome.summary, enforcer.generation().scanner());
    for path in summary.held.iter().take(MAX_LINES) {
        enforcer.log.note(&Event::File { path: scanner.masked(path).into(), event: "held".into(), gap_ms: None });
    }
    if !summary.lost.is_empty() && !tracking.is_of_copy() {
        let lost = listed(summary.lost.iter().map(|path| scanner.masked(path).into_owned()));
        enforcer.log.notify(&format!("`undo` cannot bring back the ignored folders that the run removed: {lost}"));
    }
    let [added, modified, deleted] = summary.counts.map_or([None; 3], |counts| counts.map(Some));
    let files =
        summary.files.iter().map(|file| ChangedPath { path: scanner.masked(&file.path).into(), ..file.clone() });
    enforcer.log.note(&Event::Changes(Changes {
        added,
        modified,
        deleted,
        held: summary.held.len() as u64,
        digest: summary.digest.clone(),
        files: files.collect(),
        refs: summary.refs.iter().map(|name| scanner.masked(name).into()).collect(),
        copy: tracking.is_of_copy(),
    }));
    outcome
}

/// `-q` does not silence this: to miss it could cost the person work.
pub(crate) fn tell(tracking: &Tracking, Outcome { summary, notes }: &Outcome, places: &Places, run: &str) {
    let changed = summary.counts.map_or(0, |counts| counts.iter().sum());
    if tracking.is_of_copy() && (changed > 0 || !summary.refs.is_empty()) {
        say(format_args!(
            "the run's work is in a copy\n    hint: `doorward diff {run}` shows it, and `doorward apply {run}` brings it over"
        ));
    }
    if !summary.held.is_empty() {
        let held = listed(summary.held.iter().cloned());
        say(format_args!(
            "held, since your own tools would run or obey it: {held}\n    \
             hint: read it with `doorward diff {run}`; `doorward apply {run} --held` takes it"
        ));
    }
    notes.iter().for_each(say);
    if !summary.held.is_empty()
        && !tracking.is_of_copy()
        && confirm("Apply the held changes now? An edit of your own may be among them.")
    {
        match RunChanges::find(places, Some(run)).and_then(|mut changes| changes.apply_held(&Selection::default())) {
            Ok(report) => report.left.iter().for_each(|left| say(format_args!("left alone: {left}"))),
            Err(error) => say(error),
        }
    }
}
