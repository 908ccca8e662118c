//! Compares `[models]`, `[budgets]` and the limits on spending. Where it cannot decide, it says "wider".

use std::collections::BTreeSet;

use serde_json::json;

use super::Difference;
use super::difference::Values;
use crate::models::matches_any;
use crate::{Budget, Policy};

pub(super) fn compare(old: &Policy, new: &Policy, difference: &mut Difference) {
    let mut values = Values { sides: [old.document(), new.document()], difference };
    values.limit("limits.cost", |it| it.limits.cost);
    values.limit("limits.tokens", |it| it.limits.tokens);
    // What was said can be private, and whoever audits may rely on it.
    values.outside("record.transcript", |it| it.record.keeps_transcript().then(|| "true".into()));

    for (is_new, ours, theirs) in [(true, new, old), (false, old, new)] {
        let done = if is_new { "added" } else { "removed" };
        let mut only_ours = |section, is_wider: bool, example: &str| difference.note(is_wider, section, example, done);
        let (own, other) = (ours.models(), theirs.models());
        let [allowed, their_allowed] = [own, other].map(|it| it.allow.0.clone().unwrap_or_else(|| ["*".into()].into()));
        for pattern in uncovered(&allowed, &their_allowed).filter(|pattern| !matches_any(&own.deny, pattern)) {
            only_ours("models.allow", is_new, pattern);
        }
        uncovered(&own.deny, &other.deny).for_each(|pattern| only_ours("models.deny", !is_new, pattern));
        uncovered(&own.allowed_tools(), &other.allowed_tools())
            .for_each(|pattern| only_ours("models.provider_tools", is_new, pattern));
        // A new endpoint is trusted with secrets, and one that is dropped is no longer read. A bundle's come and go
        // with its hosts.
        let has_lost_its_bundle = |endpoint| {
            let mut bundles = ours.document().bundles.iter();
            !is_new
                && bundles
                    .any(|(name, it)| it.models.endpoints.contains(endpoint) && !theirs.document().uses.contains(name))
        };
        for endpoint in ours.own_endpoints().filter(|endpoint| theirs.own_endpoints().all(|other| other != *endpoint)) {
            let is_wider = own.endpoints.contains(endpoint) || !has_lost_its_bundle(endpoint);
            only_ours("models.endpoints", is_wider, &endpoint.url);
        }
        // Either way, a price may be lower than the list price.
        for (model, price) in own.prices.iter().filter(|(model, price)| other.prices.get(*model) != Some(price)) {
            if is_new || !other.prices.contains_key(model) {
                let detail = other.prices.get(model).map_or(done.into(), |was| format!("was {}", json!(was)));
                difference.note(true, "models.prices", format!("{model} = {}", json!(price)), detail);
            }
        }
        for (name, budget) in &ours.document().budgets {
            let is_as_strict = |other: &Budget| {
                (other.per, &other.by) == (budget.per, &budget.by) && other.limit().and(budget.limit()) == other.limit()
            };
            let (other, shown) =
                (theirs.document().budgets.get(name), |it: &Budget| format!("{} a {}", it.limit(), it.per));
            if !other.is_some_and(is_as_strict) {
                let detail =
                    other.map_or(done.into(), |it| format!("{} {}", if is_new { "was" } else { "now" }, shown(it)));
                difference.note(!is_new, "budgets", format!("{name}: {}", shown(budget)), detail);
            }
        }
    }
}

fn uncovered<'a>(patterns: &'a BTreeSet<String>, by: &'a BTreeSet<String>) -> impl Iterator<Item = &'a String> {
    patterns.iter().filter(|pattern| !matches_any(by, pattern))
}
