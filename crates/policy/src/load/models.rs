//! The keys of `[models]` and `[budgets]`.

use std::collections::BTreeSet;

use super::read::{ENDPOINTS, Reader, Table};
use super::tree::{Node, Value};
use crate::{Api, Budget, Dollars, Endpoint, Models, NameAllowlist, PerMillion, Price, UserError};

impl Reader {
    pub(super) fn models(&mut self, table: &mut Table<'_>) -> Models {
        let mut allowlist = |key| NameAllowlist(table.get(key).map(|node| self.set(Some(node), pattern)));
        Models {
            allow: allowlist("allow"),
            provider_tools: allowlist("provider_tools"),
            deny: self.set(table.get("deny"), pattern),
            endpoints: self.endpoints(table),
            prices: self.map(table.get("prices"), pattern, |reader, node| {
                reader.table(Some(node), |reader, table| reader.price(node, table))
            }),
        }
    }

    pub(super) fn endpoints(&mut self, table: &mut Table<'_>) -> BTreeSet<Endpoint> {
        self.list(table.get("endpoints"), |reader, node| {
            let node = reader.within_limit(ENDPOINTS, node)?;
            reader.table(Some(node), |reader, table| match (table.get("url"), table.get("api")) {
                (url @ Some(_), api @ Some(_)) => {
                    let api: Option<Api> = reader.choice(api);
                    reader.text(url, |url| Endpoint::parse(url, api.unwrap_or(Api::OpenAi)))
                }
                _ => {
                    let hint = "write `{ url = \"https://gateway.example.com/v1\", api = \"openai\" }`";
                    reader.error(&node.span, UserError::new("an endpoint needs `url` and `api`", hint))
                }
            })
        })
    }

    fn price(&mut self, node: &Node<'_>, table: &mut Table<'_>) -> Option<Price> {
        let errors = self.errors.len();
        let [input, output, cache_read, cache_write] =
            ["input", "output", "cache_read", "cache_write"].map(|key| self.dollars(table.get(key)).map(PerMillion));
        match input.zip(output) {
            Some((input, output)) => Some(Price { input, output, cache_read, cache_write }),
            None if self.errors.len() > errors => None,
            None => {
                let hint = "write `{ input = 3.0, output = 15.0 }`, and put a model's name in quotes if it has a dot";
                self.error(&node.span, UserError::new("a price needs `input` and `output`", hint))
            }
        }
    }

    pub(super) fn budget(&mut self, node: &Node<'_>, table: &mut Table<'_>) -> Option<Budget> {
        let errors = self.errors.len();
        let (cost, tokens) = (self.dollars(table.get("cost")), self.tokens(table.get("tokens")));
        let (per, by) = (self.choice(table.get("per")), self.set(table.get("by"), |key| Ok(key.trim().to_owned())));
        let (what, hint) = match per {
            _ if self.errors.len() > errors => return None,
            Some(per) if cost.is_some() || tokens.is_some() => return Some(Budget { cost, tokens, per, by }),
            Some(_) => ("a budget needs `cost` or `tokens`", "add `cost = \"$200\"`"),
            None => ("a budget needs a period", "add `per = \"day\"`, or `week` or `month`"),
        };
        self.error(&node.span, UserError::new(what, hint))
    }

    pub(super) fn dollars(&mut self, node: Option<&Node<'_>>) -> Option<Dollars> {
        let amount = match node?.value {
            Value::Text(_) => return self.text(node, Dollars::parse),
            Value::Integer(number) => Dollars::checked(number as f64),
            Value::Float(number) => Dollars::checked(number),
            _ => None,
        };
        amount.or_else(|| self.expected(node?, "an amount of dollars that is not negative", "2.5"))
    }

    pub(super) fn tokens(&mut self, node: Option<&Node<'_>>) -> Option<u64> {
        match node?.value {
            // Canonical JSON holds no larger number exactly.
            Value::Integer(number @ 1..=0x1f_ffff_ffff_ffff) => u64::try_from(number).ok(),
            _ => self.expected(node?, "a whole number from 1, without quotes", "2_000_000"),
        }
    }
}

/// A model's or a tool's name, which may hold `*`.
fn pattern(text: &str) -> Result<String, UserError> {
    match text.trim() {
        name if name.is_empty() || name.len() > 512 || name.contains(char::is_control) => {
            Err(UserError::new("this is not a name", "write one such as `claude-sonnet-*`"))
        }
        name => Ok(name.to_lowercase()),
    }
}
