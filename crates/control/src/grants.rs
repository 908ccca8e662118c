//! The live rules of one run, from `doorward allow --run` and `deny --run`.

use std::collections::BTreeMap;
use std::time::{Instant, SystemTime};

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

/// What a person has given one run, and can take back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LiveGrant {
    pub list: List,
    /// The rule, or what was approved.
    pub what: String,
    /// Its id, if it is an approval.
    pub approval: Option<String>,
    /// In RFC 3339. `None` if it lasts as long as the run.
    pub until: Option<String>,
}

pub trait Moment: Copy + Ord {
    fn on_calendar(self) -> SystemTime;

    fn shown(self) -> String {
        const LAST_OF_9999: std::time::Duration = std::time::Duration::from_secs(253_402_300_799);
        humantime::format_rfc3339_seconds(self.on_calendar().min(SystemTime::UNIX_EPOCH + LAST_OF_9999)).to_string()
    }
}

impl Moment for SystemTime {
    fn on_calendar(self) -> Self {
        self
    }
}

impl Moment for Instant {
    fn on_calendar(self) -> SystemTime {
        const FAR: std::time::Duration = std::time::Duration::from_secs(1 << 40);
        SystemTime::now() + self.saturating_duration_since(Self::now()).min(FAR)
    }
}

impl From<&enforce::Approved> for LiveGrant {
    fn from(approved: &enforce::Approved) -> Self {
        let (what, approval) = (approved.what.clone(), Some(approved.id.clone()));
        Self { list: List::Allow, what, approval, until: Some(approved.until.shown()) }
    }
}

impl<T> Default for Grants<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Moment> Grants<T> {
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

    pub fn listed(&self) -> Vec<LiveGrant> {
        let listed = |Grant { list, rule, until }: &Grant<T>| LiveGrant {
            list: *list,
            what: rule.clone(),
            approval: None,
            until: until.map(T::shown),
        };
        self.0.iter().map(listed).collect()
    }
}
