//! A limit on a rate, with room for a burst.

use std::time::Instant;

pub(crate) struct TokenBucket {
    most: f64,
    per_second: f64,
    left: f64,
    at: Instant,
}

impl TokenBucket {
    /// It begins full.
    pub(crate) fn new((most, per_second): (f64, f64)) -> Self {
        Self { most, per_second, left: most, at: Instant::now() }
    }

    /// Takes nothing unless all of `amount` is there.
    pub(crate) fn take(&mut self, amount: f64) -> bool {
        let passed = std::mem::replace(&mut self.at, Instant::now()).elapsed();
        self.left = (self.left + passed.as_secs_f64() * self.per_second).min(self.most);
        let has_enough = self.left >= amount;
        self.left -= if has_enough { amount } else { 0.0 };
        has_enough
    }

    /// For what is known only afterwards. It may leave a debt.
    pub(crate) fn charge(&mut self, amount: f64) {
        self.left -= amount;
    }
}
