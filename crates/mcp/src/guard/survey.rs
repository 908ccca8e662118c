//! Knows what the server offers now, by reading its lists to the last page, and holds that against
//! the pins.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use policy::{Reason, Trigger};
use record::Event;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::admit::{Remarks, digest_of};
use super::asking::Manner;
use super::call::Call;
use super::{Guard, Instead};
use crate::message::{Message, NO_SUCH_METHOD};
use crate::pins::{Definitions, Kind};
use crate::server::{Asked, Caller, Item};
use crate::start_of;
use sandbox::lock;

const MAX_PAGES: usize = 1000;
const MAX_BYTES: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Default)]
pub(super) struct Sight {
    offered: BTreeMap<Kind, BTreeMap<String, Arc<Value>>>,
    read: BTreeMap<Kind, Reading>,
    /// The digests of the changes that were recorded.
    told: BTreeSet<String>,
}

/// When a list was last read whole, after how many notices of change, and for whom.
struct Reading {
    at: Instant,
    after: u64,
    manner: Manner,
}

/// Adds a page's entries. A name that is given two meanings gets both, and so matches neither.
pub(super) fn gather(kind: Kind, page: &Value, into: &mut Definitions) {
    let (list, key) = kind.keys();
    for entry in page[list].as_array().into_iter().flatten() {
        let Some(name) = entry[key].as_str() else { continue };
        let known = into.entry(name.to_owned()).or_insert_with(|| entry.clone());
        if known != entry {
            *known = json!([known.as_array().map_or(&*known, |both| &both[0]), entry]);
        }
    }
}

/// A server has one text or none, so it goes without a name.
pub(super) fn instructions_in(greeting: &Value) -> Definitions {
    let said = Some(&greeting["instructions"]).filter(|said| !said.is_null() && *said != "");
    said.map(|said| (String::new(), said.clone())).into_iter().collect()
}

impl Guard {
    fn is_fresh(&self, kind: Kind) -> bool {
        let (every, changes) =
            (self.enforcer.generation().policy.recheck_tools_every(), *self.server.news.changes.borrow());
        lock(&self.sight).read.get(&kind).is_some_and(|last| last.after == changes && last.at.elapsed() < every.0)
    }

    /// Reads a list, unless that was done lately and it had `wanted`. If the server will not give it,
    /// the client gets the server's reason.
    pub(super) async fn look_at(
        &self,
        kind: Kind,
        wanted: Option<&str>,
        request: &Message,
        caller: &Caller,
    ) -> Result<(), Instead> {
        // In turn even when there is nothing to read, so that no request overtakes one that waits.
        let _turn = self.surveying.lock().await;
        let is_known = |name| lock(&self.sight).offered.get(&kind).is_some_and(|offered| offered.contains_key(name));
        if !(self.is_fresh(kind) && wanted.is_none_or(is_known)) {
            self.survey(kind, Manner::of(request, caller), Some(caller)).await.map_err(|(head, mut message)| {
                message.set(&["id"], request.id().clone());
                Instead(head.into_iter().chain([Item::said(message, None)]).collect())
            })?;
        }
        if request.is_stateless() && !self.is_fresh(Kind::Instructions) {
            self.survey_instructions(Manner::of(request, caller)).await;
        }
        Ok(())
    }

    async fn survey(&self, kind: Kind, manner: Manner, caller: Option<&Caller>) -> Result<(), (Option<Item>, Message)> {
        let (method, changes) = (kind.method(), *self.server.news.changes.borrow());
        let failed = |why: &str| (None, Message::failure(&Value::Null, &format!("{method} {why}")));
        let (mut all, mut params, mut bytes, mut size) =
            (Definitions::new(), json!({}), 0, policy::Complexity::default());
        for page in 1.. {
            let asking = self.ask_server((method, params), &manner, caller, Asked::default());
            let (head, answer) = timeout(TIMEOUT, asking).await.map_err(|_| failed("was not answered in time"))?;
            bytes += answer.text.len();
            size += policy::Complexity::of_json(answer.text.as_bytes());
            // It must fit in a file of pins.
            size.within(policy::Complexity::FILE).map_err(|limit| failed(&format!("is too large: {limit}")))?;
            match &answer.value["result"] {
                Value::Null if page == 1 && answer.value["error"]["code"] == NO_SUCH_METHOD => break,
                Value::Null => return Err((head, answer)),
                _ if page > MAX_PAGES || bytes > MAX_BYTES => return Err(failed("has over 1000 pages or 16 MiB")),
                result => gather(kind, result, &mut all),
            }
            let cursor = &answer.value["result"]["nextCursor"];
            if is_last(cursor) {
                break;
            }
            params = json!({ "cursor": cursor });
        }
        self.see(kind, all, true).map_err(|why| failed(&why))?;
        lock(&self.sight).read.insert(kind, Reading { at: Instant::now(), after: changes, manner });
        Ok(())
    }

    /// Only the stateless generation can be asked again. In a session they are given once, at its start.
    async fn survey_instructions(&self, manner: Manner) {
        let (kind, after) = (Kind::Instructions, *self.server.news.changes.borrow());
        let asking = self.ask_server((kind.method(), json!({})), &manner, None, Asked::default());
        // No call waits on the outcome: a client gets instructions only from an answer that is checked itself.
        if let Ok((_, answer)) = timeout(TIMEOUT, asking).await
            && answer.value["result"].is_object()
            && let Err(why) = self.see(kind, instructions_in(&answer.value["result"]), true)
        {
            self.enforcer.log.notify(&format!("the instructions of the server {} {why}", self.name));
        }
        lock(&self.sight).read.insert(kind, Reading { at: Instant::now(), after, manner });
    }

    /// Takes in what the server says of itself, and tells of what is not as it was pinned.
    pub(super) fn see(&self, kind: Kind, seen: Definitions, is_all: bool) -> Result<(), String> {
        let (mut pins, mut sight) = (lock(&self.pins), lock(&self.sight));
        let stored = pins.see(kind, &seen, is_all).map_err(|error| format!("cannot be pinned: {error}"));
        let differing = seen.iter().filter(|(name, definition)| stored.is_ok() && !pins.holds(kind, name, definition));
        let differing = differing.map(|(name, definition)| (kind.describe(name), digest_of(definition)));
        let news = Vec::from_iter(differing.filter(|(_, digest)| sight.told.insert(digest.clone())));
        let offered = sight.offered.entry(kind).or_default();
        if is_all {
            offered.clear();
        }
        offered.extend(seen.into_iter().map(|(name, definition)| (name, Arc::new(definition))));
        drop((pins, sight));
        for (what, digest) in news {
            let what = self.masked(&what);
            let what = start_of(&what, 300);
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

    /// Finds out what the server says of the thing that is called, before the call is judged.
    pub(super) async fn recognise(&self, call: &mut Call, request: &Message, caller: &Caller) -> Result<(), Instead> {
        let Some((kind, name)) = call.pinned_as() else { return Ok(()) };
        // A closed run is refused by the judge, and its door may not let the question through.
        if self.enforcer.refusal_of_all(&self.enforcer.generation()).is_some() {
            return Ok(());
        }
        let looked = self.look_at(kind, Some(name).filter(|_| kind != Kind::Templates), request, caller).await;
        if let Err(instead) = looked {
            let refused =
                self.refused(call, Reason::ToolChanged, "the server's list could not be held against the pins");
            self.deny(call, refused, Remarks::default());
            return Err(instead);
        }
        self.compare_with_pins(call);
        Ok(())
    }

    pub(super) fn compare_with_pins(&self, call: &mut Call) {
        let Some((kind, name)) = call.pinned_as() else { return };
        let (mut pins, sight) = (lock(&self.pins), lock(&self.sight));
        let (unreadable, offered) = (pins.refresh().err(), sight.offered.get(&kind));
        let definition = offered.and_then(|offered| offered.get(name)).cloned();
        let is_withheld = match &definition {
            Some(definition) => !pins.holds(kind, name, definition),
            None => offered.filter(|_| kind == Kind::Templates).into_iter().flatten().any(|(template, definition)| {
                let fixed = template.split('{').next().unwrap_or_default();
                !pins.holds(kind, template, definition)
                    && call.readings().iter().any(|reading| reading["resource:".len()..].starts_with(fixed))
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
    pub(crate) async fn keep_watch(&self, client: Option<&Caller>) -> Infallible {
        let mut changes = self.server.news.changes.subscribe();
        let standing = || {
            let mut pins = lock(&self.pins);
            // The next call says what is wrong with them.
            let _ = pins.refresh();
            (pins.revision, Vec::from_iter(self.enforcer.generation().policy.tool_rules().cloned()))
        };
        let (mut before, mut tried) = (standing(), BTreeMap::new());
        loop {
            let every = self.enforcer.generation().policy.recheck_tools_every().0;
            let was_told = timeout(every.min(Duration::from_secs(1)), changes.changed()).await.is_ok();
            for kind in Kind::LISTS.into_iter().chain([Kind::Instructions]) {
                let _turn = self.surveying.lock().await;
                let is_due = was_told || tried.get(&kind).is_none_or(|at: &Instant| at.elapsed() >= every);
                let is_open = self.enforcer.refusal_of_all(&self.enforcer.generation()).is_none();
                let manner = lock(&self.sight).read.get(&kind).map(|last| last.manner.clone());
                if let Some(manner) = manner.filter(|_| is_due && is_open && !self.is_fresh(kind)) {
                    match kind {
                        Kind::Instructions => self.survey_instructions(manner).await,
                        // A list that cannot be read stays stale, so the next call needs it.
                        _ => drop(self.survey(kind, manner, None).await),
                    }
                    tried.insert(kind, Instant::now());
                }
            }
            let now = standing();
            let has_session = lock(&self.sight).read.get(&Kind::Tools).is_some_and(|last| last.manner.meta.is_empty());
            if let Some(client) = client.filter(|_| now != before && has_session) {
                client.tell(Item::Own(Message::of(json!({ "method": "notifications/tools/list_changed" })))).await;
            }
            before = now;
        }
    }
}

pub(super) fn is_last(cursor: &Value) -> bool {
    cursor.is_null() || cursor == ""
}
