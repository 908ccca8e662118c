//! The live rules of one run, from `doorward allow --run` and `deny --run`.

use std::collections::BTreeMap;

use policy::{Document, List, Rule};
use serde::{Deserialize, Serialize};

/// `T` is a point in time. A supervisor's is monotonic; a daemon's is the calendar's, which its nodes share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Grants<T>(Vec<Grant<T>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Grant<T> {
    list: List,
    rule: String,
    until: Option<T>,
}

impl<T> Default for Grants<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy + Ord> Grants<T> {
    /// One that lasts replaces those about the same rule. One that expires only covers them until then.
    pub fn add(&mut self, list: List, rule: &Rule, until: Option<T>) {
        let rule = rule.to_string();
        self.0.retain(|grant| grant.rule != rule || until.is_some());
        self.0.push(Grant { list, rule, until });
    }

    /// Returns whether there was one. To take an allowing rule back takes the private one too.
    pub fn remove(&mut self, list: List, rule: &Rule) -> bool {
        let (before, rule) = (self.0.len(), rule.to_string());
        self.0.retain(|grant| grant.rule != rule || (grant.list == List::Deny) != (list == List::Deny));
        self.0.len() < before
    }

    /// Returns whether any has run out.
    pub fn expire(&mut self, now: T) -> bool {
        let before = self.0.len();
        self.0.retain(|grant| grant.until.is_none_or(|until| until > now));
        self.0.len() < before
    }

    /// Those that still last.
    pub fn at(&self, now: T) -> Self {
        let mut lasting = Self(self.0.clone());
        lasting.expire(now);
        lasting
    }

    pub fn next_expiry(&self) -> Option<T> {
        self.0.iter().filter_map(|grant| grant.until).min()
    }

    /// As a layer of policy, with the latest grant about each rule.
    pub fn document(&self) -> Document {
        let latest = BTreeMap::from_iter(self.0.iter().map(|grant| (&grant.rule, grant.list)));
        let parsed = |(rule, list): (&String, List)| Some((list, Rule::parse(rule, list, &mut Vec::new()).ok()?));
        let mut document = Document::default();
        document.grants.network.extend(latest.into_iter().filter_map(parsed));
        document
    }

    /// As the record lists them.
    pub(crate) fn described(&self) -> Vec<String> {
        self.0.iter().map(|grant| format!("{} {}", grant.list, grant.rule)).collect()
    }
}
