//! `[[tools.constraint]]`: what an argument of a call must be.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::section::is_default;
use crate::{ToolPattern, UserError};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub struct Constraint {
    /// `SERVER/TOOL`, or an annotation.
    pub tool: ToolPattern,
    /// Its name. A dot leads into an object.
    pub argument: String,
    /// It may be missing.
    #[serde(skip_serializing_if = "is_default")]
    pub optional: bool,
    /// A path under one of these folders.
    #[serde(skip_serializing_if = "is_default")]
    pub under: BTreeSet<String>,
    /// A URL that the network rules allow.
    #[serde(skip_serializing_if = "is_default")]
    pub url: bool,
    /// The same, and with `https://`.
    #[serde(skip_serializing_if = "is_default")]
    pub https_only: bool,
    /// A regular expression for the whole text.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) pattern: Option<FullMatch>,
    /// In characters.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) min_length: Option<i64>,
    /// In characters.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) max_length: Option<i64>,
    /// The least number.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) min: Option<i64>,
    /// The greatest number.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) max: Option<i64>,
}

/// A regular expression that must match a whole text. It compares as it was written.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String")]
pub(crate) struct FullMatch(String, regex_automata::meta::Regex);

/// How a value breaks a constraint. Each message follows "the argument ...".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConstraintError {
    #[error("must be a number")]
    NotNumber,
    #[error("must be a text")]
    NotText,
    #[error("must be at least {min}{unit}")]
    Below { min: i64, unit: &'static str },
    #[error("must be at most {max}{unit}")]
    Above { max: i64, unit: &'static str },
    #[error("must match '{0}' as a whole")]
    NoMatch(String),
}

impl Constraint {
    /// Checks all of it that needs neither files nor network rules.
    pub fn check_shape(&self, value: &Value) -> Result<(), ConstraintError> {
        let within = |number: f64, (min, max): (Option<i64>, Option<i64>), unit| match (min, max) {
            (Some(min), _) if number < min as f64 => Err(ConstraintError::Below { min, unit }),
            (_, Some(max)) if number > max as f64 => Err(ConstraintError::Above { max, unit }),
            _ => Ok(()),
        };
        if self.min.or(self.max).is_some() {
            within(value.as_f64().ok_or(ConstraintError::NotNumber)?, (self.min, self.max), "")?;
        }
        let text = || value.as_str().ok_or(ConstraintError::NotText);
        if self.min_length.or(self.max_length).is_some() {
            within(text()?.chars().count() as f64, (self.min_length, self.max_length), " characters long")?;
        }
        match &self.pattern {
            Some(FullMatch(written, regex)) if !regex.is_match(text()?) => {
                Err(ConstraintError::NoMatch(written.clone()))
            }
            _ => Ok(()),
        }
    }
}

impl FullMatch {
    /// With the memory that it takes.
    pub(crate) fn parse(text: &str) -> Result<(Self, usize), UserError> {
        let regex = crate::pattern::for_whole_text(text)?;
        let memory = regex.memory_usage();
        Ok((Self(text.into(), regex), memory))
    }
}

impl PartialEq for FullMatch {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for FullMatch {}

impl PartialOrd for FullMatch {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for FullMatch {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}

impl Serialize for FullMatch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}
