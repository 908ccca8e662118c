//! Watches the clock, the heartbeat, the sentinel file and the machine's posture. It has threads of its
//! own, so that a policy that is slow to load holds none of them up, and only when there is work for them.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use config::RunScope;
use control::Controller;
use control::posture::{self, Reading};
use enforce::{Generation, KillOrder};
use policy::{OnFailure, Reason, Trigger, UserError};
use record::Event;
use sandbox::lock;

const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(crate) struct Watchdog {
    /// For the sentinel file and the status endpoint. Neither the run nor its record ever has it.
    pub token: String,
    run: Weak<Controller>,
    run_scope: RunScope,
    heartbeat: Mutex<Instant>,
    posture: Mutex<Vec<Reading>>,
    watches_deadlines: AtomicBool,
    reads_posture: AtomicBool,
}

impl Watchdog {
    pub(crate) fn new(run: &Arc<Controller>, run_scope: RunScope) -> std::io::Result<Arc<Self>> {
        let token = [record::new_id()?, record::new_id()?, record::new_id()?].concat();
        let (run, heartbeat, (posture, watches_deadlines, reads_posture)) =
            (Arc::downgrade(run), Instant::now().into(), Default::default());
        Ok(Arc::new(Self { token, run, run_scope, heartbeat, posture, watches_deadlines, reads_posture }))
    }

    /// Starts the threads that the policies in force need, unless they run already.
    pub(crate) fn start_threads(self: &Arc<Self>) {
        let Some(run) = self.run.upgrade() else { return };
        let generation = run.enforcer.generation();
        let document = generation.policy.document();
        if document.kill.heartbeat.is_some()
            || document.kill.sentinel.is_some()
            || run.family().iter().any(|controller| controller.enforcer.time_left().is_some())
        {
            self.start_once(&self.watches_deadlines, Self::watch_deadlines);
        }
        if !document.posture.require.is_empty() {
            self.start_once(&self.reads_posture, Self::watch_posture);
        }
    }

    fn start_once(self: &Arc<Self>, is_started: &AtomicBool, work: fn(&Self)) {
        if !is_started.swap(true, Relaxed) {
            let watchdog = self.clone();
            // Without a thread now, the next look tries again.
            is_started.store(std::thread::Builder::new().spawn(move || work(&watchdog)).is_ok(), Relaxed);
        }
    }

    pub(crate) fn hear_heartbeat(&self) {
        *lock(&self.heartbeat) = Instant::now();
    }

    fn watch_deadlines(&self) {
        while let Some(pause) = self.run.upgrade().map(|run| self.look_at_times(&run)) {
            std::thread::sleep(pause);
        }
    }

    /// Returns how long to wait for the next look.
    fn look_at_times(&self, run: &Controller) -> Duration {
        let mut pause = LOOK_EVERY;
        for controller in run.family() {
            match controller.enforcer.time_left() {
                Some((limit, Duration::ZERO)) => {
                    controller.expire(&limit.expiry(&controller.enforcer.generation().policy.document().limits))
                }
                left => pause = left.map_or(pause, |(_, left)| pause.min(left)),
            }
        }
        let generation = run.enforcer.generation();
        let kill = &generation.policy.document().kill;
        match kill.heartbeat {
            Some(most) if lock(&self.heartbeat).elapsed() > most.0 => {
                run.enforcer.raise(Trigger::HeartbeatMissed, &format!("none for {most}"))
            }
            Some(_) => {}
            // The wait begins when a policy first asks for one.
            None => self.hear_heartbeat(),
        }
        if let Some(file) = kill.sentinel.as_ref().filter(|file| self.holds_token(file)) {
            run.enforcer.raise(Trigger::Sentinel, &format!("{file} holds the run's token"));
        }
        pause
    }

    fn holds_token(&self, file: &str) -> bool {
        let Some(path) = self.run_scope.places.path(file).ok().filter(|path| path.is_file()) else { return false };
        // The run may be able to put a pipe there this very moment.
        let opened = std::fs::File::options().read(true).custom_flags(sandbox::DO_NOT_BLOCK).open(path);
        let mut content = Vec::new();
        let is_read = opened.and_then(|file| file.take(64 << 10).read_to_end(&mut content)).is_ok();
        // Without its zeros, UTF-16 reads like any other text.
        content.retain(|&byte| byte != 0);
        is_read && String::from_utf8_lossy(&content).contains(&self.token)
    }

    /// Reads the signals before the command starts. It fails if one that fails is to kill the run, or would
    /// pull the switch.
    pub(crate) fn check_posture(&self) -> Result<(), UserError> {
        let Some(run) = self.run.upgrade() else { return Ok(()) };
        let generation = run.enforcer.generation();
        if let Some(file) = &generation.policy.document().kill.sentinel {
            self.run_scope
                .places
                .path(file)
                .map_err(|error| UserError { what: format!("`kill.sentinel`: {}", error.what), ..error })?;
        }
        // No heartbeat is due while the signals are read.
        let mut heard = lock(&self.heartbeat);
        let failure =
            self.read_posture(&generation, generation.policy.document().kill.on.contains(&Trigger::PostureFailed));
        *heard = Instant::now();
        match failure {
            Some(failure) => Err(UserError::new(
                format!("refused ({}): {failure}", Reason::PostureFailed),
                "`doorward doctor` reads every signal",
            )),
            None => Ok(()),
        }
    }

    fn watch_posture(&self) {
        let (mut read_at, mut required) =
            (Instant::now(), Vec::from_iter(lock(&self.posture).iter().map(|reading| reading.of.clone())));
        while let Some(run) = self.run.upgrade() {
            let generation = run.enforcer.generation();
            let posture = &generation.policy.document().posture;
            if read_at.elapsed() >= posture.every().0 || !required.iter().eq(&posture.require) {
                (read_at, required) = (Instant::now(), posture.require.iter().cloned().collect());
                if let Some(failure) = self.read_posture(&generation, false) {
                    // What fails is in the record.
                    let _ = run.kill(&KillOrder::all_steps(failure, Reason::PostureFailed));
                }
            }
            std::thread::sleep(LOOK_EVERY.min(posture.every().0));
        }
    }

    /// Puts the signals' outcomes in force, but for one that is to kill the run, which it returns. With
    /// `denial_kills` it returns one that is to deny, too.
    fn read_posture(&self, generation: &Generation, denial_kills: bool) -> Option<String> {
        let run = self.run.upgrade()?;
        let (enforcer, readings) =
            (&run.enforcer, posture::read_all(&generation.policy.document().posture.require, &self.run_scope));
        let before = std::mem::replace(&mut *lock(&self.posture), readings.clone());
        if before
            .iter()
            .map(|reading| (&reading.of, reading.passed))
            .eq(readings.iter().map(|reading| (&reading.of, reading.passed)))
        {
            return None;
        }
        enforcer
            .set_posture(readings.iter().map(|reading| (reading.of.signal, reading.passed == Some(true))).collect());
        let signals = Vec::from_iter(readings.iter().map(Reading::recorded));
        enforcer.log.note(&Event::Posture { signals: signals.clone() });
        enforcer.log.change_status(|status| status.posture = signals);
        let failed = Vec::from_iter(readings.iter().filter(|reading| reading.passed != Some(true)));
        let first = |least| failed.iter().find(|reading| reading.of.on_failure >= least).map(ToString::to_string);
        run.set_failed_posture(first(OnFailure::Deny));
        failed.iter().for_each(|reading| enforcer.log.remember(&reading.to_string()));
        if denial_kills {
            return first(OnFailure::Deny);
        }
        first(OnFailure::Deny).inspect(|failure| enforcer.raise(Trigger::PostureFailed, failure));
        first(OnFailure::Kill)
    }
}
