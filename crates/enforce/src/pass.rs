//! The right to one connection. Dropping it records the close.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use policy::{Host, Origin, Reason};
use record::Event;
use sandbox::lock;
use tokio::task::AbortHandle;

use crate::approvals::subject::Consents;
use crate::client::Client;
use crate::company_proxy::Route;
use crate::decisions::Subject;
use crate::enforcer::Enforcer;
use crate::refusal::Refusal;
use crate::request_head::RequestFacts;

/// The bytes of a connection that stays open are recorded after the first time, then ever more seldom up to the second.
const TRAFFIC_EVERY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(16));

pub struct Pass {
    pub(crate) client: Arc<Client>,
    pub(crate) enforcer: Arc<Enforcer>,
    pub(crate) recorded: record::Recorded,
    pub(crate) host: Host,
    pub(crate) port: u16,
    pub(crate) route: Route,
    pub(crate) consents: Consents,
    pub(crate) inspect: bool,
    pub(crate) watches_pushes: bool,
    pub(crate) origin: Origin,
    pub(crate) meter: Meter,
    /// The generation that allowed it.
    pub(crate) judged_under: u64,
    /// Its requests that are under way, to be judged again when the policy changes.
    pub(crate) in_flight: Mutex<Vec<RequestFacts>>,
}

#[derive(Default)]
pub(crate) struct Meter {
    sent: AtomicU64,
    received: AtomicU64,
    reached: OnceLock<IpAddr>,
    error: OnceLock<String>,
    over_limit: OnceLock<Refusal>,
    carries_requests: AtomicBool,
    /// The line of the last request that was answered, and its status.
    answered: Mutex<Option<(u64, u16)>>,
    recording: OnceLock<AbortHandle>,
}

async fn record_traffic(pass: Weak<Pass>) {
    let (mut pause, mut recorded) = (TRAFFIC_EVERY.0, (0, 0));
    loop {
        tokio::time::sleep(pause).await;
        let Some(pass) = pass.upgrade() else { return };
        let now @ (sent, received) = (pass.meter.sent.load(Relaxed), pass.meter.received.load(Relaxed));
        if std::mem::replace(&mut recorded, now) != now {
            pass.enforcer.log.note(&Event::Traffic { of: pass.seq(), sent, received });
        }
        pause = (2 * pause).min(TRAFFIC_EVERY.1);
    }
}

impl Pass {
    /// From here on, its bytes are recorded as they flow.
    pub(crate) fn shared(self) -> Arc<Self> {
        let pass = Arc::new(self);
        pass.meter.recording.get_or_init(|| tokio::spawn(record_traffic(Arc::downgrade(&pass))).abort_handle());
        pass
    }

    /// The last status waits for the connection's own `close` line.
    pub(crate) fn note_status(&self, request: u64, status: u16) {
        let earlier = lock(&self.meter.answered).replace((request, status));
        if let Some((of, status)) = earlier {
            let (request, status) = (Some(of), Some(status));
            self.enforcer.log.note(&Event::Close {
                of,
                sent: 0,
                received: 0,
                address: None,
                error: None,
                request,
                status,
            });
        }
    }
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

    /// Whether it is inspected if it turns out to carry HTTP, since any request could be a push.
    pub fn watches_pushes(&self) -> bool {
        self.watches_pushes
    }

    /// Call it once the door reads the connection as HTTP, and so judges each request.
    pub fn note_requests(&self) {
        self.meter.carries_requests.store(true, Relaxed);
    }

    pub(crate) fn subject(&self) -> Subject<'_> {
        let address = self.route.addresses.first().copied();
        Subject {
            of: Some(self.seq()),
            address,
            client: Some(&self.client),
            ..Subject::connection(&self.host, self.port)
        }
    }

    pub(crate) fn request_subject<'a>(
        &'a self,
        method: &'a http::Method,
        path: &'a str,
        size: Option<u64>,
    ) -> Subject<'a> {
        Subject { size, request: Some((method.as_str(), path)), ..self.subject() }
    }

    pub(crate) fn is_tunnel(&self) -> bool {
        !self.inspect && !self.meter.carries_requests.load(Relaxed)
    }

    pub(crate) fn reached(&self) -> Option<IpAddr> {
        self.meter.reached.get().copied()
    }

    /// Tells the person, at the end, of an allowed host that could not be reached.
    pub fn note_unreachable(&self, why: &dyn std::fmt::Display) {
        let text = format!("{} is allowed, but could not be reached: {why}", self.host.with_port(self.port));
        self.enforcer.log.remember(&self.enforcer.generation().scanner().masked(&text));
    }

    /// How long to wait after [`Self::allow_sending`] has allowed nothing.
    pub const SHARE_PAUSE: Duration = Duration::from_millis(1);

    /// How many of these bytes may be sent. They count from now on. It fails once the limit is reached, and allows
    /// none while a node waits for its next share of that.
    pub fn allow_sending(&self, bytes: usize) -> std::io::Result<usize> {
        let allowed = self.enforcer.usage.take_upload(bytes as u64);
        self.meter.sent.fetch_add(allowed, Relaxed);
        self.enforcer.note_activity();
        if allowed > 0 || bytes == 0 {
            return Ok(allowed as usize);
        }
        let Err(limit) = self.enforcer.usage.check_upload() else { return Ok(0) };
        let refusal = self.enforcer.refuse_on(self, Reason::LimitReached, &limit.to_string());
        self.meter.over_limit.get_or_init(|| refusal);
        self.note_error(format_args!("cut: {}", Reason::LimitReached));
        Err(std::io::ErrorKind::QuotaExceeded.into())
    }

    /// Why sending failed, if that was the limit on upload.
    pub fn over_limit(&self) -> Option<&Refusal> {
        self.meter.over_limit.get()
    }

    /// For bytes that were allowed, and that the socket did not take.
    pub fn give_back(&self, unsent: usize) {
        self.meter.sent.fetch_sub(unsent as u64, Relaxed);
        self.enforcer.usage.give_upload_back(unsent as u64);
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
        tracing::debug!(seq = self.seq(), "a connection failed, and its `close` line will say why");
        self.meter.error.get_or_init(|| error.to_string());
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        self.meter.recording.get().inspect(|task| task.abort());
        let (request, status) = lock(&self.meter.answered).take().unzip();
        self.enforcer.log.note(&Event::Close {
            of: self.recorded.seq(),
            sent: *self.meter.sent.get_mut(),
            received: *self.meter.received.get_mut(),
            address: self.meter.reached.get().filter(|reached| Some(*reached) != self.route.addresses.first()).copied(),
            error: self.meter.error.take(),
            request,
            status,
        });
        // Last, so that whoever waits for all connections to end finds their lines.
        self.enforcer.usage.release_connection(&self.host);
    }
}

impl Enforcer {
    /// Refuses what is sent on a connection that was allowed.
    pub fn refuse_on(&self, pass: &Pass, reason: Reason, detail: &str) -> Refusal {
        self.refuse_for(pass.subject(), reason, detail)
    }

    pub(crate) fn note_content(&self, origin: Origin, host: &Host, of: u64) {
        if origin == Origin::Untrusted
            && self.shared.untrusted_from.get().is_none()
            && self.shared.untrusted_from.set(host.to_string()).is_ok()
        {
            self.tell_other_nodes(true);
            self.log.note(&Event::Untrusted { of, host: self.generation().scanner().masked(&host.to_string()).into() });
        }
    }
}
