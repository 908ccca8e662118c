//! What has been spent of budgets that several processes share, and what the calls under way may still add.

use crate::{Cell, Database, DatabaseError};

/// Each takes the schema one version further. One that was released never changes.
const MIGRATIONS: &[&str] = &["
    -- Costs are in billionths of a dollar, and times in seconds since 1970.
    CREATE TABLE doorward_spent (account TEXT PRIMARY KEY, cost BIGINT NOT NULL, tokens BIGINT NOT NULL);
    CREATE TABLE doorward_reserved (
        call TEXT NOT NULL, account TEXT NOT NULL, holder TEXT NOT NULL, began BIGINT NOT NULL,
        worst_cost BIGINT NOT NULL, worst_tokens BIGINT NOT NULL, likely_cost BIGINT NOT NULL,
        likely_tokens BIGINT NOT NULL, PRIMARY KEY (account, call)
    );
"];

/// No call takes so long, so its holder has failed to settle it.
const MAX_CALL_SECONDS: u64 = 2 * 3600;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    /// In billionths of a dollar.
    pub cost: u64,
    pub tokens: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Balance {
    pub spent: Amount,
    /// The worst case of the calls under way.
    pub reserved: Amount,
}

/// A call that wants to begin.
pub struct Claim<'a> {
    pub call: &'a str,
    pub holder: &'a str,
    pub now: u64,
    pub worst: Amount,
    /// What is charged if its holder dies.
    pub likely: Amount,
}

impl Amount {
    pub fn plus(self, other: Self) -> Self {
        Self { cost: self.cost.saturating_add(other.cost), tokens: self.tokens.saturating_add(other.tokens) }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { cost: self.cost.saturating_sub(other.cost), tokens: self.tokens.saturating_sub(other.tokens) }
    }

    fn of(cost: &Cell, tokens: &Cell) -> Self {
        Self { cost: cost.number(), tokens: tokens.number() }
    }
}

impl Database {
    pub fn make_budget_tables(&mut self) -> Result<(), DatabaseError> {
        self.migrate("doorward_budget_schema", MIGRATIONS)
    }

    /// Reserves the claim in every account if `admits` says so of their balances, which it returns. First it charges
    /// the calls whose holders have died.
    pub fn reserve(
        &mut self,
        accounts: &[&str],
        claim: &Claim<'_>,
        is_alive: impl Fn(&mut Self, &str) -> Result<bool, DatabaseError>,
        admits: impl FnOnce(&[Balance]) -> bool,
    ) -> Result<Vec<Balance>, DatabaseError> {
        const CALLS: &str = "SELECT call, holder, began, worst_cost, worst_tokens, likely_cost, likely_tokens \
                             FROM doorward_reserved WHERE account = $1";
        self.transaction(Some("budgets"), |database| {
            let mut balances = Vec::new();
            for &account in accounts {
                let mut reserved = Amount::default();
                for [call, holder, began, cost, tokens, likely_cost, likely_tokens] in
                    database.rows(CALLS, &[account.into()])?
                {
                    let is_held = holder.text() == claim.holder || is_alive(database, holder.text())?;
                    if is_held && began.number() + MAX_CALL_SECONDS > claim.now {
                        reserved = reserved.plus(Amount::of(&cost, &tokens));
                    } else {
                        database.charge(account, call.text(), Amount::of(&likely_cost, &likely_tokens))?;
                    }
                }
                balances.push(Balance { spent: database.spent(account)?, reserved });
            }
            if admits(&balances) {
                let Claim { call, holder, now, worst, likely } = *claim;
                for &account in accounts {
                    let numbers = [now, worst.cost, worst.tokens, likely.cost, likely.tokens].map(Cell::from);
                    let row = [&[call, account, holder].map(Cell::from)[..], &numbers].concat();
                    database.execute("INSERT INTO doorward_reserved VALUES ($1, $2, $3, $4, $5, $6, $7, $8)", &row)?;
                }
            }
            Ok(balances)
        })
    }

    /// Ends a call. Returns what each account has spent now.
    pub fn settle(&mut self, accounts: &[&str], call: &str, amount: Amount) -> Result<Vec<Amount>, DatabaseError> {
        self.transaction(Some("budgets"), |it| {
            accounts.iter().map(|account| it.charge(account, call, amount)).collect()
        })
    }

    pub fn spent(&mut self, account: &str) -> Result<Amount, DatabaseError> {
        let rows = self.rows("SELECT cost, tokens FROM doorward_spent WHERE account = $1", &[account.into()])?;
        Ok(rows.first().map(|[cost, tokens]| Amount::of(cost, tokens)).unwrap_or_default())
    }

    fn charge(&mut self, account: &str, call: &str, amount: Amount) -> Result<Amount, DatabaseError> {
        const SET: &str =
            "INSERT INTO doorward_spent VALUES ($1, $2, $3) ON CONFLICT (account) DO UPDATE SET cost = $2, tokens = $3";
        self.execute("DELETE FROM doorward_reserved WHERE account = $1 AND call = $2", &[account.into(), call.into()])?;
        let sum = self.spent(account)?.plus(amount);
        self.execute(SET, &[account.into(), sum.cost.into(), sum.tokens.into()]).map(|()| sum)
    }
}
