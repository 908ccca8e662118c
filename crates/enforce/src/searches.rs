//! Bounds the time that goes to searching `/proc` for the program behind a connection.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use policy::Host;
use sandbox::SandboxHandle;

use crate::token_bucket::TokenBucket;

/// In seconds of searching, for what must be named: at most so many at once, and so many each second.
const FOR_REFUSALS: (f64, f64) = (2.0, 0.05);
/// The same for further connections to a host, which are named while that costs next to nothing.
const FOR_THE_REST: (f64, f64) = (0.015, 0.005);
/// What each program that starts adds to that. Its start costs more, and so a loop of clients is named throughout.
const FOR_A_PROGRAM: f64 = 0.0005;
const MAX_HOSTS: usize = 4096;

pub(crate) struct Searches {
    inside: Arc<SandboxHandle>,
    named_hosts: HashSet<Host>,
    for_refusals: TokenBucket,
    for_the_rest: TokenBucket,
}

impl Searches {
    pub(crate) fn new(inside: Arc<SandboxHandle>) -> Self {
        let [for_refusals, for_the_rest] = [FOR_REFUSALS, FOR_THE_REST].map(TokenBucket::new);
        Self { inside, named_hosts: HashSet::new(), for_refusals, for_the_rest }
    }

    pub(crate) fn note_program(&mut self) {
        self.for_the_rest.charge(-FOR_A_PROGRAM);
    }

    /// `None` if there is no time for `search`. `allowed` is the host of a connection that is let through, which need
    /// not be named unless it is the first.
    pub(crate) fn run<T>(&mut self, allowed: Option<&Host>, search: impl FnOnce(&SandboxHandle) -> T) -> Option<T> {
        let is_first = |host: &Host| self.named_hosts.len() < MAX_HOSTS && !self.named_hosts.contains(host);
        let is_needed = allowed.is_none_or(is_first);
        self.named_hosts.extend(allowed.filter(|_| is_needed).cloned());
        let time = if is_needed { &mut self.for_refusals } else { &mut self.for_the_rest };
        time.take(0.0).then_some(())?;
        let (began, found) = (Instant::now(), search(&self.inside));
        time.charge(began.elapsed().as_secs_f64());
        Some(found)
    }
}
