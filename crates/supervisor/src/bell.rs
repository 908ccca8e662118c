//! Calls the person when a question begins to wait. The screen is the command's, so nothing is printed on it.

use std::fs::File;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use config::RunScope;
use enforce::Status;
use policy::SecretSource;
use sandbox::lock;

/// A run must not be able to keep it ringing.
const MIN_PAUSE: Duration = Duration::from_secs(3);

pub(crate) struct Bell {
    run_scope: RunScope,
    /// How many questions wait, and when it last rang.
    state: Mutex<(usize, Option<Instant>)>,
}

impl Bell {
    pub(crate) fn new(run_scope: &RunScope) -> Self {
        Self { run_scope: run_scope.clone(), state: Mutex::default() }
    }

    /// Call it with each new status.
    pub(crate) fn follow(&self, status: &Status) {
        let (waiting, rang) = &mut *lock(&self.state);
        let is_more = std::mem::replace(waiting, status.waiting_for_approval.len()) < *waiting;
        if is_more && rang.is_none_or(|rang| rang.elapsed() >= MIN_PAUSE) {
            *rang = Some(Instant::now());
            let text = format!("Run {} waits for an answer in doorward approvals", status.run);
            let run_scope = self.run_scope.clone();
            // A terminal can block. The question shows in `ps` and `approvals` whatever comes of this.
            let _ = std::thread::Builder::new().spawn(move || ring(&text, &run_scope));
        }
    }
}

fn ring(text: &str, run_scope: &RunScope) -> Option<()> {
    // A desktop notice, which a terminal that has none ignores, and then the bell.
    let signal = format!("\x1b]9;{text}\x1b\\\x07");
    match File::options().write(true).open("/dev/tty") {
        Ok(mut terminal) => terminal.write_all(signal.as_bytes()).ok(),
        Err(_) if std::io::stderr().is_terminal() => std::io::stderr().write_all(signal.as_bytes()).ok(),
        Err(_) => {
            let notice = SecretSource::Command(vec!["notify-send".into(), text.into()]);
            run_scope.credential_source(&notice).ok()?.succeeds(&[]).ok().map(drop)
        }
    }
}
