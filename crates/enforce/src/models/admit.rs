//! Lets a call begin once every limit and budget has room for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use policy::{Dollars, Reason, SpendLimit, Trigger};
use protocols::{Call, Json, Tokens};
use record::Event;
use sandbox::lock;
use store::budgets::{Amount, Balance};
use tokio::sync::OwnedSemaphorePermit;

use crate::enforcer::Enforcer;
use crate::models::call::{ModelPass, Reservation, cost_of};
use crate::refusal::Refusal;
use crate::request::pass::RequestPass;
use crate::spending::accounts::Account;
use crate::spending::prices;
use crate::spending::shares::{Claim, SpendShares};

/// How often the first of a run's waiting calls looks again.
const RETRY_EVERY: Duration = Duration::from_millis(40);

enum NoRoom {
    /// Only calls under way hold it up.
    NotYet,
    /// With whether the account is a child run's alone.
    Spent(Account, Amount, bool),
    Unavailable(String),
}

/// Where a call is charged: to its run and that one's ancestors in memory, the outermost last, and in the store.
struct Accounts {
    runs: Vec<Account>,
    stored: Vec<Account>,
}

impl Enforcer {
    /// For a daemon, before any call. `run` is the id that all of a run's chains share.
    pub fn keep_spending_in(&self, shares: Arc<SpendShares>, run: &str) {
        self.shared.models.shares.get_or_init(|| shares);
        self.shared.models.stored_run.get_or_init(|| run.into());
    }

    /// Has the price list ready before the first call, if the policy is made for calls.
    pub fn expect_model_calls(&self) {
        self.generation().policy.grants_a_model().then(prices::start_loading);
    }

    /// Returns once the calls that have ended are recorded, and a state folder's budgets have what they spent.
    pub fn await_spending(&self) {
        prices::await_ended_calls();
        if let Some(Err(error)) = self.shared.models.shares.get().map(|shares| shares.finish()) {
            self.log.notify(&format!("its last calls could not be charged to their budgets: {error}"));
        }
    }

    /// The lowest bounds of all that its calls are charged to.
    pub(crate) fn tightest_limit(&self) -> SpendLimit {
        self.with_ancestors().fold(SpendLimit::default(), |all, enforcer| {
            let policy = &enforcer.generation().policy;
            policy.budgets().fold(all.and(policy.spend_limit()), |all, (_, budget)| all.and(budget.limit()))
        })
    }

    fn accounts(&self) -> Accounts {
        let (mut runs, mut stored) = (Vec::new(), Vec::<Account>::new());
        for enforcer in self.with_ancestors() {
            let (policy, log) = (&enforcer.generation().policy, &enforcer.log);
            match self.shared.models.stored_run.get() {
                Some(run) => stored.push(Account::of_run(run, policy.spend_limit())),
                None => runs.push(Account::of_run(log.child().unwrap_or(&log.run), policy.spend_limit())),
            }
            for (name, budget) in policy.budgets() {
                let account = Account::of_budget(name, budget, &log.labels(), SystemTime::now());
                match stored.iter_mut().find(|known| known.key == account.key) {
                    Some(known) => known.limit = known.limit.and(account.limit),
                    None => stored.push(account),
                }
            }
        }
        Accounts { runs, stored }
    }

    async fn reserve(self: &Arc<Self>, claim: Claim) -> Result<Reservation, NoRoom> {
        let Accounts { runs, stored } = self.accounts();
        {
            let mut all = lock(&self.shared.models.balances);
            let balances = Vec::from_iter(runs.iter().map(|run| all.get(&run.key).copied().unwrap_or_default()));
            check(&runs, &balances, runs.len().saturating_sub(1))?;
            for run in &runs {
                let balance = all.entry(run.key.clone()).or_default();
                balance.reserved = balance.reserved.plus(claim.worst);
            }
        }
        let mut reservation = Reservation::new(self.clone(), runs, claim);
        if stored.is_empty() || self.spend_shares().begin_at_once(&stored, claim) {
            reservation.stored = stored;
            return Ok(reservation);
        }
        // The task owns the reservation, so that one is given back whose caller has left meanwhile.
        let enforcer = self.clone();
        let reserve = move || {
            let balances = enforcer.spend_shares().begin(&stored, claim);
            let balances = balances.map_err(|error| NoRoom::Unavailable(error.to_string()))?;
            check(&stored, &balances, 0)?;
            stored.iter().zip(&balances).for_each(|(account, balance)| enforcer.warn_if_near(account, balance.spent));
            reservation.stored = stored;
            Ok(reservation)
        };
        tokio::task::spawn_blocking(reserve).await.unwrap_or_else(|error| Err(NoRoom::Unavailable(error.to_string())))
    }
}

/// The first `of_children` accounts are child runs' own.
fn check(accounts: &[Account], balances: &[Balance], of_children: usize) -> Result<(), NoRoom> {
    let all = || accounts.iter().zip(balances);
    match all().enumerate().rfind(|(_, (account, balance))| account.reached_by(balance.spent, 100).is_some()) {
        Some((place, (account, balance))) => Err(NoRoom::Spent(account.clone(), balance.spent, place < of_children)),
        None if all().all(|(account, balance)| account.has_room(balance)) => Ok(()),
        None => Err(NoRoom::NotYet),
    }
}

impl RequestPass {
    /// Waits until the run may have the door hold so many more bytes of its calls.
    pub async fn hold_bytes(&self, bytes: u32) -> Option<OwnedSemaphorePermit> {
        self.pass.enforcer.shared.models.held_bytes.clone().acquire_many_owned(bytes).await.ok()
    }

    /// Stores what a call says, if the run keeps a transcript. No call is sent that the transcript lacks.
    pub fn transcribe(&self, body: &Json<'_>) -> Result<Option<record::transcript::Lines>, Refusal> {
        let stored = self.pass.enforcer.store_parts(|| protocols::parts_sent(body)).transpose();
        stored.map_err(|error| self.refuse_call(Reason::RecordUnavailable, &format!("the transcript: {error}")))
    }

    /// Call it for a call that was judged. `sent` is what `transcribe` gave.
    pub async fn admit_call(
        self: &Arc<Self>,
        mut call: Call,
        sent: Option<record::transcript::Lines>,
    ) -> Result<ModelPass, Refusal> {
        let enforcer = &self.pass.enforcer;
        if call.has_stored_input {
            call.estimate.add_input(enforcer.shared.models.longest_call.load(Relaxed));
        }
        match &call.doubt {
            Some(doubt) => self.admit_uncounted(doubt)?,
            None if call.models.is_empty() => self.admit_uncounted(&"it names no model")?,
            None => {}
        }
        let limit = enforcer.tightest_limit();
        if call.is_deferred && !limit.is_none() {
            return Err(
                self.refuse_call(Reason::BudgetSpent, "its cost cannot be told: it would run in the background")
            );
        }
        let amount = |tokens: &Tokens| {
            let (generation, host) = (enforcer.generation(), self.pass.host.to_string());
            let cost = |model: &String| {
                let unknown = || format!("the price of `{model}` is not known");
                cost_of(&generation.policy, tokens, &[model], &host)
                    .ok_or_else(|| self.refuse_call(Reason::BudgetSpent, &unknown()))
            };
            let costs: Vec<Dollars> =
                call.models.iter().filter(|_| limit.cost.is_some()).map(cost).collect::<Result<_, _>>()?;
            Ok(Amount { cost: costs.into_iter().max().unwrap_or_default().0, tokens: tokens.total() })
        };
        let claim = Claim { worst: amount(&call.worst_case)?, likely: amount(&call.estimate)? };
        let _turn = enforcer.calls_in_turn.lock().await;
        loop {
            if let Some((reason, cause)) = enforcer.blocked_by() {
                return Err(self.refuse_call(reason, &cause));
            }
            match enforcer.reserve(claim).await {
                Ok(reservation) => return Ok(ModelPass::new(self.clone(), call, sent, reservation)),
                Err(NoRoom::NotYet) => tokio::time::sleep(RETRY_EVERY).await,
                Err(NoRoom::Spent(account, spent, is_childs)) => {
                    return Err(self.refuse_spent(&account, spent, is_childs));
                }
                Err(NoRoom::Unavailable(why)) => {
                    return Err(
                        self.refuse_call(Reason::RecordUnavailable, &format!("the budgets cannot be read: {why}"))
                    );
                }
            }
        }
    }

    /// For an answer that goes on although its call was taken to have ended. It is charged, and reserves nothing.
    pub fn resume_call(self: &Arc<Self>, call: Call) -> ModelPass {
        let Accounts { runs, stored } = self.pass.enforcer.accounts();
        let mut reservation = Reservation::new(self.pass.enforcer.clone(), runs, Claim::default());

        reservation.stored = stored;
        let mut pass = ModelPass::new(self.clone(), call, None, reservation);
        pass.is_sent = true;
        pass
    }

    fn refuse_spent(&self, account: &Account, spent: Amount, is_childs: bool) -> Refusal {
        let (enforcer, reached) = (&self.pass.enforcer, account.reached_by(spent, 100));
        let detail = reached.as_ref().map(|reached| account.describe(reached)).unwrap_or_default();
        if let Some(reached) = reached
            && enforcer.shared.models.is_news(format!("reached {} {}", account.key, reached.bound))
        {
            let limit = account.budget.clone().unwrap_or(reached.key.into());
            enforcer.log.note(&Event::Limit { limit, value: reached.bound, reason: Reason::BudgetSpent });
        }
        let refusal = self.refuse_call(Reason::BudgetSpent, &detail);
        // A run can give its child any limit, and must not pull its own switch by that.
        if !is_childs {
            enforcer.raise(Trigger::BudgetSpent, &detail);
        }
        refusal
    }
}
