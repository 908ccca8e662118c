//! What a call is charged to, and whether there is room for it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use policy::{Budget, Dollars, Per, SpendLimit};
use store::DatabaseError;
use store::budgets::{Amount, Balance};

use crate::spending::budget_store::BudgetStore;

/// A run's own limits, or one budget in one period.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Account {
    /// What the store knows it by.
    pub key: String,
    /// The budget, in words. `None` for a run's own limits.
    pub budget: Option<String>,
    pub limit: SpendLimit,
}

/// A bound that some amount has reached.
pub(crate) struct Reached {
    /// `cost` or `tokens`.
    pub key: &'static str,
    pub bound: String,
    pub spent: String,
}

impl Account {
    pub(crate) fn of_run(run: &str, limit: SpendLimit) -> Self {
        Self { key: key_of_run(run), budget: None, limit }
    }

    /// The runs that lack one of its labels share a budget, so leaving a label out escapes nothing.
    pub(crate) fn of_budget(name: &str, budget: &Budget, labels: &BTreeMap<String, String>, now: SystemTime) -> Self {
        let values = Vec::from_iter(budget.by.iter().map(|key| (key, labels.get(key).map_or("", String::as_str))));
        let (per, began) = (budget.per, period_start(budget.per, now));
        let whose = String::from_iter(values.iter().map(|(key, value)| format!(", {key}={value}")));
        Self {
            key: serde_json::json!([name, per, began, values]).to_string(),
            budget: Some(format!("the budget `{name}` (this {per}{whose})")),
            limit: budget.limit(),
        }
    }

    /// The first bound of which `amount` is at least so many percent.
    pub(crate) fn reached_by(&self, amount: Amount, percent: u128) -> Option<Reached> {
        let reaches = |amount: u64, bound: u64| u128::from(amount) * 100 >= u128::from(bound) * percent;
        let by_cost = self.limit.cost.filter(|bound| reaches(amount.cost, bound.0));
        let by_tokens = self.limit.tokens.filter(|bound| reaches(amount.tokens, *bound));
        let by_cost =
            by_cost.map(|it| Reached { key: "cost", bound: it.to_string(), spent: Dollars(amount.cost).rounded() });
        by_cost.or(by_tokens.map(|it| Reached {
            key: "tokens",
            bound: it.to_string(),
            spent: amount.tokens.to_string(),
        }))
    }

    /// Whether a call may begin. Then, however the calls under way end, only this one can pass the limit.
    pub(crate) fn has_room(&self, balance: &Balance) -> bool {
        self.reached_by(balance.spent.plus(balance.reserved), 100).is_none()
    }

    pub(crate) fn describe(&self, Reached { key, bound, spent }: &Reached) -> String {
        match &self.budget {
            Some(budget) => format!("{budget} has spent {spent} of its `{key}` of {bound}"),
            None => format!("the run has spent {spent} of its `limits.{key}` of {bound}"),
        }
    }
}

/// A budget in its present period.
#[derive(Clone)]
pub struct BudgetBalance {
    /// Whose it is, in words.
    pub name: String,
    pub limit: SpendLimit,
    pub spent: Amount,
}

/// Each of `budgets` is by its name, with the labels of a run that has it. Of several with one account the first counts.
pub fn budget_balances<'a>(
    store: &dyn BudgetStore,
    budgets: impl Iterator<Item = (&'a String, &'a Budget, &'a BTreeMap<String, String>)>,
) -> Result<Vec<BudgetBalance>, DatabaseError> {
    let (mut accounts, mut balances) = (BTreeMap::new(), Vec::new());
    for account in budgets.map(|(name, budget, labels)| Account::of_budget(name, budget, labels, SystemTime::now())) {
        accounts.entry(account.key.clone()).or_insert(account);
    }
    for Account { key, budget, limit } in accounts.into_values() {
        let mut spent = Amount::default();
        store.with(&mut |database| {
            database.balance_beside(&key, "", |it, holder| store.is_alive(it, holder)).map(|it| spent = it.spent)
        })?;
        balances.push(BudgetBalance { name: budget.unwrap_or_default(), limit, spent });
    }
    Ok(balances)
}

pub fn key_of_run(run: &str) -> String {
    format!("run {run}")
}

/// The first day of the period that holds `now`, in UTC.
fn period_start(per: Per, now: SystemTime) -> String {
    const DAY: u64 = 24 * 3600;
    let today = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs() / DAY;
    // 1970 began on a Thursday.
    let day = if per == Per::Week { today.saturating_sub((today + 3) % 7) } else { today };
    let date = humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(day * DAY)).to_string();
    if per == Per::Month { format!("{}-01", &date[..7]) } else { date[..10].into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_begins_at_midnight_in_utc_and_a_week_on_monday() {
        for (time, starts) in [
            ("2027-01-03T23:59:59Z", ["2027-01-03", "2026-12-28", "2027-01-01"]),
            ("2027-01-04T00:00:00Z", ["2027-01-04", "2027-01-04", "2027-01-01"]),
            ("2028-02-29T12:00:00Z", ["2028-02-29", "2028-02-28", "2028-02-01"]),
        ] {
            let now = humantime::parse_rfc3339(time).unwrap();
            assert_eq!([Per::Day, Per::Week, Per::Month].map(|per| period_start(per, now)), starts);
        }
    }
}
