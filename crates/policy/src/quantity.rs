//! Lengths of time and amounts of data, as a policy writes them.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::UserError;

/// From a millisecond to ten years, so that it can be added to any clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String")]
pub struct Period(pub Duration);

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String")]
pub struct Size(pub u64);

const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("TB", 1_000_000_000_000),
    ("GiB", 1 << 30),
    ("GB", 1_000_000_000),
    ("MiB", 1 << 20),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1000),
    ("B", 1),
];

impl Period {
    pub fn parse(text: &str) -> Result<Self, UserError> {
        let usable = Duration::from_millis(1)..=Duration::from_secs(10 * 366 * 24 * 3600);
        let period =
            humantime::parse_duration(&text.trim().to_lowercase()).ok().filter(|period| usable.contains(period));
        period.map(Self).ok_or_else(|| {
            let what = format!("`{text}` is not a duration of more than nothing and at most ten years");
            UserError::new(what, "write a number and a unit, such as `90s`, `5m` or `8h`")
        })
    }
}

impl Size {
    pub(crate) fn parse(text: &str) -> Result<Self, UserError> {
        let parse = || {
            let (number, unit) = text.trim().split_at(text.trim().find(char::is_alphabetic)?);
            let (_, factor) = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
            let (whole, fraction) = number.trim().split_once('.').unwrap_or((number.trim(), ""));
            let scaled = format!("{whole}{fraction}").parse::<u128>().ok()?.checked_mul((*factor).into())?;
            u64::try_from(scaled / 10u128.checked_pow(fraction.len() as u32)?).ok()
        };
        let hint = "write a number and a unit, such as `500 MB` (millions of bytes) or `2 GiB`";
        parse().map(Self).ok_or_else(|| UserError::new(format!("`{text}` is not a size"), hint))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, factor) = UNITS
            .into_iter()
            .find(|(_, factor)| self.0 >= *factor && self.0.is_multiple_of(*factor))
            .unwrap_or(("B", 1));
        write!(f, "{} {unit}", self.0 / factor)
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
