//! `[[tools.constraint]]`: what an argument of a call must be.

use std::collections::BTreeSet;

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::section::is_default;
use crate::{ToolPattern, UserError};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Constraint {
    pub tool: ToolPattern,
    /// A dot leads into an object.
    pub argument: String,
    #[serde(skip_serializing_if = "is_default")]
    pub optional: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub under: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub url: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub https_only: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) pattern: Option<Shape>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) min_length: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) max_length: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) min: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) max: Option<i64>,
}

/// A regular expression that must match a whole text. It compares as it was written.
#[derive(Clone, Debug)]
pub(crate) struct Shape(String, regex_automata::meta::Regex);

impl Constraint {
    /// All of it that needs neither files nor network rules. The error ends "the argument ...".
    pub fn check_shape(&self, value: &Value) -> Result<(), String> {
        let within = |number: f64, (least, most): (Option<i64>, Option<i64>), unit: &str| {
            let under =
                least.filter(|least| number < *least as f64).map(|least| format!("must be at least {least}{unit}"));
            let over = most.filter(|most| number > *most as f64).map(|most| format!("must be at most {most}{unit}"));
            under.or(over).map_or(Ok(()), Err)
        };
        if self.min.or(self.max).is_some() {
            within(value.as_f64().ok_or("must be a number")?, (self.min, self.max), "")?;
        }
        let text = || value.as_str().ok_or("must be a text");
        if self.min_length.or(self.max_length).is_some() {
            within(text()?.chars().count() as f64, (self.min_length, self.max_length), " characters long")?;
        }
        match &self.pattern {
            Some(Shape(written, regex)) if !regex.is_match(text()?) => {
                Err(format!("must match '{written}' as a whole"))
            }
            _ => Ok(()),
        }
    }
}

impl Shape {
    /// With the memory that it takes.
    pub(crate) fn parse(text: &str) -> Result<(Self, usize), UserError> {
        let regex = crate::pattern::for_whole_text(text)?;
        let memory = regex.memory_usage();
        Ok((Self(text.into(), regex), memory))
    }
}

impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Shape {}

impl PartialOrd for Shape {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Shape {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}

impl Serialize for Shape {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}
