//! Calls to a model as the messages of a WebSocket.

use std::sync::{Arc, Mutex};

use enforce::{ModelPass, Refusal, RequestPass};
use protocols::{Answer, Call, Json, Route, RouteKind};
use sandbox::lock;

/// More calls than this at once on one socket are a flood.
const MAX_OPEN: usize = 256;

pub(super) struct ModelSocket {
    request: Arc<RequestPass>,
    route: Route,
    /// The calls whose answers have not ended, the oldest first.
    open: Mutex<Vec<ModelPass>>,
    /// An error does not say which message it answers, so this call may not have ended after all.
    last_ended: Mutex<Option<Call>>,
}

impl ModelSocket {
    pub(super) fn new(request: Arc<RequestPass>, route: Route) -> Self {
        Self { request, route, open: Mutex::default(), last_ended: Mutex::default() }
    }

    /// Waits until a message of the run's may go on. If it may not, this is the message that answers it instead.
    pub(super) async fn refusal_of(&self, message: &[u8]) -> Option<String> {
        let mut lane = None;
        self.judge(message, &mut lane).await.err().map(|refusal| {
            protocols::error_event(refusal.reason, &refusal.in_one_line(self.request.run()), lane.as_deref())
        })
    }

    async fn judge(&self, message: &[u8], lane: &mut Option<String>) -> Result<(), Refusal> {
        let (request, unreadable) = (&self.request, |why| self.request.refuse_unreadable(&why));
        let json = Json::parse(message).map_err(unreadable)?;
        let call = Call::read(&self.route, &json).map_err(unreadable)?;
        lane.clone_from(&call.lane);
        request.judge_call(&call)?;
        if self.route.kind == RouteKind::LiveSocket {
            return request.admit_uncounted(&"a real-time session is not counted");
        } else if !call.asks {
            let is_cancel = json.children().any(|(key, value)| key == "type" && value.raw() == "\"response.cancel\"");
            return if is_cancel {
                Ok(())
            } else {
                request.admit_uncounted(&"the message is of a kind that is not known")
            };
        } else if lock(&self.open).len() >= MAX_OPEN {
            return Err(request.refuse_unreadable(&"too many calls on its connection have no answer yet"));
        }
        let sent = request.transcribe(&json)?;
        drop(json);
        let mut pass = request.admit_call(call, sent).await?;
        pass.is_sent = true;
        lock(&self.open).push(pass);
        Ok(())
    }

    /// For when the provider has hung up. Those that have no answer are charged as cut.
    pub(super) fn end_calls(&self) {
        lock(&self.open).clear();
    }

    /// Call it before the run gets a message of the provider's.
    pub(super) fn observe(&self, message: &[u8]) {
        let Ok(event) = Json::parse(message) else { return };
        let (mut open, lane) = (lock(&self.open), Answer::lane_of(&event));
        if open.is_empty() && Answer::is_under_way(&event) {
            open.extend(lock(&self.last_ended).clone().map(|call| self.request.resume_call(call)));
        }
        let Some(place) = open.iter().position(|pass| pass.call().lane == lane).or((!open.is_empty()).then_some(0))
        else {
            return;
        };
        open[place].answer.take(&event);
        open[place].note_progress();
        if open[place].answer.has_ended {
            *lock(&self.last_ended) = Some(open.remove(place).call().clone());
        }
    }
}
