//! A rule about MCP tools, and the calls that it matches.

use std::fmt;

use schemars::JsonSchema;

use crate::choice::{Choice, choice};
use crate::pattern::label_matches;
use crate::{UserError, server_name};

choice!(Annotation { Destructive "@destructive", OpenWorld "@open-world", ReadOnly "@read-only" });

/// `SERVER/NAME`, with `*` for any text, or an annotation in place of the name or of both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, serde_with::SerializeDisplay)]
#[schemars(with = "String")]
pub struct ToolPattern {
    server: String,
    name: String,
    annotation: Option<Annotation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traits {
    pub read_only: bool,
    pub destructive: bool,
    pub open_world: bool,
}

/// A call, as the rules see it.
pub struct ToolUse<'a> {
    pub server: &'a str,
    /// A tool's name, or `prompt:NAME`, `resource:URI` or `method:METHOD`.
    pub name: &'a str,
    pub traits: Traits,
    pub is_tool: bool,
}

impl Traits {
    pub const RISKIEST: Self = Self { read_only: false, destructive: true, open_world: true };
    /// Of a prompt or a resource.
    pub const READING: Self = Self { read_only: true, destructive: false, open_world: false };

    pub fn words(self) -> Vec<Annotation> {
        let each = Annotation::VALUES.iter().zip([self.destructive, self.open_world, self.read_only]);
        each.filter_map(|(annotation, has_it)| has_it.then_some(*annotation)).collect()
    }
}

impl ToolPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, UserError> {
        let text = text.trim();
        let (server, name) = match text.split_once('/') {
            None if text.starts_with('@') => ("*", text),
            Some((server, name)) if !name.trim().is_empty() && !name.contains(char::is_control) => {
                (server, name.trim())
            }
            _ => {
                let hint = format!(
                    "write `SERVER/TOOL`, such as `*/{}`, or an annotation such as `@destructive`",
                    text.trim_matches('/')
                );
                return Err(UserError::new(format!("`{text}` does not name both a server and a tool"), hint));
            }
        };
        server_name(&server.replace('*', "x"))?;
        let server = server.trim().to_lowercase();
        if !name.starts_with('@') {
            return Ok(Self { server, name: name.into(), annotation: None });
        }
        Ok(Self { server, name: "*".into(), annotation: Some(Annotation::parse("annotation", name)?) })
    }

    pub fn matches(&self, call: &ToolUse<'_>) -> bool {
        // A tool cannot come under a rule for prompts or resources by its choice of name.
        let is_of_its_kind = !(call.is_tool && self.is_about_another_kind());
        is_of_its_kind
            && label_matches(&self.server, call.server)
            && label_matches(&self.name, call.name)
            && self.annotation.is_none_or(|annotation| call.traits.words().contains(&annotation))
    }

    /// A constraint on `files/*` is about tools. A prompt would lack their arguments.
    pub fn constrains(&self, call: &ToolUse<'_>) -> bool {
        self.matches(call) && (call.is_tool || self.is_about_another_kind())
    }

    fn is_about_another_kind(&self) -> bool {
        ["prompt:", "resource:", "method:"].iter().any(|kind| self.name.starts_with(kind))
    }

    /// Whether it surely matches all that `other` does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        // Only a `*` of this one can match a `*` of the other.
        label_matches(&self.server, &other.server)
            && label_matches(&self.name, &other.name)
            && self.annotation.is_none_or(|annotation| other.annotation == Some(annotation))
    }

    pub(crate) fn everything() -> Self {
        Self { server: "*".into(), name: "*".into(), annotation: None }
    }
}

impl fmt::Display for ToolPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.annotation {
            Some(annotation) if self.server == "*" => annotation.fmt(f),
            Some(annotation) => write!(f, "{}/{annotation}", self.server),
            None => write!(f, "{}/{}", self.server, self.name),
        }
    }
}
