//! A run's page: its report, its traffic and its timeline. The page's script polls it, and updates what differs.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use control::LiveGrant;
use policy::List;
use record::report::{Section, Topic};
use record::{RecordSummary, Run};

use crate::background::PAGE_WAIT;
use crate::card::Card;
use crate::chart::Chart;
use crate::display::{self, Moment};
use crate::frame::Frame;
use crate::response::{Answer, ErrorPage, blocking, html};
use crate::source::Rights;
use crate::state::{ReportOrWhyNot, Visit};
use crate::stream::{Search, Stream, VIEWS};
use crate::tally::{BUDGET, Traffic};

const MAX_HOSTS: usize = 40;
const MAX_CHILDREN: usize = 60;
const ROWS_OF_A_SECTION: usize = 6;

impl Visit {
    /// What stands above each of a run's tabs.
    pub(crate) fn heading(&self, wanted: &str, with_hosts: bool) -> Result<(Frame, Card), ErrorPage> {
        let (view, console) = (self.source.view(wanted)?, &self.console);
        let listed = std::slice::from_ref(&view.listed);
        let finding = console.verifications.findings(&console.places.state, listed, PAGE_WAIT / 3).pop().flatten();
        let sums = console.tallies.sums(&view.listed.chains, &mut { BUDGET }, with_hosts);
        Ok((self.frame("runs")?, Card::new(self, view, sums, finding)))
    }
}

impl Card {
    /// Each one's path below the run's, and its title.
    pub(crate) fn tabs(&self, rights: &Rights) -> Vec<(&'static str, &'static str)> {
        let has_changes = rights.edits_files && self.view.listed.rung != "external";
        let has_transcript = self.view.listed.chains.iter().any(|chain| chain.transcript().exists());
        let tabs =
            [("", "Report", true), ("/changes", "Changes", has_changes), ("/transcript", "Transcript", has_transcript)];
        tabs.into_iter().filter(|(.., is_there)| *is_there).map(|(path, title, _)| (path, title)).collect()
    }
}

#[derive(Template)]
#[template(path = "run_frame.html")]
struct HeadingAlone {
    frame: Frame,
    card: Card,
    tab: &'static str,
}

/// All that is live on the tab of changes, which would cost much to draw whole.
pub(crate) async fn heading_alone(visit: Visit, Path(wanted): Path<String>) -> Answer {
    blocking(move || {
        visit.heading(&wanted, false).map(|(frame, card)| html(&HeadingAlone { frame, card, tab: "/changes" }))
    })
    .await
}

#[derive(Template)]
#[template(path = "run.html")]
struct RunPage {
    frame: Frame,
    card: Card,
    tab: &'static str,
    /// `None` while it is being made.
    report: Option<Arc<ReportOrWhyNot>>,
    /// The record still names held changes once a person has dealt with them.
    is_held_settled: bool,
    chart: Chart,
    /// The busiest first.
    hosts: Vec<(String, Traffic)>,
    /// The title and state of each live child run.
    children: Vec<(String, String)>,
    grants: Vec<LiveGrant>,
    /// `None` where the console edits no file.
    policy_file: Option<String>,
    search: Search,
    stream: Stream,
}

impl RunPage {
    /// Those that need a person, or the others. The hosts have a table of their own.
    fn sections(&self, needs_a_person: bool) -> Vec<&Section> {
        let all = self.report.iter().flat_map(|report| report.iter()).flat_map(|outline| &outline.sections);
        let is_left_out = |topic| topic == Topic::Hosts || topic == Topic::Held && self.is_held_settled;
        let mut sections =
            Vec::from_iter(all.filter(|it| it.needs_a_person() == needs_a_person && !is_left_out(it.topic)));
        sections.sort_by_key(|section| section.topic);
        sections
    }

    /// Where the rest of a section is, below the run's path.
    fn more_of(&self, section: &Section) -> &'static str {
        match section.topic {
            Topic::Held | Topic::Files if self.frame.rights.edits_files => "/changes",
            Topic::Secrets => "?q=finding#search",
            Topic::Refusals => "?show=refused#search",
            Topic::Pushes => "?q=push#search",
            Topic::Cost => "?show=models#search",
            Topic::Commands => "?show=commands#search",
            Topic::Tools => "?show=tools#search",
            _ => "?show=events#search",
        }
    }
}

fn outline_of(chains: &[Run]) -> ReportOrWhyNot {
    Ok(RecordSummary::of_chains(chains.iter().map(|chain| (chain.record(), u64::MAX)))?.report.outline())
}

pub(crate) async fn page(visit: Visit, Path(wanted): Path<String>, Query(search): Query<Search>) -> Answer {
    if !VIEWS.iter().any(|(view, _)| *view == search.show) {
        return Err(ErrorPage::new(StatusCode::BAD_REQUEST, "There is no such view", "Choose one above the timeline."));
    }
    blocking(move || {
        let (frame, mut card) = visit.heading(&wanted, true)?;
        let Card { view, sums, .. } = &mut card;
        let report = visit.console.reports.get(&view.listed, outline_of);
        let policy_file = visit.rights.edits_files.then(|| visit.policy_file_of(view).file.display().to_string());
        let children = view.status.iter().flat_map(|status| &status.children).take(MAX_CHILDREN);
        let children =
            children.map(|it| (display::short(it.name.as_ref().unwrap_or(&it.run)), it.state.word().into())).collect();
        let grants = view.status.iter().flat_map(|status| status.grants.clone()).collect();
        let mut hosts = Vec::from_iter(&sums.hosts);
        hosts.sort_by_key(|(_, traffic)| std::cmp::Reverse((traffic.bytes(), traffic.counts.sum())));
        let hosts = hosts.into_iter().take(MAX_HOSTS).map(|(host, traffic)| (display::short(host), *traffic)).collect();
        let stream =
            Stream::read(view, &search).map_err(|error| sums.failure = Some(error.to_string())).unwrap_or_default();
        Ok(html(&RunPage {
            is_held_settled: crate::changes::are_settled(&visit, &card),
            chart: card.chart(),
            frame,
            card,
            tab: "",
            report,
            hosts,
            children,
            grants,
            policy_file,
            search,
            stream,
        }))
    })
    .await
}
