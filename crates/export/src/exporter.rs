//! A thread that sends what is new in the record to one destination, and retries.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use record::Delivery;

use crate::shared_state::SharedState;
use crate::{DeliveryError, TICK};

/// How long the end of a run waits for an exporter, unless the user has said otherwise.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(4);
const MAX_PAUSE: Duration = Duration::from_secs(8);

/// `None` if there was nothing to send.
pub(crate) type Attempt = Option<Result<(), DeliveryError>>;

/// Its thread ends when it is dropped.
pub(crate) struct Exporter {
    shared: Arc<SharedState>,
    what: &'static str,
    to: String,
    timeout: Duration,
    /// Asks for an attempt now. The answer says that it was made.
    flush_requests: Sender<Sender<()>>,
    /// The end of the run has stopped waiting for it.
    is_late: Arc<AtomicBool>,
}

impl Exporter {
    /// `prepare` runs on the new thread, since setting up TLS would slow the run's start.
    pub(crate) fn start<F: FnMut(&SharedState) -> Attempt>(
        shared: &Arc<SharedState>,
        (what, to): (&'static str, &str),
        timeout: Duration,
        prepare: impl FnOnce() -> F + Send + 'static,
    ) -> Option<Self> {
        shared.expect(what, to);
        let ((flush_requests, asked), is_late) = (channel::<Sender<()>>(), Arc::<AtomicBool>::default());
        let exporter =
            Self { shared: shared.clone(), what, to: to.into(), timeout, flush_requests, is_late: is_late.clone() };
        let (shared, to) = (shared.clone(), to.to_owned());
        let spawned = std::thread::Builder::new().name(what.into()).spawn(move || {
            let (mut attempt, mut pause) = (prepare(), Duration::ZERO);
            loop {
                let waiting = match asked.recv_timeout(pause) {
                    Err(RecvTimeoutError::Disconnected) => return,
                    waiting => waiting.ok(),
                };
                let outcome = attempt(&shared);
                pause = if matches!(outcome, Some(Err(_))) {
                    jittered((2 * pause).clamp(TICK, MAX_PAUSE))
                } else {
                    TICK / 2
                };
                if is_late.load(Relaxed) {
                    return;
                }
                outcome.into_iter().for_each(|outcome| {
                    shared.report(Delivery::new(what, &to, outcome.err().map(|error| error.to_string())))
                });
                waiting.map(|waiting| waiting.send(()));
            }
        });
        spawned.inspect_err(|error| exporter.fail(&error.to_string())).ok().map(|_| exporter)
    }

    /// Has them all send what is left, side by side, and waits for each until its timeout.
    pub(crate) fn flush<'a>(exporters: impl Iterator<Item = &'a Self>) {
        let ask = |exporter: &'a Self| {
            let (done, wait) = channel();
            // A thread that is gone shows in the wait.
            let _ = exporter.flush_requests.send(done);
            (exporter, wait)
        };
        let (began, asked) =
            (Instant::now(), Vec::from_iter(exporters.filter(|exporter| !exporter.is_late.load(Relaxed)).map(ask)));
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
