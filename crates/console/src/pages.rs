//! The pages that show runs. The page's script asks for them again and again, and mends what differs.

use askama::Template;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use policy::List;
use record::RunState;
use serde::Deserialize;

use crate::chart::Chart;
use crate::evidence::Finding;
use crate::fleet::Member;
use crate::frame::Frame;
use crate::stream::{Search, Stream, VIEWS};
use crate::tally::{BUDGET, Tally, Traffic};
use crate::words::{self, Moment};
use crate::{Answer, Console, Problem, Shared, blocking, html};

const MAX_LIVE: usize = 60;
const MAX_ENDED: usize = 20;
const MAX_HOSTS: usize = 40;

/// A run at a glance.
struct Card {
    member: Member,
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
    fn new(console: &Console, member: Member, tally: &Tally, is_small: bool) -> Self {
        let (class, state) = match (member.own().map(|status| status.state), tally.exit_status) {
            (Some(state @ RunState::Enforced), _) => ("allowed", state.word().into()),
            (Some(state @ (RunState::Halted | RunState::Unenforced)), _) => ("refused", state.word().into()),
            (Some(state), _) => ("held", state.word().into()),
            (None, None) if member.is_live => ("held", "not answering".into()),
            _ if tally.progress.is_some() => ("event", "ended".into()),
            (None, Some(0)) => ("event", "finished".into()),
            (None, Some(status)) if tally.was_switched && status == i64::from(record::STOPPED) => {
                ("refused", "killed".into())
            }
            (None, Some(status)) => ("event", format!("exit {status}")),
            (None, None) => ("held", "cut off".into()),
        };
        let (first, last) = (member.start.second, if member.is_live { words::now() } else { tally.last_second });
        Self {
            class,
            state,
            folder: console.shown(&member.start.folder),
            lasted: words::span(last.saturating_sub(first)),
            total: tally.total,
            open: if member.is_live { tally.open.len() } else { 0 },
            progress: tally.progress,
            failure: tally.failure.clone(),
            chart: if is_small { tally.timeline.last_minute() } else { tally.timeline.whole(first, last) },
            member,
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
        let (mut live, ended): (Vec<_>, Vec<_>) = console.members()?.into_iter().partition(|member| member.is_live);
        // The oldest lead, so that a new run moves no button.
        live.reverse();
        let (all_live, all_ended, page, mut budget) = (live.len(), ended.len(), usize::from(page), BUDGET);
        let mut cards = |members: Vec<Member>, most: usize| {
            let card = |member: Member| {
                console.tallies.with(&member.run.clone(), &mut budget, |tally| Card::new(&console, member, tally, true))
            };
            Vec::from_iter(members.into_iter().skip(page * most).take(most).map(card))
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
        return Err(Problem::new(StatusCode::BAD_REQUEST, "There is no such view", "Show refused, allowed or events."));
    }
    blocking(move || {
        let member = console.member(&id)?;
        let (run, policy_file) = (member.run.clone(), console.subject_of(&member).file.display().to_string());
        let finding = console.finding(&run, member.is_live);
        let children = member
            .status
            .iter()
            .flat_map(|status| &status.children)
            .take(MAX_LIVE)
            .map(|child| (words::short(child.name.as_ref().unwrap_or(&child.run)), child.state.word().to_owned()));
        let children = children.collect();
        let (mut card, hosts, all_hosts) = console.tallies.with(&run, &mut { BUDGET }, |tally| {
            let mut hosts = Vec::from_iter(&tally.hosts);
            hosts.sort_by_key(|(_, traffic)| std::cmp::Reverse((traffic.bytes(), traffic.counts.sum())));
            let hosts = hosts.into_iter().take(MAX_HOSTS).map(|(host, traffic)| (words::short(host), *traffic));
            (Card::new(&console, member, tally, false), hosts.collect(), tally.hosts.len())
        });
        let stream = Stream::read(&run.record(), &search).map_err(|error| card.failure = Some(error.to_string()));
        let (frame, stream) = (console.frame("runs")?, stream.unwrap_or_default());
        Ok(html(&RunPage { frame, card, hosts, all_hosts, children, finding, policy_file, search, stream }))
    })
    .await
}
