//! Filters a server's messages for the client: hides refused and changed tools, and redacts secrets.

use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use policy::{OnFound, Origin, Reason, Verdict};
use sandbox::lock;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::catalogue::{collect_page, instructions_in, is_last_page};
use super::listing::PinError;
use super::own_tools::Refused;
use super::state::Guard;
use crate::call::Call;
use crate::caller::RequestInfo;
use crate::message::{Message, VERSION};
use crate::pins::{Definitions, Kind};
use crate::redact::{refusing, scan, scan_message};

/// What a client is told goes to its model, so secrets are treated as on their way there.
const CLIENT: Origin = Origin::Trusted;

/// A list that a client is shown only a part of.
#[derive(Clone, Copy)]
struct Listing {
    method: &'static str,
    /// The result's key that holds the entries, and the key that names each.
    keys: (&'static str, &'static str),
    /// The method by which an entry is used.
    used_by: &'static str,
}

const LISTINGS: [Listing; 4] = [
    Listing::of(Kind::Tools, "tools/call"),
    Listing::of(Kind::Prompts, "prompts/get"),
    // Resources come and go, so they are not pinned.
    Listing { method: "resources/list", keys: ("resources", "uri"), used_by: "resources/read" },
    Listing::of(Kind::Templates, "resources/read"),
];

impl Listing {
    const fn of(kind: Kind, used_by: &'static str) -> Self {
        Self { method: kind.method(), keys: kind.keys(), used_by }
    }
}

impl Guard {
    /// `info` is `None` on a stream that was resumed. Then the answer could be to anything.
    pub(crate) fn filter(&self, mut message: Message, info: Option<&RequestInfo>) -> Message {
        if message.is_response() {
            self.enforcer.note_activity();
        }
        if self.only_records() {
            self.record_outcome(&message, info);
            return message;
        }
        let answers = |method: &str| info.is_none_or(|info| info.method == method);
        let result = &message.value["result"];
        let is_handshake = info.is_some() || !result["capabilities"].is_null() || !result["instructions"].is_null();
        let mut shown = Ok(());
        if result.is_object() && is_handshake && (answers("initialize") || answers("server/discover")) {
            shown = self.filter_instructions(&mut message);
        }
        for list in LISTINGS.into_iter().filter(|list| answers(list.method)) {
            if message.value["result"][list.keys.0].is_array() {
                shown =
                    shown.and_then(|()| self.filter_list(&mut message, list, info.is_some_and(|it| it.is_stateless)));
            }
        }
        match shown {
            Ok(()) => self.filter_content(message, info),
            Err(why) => Message::failure(message.id(), &format!("the server's answer {why}")),
        }
    }

    /// An error page, which is no message and so cannot be refused.
    pub(crate) fn filter_error_page(&self, page: Bytes) -> Bytes {
        let (generation, mut findings) = (self.enforcer.generation(), Vec::new());
        let actions = generation.policy.secret_actions(CLIENT).replacing(OnFound::Deny, OnFound::Redact);
        let cleaned = scan(&generation.scanner(), actions, &String::from_utf8_lossy(&page).into(), &mut findings);
        self.note_findings(&findings, self.last_seq.load(Relaxed), "the server's answer");
        cleaned.map_or(page, |text| record::plain(&text).into())
    }

    fn filter_instructions(&self, handshake: &mut Message) -> Result<(), PinError> {
        let received = handshake.value["result"]["instructions"].clone();
        let seen = instructions_in(&handshake.value["result"]);
        let is_silent = seen.is_empty();
        self.store_definitions(Kind::Instructions, seen, true)?;
        if !is_silent && !lock(&self.pins).holds(Kind::Instructions, "", &received) {
            let note = format!("doorward withholds this server's instructions ({}).", Reason::ToolChanged);
            handshake.set(&["result", "instructions"], note.into());
        }
        Ok(())
    }

    fn filter_list(
        &self,
        page: &mut Message,
        Listing { method, keys: (list, key), used_by }: Listing,
        is_stateless: bool,
    ) -> Result<(), PinError> {
        let kind = Kind::listed_by(method);
        if let Some(kind) = kind {
            let mut seen = Definitions::new();
            collect_page(kind, &page.value["result"], &mut seen);
            self.store_definitions(kind, seen, false)?;
        }
        let policy = self.enforcer.generation().policy.clone();
        let is_shown = |entry: &Value| {
            let Some(name) = entry[key].as_str() else { return false };
            let request = Message::of(json!({ "id": 0, "method": used_by, "params": { "name": name, "uri": name } }));
            let Some(mut call) = Call::all_in(&request).ok().and_then(|mut calls| calls.pop()) else { return false };
            call.definition = Some(entry.clone().into());
            kind.is_none_or(|kind| lock(&self.pins).holds(kind, name, entry))
                && !(call.is_tool() && self.has_own_tool(name))
                && call.judge_by_lists(&self.name, &policy).verdict != Verdict::Deny
        };
        let entries = page.value["result"][list].as_array().cloned().unwrap_or_default();
        let texts: Option<Vec<&RawValue>> =
            page.raw(&["result", list]).and_then(|text| serde_json::from_str(text).ok());
        let text_of = |place: usize, entry: &Value| {
            texts
                .as_ref()
                .and_then(|texts| texts.get(place))
                .map_or_else(|| entry.to_string(), |text| text.get().to_owned())
        };
        let kept = entries.into_iter().enumerate().filter(|(_, entry)| is_shown(entry));
        let ends_the_tools = kind == Some(Kind::Tools) && is_last_page(&page.value["result"]["nextCursor"]);
        let own = if ends_the_tools { self.own_tools() } else { Vec::new() };
        let (texts, entries): (Vec<_>, Vec<_>) = (kept.map(|(place, entry)| (text_of(place, &entry), entry)))
            .chain(own.into_iter().map(|tool| (tool.to_string(), tool)))
            .unzip();
        page.set_text(&["result", list], &format!("[{}]", texts.join(",")), entries.into());
        // It is filtered for this caller, so no shared cache may keep it.
        if is_stateless || !page.value["result"]["cacheScope"].is_null() {
            page.set(&["result", "cacheScope"], "private".into());
        }
        Ok(())
    }

    fn record_outcome(&self, message: &Message, info: Option<&RequestInfo>) {
        if let Some(of) = info.and_then(|info| info.seq).filter(|_| message.is_response()) {
            let is_error = !message.value["error"].is_null() || message.value["result"]["isError"] == true;
            self.enforcer.log.note(&record::Event::ToolResult { of, is_error });
        }
    }

    /// Scans a message, and counts it as content if it is what a call brought.
    pub(super) fn filter_content(&self, mut message: Message, info: Option<&RequestInfo>) -> Message {
        self.record_outcome(&message, info);
        let of = info.and_then(|info| info.seq).unwrap_or_else(|| self.last_seq.load(Relaxed));
        let is_content = match (message.method(), info) {
            (Some(method), _) => method == "sampling/createMessage" || method.starts_with("notifications/tasks"),
            (None, Some(info)) if info.method == "subscriptions/listen" => false,
            (None, Some(info)) => info.seq.is_some() || info.method.starts_with("tasks/"),
            (None, None) => message.value.get("result").is_some(),
        };
        let generation = self.enforcer.generation();
        let actions = generation.policy.secret_actions(CLIENT);
        // Only an answer can be refused. The rest goes on without the secret.
        let actions = if message.is_response() { actions } else { actions.replacing(OnFound::Deny, OnFound::Redact) };
        let findings = scan_message(&generation.scanner(), actions, &mut message);
        self.note_findings(&findings, of, "the server's answer");
        if let Some(detector) = refusing(&findings) {
            let (target, detail) =
                (format!("an answer of {}", self.name), format!("{detector} in it; the call itself was made"));
            self.enforcer.count_tool_refusal(&target, Reason::SecretFound, Some(&detail));
            let mut request = json!({ "id": message.id(), "method": info.map(|info| &info.method) });
            if info.is_some_and(|info| info.is_stateless) {
                request["params"]["_meta"][VERSION] = true.into();
            }
            return Refused { target, reason: Reason::SecretFound, detail }.answer(&Message::of(request));
        }
        if is_content && self.origin() == Origin::Untrusted {
            self.enforcer.note_server_content(&self.name, of);
        }
        message
    }
}
