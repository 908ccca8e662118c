//! The pages that show runs, questions and protections. The page's script polls them, and updates what differs.

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use policy::List;
use record::RunState;
use serde::Deserialize;

use crate::chart::Chart;
use crate::display::{self, Moment};
use crate::frame::Frame;
use crate::protection::Latest;
use crate::response::{Answer, ErrorPage, blocking, html};
use crate::runs::RunView;
use crate::state::{Console, Shared};
use crate::stream::{Search, Stream, VIEWS};
use crate::tally::{BUDGET, Tally, Traffic};
use crate::verification::Finding;

const MAX_LIVE: usize = 60;
const MAX_ENDED: usize = 20;
const MAX_HOSTS: usize = 40;

/// A run at a glance.
struct Card {
    view: RunView,
    class: &'static str,
    state: String,
    folder: String,
    lasted: String,
    total: Traffic,
    open: usize,
    progress: Option<u64>,
    failure: Option<String>,
    chart: Chart,
}

impl Card {
    fn new(console: &Console, view: RunView, tally: &Tally, is_small: bool) -> Self {
        let (class, state) = match (view.own().map(|status| status.state), tally.exit_status) {
            (Some(state @ RunState::Enforced), _) => ("allowed", state.word().into()),
            (Some(state @ (RunState::Halted | RunState::Unenforced)), _) => ("refused", state.word().into()),
            (Some(state), _) => ("held", state.word().into()),
            (None, None) if view.is_live => ("held", "not answering".into()),
            _ if tally.progress.is_some() => ("event", "ended".into()),
            (None, Some(0)) => ("event", "finished".into()),
            (None, Some(status)) if tally.kill_switch_ran && status == i32::from(record::STOPPED) => {
                ("refused", "killed".into())
            }
            (None, Some(status)) => ("event", format!("exit {status}")),
            (None, None) => ("held", "cut off".into()),
        };
        let (first, last) = (view.start.second, if view.is_live { display::now() } else { tally.last_second });
        Self {
            class,
            state,
            folder: console.shown(&view.start.folder),
            lasted: display::span(last.saturating_sub(first)),
            total: tally.total,
            open: if view.is_live { tally.open.owners().count() } else { 0 },
            progress: tally.progress,
            failure: tally.failure.clone(),
            chart: if is_small { tally.timeline.last_minute() } else { tally.timeline.whole(first, last) },
            view,
        }
    }
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    live: Vec<Card>,
    ended: Vec<Card>,
    all_live: usize,
    all_ended: usize,
    page: usize,
    has_more: bool,
}

#[derive(Deserialize)]
pub(crate) struct Paging {
    #[serde(default)]
    page: u16,
}

pub(crate) async fn overview(State(console): Shared, Query(Paging { page }): Query<Paging>) -> Answer {
    blocking(move || {
        let (mut live, ended): (Vec<_>, Vec<_>) = console.views()?.into_iter().partition(|view| view.is_live);
        // The oldest lead, so that a new run moves no button.
        live.reverse();
        let (all_live, all_ended, page, mut budget) = (live.len(), ended.len(), usize::from(page), BUDGET);
        let mut cards = |views: Vec<RunView>, per_page: usize| {
            let card = |view: RunView| {
                console.tallies.with(&view.run.clone(), &mut budget, |tally| Card::new(&console, view, tally, true))
            };
            Vec::from_iter(views.into_iter().skip(page * per_page).take(per_page).map(card))
        };
        let (live, ended) = (cards(live, MAX_LIVE), cards(ended, MAX_ENDED));
        let has_more = all_live > (page + 1) * MAX_LIVE || all_ended > (page + 1) * MAX_ENDED;
        Ok(html(&Overview { frame: console.frame("runs")?, live, ended, all_live, all_ended, page, has_more }))
    })
    .await
}

#[derive(Template)]
#[template(path = "approvals.html")]
struct Approvals {
    frame: Frame,
}

pub(crate) async fn approvals(State(console): Shared) -> Answer {
    blocking(move || Ok(html(&Approvals { frame: console.frame("approvals")? }))).await
}

#[derive(Template)]
#[template(path = "run.html")]
struct RunPage {
    frame: Frame,
    card: Card,
    /// The busiest first.
    hosts: Vec<(String, Traffic)>,
    all_hosts: usize,
    /// The title and state of each live child run.
    children: Vec<(String, String)>,
    finding: Option<Finding>,
    policy_file: String,
    search: Search,
    stream: Stream,
}

pub(crate) async fn run(State(console): Shared, Path(id): Path<String>, Query(search): Query<Search>) -> Answer {
    if !VIEWS.iter().any(|(view, _)| *view == search.show) {
        return Err(ErrorPage::new(
            StatusCode::BAD_REQUEST,
            "There is no such view",
            "Show refused, allowed or events.",
        ));
    }
    blocking(move || {
        let view = console.view(&id)?;
        let (run, policy_file) = (view.run.clone(), console.policy_file_of(&view).file.display().to_string());
        let finding = console.verifications.finding(&console.places.state, &run, view.is_live);
        let children =
            view.status.iter().flat_map(|status| &status.children).take(MAX_LIVE).map(|child| {
                (display::short(child.name.as_ref().unwrap_or(&child.run)), child.state.word().to_owned())
            });
        let children = children.collect();
        let (mut card, hosts, all_hosts) = console.tallies.with(&run, &mut { BUDGET }, |tally| {
            let mut hosts = Vec::from_iter(&tally.hosts);
            hosts.sort_by_key(|(_, traffic)| std::cmp::Reverse((traffic.bytes(), traffic.counts.sum())));
            let hosts = hosts.into_iter().take(MAX_HOSTS).map(|(host, traffic)| (display::short(host), *traffic));
            (Card::new(&console, view, tally, false), hosts.collect(), tally.hosts.len())
        });
        let stream = Stream::read(&run.record(), &search).map_err(|error| card.failure = Some(error.to_string()));
        let (frame, stream) = (console.frame("runs")?, stream.unwrap_or_default());
        Ok(html(&RunPage { frame, card, hosts, all_hosts, children, finding, policy_file, search, stream }))
    })
    .await
}

#[derive(Template)]
#[template(path = "protection.html")]
struct Protection {
    frame: Frame,
    latest: Latest,
}

pub(crate) async fn protection(State(console): Shared) -> Answer {
    blocking(move || {
        let latest = console.measurements.start(|latest| latest.manifest.is_none() && latest.failure.is_none());
        Ok(html(&Protection { latest: latest.map_err(ErrorPage::internal)?, frame: console.frame("protection")? }))
    })
    .await
}
