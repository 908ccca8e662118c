//! The right to one call to a model. Dropping it records the call, and charges it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use policy::{Dollars, Origin, Policy};
use protocols::{Answer, Call, Outcome, Part, PartKind, Tokens};
use record::transcript::{Lines, Message, TranscriptHead, Turn};
use record::{Event, ModelCall};
use sandbox::lock;
use store::budgets::Amount;

use crate::enforcer::Enforcer;
use crate::request::pass::RequestPass;
use crate::spending::accounts::Account;
use crate::spending::budget_store::LocalBudgets;
use crate::spending::shares::{Claim, SpendShares};

const WARN_AT_PERCENT: u128 = 80;
const MAX_TOOL_CALLS: usize = 256;
const MAX_NAME: usize = 200;

pub struct ModelPass {
    /// It is dropped first, so that whoever waits for the connection to end finds the call charged.
    reservation: Reservation,
    request: Arc<RequestPass>,
    call: Call,
    sent: Option<Lines>,
    began: Instant,
    /// Until it is set, the provider has none of the call, and the call is free.
    pub is_sent: bool,
    /// All that has come of the answer.
    pub answer: Answer,
}

/// Room in every account of a call. Dropping it gives that back, and charges `spent`.
pub(super) struct Reservation {
    enforcer: Arc<Enforcer>,
    runs: Vec<Account>,
    /// The accounts of the store in which the call has begun.
    pub stored: Vec<Account>,
    claim: Claim,
    spent: Amount,
}

/// `names` are one model's, the most telling first. `None` if its price is unknown.
pub(super) fn cost_of(policy: &Policy, tokens: &Tokens, names: &[&str], host: &str) -> Option<Dollars> {
    let cost = |price: Option<_>| match price {
        Some(price) => Some(tokens.cost_at(price)),
        None => names.iter().find_map(|name| tokens.list_price(name, host)),
    };
    policy.prices_of(names).into_iter().filter_map(cost).max()
}

impl ModelPass {
    pub(super) fn new(request: Arc<RequestPass>, call: Call, sent: Option<Lines>, reservation: Reservation) -> Self {
        Self { request, call, sent, reservation, began: Instant::now(), is_sent: false, answer: Answer::default() }
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Call it before the run gets what `answer` has read.
    pub fn note_progress(&self) {
        let RequestPass { pass, recorded, .. } = &*self.request;
        if self.answer.has_outside_content && !self.call.provider_tools.is_empty() {
            pass.enforcer.note_content(Origin::Untrusted, &pass.host, recorded.seq());
        }
    }

    /// As dropping it, but other connections of the door are not held up for the price list.
    pub fn end(self) {
        let enforcer = &self.request.pass.enforcer;
        // A blank answer counts as untrusted at once, and a child run does not wait for its calls at its end.
        if enforcer.open_connections() > 1 && !self.answer.is_blank() && enforcer.parent.is_none() {
            self.note_progress();
            crate::spending::prices::end_without_waiting(self);
        }
    }

    fn line(&mut self) -> ModelCall {
        let (request, answer) = (&self.request, std::mem::take(&mut self.answer));
        let (enforcer, error_status) = (&request.pass.enforcer, answer.error_status);
        let (generation, host) = (enforcer.generation(), request.pass.host.to_string());
        let Outcome { model, tokens, is_estimated, parts } = match error_status {
            Some(_) => Outcome { model: None, tokens: Tokens::default(), is_estimated: false, parts: Vec::new() },
            None => answer.outcome(&self.call),
        };
        let names = Vec::from_iter(model.iter().chain(self.call.models.first()).map(String::as_str));
        let cost =
            if error_status.is_some() { Some(Dollars(0)) } else { cost_of(&generation.policy, &tokens, &names, &host) };
        let scanner = generation.scanner();
        let shown = |name: &str| String::from_iter(scanner.masked(name).chars().take(MAX_NAME));
        let tool_calls = parts.iter().filter(|part| part.kind == PartKind::ToolCall).take(MAX_TOOL_CALLS);
        ModelCall {
            of: request.recorded.seq(),
            host: shown(&host),
            api: self.call.format.word().into(),
            model: names.first().map(|name| shown(name)).unwrap_or_default(),
            requested: names.get(1).filter(|name| **name != names[0]).map(|name| shown(name)),
            input_tokens: tokens.input(),
            cache_read_tokens: tokens.cache_read(),
            cache_write_tokens: tokens.cache_write(),
            output_tokens: tokens.output(),
            cost_usd: cost.map(Dollars::as_number),
            estimated: is_estimated,
            subscription: request.is_on_subscription,
            tool_calls: tool_calls.map(|part| shown(&part.name)).collect(),
            error_status,
            duration_ms: self.began.elapsed().as_millis() as u64,
            transcript: self.sent.take().and_then(|sent| enforcer.end_turn(sent, parts, self.call.continues)),
        }
    }
}

impl Drop for ModelPass {
    fn drop(&mut self) {
        if !self.is_sent {
            return;
        }
        // What could not be read may hold anything.
        self.answer.has_outside_content |= self.answer.is_blank() && self.answer.error_status.is_none();
        self.note_progress();
        let line = self.line();
        let cost = Dollars::from_number(line.cost_usd.unwrap_or_default()).0;
        self.reservation.spent = Amount { cost, tokens: line.input_tokens + line.output_tokens };
        let enforcer = &self.request.pass.enforcer;
        enforcer.shared.models.longest_call.fetch_max(self.reservation.spent.tokens, Relaxed);
        enforcer.with_ancestors().for_each(|run| run.log.change_status(|status| status.spent.add(&line)));
        enforcer.log.note(&Event::Model(line.into()));
    }
}

impl Reservation {
    pub(super) fn new(enforcer: Arc<Enforcer>, runs: Vec<Account>, claim: Claim) -> Self {
        Self { enforcer, runs, stored: Vec::new(), claim, spent: Amount::default() }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let (enforcer, spent) = (self.enforcer.clone(), self.spent);
        for run in &self.runs {
            let mut balances = lock(&enforcer.shared.models.balances);
            let balance = balances.entry(run.key.clone()).or_default();
            (balance.spent, balance.reserved) = (balance.spent.plus(spent), balance.reserved.minus(self.claim.worst));
            let so_far = balance.spent;
            drop(balances);
            enforcer.warn_if_near(run, so_far);
        }
        if !self.stored.is_empty() {
            let totals = enforcer.spend_shares().end(&self.stored, self.claim, spent);
            self.stored.iter().zip(totals).for_each(|(account, total)| enforcer.warn_if_near(account, total));
        }
    }
}

impl Enforcer {
    pub(super) fn spend_shares(&self) -> &Arc<SpendShares> {
        let state = &self.shared.run_scope.places.state;
        self.shared.models.shares.get_or_init(|| SpendShares::new(Arc::new(LocalBudgets::new(state)), &self.log.run))
    }

    /// Once for each bound.
    pub(super) fn warn_if_near(&self, account: &Account, spent: Amount) {
        if let Some(reached) = account.reached_by(spent, WARN_AT_PERCENT)
            && self.shared.models.is_news(format!("near {} {}", account.key, reached.bound))
        {
            let text = format!("{WARN_AT_PERCENT}% of a budget is used: {}", account.describe(&reached));
            self.log.notify(&text);
            self.with_ancestors().skip(1).for_each(|ancestor| ancestor.log.remember(&text));
        }
    }

    /// `None` if the run keeps no transcript.
    pub(super) fn store_parts(&self, parts: impl FnOnce() -> Vec<Part>) -> Option<io::Result<Lines>> {
        let (transcript, scanner) = (self.shared.models.transcript.as_ref()?, self.generation().scanner());
        let message = |Part { role, kind, name, text }| Message { role, kind: kind.word().into(), name, text };
        let messages = parts().into_iter().map(message).collect();
        Some(lock(transcript).store(messages, |text| scanner.masked(text).into_owned()))
    }

    fn end_turn(&self, sent: Lines, answer: Vec<Part>, continues: bool) -> Option<TranscriptHead> {
        let (answer, transcript) = (self.store_parts(|| answer)?, self.shared.models.transcript.as_ref()?);
        let ended = answer.and_then(|answer| lock(transcript).end_call(Turn { sent, answer, continues }));
        ended.inspect_err(|error| self.log.notify(&format!("an answer is missing from the transcript: {error}"))).ok()
    }
}
