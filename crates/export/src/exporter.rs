//! A thread that takes something of the record to one place, again and again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use record::Delivery;

use crate::shared_state::SharedState;

/// How long the end of a run waits for a courier, unless the user has said otherwise.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_PAUSE: Duration = Duration::from_secs(8);

/// `None` if there was nothing to take.
pub(crate) type Trip = Option<Result<(), String>>;

/// Its thread ends when it is dropped.
pub(crate) struct Exporter {
    shared: Arc<SharedState>,
    what: &'static str,
    to: String,
    timeout: Duration,
    /// Asks for a trip now. The answer says that it was made.
    hurry: Sender<Sender<()>>,
    /// The end of the run has stopped waiting for it.
    is_late: Arc<AtomicBool>,
}

impl Exporter {
    /// `prepare` runs on the new thread, since setting up TLS would slow the run's start.
    pub(crate) fn start<F: FnMut(&SharedState) -> Trip>(
        shared: &Arc<SharedState>,
        (what, to): (&'static str, &str),
        timeout: Duration,
        prepare: impl FnOnce() -> F + Send + 'static,
    ) -> Option<Self> {
        shared.expect(what, to);
        let ((hurry, asked), is_late) = (channel::<Sender<()>>(), Arc::<AtomicBool>::default());
        let exporter = Self { shared: shared.clone(), what, to: to.into(), timeout, hurry, is_late: is_late.clone() };
        let (shared, to) = (shared.clone(), to.to_owned());
        let spawned = std::thread::Builder::new().name(what.into()).spawn(move || {
            let (mut trip, mut pause) = (prepare(), Duration::ZERO);
            loop {
                let waiting = match asked.recv_timeout(pause) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    waiting => waiting.ok(),
                };
                let outcome = trip(&shared);
                pause = if matches!(outcome, Some(Err(_))) {
                    jittered((2 * pause).clamp(crate::TICK, MAX_PAUSE))
                } else {
                    crate::TICK / 2
                };
                if is_late.load(Relaxed) {
                    return;
                }
                outcome.into_iter().for_each(|outcome| shared.report(Delivery::new(what, &to, outcome.err())));
                waiting.map(|waiting| waiting.send(()));
            }
        });
        spawned.inspect_err(|error| exporter.fail(&error.to_string())).ok().map(|_| exporter)
    }

    /// Has them all take what is left, side by side, and waits for each as long as its patience lasts.
    pub(crate) fn flush<'a>(couriers: impl Iterator<Item = &'a Self>) {
        let ask = |exporter: &'a Self| {
            let (done, wait) = channel();
            // A thread that is gone shows in the wait.
            let _ = exporter.hurry.send(done);
            (exporter, wait)
        };
        let (began, asked) =
            (Instant::now(), Vec::from_iter(couriers.filter(|exporter| !exporter.is_late.load(Relaxed)).map(ask)));
        for (exporter, wait) in asked {
            if wait.recv_timeout(exporter.timeout.saturating_sub(began.elapsed())).is_err() {
                exporter.is_late.store(true, Relaxed);
                exporter.fail("it did not answer in time");
            }
        }
    }

    fn fail(&self, why: &str) {
        self.shared.report(Delivery::new(self.what, &self.to, Some(why.into())));
    }
}

/// Up to a quarter less, so that the runs that lost a server together do not all come back at once.
fn jittered(pause: Duration) -> Duration {
    let [random] = record::random().unwrap_or([0]);
    pause - pause * u32::from(random) / 1024
}

/// Two destinations on one host must not share a name, or one's success would hide the other's failure.
pub(crate) fn distinct_name(hosts: &mut Vec<String>, host: &str) -> String {
    hosts.push(host.into());
    match hosts.iter().filter(|earlier| *earlier == host).count() {
        1 => host.into(),
        number => format!("{host} ({number})"),
    }
}
