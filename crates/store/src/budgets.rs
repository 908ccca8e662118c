//! What has been spent of budgets that several processes share, and what each of them holds for its calls.

use crate::{Cell, Database, DatabaseError};

/// Each takes the schema one version further. One that was released never changes.
const MIGRATIONS: &[&str] = &[
    "
    -- Costs are in billionths of a dollar, and times in seconds since 1970.
    CREATE TABLE doorward_spent (account TEXT PRIMARY KEY, cost BIGINT NOT NULL, tokens BIGINT NOT NULL);
    CREATE TABLE doorward_reserved (
        call TEXT NOT NULL, account TEXT NOT NULL, holder TEXT NOT NULL, began BIGINT NOT NULL,
        worst_cost BIGINT NOT NULL, worst_tokens BIGINT NOT NULL, likely_cost BIGINT NOT NULL,
        likely_tokens BIGINT NOT NULL, PRIMARY KEY (account, call)
    );
",
    "
    CREATE TABLE doorward_held (
        account TEXT NOT NULL, holder TEXT NOT NULL, cost BIGINT NOT NULL, tokens BIGINT NOT NULL,
        cost_if_lost BIGINT NOT NULL, tokens_if_lost BIGINT NOT NULL, wanted BIGINT NOT NULL,
        PRIMARY KEY (account, holder)
    );
    CREATE INDEX doorward_held_wanted ON doorward_held (holder, wanted);
    INSERT INTO doorward_held
        SELECT account, holder, SUM(worst_cost), SUM(worst_tokens), SUM(likely_cost), SUM(likely_tokens), 0
        FROM doorward_reserved GROUP BY account, holder;
    DROP TABLE doorward_reserved;
",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    /// In billionths of a dollar.
    pub cost: u64,
    pub tokens: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Balance {
    pub spent: Amount,
    /// The worst case of the calls under way, and the shares that are held for calls to come.
    pub reserved: Amount,
}

impl Amount {
    pub fn each(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self { cost: combine(self.cost, other.cost), tokens: combine(self.tokens, other.tokens) }
    }

    pub fn plus(self, other: Self) -> Self {
        self.each(other, u64::saturating_add)
    }

    pub fn minus(self, other: Self) -> Self {
        self.each(other, u64::saturating_sub)
    }

    pub fn is_nothing(self) -> bool {
        self == Self::default()
    }

    pub fn covers(self, other: Self) -> bool {
        other.minus(self).is_nothing()
    }

    fn of(cost: &Cell, tokens: &Cell) -> Self {
        Self { cost: cost.number(), tokens: tokens.number() }
    }
}

impl Database {
    pub fn make_budget_tables(&mut self) -> Result<(), DatabaseError> {
        self.migrate("doorward_budget_schema", MIGRATIONS)
    }

    /// Without what `holder` holds. What the dead held counts as spent, but stays theirs: one that was only cut off
    /// comes back, and charges the true amount.
    pub fn balance_beside(
        &mut self,
        account: &str,
        holder: &str,
        is_alive: impl Fn(&mut Self, &str) -> Result<bool, DatabaseError>,
    ) -> Result<Balance, DatabaseError> {
        const OTHERS: &str = "SELECT holder, cost, tokens, cost_if_lost, tokens_if_lost FROM doorward_held \
                              WHERE account = $1 AND holder <> $2";
        let mut balance = Balance { spent: self.spent(account)?, reserved: Amount::default() };
        for [other, cost, tokens, lost_cost, lost_tokens] in self.rows(OTHERS, &[account.into(), holder.into()])? {
            match is_alive(self, other.text())? {
                true => balance.reserved = balance.reserved.plus(Amount::of(&cost, &tokens)),
                false => balance.spent = balance.spent.plus(Amount::of(&lost_cost, &lost_tokens)),
            }
        }
        Ok(balance)
    }

    pub fn spent(&mut self, account: &str) -> Result<Amount, DatabaseError> {
        let rows = self.rows("SELECT cost, tokens FROM doorward_spent WHERE account = $1", &[account.into()])?;
        Ok(rows.first().map(|[cost, tokens]| Amount::of(cost, tokens)).unwrap_or_default())
    }

    pub fn charge(&mut self, account: &str, amount: Amount) -> Result<(), DatabaseError> {
        const SET: &str =
            "INSERT INTO doorward_spent VALUES ($1, $2, $3) ON CONFLICT (account) DO UPDATE SET cost = $2, tokens = $3";
        if amount.is_nothing() {
            return Ok(());
        }
        let sum = self.spent(account)?.plus(amount);
        self.execute(SET, &[account.into(), sum.cost.into(), sum.tokens.into()])
    }

    /// In place of what `holder` held before.
    pub fn hold(&mut self, account: &str, holder: &str, held: Amount, if_lost: Amount) -> Result<(), DatabaseError> {
        let whose = [account, holder].map(Cell::from);
        self.execute("DELETE FROM doorward_held WHERE account = $1 AND holder = $2", &whose)?;
        if held.is_nothing() {
            return Ok(());
        }
        let amounts = [held.cost, held.tokens, if_lost.cost, if_lost.tokens].map(Cell::from);
        self.execute("INSERT INTO doorward_held VALUES ($1, $2, $3, $4, $5, $6, 0)", &[&whose[..], &amounts].concat())
    }

    /// Asks all holders to give back what they hold in advance.
    pub fn want_back(&mut self, account: &str) -> Result<(), DatabaseError> {
        self.execute("UPDATE doorward_held SET wanted = 1 WHERE account = $1 AND wanted = 0", &[account.into()])
    }

    /// The accounts.
    pub fn held_by(&mut self, holder: &str, only_wanted: bool) -> Result<Vec<String>, DatabaseError> {
        const HELD: &str = "SELECT account FROM doorward_held WHERE holder = $1 AND wanted >= $2";
        let rows = self.rows(HELD, &[holder.into(), u64::from(only_wanted).into()])?;
        Ok(rows.iter().map(|[account]| account.text().into()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_schema_keeps_what_was_spent_and_the_calls_of_a_dead_run() {
        let mut database = Database::temporary().unwrap();
        database.migrate("doorward_budget_schema", &MIGRATIONS[..1]).unwrap();
        let rows = "INSERT INTO doorward_spent VALUES ('team', 100, 10); INSERT INTO doorward_reserved \
                    VALUES ('a', 'team', 'run', 1, 50, 5, 20, 2), ('b', 'team', 'run', 1, 50, 5, 20, 2)";
        database.script(rows).unwrap();
        database.make_budget_tables().unwrap();
        let balance = database.balance_beside("team", "", |_, _| Ok(false)).unwrap();
        assert_eq!(balance, Balance { spent: Amount { cost: 140, tokens: 14 }, reserved: Amount::default() });
    }
}
