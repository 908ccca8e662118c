//! A thread that takes something of the record to one place, again and again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use record::Delivery;

use super::Desk;
use super::Recorder;

/// How long the end of a run waits for a courier, unless the user has said otherwise.
pub(super) const PATIENCE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// `None` if there was nothing to take.
pub(super) type Trip = Option<Result<(), String>>;

/// Its thread ends when it is dropped.
pub(super) struct Courier {
    desk: Arc<Desk>,
    what: &'static str,
    to: String,
    patience: Duration,
    /// Asks for a trip now. The answer says that it was made.
    hurry: Sender<Sender<()>>,
    /// The end of the run has stopped waiting for it.
    is_late: Arc<AtomicBool>,
}

impl Courier {
    /// `prepare` runs on the new thread, since setting up TLS would slow the run's start.
    pub(super) fn start<F: FnMut(&Desk) -> Trip>(
        desk: &Arc<Desk>,
        (what, to): (&'static str, &str),
        patience: Duration,
        prepare: impl FnOnce() -> F + Send + 'static,
    ) -> Option<Self> {
        desk.expect(what, to);
        let ((hurry, asked), is_late) = (channel::<Sender<()>>(), Arc::<AtomicBool>::default());
        let courier = Self { desk: desk.clone(), what, to: to.into(), patience, hurry, is_late: is_late.clone() };
        let (desk, to) = (desk.clone(), to.to_owned());
        let spawned = std::thread::Builder::new().name(what.into()).spawn(move || {
            let (mut trip, mut pause) = (prepare(), Duration::ZERO);
            loop {
                let waiting = match asked.recv_timeout(pause) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    waiting => waiting.ok(),
                };
                let outcome = trip(&desk);
                pause = if matches!(outcome, Some(Err(_))) {
                    jittered((2 * pause).clamp(Recorder::TICK, LONGEST_PAUSE))
                } else {
                    Recorder::TICK / 2
                };
                if is_late.load(Relaxed) {
                    return;
                }
                outcome.into_iter().for_each(|outcome| desk.report(Delivery::new(what, &to, outcome.err())));
                waiting.map(|waiting| waiting.send(()));
            }
        });
        spawned.inspect_err(|error| courier.fail(&error.to_string())).ok().map(|_| courier)
    }

    /// Has them all take what is left, side by side, and waits for each as long as its patience lasts.
    pub(super) fn flush<'a>(couriers: impl Iterator<Item = &'a Self>) {
        let ask = |courier: &'a Self| {
            let (done, wait) = channel();
            // A thread that is gone shows in the wait.
            let _ = courier.hurry.send(done);
            (courier, wait)
        };
        let (began, asked) =
            (Instant::now(), Vec::from_iter(couriers.filter(|courier| !courier.is_late.load(Relaxed)).map(ask)));
        for (courier, wait) in asked {
            if wait.recv_timeout(courier.patience.saturating_sub(began.elapsed())).is_err() {
                courier.is_late.store(true, Relaxed);
                courier.fail("it did not answer in time");
            }
        }
    }

    fn fail(&self, why: &str) {
        self.desk.report(Delivery::new(self.what, &self.to, Some(why.into())));
    }
}

/// Up to a quarter less, so that the runs that lost a server together do not all come back at once.
fn jittered(pause: Duration) -> Duration {
    let [random] = record::random().unwrap_or([0]);
    pause - pause * u32::from(random) / 1024
}
