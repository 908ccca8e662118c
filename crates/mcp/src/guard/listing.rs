//! Reads the server's lists to the last page, and compares them with the pins.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use policy::{Reason, Trigger, UserError};
use record::Event;
use sandbox::lock;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::catalogue::{ClientContext, LastRead, collect_page, instructions_in, is_last_page};
use super::state::{Guard, OwnAnswer};
use crate::call::Call;
use crate::call_line::{LineDetails, digest_of};
use crate::caller::{Caller, Item, RequestInfo};
use crate::message::{Message, NO_SUCH_METHOD, truncate};
use crate::pass::Outgoing;
use crate::pins::{Definitions, Kind};

const MAX_PAGES: usize = 1000;
const MAX_BYTES: usize = 16 << 20;
const LIST_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
#[error("cannot be pinned: {0}")]
pub(super) struct PinError(UserError);

impl Guard {
    fn is_fresh(&self, kind: Kind) -> bool {
        let (every, changes) =
            (self.enforcer.generation().policy.recheck_tools_every(), *self.server.monitor.changes.borrow());
        lock(&self.catalogue).read.get(&kind).is_some_and(|last| last.after == changes && last.at.elapsed() < every.0)
    }

    /// Reads a list, unless that was done lately and it had `wanted`. If the server will not give it,
    /// the client gets the server's reason.
    pub(super) async fn refresh_list(
        &self,
        kind: Kind,
        wanted: Option<&str>,
        request: &Message,
        caller: &Caller,
    ) -> Result<(), OwnAnswer> {
        // The lock is taken even when there is nothing to read, so that no request overtakes one that waits.
        let _locked = self.list_lock.lock().await;
        let is_known =
            |name| lock(&self.catalogue).offered.get(&kind).is_some_and(|offered| offered.contains_key(name));
        if !(self.is_fresh(kind) && wanted.is_none_or(is_known)) {
            self.read_list(kind, ClientContext::of(request, caller), Some(caller)).await.map_err(
                |(head, mut message)| {
                    message.set(&["id"], request.id().clone());
                    OwnAnswer(head.into_iter().chain([Item::from_server(message, None)]).collect())
                },
            )?;
        }
        if request.is_stateless() && !self.is_fresh(Kind::Instructions) {
            self.read_instructions(ClientContext::of(request, caller)).await;
        }
        Ok(())
    }

    async fn read_list(
        &self,
        kind: Kind,
        context: ClientContext,
        caller: Option<&Caller>,
    ) -> Result<(), (Option<Item>, Message)> {
        let (method, changes) = (kind.method(), *self.server.monitor.changes.borrow());
        let failed = |why: &str| (None, Message::failure(&Value::Null, &format!("{method} {why}")));
        let (mut all, mut params, mut bytes, mut size) =
            (Definitions::new(), json!({}), 0, policy::Complexity::default());
        for page in 1.. {
            let request = Outgoing::list_request(kind, params, self.new_request_id(), &context.meta);
            let asking = self.ask_server(request, &context, caller, RequestInfo::default());
            let (head, answer) = timeout(LIST_TIMEOUT, asking).await.map_err(|_| failed("was not answered in time"))?;
            bytes += answer.text.len();
            size += policy::Complexity::of_json(answer.text.as_bytes());
            // It must fit in a file of pins.
            size.within(policy::Complexity::FILE).map_err(|limit| failed(&format!("is too large: {limit}")))?;
            match &answer.value["result"] {
                Value::Null if page == 1 && answer.value["error"]["code"] == NO_SUCH_METHOD => break,
                Value::Null => return Err((head, answer)),
                _ if page > MAX_PAGES || bytes > MAX_BYTES => return Err(failed("has over 1000 pages or 16 MiB")),
                result => collect_page(kind, result, &mut all),
            }
            let cursor = &answer.value["result"]["nextCursor"];
            if is_last_page(cursor) {
                break;
            }
            params = json!({ "cursor": cursor });
        }
        self.store_definitions(kind, all, true).map_err(|error| failed(&error.to_string()))?;
        lock(&self.catalogue).read.insert(kind, LastRead { at: Instant::now(), after: changes, context });
        Ok(())
    }

    /// Only the stateless revision can be asked again. In a session they are given once, at its start.
    async fn read_instructions(&self, context: ClientContext) {
        let (kind, after) = (Kind::Instructions, *self.server.monitor.changes.borrow());
        let request = Outgoing::list_request(kind, json!({}), self.new_request_id(), &context.meta);
        let asking = self.ask_server(request, &context, None, RequestInfo::default());
        // No call waits on the outcome: a client gets instructions only from an answer that is checked itself.
        if let Ok((_, answer)) = timeout(LIST_TIMEOUT, asking).await
            && answer.value["result"].is_object()
            && let Err(why) = self.store_definitions(kind, instructions_in(&answer.value["result"]), true)
        {
            self.enforcer.log.notify(&format!("the instructions of the server {} {why}", self.name));
        }
        lock(&self.catalogue).read.insert(kind, LastRead { at: Instant::now(), after, context });
    }

    /// Stores the server's definitions, and reports each that differs from its pin.
    pub(super) fn store_definitions(&self, kind: Kind, seen: Definitions, is_all: bool) -> Result<(), PinError> {
        let (mut pins, mut catalogue) = (lock(&self.pins), lock(&self.catalogue));
        let stored = pins.store_definitions(kind, &seen, is_all).map_err(PinError);
        let differing = seen.iter().filter(|(name, definition)| stored.is_ok() && !pins.holds(kind, name, definition));
        let differing = differing.map(|(name, definition)| (kind.describe(name), digest_of(definition)));
        let changed = Vec::from_iter(differing.filter(|(_, digest)| catalogue.reported.insert(digest.clone())));
        let offered = catalogue.offered.entry(kind).or_default();
        if is_all {
            offered.clear();
        }
        offered.extend(seen.into_iter().map(|(name, definition)| (name, Arc::new(definition))));
        drop((pins, catalogue));
        for (what, digest) in changed {
            let what = self.masked(&what);
            let what = truncate(&what, 300);
            self.enforcer.log.note(&Event::ToolChanged {
                server: self.name.clone(),
                what: what.to_string(),
                digest: digest.clone(),
            });
            let detail = format!("withheld, as new or changed: {what} of the server {}", self.name);
            self.enforcer
                .log
                .notify(&format!("{detail}\n    hint: `doorward mcp pin {}` shows and accepts it", self.name));
            self.enforcer.raise(Trigger::ToolChanged, &detail);
        }
        stored
    }

    /// Gives a call its tool's current definition, before it is judged.
    pub(super) async fn look_up_definition(
        &self,
        call: &mut Call,
        request: &Message,
        caller: &Caller,
    ) -> Result<(), OwnAnswer> {
        let Some((kind, name)) = call.pinned_as() else { return Ok(()) };
        // A closed run is refused by the judge, and its door may not let the question through.
        if self.enforcer.blanket_refusal(&self.enforcer.generation()).is_some() {
            return Ok(());
        }
        let refreshed = self.refresh_list(kind, Some(name).filter(|_| kind != Kind::Templates), request, caller).await;
        if let Err(own_answer) = refreshed {
            let refused =
                self.refused(call, Reason::ToolChanged, "the server's list could not be held against the pins");
            self.deny(call, refused, LineDetails::default());
            return Err(own_answer);
        }
        self.compare_with_pins(call);
        Ok(())
    }

    pub(super) fn compare_with_pins(&self, call: &mut Call) {
        let Some((kind, name)) = call.pinned_as() else { return };
        let (mut pins, catalogue) = (lock(&self.pins), lock(&self.catalogue));
        let (unreadable, offered) = (pins.refresh().err(), catalogue.offered.get(&kind));
        let definition = offered.and_then(|offered| offered.get(name)).cloned();
        let is_withheld = match &definition {
            Some(definition) => !pins.holds(kind, name, definition),
            None => offered.filter(|_| kind == Kind::Templates).into_iter().flatten().any(|(template, definition)| {
                let fixed = template.split('{').next().unwrap_or_default();
                !pins.holds(kind, template, definition)
                    && call.spellings().iter().any(|spelling| spelling["resource:".len()..].starts_with(fixed))
            }),
        };
        call.unpinned = match unreadable {
            Some(error) => Some(error.to_string()),
            None if is_withheld => {
                Some(format!("a person can see and accept it with `doorward mcp pin {}`", self.name))
            }
            None if definition.is_none() && kind != Kind::Templates => Some("the server does not list it".into()),
            None => None,
        };
        call.definition = definition;
    }

    /// Reads the lists again at each notice of change, and at intervals. `client` is told when a
    /// person has changed which tools it may see.
    pub(crate) async fn watch_lists(&self, client: Option<&Caller>) -> Infallible {
        let mut changes = self.server.monitor.changes.subscribe();
        let visible_tools = || {
            let mut pins = lock(&self.pins);
            // The next call says what is wrong with them.
            let _ = pins.refresh();
            (pins.revision, Vec::from_iter(self.enforcer.generation().policy.tool_rules().cloned()))
        };
        let (mut before, mut tried) = (visible_tools(), BTreeMap::new());
        loop {
            let every = self.enforcer.generation().policy.recheck_tools_every().0;
            let was_notified = timeout(every.min(Duration::from_secs(1)), changes.changed()).await.is_ok();
            for kind in Kind::LISTS.into_iter().chain([Kind::Instructions]) {
                let _locked = self.list_lock.lock().await;
                let is_due = was_notified || tried.get(&kind).is_none_or(|at: &Instant| at.elapsed() >= every);
                let is_open = self.enforcer.blanket_refusal(&self.enforcer.generation()).is_none();
                let context = lock(&self.catalogue).read.get(&kind).map(|last| last.context.clone());
                if let Some(context) = context.filter(|_| is_due && is_open && !self.is_fresh(kind)) {
                    match kind {
                        Kind::Instructions => self.read_instructions(context).await,
                        // A list that cannot be read stays stale, so the next call needs it.
                        _ => drop(self.read_list(kind, context, None).await),
                    }
                    tried.insert(kind, Instant::now());
                }
            }
            let now = visible_tools();
            let has_session =
                lock(&self.catalogue).read.get(&Kind::Tools).is_some_and(|last| last.context.meta.is_empty());
            if let Some(client) = client.filter(|_| now != before && has_session) {
                client
                    .send(Item::FromGuard(Message::of(json!({ "method": "notifications/tools/list_changed" }))))
                    .await;
            }
            before = now;
        }
    }
}
