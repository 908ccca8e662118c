//! What one holder, a run or a fleet's node, has of the accounts in the store. A node holds a share of each in advance,
//! so that its calls do not wait for the database. A thread reports what they spend, and renews the shares.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use policy::SpendLimit;
use sandbox::lock;
use store::budgets::{Amount, Balance};
use store::{Database, DatabaseError};

use crate::spending::accounts::Account;
use crate::spending::budget_store::BudgetStore;

/// How often a node looks whether another needs its shares.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const KEEP_UNUSED_FOR: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// In one transaction, for whose lock all other holders wait.
const ACCOUNTS_AT_ONCE: usize = 50;

/// What a call may spend.
#[derive(Clone, Copy, Default)]
pub(crate) struct Claim {
    pub worst: Amount,
    pub likely: Amount,
}

pub struct SpendShares {
    store: Arc<dyn BudgetStore>,
    holder: String,
    state: Mutex<State>,
    news: Condvar,
    /// One exchange with the store at a time.
    turn: Mutex<()>,
}

#[derive(Default)]
struct State {
    by_account: HashMap<String, Share>,
    /// The accounts of which the store has news to get.
    due: BTreeSet<String>,
    has_thread: bool,
}

/// The store always holds at least `under_way.worst`, `ahead` and `unreported` together for an account with a limit.
#[derive(Clone, Default)]
struct Share {
    /// The one under which `ahead` was granted.
    limit: SpendLimit,

    under_way: Claim,
    ahead: Amount,
    unreported: Amount,
    /// By all holders, when the store was last asked.
    spent: Amount,
    /// When a call last began or ended, and the worst case of the last to begin. `None` once the share is given back.
    last_call: Option<(Instant, Amount)>,
}

impl Share {
    fn begin(&mut self, claim: Claim) {
        let Claim { worst, likely } = self.under_way;
        self.under_way = Claim { worst: worst.plus(claim.worst), likely: likely.plus(claim.likely) };
        self.last_call = Some((Instant::now(), claim.worst));
    }

    /// What to add to `ahead`, so that it is enough for two calls like the last, or for those under way again. It comes
    /// to at most half of what is left, so that a call elsewhere still finds room.
    fn renewal(&self, taken: Amount) -> Amount {
        let Some((_, last)) = self.last_call.filter(|_| !self.limit.is_none()) else { return Amount::default() };
        let wish = last.plus(last).each(self.under_way.worst, u64::max);
        let [cost, tokens] = [self.limit.cost.map(|it| it.0), self.limit.tokens].map(|it| it.unwrap_or(u64::MAX));
        let left = Amount { cost, tokens }.minus(taken.minus(self.ahead));
        let more = wish.each(left, |wish, left| wish.min(left / 2)).minus(self.ahead);
        if self.ahead.plus(more).covers(last) { more } else { Amount::default() }
    }
}

impl SpendShares {
    pub fn new(store: Arc<dyn BudgetStore>, holder: &str) -> Arc<Self> {
        let (state, news, turn) = Default::default();
        Arc::new(Self { store, holder: holder.into(), state, news, turn })
    }

    /// Begins a call if what is held in advance covers it in every account that has a limit.
    pub(crate) fn begin_at_once(self: &Arc<Self>, accounts: &[Account], claim: Claim) -> bool {
        let mut state = lock(&self.state);
        let is_covered = |account: &Account| {
            let share = state.by_account.get(&account.key).filter(|share| share.limit == account.limit);
            let share = share.filter(|it| account.reached_by(it.spent.plus(it.unreported), 100).is_none());
            account.limit.is_none() || share.is_some_and(|it| !it.ahead.is_nothing() && it.ahead.covers(claim.worst))
        };
        if !accounts.iter().all(is_covered) {
            return false;
        }
        for account in accounts {
            let share = state.by_account.entry(account.key.clone()).or_default();
            share.begin(claim);
            share.ahead = share.ahead.minus(claim.worst);
            if !account.limit.is_none() && !share.ahead.covers(claim.worst) {
                state.due.insert(account.key.clone());
            }
        }
        self.wake(state);
        true
    }

    /// Waits for the store. Begins a call if every account has room, and returns their balances before it.
    pub(crate) fn begin(self: &Arc<Self>, accounts: &[Account], claim: Claim) -> Result<Vec<Balance>, DatabaseError> {
        let _turn = lock(&self.turn);
        let mut state = lock(&self.state);
        let plan = Vec::from_iter(accounts.iter().map(|account| {
            let share = state.by_account.entry(account.key.clone()).or_default();
            (share.limit, share.ahead) = (account.limit, Amount::default());
            (account.key.clone(), share.clone())
        }));
        drop(state);
        let balances = self.exchange(&plan, Some((accounts, claim)));
        self.wake(lock(&self.state));
        balances
    }

    /// Ends a call. Returns what each account has spent, as far as this holder knows.
    pub(crate) fn end(self: &Arc<Self>, accounts: &[Account], claim: Claim, spent: Amount) -> Vec<Amount> {
        let mut state = lock(&self.state);
        let totals = Vec::from_iter(accounts.iter().map(|account| {
            state.due.insert(account.key.clone());
            let share = state.by_account.entry(account.key.clone()).or_default();
            let Claim { worst, likely } = share.under_way;
            share.under_way = Claim { worst: worst.minus(claim.worst), likely: likely.minus(claim.likely) };
            share.unreported = share.unreported.plus(spent);
            share.last_call = share.last_call.map(|(_, worst)| (Instant::now(), worst));
            share.ahead = share.ahead.minus(spent.minus(claim.worst));
            share.spent.plus(share.unreported)
        }));
        self.wake(state);
        totals
    }

    /// For a run that has ended. A node outlasts it, and reports by itself.
    pub(crate) fn finish(&self) -> Result<(), DatabaseError> {
        if self.store.is_remote() { Ok(()) } else { self.report() }
    }

    /// For a database that was restored from a backup, and may have shares that were given back since.
    pub fn renew_all(self: &Arc<Self>) -> Result<(), DatabaseError> {
        let held = self.held(false)?;
        let mut state = lock(&self.state);
        let State { by_account, due, .. } = &mut *state;
        due.extend(held.into_iter().chain(by_account.keys().cloned()));
        self.wake(state);
        Ok(())
    }

    fn held(&self, only_wanted: bool) -> Result<Vec<String>, DatabaseError> {
        let mut held = Vec::new();
        self.store.with(&mut |database| database.held_by(&self.holder, only_wanted).map(|it| held = it))?;
        Ok(held)
    }

    /// Returns once the store has what was spent until now.
    fn report(&self) -> Result<(), DatabaseError> {
        let _turn = lock(&self.turn);
        let due = Vec::from_iter(lock(&self.state).due.iter().cloned());
        for accounts in due.chunks(ACCOUNTS_AT_ONCE) {
            let mut state = lock(&self.state);
            let plan = Vec::from_iter(accounts.iter().map(|key| {
                state.due.remove(key);
                (key.clone(), state.by_account.get(key).cloned().unwrap_or_default())
            }));
            drop(state);
            self.exchange(&plan, None)?;
        }
        Ok(())
    }

    /// For a node that stops. It would lose what it held.
    pub fn give_all_back(&self) -> Result<(), DatabaseError> {
        self.give_back(|_, _| true);
        self.report()
    }

    /// `is_chosen` gets an account, and for how long it has had no call.
    fn give_back(&self, is_chosen: impl Fn(&String, Duration) -> bool) {
        let (_turn, mut state) = (lock(&self.turn), lock(&self.state));
        let State { by_account, due, .. } = &mut *state;
        for (key, share) in by_account {
            let unused = |at: &Instant| if share.under_way.worst.is_nothing() { at.elapsed() } else { Duration::ZERO };
            if share.last_call.take_if(|(at, _)| is_chosen(key, unused(at))).is_some() {
                share.ahead = Amount::default();
                due.insert(key.clone());
            }
        }
    }

    /// Call it in a turn. Meanwhile calls go on with what `plan` has ahead, and what is granted is added afterwards.
    fn exchange(
        &self,
        plan: &[(String, Share)],
        call: Option<(&[Account], Claim)>,
    ) -> Result<Vec<Balance>, DatabaseError> {
        let mut granted = Grant::default();
        let exchanged = self.store.with(&mut |database| {
            database.transaction(Some("budgets"), |database| self.write(database, plan, call)).map(|it| granted = it)
        });
        let mut state = lock(&self.state);
        if let Err(error) = exchanged {
            // If only the answer was lost, the next try charges twice, which errs on the safe side.
            state.due.extend(plan.iter().map(|(key, _)| key.clone()));
            return Err(error);
        }
        for ((key, planned), (balance, more)) in plan.iter().zip(granted.balances.iter().zip(granted.more)) {
            let share = state.by_account.entry(key.clone()).or_default();
            granted.claim.into_iter().for_each(|claim| share.begin(claim));
            (share.spent, share.unreported) = (balance.spent, share.unreported.minus(planned.unreported));
            share.ahead = share.ahead.plus(more);
            if share.under_way.worst.plus(share.ahead).is_nothing() && !state.due.contains(key) {
                state.by_account.remove(key);
            }
        }
        Ok(granted.balances)
    }

    fn write(
        &self,
        database: &mut Database,
        plan: &[(String, Share)],
        call: Option<(&[Account], Claim)>,
    ) -> Result<Grant, DatabaseError> {
        let (mut balances, mut more, is_remote) = (Vec::new(), Vec::new(), self.store.is_remote());
        for (key, share) in plan {
            database.charge(key, share.unreported)?;
            let Balance { spent, reserved } =
                database.balance_beside(key, &self.holder, |it, holder| self.store.is_alive(it, holder))?;
            balances.push(Balance { spent, reserved: reserved.plus(share.under_way.worst).plus(share.ahead) });
        }
        let (accounts, claim) = call.unzip();
        let full = accounts.unwrap_or_default().iter().zip(&balances).filter(|(it, balance)| !it.has_room(balance));
        let full = Vec::from_iter(full.map(|(account, _)| &account.key));
        let claim = claim.filter(|_| full.is_empty());
        for ((key, share), balance) in plan.iter().zip(&balances) {
            let mut share = share.clone();
            claim.into_iter().for_each(|claim| share.begin(claim));
            let taken = balance.spent.plus(balance.reserved).plus(claim.unwrap_or_default().worst);
            let renewal = if is_remote && full.is_empty() { share.renewal(taken) } else { Amount::default() };
            let held = share.under_way.worst.plus(share.ahead).plus(renewal);
            // The store is not told at once of the calls that a share covers, so a dead node may have spent all of it.
            database.hold(key, &self.holder, held, if is_remote { held } else { share.under_way.likely })?;
            more.push(renewal);
        }
        full.into_iter().filter(|_| is_remote).try_for_each(|key| database.want_back(key))?;
        Ok(Grant { balances, more, claim })
    }

    fn wake(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if !state.has_thread && state.has_work() {
            let shares = self.clone();
            // Without one, the next call or the run's end reports.
            state.has_thread = std::thread::Builder::new().name("budgets".into()).spawn(move || shares.work()).is_ok();
        } else if !state.due.is_empty() {
            self.news.notify_one();
        }
    }

    fn work(&self) {
        let mut looked = Instant::now();
        loop {
            let mut state = lock(&self.state);
            state.has_thread = state.has_work();
            if !state.has_thread {
                return;
            }
            let waited = self.news.wait_timeout_while(state, LOOK_EVERY, |state| state.due.is_empty());
            drop(waited.unwrap_or_else(PoisonError::into_inner));
            if self.store.is_remote() && looked.elapsed() >= LOOK_EVERY {
                // The report fails too then, and a node without its database closes its doors.
                let wanted = self.held(true).unwrap_or_default();
                self.give_back(|key, unused| unused >= KEEP_UNUSED_FOR || wanted.contains(key));
                looked = Instant::now();
            }
            if let Err(error) = self.report() {
                tracing::warn!(%error, "what calls have spent could not be stored yet");
                std::thread::sleep(RETRY_AFTER);
            }
        }
    }
}

impl State {
    fn has_work(&self) -> bool {
        !self.due.is_empty() || self.by_account.values().any(|share| !share.ahead.is_nothing())
    }
}

/// What came of an exchange, for each account of its plan.
#[derive(Default)]
struct Grant {
    balances: Vec<Balance>,
    more: Vec<Amount>,
    /// The call that may begin.
    claim: Option<Claim>,
}

#[cfg(test)]
mod tests;
