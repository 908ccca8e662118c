//! A server on its standard streams. Several clients may share it, so each answer is routed to
//! whoever asked, and an answer that nobody asked for goes nowhere.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandbox::lock;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::monitor::{Monitor, Recovery};
use crate::caller::{Caller, Item, RequestInfo};
use crate::lines::{self, Line, Lines};
use crate::message::{Message, MessageError, is_same_id};

const MAX_WAITING: usize = 4096;
/// How long a server may take to end once its input has, and how long if it still owes answers.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one client over HTTP may hold up the others by not reading.
const CLIENT_READ_TIMEOUT: Duration = Duration::from_secs(30);

const TOKEN: [&str; 3] = ["params", "_meta", "progressToken"];
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

pub(crate) struct Local {
    /// `None` ends the server's input.
    input: mpsc::Sender<Option<String>>,
    monitor: Arc<Monitor>,
    routes: Mutex<Routes>,
}

#[derive(Default)]
struct Routes {
    /// The latest last.
    waiting: Vec<Waiting>,
    subscribers: Vec<Caller>,
    renamed: u64,
}

struct Waiting {
    caller: Caller,
    info: Arc<RequestInfo>,
    id: Alias,
    token: Alias,
    /// Dropped with the rest, which ends the watch on its client.
    _answered: Option<oneshot::Sender<()>>,
}

/// The two differ only where another request has the client's own already.
struct Alias {
    clients: Value,
    servers: Value,
}

impl Routes {
    fn alias(&mut self, message: &mut Message, path: &[&str], of: fn(&Waiting) -> &Alias) -> Alias {
        let clients = path.iter().fold(&message.value, |value, key| &value[key]).clone();
        let mut servers = clients.clone();
        // A server in JavaScript cannot tell numbers apart that round alike.
        let is_taken = |id: &Value, other: &Value| id == other || (id.is_number() && id.as_f64() == other.as_f64());
        while !servers.is_null() && self.waiting.iter().any(|other| is_taken(&servers, &of(other).servers)) {
            self.renamed += 1;
            servers = format!("doorward-alias-{}", self.renamed).into();
            message.set(path, servers.clone());
        }
        Alias { clients, servers }
    }

    fn take(&mut self, matches: impl Fn(&Waiting) -> bool) -> Option<Waiting> {
        self.waiting.iter().position(matches).map(|place| self.waiting.remove(place))
    }

    /// Who gets `message`, in which their own ids are restored.
    fn route(&mut self, message: &mut Message) -> Vec<(Caller, Option<Arc<RequestInfo>>)> {
        let restore = |message: &mut Message, path: &[&str], alias: &Alias| {
            if alias.clients != alias.servers {
                message.set(path, alias.clients.clone());
            }
        };
        let Some(method) = message.method().map(str::to_owned) else {
            let Some(waiting) = self.take(|waiting| is_same_id(&waiting.id.servers, message.id())) else {
                return Vec::new();
            };
            restore(message, &["id"], &waiting.id);
            return vec![(waiting.caller, Some(waiting.info))];
        };
        let to = |waiting: &Waiting| vec![(waiting.caller.clone(), Some(waiting.info.clone()))];
        let (token, subscription) = (&message.params()["progressToken"], &message.params()["_meta"][SUBSCRIPTION]);
        if let Some(waiting) = self.waiting.iter().find(|it| !token.is_null() && it.token.servers == *token) {
            restore(message, &["params", "progressToken"], &waiting.token);
            return to(waiting);
        }
        if let Some(waiting) = self.waiting.iter().find(|it| it.id.servers == *subscription) {
            restore(message, &["params", "_meta", SUBSCRIPTION], &waiting.id);
            return to(waiting);
        }
        self.subscribers.retain(|caller| !caller.sink.is_closed());
        let subscribers = self.subscribers.iter().map(|caller| (caller.clone(), None));
        if method.ends_with("/list_changed") || method == "notifications/resources/updated" {
            return subscribers.collect();
        }
        // The streams do not say which request this belongs to. The latest is the best guess.
        let could_be_about = |it: &&Waiting| it.caller.headers.is_some() && it.info.method != "subscriptions/listen";
        self.waiting.iter().rfind(could_be_about).map_or_else(|| subscribers.rev().take(1).collect(), to)
    }
}

impl Local {
    pub(super) fn start(socket: UnixStream, monitor: Arc<Monitor>) -> Arc<Self> {
        let ((output, mut writer), (input, mut queue)) = (socket.into_split(), mpsc::channel(32));
        let local = Arc::new(Self { input, monitor, routes: Mutex::default() });
        tokio::spawn(async move {
            while let Some(Some(text)) = queue.recv().await
                && lines::write(&mut writer, text).await.is_ok()
            {}
            // It fails only if the server has ended.
            let _ = writer.shutdown().await;
        });
        tokio::spawn(local.clone().read(output));
        local
    }

    async fn read(self: Arc<Self>, output: OwnedReadHalf) {
        let mut lines = Lines::new(output);
        while let Some(line) = lines.next().await {
            let Line::Whole(line) = line else {
                // Its id went with it.
                self.fail(|_| true, &format!("an answer of the server's was dropped: {}", MessageError::TooLarge))
                    .await;
                continue;
            };
            match Message::read(line).map_err(|malformed| self.monitor.recover(malformed)) {
                Ok(message) => self.deliver(message).await,
                Err(Recovery::Fail(id, why)) => {
                    self.fail(|it| id.is_null() || is_same_id(&it.id.servers, &id), &why).await
                }
                // To wait for room could block a server that waits to be read.
                Err(Recovery::Reply(reply)) => drop(self.input.try_send(Some(reply.text))),
                Err(Recovery::None) => {}
            }
        }
        self.fail(|_| true, "the server ended before it answered").await;
        self.monitor.gone.send_replace(true);
    }

    async fn deliver(&self, mut message: Message) {
        self.monitor.note_list_change(&message);
        let callers = lock(&self.routes).route(&mut message);
        for ((caller, info), message) in std::iter::zip(&callers, std::iter::repeat_n(message, callers.len())) {
            let sending = caller.send(Item::from_server(message, info.clone()));
            if caller.headers.is_some() { drop(timeout(CLIENT_READ_TIMEOUT, sending).await) } else { sending.await }
        }
    }

    async fn fail(&self, matches: impl Fn(&Waiting) -> bool, why: &str) {
        let failed = Vec::from_iter(lock(&self.routes).waiting.extract_if(.., |waiting| matches(waiting)));
        for Waiting { caller, id, .. } in failed {
            caller.send(Item::FromGuard(Message::failure(&id.clients, why))).await;
        }
    }

    pub(super) async fn send(self: &Arc<Self>, mut message: Message, caller: &Caller, info: Arc<RequestInfo>) {
        let permit = self.input.reserve().await.ok().filter(|_| !*self.monitor.gone.borrow());
        let failure = match &permit {
            None => Some("the server has ended"),
            Some(_) if lock(&self.routes).waiting.len() >= MAX_WAITING => {
                Some("too many requests wait for the server (limit-reached)")
            }
            Some(_) => None,
        };
        if message.is_request() {
            if let Some(why) = failure {
                return caller.send(Item::FromGuard(Message::failure(message.id(), why))).await;
            }
            self.expect_answer(&mut message, caller, info);
        } else if message.method() == Some("notifications/cancelled") {
            let (id, session) = (&message.params()["requestId"], caller.session());
            let mut routes = lock(&self.routes);
            let matches = |it: &Waiting| {
                it.id.clients == *id
                    && it.caller.session() == session
                    && !it.caller.cancels_by_closing(it.info.is_stateless)
            };
            match routes.take(matches) {
                Some(waiting) => message.set(&["params", "requestId"], waiting.id.servers),
                // That id is another client's.
                None if routes.waiting.iter().any(|waiting| waiting.id.servers == *id) => return,
                None => {}
            }
        }
        if let Some(permit) = permit {
            permit.send(Some(message.text));
        }
    }

    fn expect_answer(self: &Arc<Self>, request: &mut Message, caller: &Caller, info: Arc<RequestInfo>) {
        let mut routes = lock(&self.routes);
        let (id, token) = (routes.alias(request, &["id"], |it| &it.id), routes.alias(request, &TOKEN, |it| &it.token));
        let _answered = caller.cancels_by_closing(info.is_stateless).then(|| {
            let ((answered, answer), local, sink) = (oneshot::channel(), self.clone(), caller.sink.clone());
            tokio::spawn(async move {
                tokio::select! { biased; _ = answer => return, () = sink.closed() => {} }
                let Some(left) = lock(&local.routes).take(|it| it.caller.sink.same_channel(&sink)) else { return };
                drop(local.input.send(Some(Message::cancellation(&left.id.servers).text)).await);
            });
            answered
        });
        routes.waiting.push(Waiting { caller: caller.clone(), info, id, token, _answered });
    }

    pub(super) fn subscribe(&self, caller: &Caller) {
        let subscribers = &mut lock(&self.routes).subscribers;
        subscribers.retain(|earlier| !earlier.sink.is_closed());
        subscribers.push(caller.clone());
    }

    pub(super) async fn close(&self) {
        let time_limit = if lock(&self.routes).waiting.is_empty() { EXIT_TIMEOUT } else { ANSWER_TIMEOUT };
        let ended = async {
            drop(self.input.send(None).await);
            drop(self.monitor.gone.subscribe().wait_for(|gone| *gone).await);
        };
        // Whoever started the server ends one that stays.
        let _ = timeout(time_limit, ended).await;
    }
}
