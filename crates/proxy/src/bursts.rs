//! Schedules a thread as a batch job while several clients make connections in quick succession.
//!
//! An ordinary thread interrupts its clients for each packet. A batch one lets them finish, and then finds several
//! packets waiting. On a busy machine that would slow a lone client, so it lasts only as long as the burst.

use std::time::{Duration, Instant};

/// A burst is so many connections within so much time.
const BURST: (u32, Duration) = (32, Duration::from_millis(100));
/// So many of them must have queued behind another, which those of a lone client never do.
const MIN_QUEUED: u32 = 2;
/// How long it is taken to go on.
const AFTERWARDS: Duration = Duration::from_millis(250);

pub(crate) struct Bursts {
    counted: u32,
    queued: u32,
    since: Instant,
    ending: Option<tokio::task::AbortHandle>,
}

impl Bursts {
    pub(crate) fn new() -> Self {
        Self { counted: 0, queued: 0, since: Instant::now(), ending: None }
    }

    /// Call it on a [`Worker`](crate::Worker), whose tasks all share one thread.
    pub(crate) fn note_connection(&mut self, was_queued: bool) {
        (self.counted, self.queued) = (self.counted + 1, self.queued + u32::from(was_queued));
        if self.counted < BURST.0 {
            return;
        }
        let is_burst = self.queued >= MIN_QUEUED && self.since.elapsed() <= BURST.1;
        (self.counted, self.queued, self.since) = (0, 0, Instant::now());
        if !is_burst {
            return;
        }
        sandbox::schedule_as_batch(true);
        let ending = tokio::spawn(async {
            tokio::time::sleep(AFTERWARDS).await;
            sandbox::schedule_as_batch(false);
        });
        self.ending.replace(ending.abort_handle()).inspect(|earlier| earlier.abort());
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use super::*;
    use crate::worker::{Worker, run_and_wait};

    fn is_batch() -> bool {
        let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        // The policy is the 41st field, and the name the second.
        stat.rsplit(") ").next().unwrap().split(' ').nth(38).unwrap() == "3"
    }

    #[test]
    fn only_the_thread_of_a_burst_is_a_batch_job_and_only_meanwhile() {
        let worker = Worker::start().unwrap();
        let seen = run_and_wait(&worker.runtime, async {
            let mut bursts = Bursts::new();
            bursts.since -= 2 * BURST.1;
            (0..BURST.0).for_each(|_| bursts.note_connection(true));
            let when_slow = is_batch();
            (0..100 * BURST.0).for_each(|_| bursts.note_connection(false));
            let when_alone = is_batch();
            (0..100 * BURST.0).for_each(|_| bursts.note_connection(true));
            let (during, other) = (is_batch(), Worker::start().unwrap());
            let of_other = other.runtime.spawn(async { is_batch() }).await.unwrap();
            let of_blocking = tokio::task::spawn_blocking(is_batch).await.unwrap();
            while !bursts.ending.as_ref().unwrap().is_finished() {
                tokio::time::sleep(AFTERWARDS / 10).await;
            }
            [when_slow, when_alone, during, of_other, of_blocking, is_batch()]
        });
        assert_eq!(seen, Some([false, false, true, false, false, false]));
    }
}
