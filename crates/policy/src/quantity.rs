//! Lengths of time, working hours and amounts of data, as a policy writes them.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;

use crate::UserError;

/// From a millisecond to ten years, so that it can be added to any clock.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, derive_more::Display, serde_with::SerializeDisplay,
)]
#[schemars(with = "String")]
#[display("{}", humantime::format_duration(*_0))]
pub struct Period(pub Duration);

/// In bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, serde_with::SerializeDisplay)]
#[schemars(with = "String")]
pub struct Size(pub u64);

/// A share of the machine's processors, in hundredths of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, derive_more::Display)]
#[schemars(with = "f64")]
#[display("{}", f64::from(*_0) / 100.0)]
pub struct Cpus(pub u32);

impl Cpus {
    pub(crate) fn checked(number: f64) -> Option<Self> {
        (0.01..=100_000.0).contains(&number).then(|| Self((number * 100.0).round() as u32))
    }
}

impl serde::Serialize for Cpus {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(f64::from(self.0) / 100.0)
    }
}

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
    pub fn parse(text: &str) -> Result<Self, UserError> {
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

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, factor) = UNITS
            .into_iter()
            .find(|(_, factor)| self.0 >= *factor && self.0.is_multiple_of(*factor))
            .unwrap_or(("B", 1));
        write!(f, "{} {unit}", self.0 / factor)
    }
}

const DAYS: [&str; 7] = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"];
const DAY: u32 = 24 * 60;

/// Each range includes its first day and its last, and may go round the end of the week or the day.
pub struct Hours {
    days: (u32, u32),
    minutes: (u32, u32),
}

impl Hours {
    pub fn parse(text: &str) -> Result<Self, UserError> {
        let day = |name: &str| DAYS.iter().position(|day| day.eq_ignore_ascii_case(name)).map(|place| place as u32);
        let minute = |time: &str| {
            let (hours, minutes) = time.split_once(':')?;
            let (hours, minutes): (u8, u8) = (hours.parse().ok()?, minutes.parse().ok()?);
            Some(u32::from(hours) * 60 + u32::from(minutes)).filter(|minute| minutes < 60 && *minute <= DAY)
        };
        let parse = || {
            let text = text.trim().replace('–', "-").replace(" - ", "-");
            let (days, times) = text.split_once(char::is_whitespace).unwrap_or(("Mon-Sun", &text));
            let ((first, last), (from, to)) =
                (days.split_once('-').unwrap_or((days, days)), times.trim().split_once('-')?);
            Some(Self { days: (day(first)?, day(last)?), minutes: (minute(from)?, minute(to)?) })
        };
        let hours = parse().filter(|hours| hours.minutes.0 != hours.minutes.1 && hours.minutes.0 < DAY);
        hours.ok_or_else(|| {
            UserError::new(format!("`{text}` is not a range of hours"), "write it like `Mon-Fri 09:00-18:00`")
        })
    }

    /// `day` counts from Monday. A night belongs to the day on which it begins.
    pub fn contain(&self, day: u32, minute: u32) -> bool {
        let ((first, last), (from, to)) = (self.days, self.minutes);
        let has_day = |day: u32| (day + 7 - first) % 7 <= (last + 7 - first) % 7;
        match from < to {
            true => has_day(day) && (from..to).contains(&minute),
            false => (has_day(day) && minute >= from) || (has_day(day + 6) && minute < to),
        }
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (day, time) =
            (|day: u32| DAYS[day as usize], |minute: u32| format!("{:02}:{:02}", minute / 60, minute % 60));
        write!(f, "{}-{} {}-{}", day(self.days.0), day(self.days.1), time(self.minutes.0), time(self.minutes.1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_may_go_round_the_night_and_the_week() {
        let at = |text, day, hour: u32| Hours::parse(text).unwrap().contain(day, hour * 60);
        assert!(
            at("mon-fri 9:00-18:00", 4, 9) && !at("Mon-Fri 09:00-18:00", 4, 18) && !at("Mon-Fri 09:00-18:00", 5, 12)
        );
        assert!(
            at("Sat-Mon 22:00-06:00", 1, 5) && at("Sat-Mon 22:00-06:00", 6, 23) && !at("Sat-Mon 22:00-06:00", 5, 5)
        );
        assert!(
            at("00:00-24:00", 3, 23)
                && ["Mon", "Mon 9-5", "25:00-26:00", "09:00-09:00"].iter().all(|bad| Hours::parse(bad).is_err())
        );
    }
}
