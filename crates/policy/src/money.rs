//! Amounts of money, kept as whole numbers so that sums and comparisons are exact.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::UserError;

const NANO: f64 = 1e9;

/// In billionths of a US dollar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String")]
pub struct Dollars(pub u64);

impl Dollars {
    /// What is negative or no number counts as nothing.
    pub fn from_number(dollars: f64) -> Self {
        Self((dollars * NANO).round() as u64)
    }

    pub fn as_number(self) -> f64 {
        self.0 as f64 / NANO
    }

    /// `None` unless it is from nothing to a billion.
    pub(crate) fn checked(dollars: f64) -> Option<Self> {
        (0.0..=1e9).contains(&dollars).then(|| Self::from_number(dollars))
    }

    pub fn parse(text: &str) -> Result<Self, UserError> {
        let lower = text.trim().to_lowercase();
        let number = lower.trim_start_matches('$').trim_end_matches("usd").trim_end_matches('$').trim();
        number.parse().ok().and_then(Self::checked).ok_or_else(|| {
            let hint = "write US dollars, such as `$5` or `0.25`; in a shell, leave the `$` out";
            UserError::new(format!("`{text}` is not an amount of money"), hint)
        })
    }

    /// To the cent, or to two digits of less than ten cents.
    pub fn rounded(self) -> String {
        let digits = if self.0 == 0 { 2 } else { 10u32.saturating_sub(self.0.ilog10()).clamp(2, 9) as usize };
        let text = format!("${:.digits$}", self.as_number());
        text.strip_suffix('0').filter(|_| digits > 2).unwrap_or(&text).to_owned()
    }
}

/// Exactly, so that it reads back as the same amount.
impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fraction = format!("{:09}", self.0 % 1_000_000_000);
        match fraction.trim_end_matches('0') {
            "" => write!(f, "${}", self.0 / 1_000_000_000),
            fraction => write!(f, "${}.{fraction:0<2}", self.0 / 1_000_000_000),
        }
    }
}

impl Serialize for Dollars {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Dollars {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_reads_as_people_write_it_and_writes_back_the_same() {
        for (text, exact, rounded) in [
            ("$5", "$5", "$5.00"),
            (" 0.5 USD", "$0.50", "$0.50"),
            ("0.06", "$0.06", "$0.06"),
            ("12.3456", "$12.3456", "$12.35"),
            ("$0.000432", "$0.000432", "$0.00043"),
            ("0", "$0", "$0.00"),
        ] {
            let amount = Dollars::parse(text).unwrap();
            assert_eq!((amount.to_string(), amount.rounded()), (exact.into(), rounded.into()));
            assert_eq!(Dollars::parse(exact).unwrap(), amount);
        }
        assert!(["", "-1", "NaN", "inf", "5 EUR", "1,5"].iter().all(|text| Dollars::parse(text).is_err()));
    }
}
