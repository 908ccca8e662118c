//! What was spent on models by day, by model and by label, and what is left of each budget.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use askama::Template;
use axum::extract::Query;
use enforce::BudgetBalance;
use policy::Dollars;
use record::Spent;
use record::usage::{Grouping, Totals};
use serde::Deserialize;

use crate::display::{self, Moment};
use crate::frame::Frame;
use crate::response::{Answer, ErrorPage, blocking, html};
use crate::source::Spending;
use crate::state::Visit;

const PERIODS: [u64; 3] = [7, 30, 90];
const DAY: u64 = 86_400;
const MAX_GROUPS: usize = 20;

#[derive(Deserialize)]
pub(crate) struct Choice {
    days: Option<u64>,
    label: Option<String>,
}

#[derive(Template)]
#[template(path = "spending.html")]
struct SpendingPage {
    frame: Frame,
    days: u64,
    /// `None` while it is being added up.
    shown: Option<Shown>,
}

struct Shown {
    total: Spent,
    by_day: Vec<Share>,
    dearest_day: String,
    by_model: Vec<Share>,
    /// The keys that any run has, the one that is chosen, and the sums by its values.
    keys: Vec<String>,
    key: String,
    by_label: Vec<Share>,
    budgets: Vec<Left>,
    broken: Vec<String>,
}

struct Share {
    name: String,
    spent: Spent,
    /// Of the dearest one's cost.
    percent: f64,
}

/// One bound of a budget.
struct Left {
    name: String,
    text: String,
    percent: f64,
    class: &'static str,
}

fn shares(groups: Vec<(String, Spent)>) -> Vec<Share> {
    let dearest = groups.iter().map(|(_, spent)| spent.cost_usd).fold(f64::MIN_POSITIVE, f64::max);
    let share = |(name, spent): (String, Spent)| {
        // A small one must still show.
        let percent = if spent.cost_usd > 0.0 { (100.0 * spent.cost_usd / dearest).max(1.0) } else { 0.0 };
        Share { name: if name.is_empty() { "(none)".into() } else { display::short(&name) }, spent, percent }
    };
    groups.into_iter().map(share).collect()
}

fn left_of(BudgetBalance { name, limit, spent }: &BudgetBalance) -> impl Iterator<Item = Left> {
    let dollars: fn(u64) -> String = |amount| Dollars(amount).rounded();
    let tokens: fn(u64) -> String = |amount| format!("{} tokens", display::count(amount));
    let bounds = [(limit.cost.map(|cost| cost.0), spent.cost, dollars), (limit.tokens, spent.tokens, tokens)];
    bounds.into_iter().filter_map(move |(bound, spent, shown)| {
        let (bound, percent) = (bound?, 100.0 * spent as f64 / bound?.max(1) as f64);
        let class = if percent >= 100.0 {
            "refused"
        } else if percent >= 80.0 {
            "held"
        } else {
            "allowed"
        };
        let text = format!("{} left of {}", shown(bound.saturating_sub(spent)), shown(bound));
        Some(Left { name: display::short(&name.replace('`', "")), text, percent: percent.min(100.0), class })
    })
}

impl Shown {
    fn new(
        Spending { uses, budgets, broken }: &Spending,
        days: impl Iterator<Item = u64>,
        chosen: Option<String>,
    ) -> Self {
        let by = |grouping| {
            let mut totals = Totals::new(grouping);
            uses.iter().for_each(|used| totals.add(used));
            let usage = totals.finish("");
            (usage.total.spent, Vec::from_iter(usage.groups.into_iter().map(|group| (group.key, group.sums.spent))))
        };
        let top = |grouping| {
            let mut groups = by(grouping).1;
            let mut rest = Spent::default();
            groups.drain(groups.len().min(MAX_GROUPS)..).for_each(|(_, more)| rest.join(&more));
            groups.extend((!rest.is_nothing()).then(|| ("(all others)".into(), rest)));
            shares(groups)
        };
        let (total, sums) = by(Grouping::Day);
        let days = days.map(|day| Moment(day * DAY).stamp()[..10].to_owned());
        let by_day =
            days.map(|day| (day.clone(), sums.iter().find(|(key, _)| *key == day).map(|it| it.1).unwrap_or_default()));
        let mut keys = Vec::from_iter(BTreeSet::from_iter(uses.iter().flat_map(|used| used.labels.keys().cloned())));
        keys.sort_by_key(|key| policy::MACHINE_LABELS.contains(&key.as_str()));
        let key = chosen.or(keys.first().cloned()).unwrap_or_default();
        Self {
            total,
            by_day: shares(by_day.collect()),
            dearest_day: Dollars::from_number(sums.iter().map(|(_, spent)| spent.cost_usd).fold(0.0, f64::max))
                .rounded(),
            by_model: top(Grouping::Model),
            by_label: top(Grouping::Label(key.clone())),
            keys: keys.into_iter().take(MAX_GROUPS).collect(),
            key,
            budgets: budgets.iter().flat_map(left_of).collect(),
            broken: broken.clone(),
        }
    }
}

pub(crate) async fn page(visit: Visit, Query(Choice { days, label }): Query<Choice>) -> Answer {
    let days = days.unwrap_or(PERIODS[1]);
    PERIODS
        .contains(&days)
        .then_some(())
        .ok_or_else(|| ErrorPage::no_choice(&days.to_string(), "Choose 7, 30 or 90 days."))?;
    blocking(move || {
        let tomorrow = display::now() / DAY + 1;
        let first = tomorrow.saturating_sub(days);
        let spending = visit.source.spending(UNIX_EPOCH + Duration::from_secs(first * DAY))?;
        let shown = spending.map(|spending| Shown::new(&spending, first..tomorrow, label));
        Ok(html(&SpendingPage { frame: visit.frame("spending")?, days, shown }))
    })
    .await
}
