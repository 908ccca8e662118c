//! The right to one connection. Dropping it records the close.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use policy::{Host, Origin, Reason};
use record::Event;
use tokio::time::timeout_at;

use crate::Enforcer;
use crate::{Proxy, RequestPass};
use sandbox::lock;

const RECHECK: Duration = Duration::from_secs(1);

/// How an allowed host is reached.
#[derive(Clone, Debug, Default)]
pub struct Route {
    /// The answers that passed, in the order in which to try them.
    pub addresses: Vec<IpAddr>,
    pub proxy: Option<Arc<Proxy>>,
    /// The addresses may be dialled: there is no proxy, or it need not be used.
    pub directly: bool,
    /// Why there are no addresses.
    pub unresolved: Option<String>,
    /// The name is looked up only once a person has approved a request, for a pass of its own.
    pub is_put_off: bool,
}

pub struct Pass {
    pub(crate) enforcer: Arc<Enforcer>,
    pub(crate) recorded: record::Recorded,
    pub(crate) host: Host,
    pub(crate) port: u16,
    pub(crate) route: Route,
    pub(crate) consents: crate::asking::Consents,
    pub(crate) inspect: bool,
    pub(crate) origin: Origin,
    pub(crate) meter: Meter,
    /// The generation that allowed it.
    pub(crate) judged_under: u64,
    pub(crate) in_flight: Mutex<Vec<Weak<RequestPass>>>,
}

#[derive(Default)]
pub(crate) struct Meter {
    sent: AtomicU64,
    received: AtomicU64,
    reached: OnceLock<IpAddr>,
    error: OnceLock<String>,
    over_limit: OnceLock<crate::Refusal>,
    carries_requests: AtomicBool,
}

impl Pass {
    /// Its line in the record.
    pub fn seq(&self) -> u64 {
        self.recorded.seq()
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Whether only judged HTTP requests may travel on it.
    pub fn is_inspected(&self) -> bool {
        self.inspect
    }

    /// Call it once the door reads the connection as HTTP, and so judges each request.
    pub fn note_requests(&self) {
        self.meter.carries_requests.store(true, Relaxed);
    }

    pub(crate) fn is_tunnel(&self) -> bool {
        !self.inspect && !self.meter.carries_requests.load(Relaxed)
    }

    pub(crate) fn reached(&self) -> Option<IpAddr> {
        self.meter.reached.get().copied()
    }

    /// Ends when a halt or a change of policy takes the pass away. The connection must then be cut.
    pub async fn withdrawn(&self) {
        let mut changes = self.enforcer.generation.subscribe();
        let mut is_current = changes.borrow().number == self.judged_under && self.enforcer.blocked_by().is_none();
        loop {
            // The sender lives as long as the warden, which this pass keeps alive.
            if is_current {
                // Once an approval has run out, another may stand in for it, so it is looked at now and then.
                let until = self.consents.iter().filter_map(|consent| consent.until).min();
                let changed =
                    match until.map(|until| if until > Instant::now() { until } else { Instant::now() + RECHECK }) {
                        Some(until) => timeout_at(until.into(), changes.changed()).await.unwrap_or(Ok(())),
                        None => changes.changed().await,
                    };
                if changed.is_err() {
                    return;
                }
            }
            is_current = true;
            if !sabotage::breaks("I8")
                && let Err(refusal) = self.enforcer.judge_again(self)
            {
                return self.note_error(format_args!("cut: {}", refusal.reason));
            }
        }
    }

    /// Tells the person, at the end, of an allowed host that could not be reached.
    pub fn note_unreachable(&self, why: &dyn std::fmt::Display) {
        let text = format!("{} is allowed, but could not be reached: {why}", self.host.with_port(self.port));
        self.enforcer.log.remember(&self.enforcer.generation().scanner().masked(&text));
    }

    /// How many of these bytes may be sent. They count from now on. It fails if none may.
    pub fn allow_sending(&self, bytes: usize) -> std::io::Result<usize> {
        let allowed = self.enforcer.take_upload(bytes as u64);
        self.meter.sent.fetch_add(allowed, Relaxed);
        self.enforcer.note_activity();
        if allowed > 0 || bytes == 0 {
            return Ok(allowed as usize);
        }
        let refusal =
            self.enforcer.refuse_on(self, Reason::LimitReached, &self.enforcer.spent_upload().unwrap_or_default());
        self.meter.over_limit.get_or_init(|| refusal);
        self.note_error(format_args!("cut: {}", Reason::LimitReached));
        Err(std::io::ErrorKind::QuotaExceeded.into())
    }

    /// Why sending failed, if that was the limit on upload.
    pub fn over_limit(&self) -> Option<&crate::Refusal> {
        self.meter.over_limit.get()
    }

    /// For bytes that were allowed, and that the socket did not take.
    pub fn give_back(&self, unsent: usize) {
        self.meter.sent.fetch_sub(unsent as u64, Relaxed);
        self.enforcer.give_upload_back(unsent as u64);
    }

    pub fn count_received(&self, bytes: usize) {
        self.meter.received.fetch_add(bytes as u64, Relaxed);
        self.enforcer.note_activity();
    }

    /// Call it before the run gets bytes from a tunnel.
    pub fn note_content(&self) {
        self.enforcer.note_content(self.origin, &self.host, self.recorded.seq());
    }

    pub fn note_reached(&self, address: IpAddr) {
        self.meter.reached.get_or_init(|| address);
    }

    /// The first error is the one that the record gets.
    pub fn note_error(&self, error: impl ToString) {
        self.meter.error.get_or_init(|| error.to_string());
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.enforcer.log.note(&Event::Close {
            of: self.recorded.seq(),
            sent: *self.meter.sent.get_mut(),
            received: *self.meter.received.get_mut(),
            address: self.meter.reached.get().filter(|reached| Some(*reached) != self.route.addresses.first()).copied(),
            error: self.meter.error.take(),
        });
        // Last, so that whoever waits for all connections to end finds their lines.
        self.enforcer.release(&self.host);
    }
}

impl Enforcer {
    pub(crate) fn release(&self, host: &Host) {
        self.parent.as_ref().inspect(|parent| parent.release(host));
        let mut open = lock(&self.open);
        open.total -= 1;
        match open.per_host.get_mut(host) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(open.per_host.remove(host)),
        }
    }

    pub(crate) fn note_content(&self, origin: Origin, host: &Host, of: u64) {
        if origin == Origin::Untrusted
            && self.shared.untrusted_from.get().is_none()
            && self.shared.untrusted_from.set(host.to_string()).is_ok()
        {
            self.log.note(&Event::Untrusted { of, host: self.generation().scanner().masked(&host.to_string()).into() });
        }
    }
}
