//! The list of runs: searched, filtered, sorted and in pages. Only the records of the runs on the page are read.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::Query;
use record::RunState;
use serde::Deserialize;

use crate::card::Card;
use crate::display::{self, Moment};
use crate::frame::Frame;
use crate::response::{Answer, ErrorPage, blocking, html};
use crate::source::Listed;
use crate::state::Visit;
use crate::tally::BUDGET;

const ROWS: usize = 30;
/// More live runs than this are rows, and not cards.
const MAX_CARDS: usize = 12;
/// The page is asked for again at once while anything is missing.
const VERIFY_WAIT: Duration = Duration::from_millis(40);

const SHOWN: [(&str, &str); 5] =
    [("", "All"), ("live", "Live"), ("ended", "Ended"), ("failed", "Failed or stopped"), ("refused", "With refusals")];
const ORDERS: [(&str, &str); 3] = [("", "Newest first"), ("oldest", "Oldest first"), ("name", "By name")];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Choice {
    /// Words that must all be in a run's id, name, command, folder or labels.
    q: String,
    show: String,
    sort: String,
    page: u16,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    choice: Choice,
    live: Vec<Card>,
    ended: Vec<Card>,
    all_live: usize,
    all_ended: usize,
    has_more: bool,
}

impl Choice {
    fn is_narrowed(&self) -> bool {
        !self.q.trim().is_empty() || !self.show.is_empty()
    }

    fn shows(&self, run: &Listed) -> bool {
        match &*self.show {
            "live" => run.is_live,
            "ended" => !run.is_live,
            "failed" => {
                !run.is_live
                    && run.ended_as != Some(RunState::Deleted)
                    && run.end.as_ref().is_none_or(|end| end.status != 0)
            }
            "refused" => run.is_live || run.end.as_ref().is_some_and(|end| end.totals.refusals > 0),
            _ => true,
        }
    }
}

fn has_words(visit: &Visit, run: &Listed, words: &[String]) -> bool {
    let mut text =
        [&*run.id, run.name.as_deref().unwrap_or_default(), &run.command, &visit.shown(&run.folder)].join(" ");
    run.labels.iter().for_each(|(key, value)| text.extend([" ", key, "=", value]));
    let text = text.to_lowercase();
    words.iter().all(|word| text.contains(word))
}

pub(crate) async fn runs(visit: Visit, Query(choice): Query<Choice>) -> Answer {
    for (given, choices) in [(&choice.show, &SHOWN[..]), (&choice.sort, &ORDERS)] {
        choices
            .iter()
            .find(|(known, _)| known == given)
            .ok_or_else(|| ErrorPage::no_choice(given, "Start from the runs."))?;
    }
    blocking(move || {
        let (mut all, words) =
            (visit.source.list()?, Vec::from_iter(choice.q.split_whitespace().map(str::to_lowercase)));
        all.retain(|run| choice.shows(run) && (words.is_empty() || has_words(&visit, run, &words)));
        if choice.show == "refused" {
            let live = visit.source.views(all.extract_if(.., |run| run.is_live).collect()).into_iter();
            all.extend(
                live.filter(|view| view.own().is_some_and(|own| !own.refusals.is_empty())).map(|view| view.listed),
            );
        }
        match &*choice.sort {
            "oldest" => all.sort_by_cached_key(|run| (run.started, run.id.clone())),
            "name" => all.sort_by_cached_key(|run| {
                (run.name.is_none(), run.name.as_deref().map(str::to_lowercase), Reverse(run.started))
            }),
            _ => all.sort_by_cached_key(|run| (Reverse(run.started), run.id.clone())),
        }
        let (live, ended): (Vec<_>, Vec<_>) = all.into_iter().partition(|run| run.is_live);
        let (all_live, all_ended, first) = (live.len(), ended.len(), usize::from(choice.page) * ROWS);
        let shown = Vec::from_iter([live, ended].into_iter().flat_map(|some| some.into_iter().skip(first).take(ROWS)));
        let (live, ended) = cards(&visit, shown).into_iter().partition(Card::is_live);
        let has_more = all_live.max(all_ended) > first + ROWS;
        Ok(html(&Overview { frame: visit.frame("runs")?, choice, live, ended, all_live, all_ended, has_more }))
    })
    .await
}

fn cards(visit: &Visit, shown: Vec<Arc<Listed>>) -> Vec<Card> {
    let (console, mut budget) = (&visit.console, BUDGET / 4);
    // A daemon's list has nothing from the records.
    let with_records = if visit.rights.who.is_none() { &shown[..] } else { &[] };
    let mut findings = console.verifications.findings(&console.places.state, with_records, VERIFY_WAIT).into_iter();
    let card = |view: crate::RunView| {
        let sums = console.tallies.sums(&view.listed.chains, &mut budget, false);
        Card::new(visit, view, sums, findings.next().flatten())
    };
    visit.source.views(shown).into_iter().map(card).collect()
}
