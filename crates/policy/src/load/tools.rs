//! The keys of `[tools]` and `[servers]`.

use std::collections::BTreeSet;

use super::read::{Reader, Table};
use super::texts::{path, without_nul};
use super::tree::{Node, Value};
use crate::constraint::FullMatch;
use crate::tools::{ToolAllowlist, ToolPosture};
use crate::{Constraint, Period, Rate, Server, Signal, ToolPattern, Tools, UserError, server_url};

/// A digest is taken of canonical JSON, which would round a larger one.
const MAX_INTEGER: i64 = (1 << 53) - 1;

impl Reader {
    pub(super) fn tools(&mut self, table: &mut Table<'_>) -> Tools {
        Tools {
            allow: ToolAllowlist(table.get("allow").map(|node| self.patterns(Some(node)))),
            ask: self.patterns(table.get("ask")),
            deny: self.patterns(table.get("deny")),
            plan: self.patterns(table.get("plan")),
            constraint: self.entries(table.get("constraint"), Self::constraint),
            rate: self.entries(table.get("rate"), |reader, table, tool| {
                let (max, per) = (reader.count(table.get("max")), reader.text(table.get("per"), Period::parse));
                let needs = || UserError::new("a rate needs `max` and `per`", "add `max = 120, per = \"1m\"`");
                Ok(Rate { tool, max: max.ok_or_else(needs)?, per: per.ok_or_else(needs)? })
            }),
            posture: self.entries(table.get("posture"), |reader, table, tool| {
                let signals: BTreeSet<Signal> =
                    reader.list(table.get("signals"), |reader, node| reader.choice(Some(node)));
                let needs = UserError::new("it names no signal", "add `signals = [\"encrypted-disk\"]`");
                (!signals.is_empty()).then_some(ToolPosture { tool, signals }).ok_or(needs)
            }),
            record: self.choice(table.get("record")),
            recheck: self.text(table.get("recheck"), Period::parse),
        }
    }

    fn patterns<'a>(&mut self, node: Option<&'a Node<'a>>) -> BTreeSet<ToolPattern> {
        self.list(node, |reader, node| reader.text(Some(node), ToolPattern::parse))
    }

    /// A list of tables, each about some tools.
    fn entries<'a, T: Ord>(
        &mut self,
        node: Option<&'a Node<'a>>,
        read: impl Fn(&mut Self, &mut Table<'a>, ToolPattern) -> Result<T, UserError>,
    ) -> BTreeSet<T> {
        self.list(node, |reader, node| {
            let errors = reader.errors.len();
            let entry = reader.table(Some(node), |reader, table| {
                let tool = reader.text(table.get("tool"), ToolPattern::parse);
                let entry = read(reader, table, tool.clone().unwrap_or_else(ToolPattern::everything));
                tool.map_or_else(|| Err(UserError::new("it names no tool", "add `tool = \"SERVER/TOOL\"`")), |_| entry)
            });
            // After another error, a missing key is mostly caused by that one.
            let is_first = reader.errors.len() == errors;
            entry.map_or_else(|error| is_first.then(|| reader.error(&node.span, error)).flatten(), Some)
        })
    }

    fn constraint(&mut self, table: &mut Table<'_>, tool: ToolPattern) -> Result<Constraint, UserError> {
        let https_only = self.flag(table.get("https_only")) == Some(true);
        let (under, url) = (table.get("under"), self.flag(table.get("url")));
        let it = Constraint {
            tool,
            argument: self.text(table.get("argument"), |text| without_nul(text.trim())).unwrap_or_default(),
            optional: self.flag(table.get("optional")) == Some(true),
            under: self.set(under, path),
            url: url.unwrap_or(https_only),
            https_only,
            pattern: self.pattern(table.get("pattern"), FullMatch::parse),
            min_length: self.integer(table.get("min_length"), 0),
            max_length: self.integer(table.get("max_length"), 0),
            min: self.integer(table.get("min"), -MAX_INTEGER),
            max: self.integer(table.get("max"), -MAX_INTEGER),
        };
        let is_of_text =
            !it.under.is_empty() || it.url || it.pattern.is_some() || it.min_length.or(it.max_length).is_some();
        let (is_of_number, crosses) = (it.min.or(it.max).is_some(), |min, max: Option<i64>| max.is_some() && min > max);
        let (what, hint) = match () {
            () if it.argument.is_empty() => ("a constraint needs an argument", "add `argument = \"path\"`"),
            () if under.is_some() && it.under.is_empty() => {
                ("`under` names no folder", "write `under = [\".\"]` for the project")
            }
            () if !is_of_text && !is_of_number => (
                "the constraint asks nothing",
                "add `under`, `url`, `pattern`, `min_length`, `max_length`, `min` or `max`",
            ),
            () if https_only && !it.url => ("`https_only` is about a URL", "remove `url = false`"),
            () if (is_of_text && is_of_number)
                || (it.url && !it.under.is_empty())
                || crosses(it.min, it.max)
                || crosses(it.min_length, it.max_length) =>
            {
                (
                    "no value can satisfy the constraint",
                    "ask for one of a path, a URL or a number, with the lower bound first",
                )
            }
            () => return Ok(it),
        };
        Err(UserError::new(what, hint))
    }

    fn integer(&mut self, node: Option<&Node<'_>>, min: i64) -> Option<i64> {
        match node?.value {
            Value::Integer(number) if (min..=MAX_INTEGER).contains(&number) => Some(number),
            _ => self.error(
                &node?.span,
                UserError::new(format!("expected a whole number from {min} to {MAX_INTEGER}"), "write it like `100`"),
            ),
        }
    }

    pub(super) fn server<'a>(&mut self, node: &Node<'_>, table: &mut Table<'a>) -> Option<Server> {
        let errors = self.errors.len();
        let server = Server {
            command: Some(self.words(table.get("command"))).filter(|words| !words.is_empty()),
            url: self.text(table.get("url"), server_url),
            origin: self.choice(table.get("origin")),
            uses: self.uses(table.get("use")),
            grants: self.grants(table, false),
        };
        if self.errors.len() == errors && server.command.is_some() == server.url.is_some() {
            let hint = "write `command = [\"program\", \"argument\"]` or `url = \"https://mcp.example.com/mcp\"`";
            return self.error(&node.span, UserError::new("a server needs either a command or a URL", hint));
        }
        Some(server)
    }
}
