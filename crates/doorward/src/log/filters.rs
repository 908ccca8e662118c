//! The flags by which `log` picks lines.

use std::time::SystemTime;

use policy::{Host, Name, Reason, UserError};
use record::units::parse_time;
use store::index::Filter;

use crate::flags::parse_label;
use crate::output::say;

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (a repeated one means any of its values, but every label)")]
pub(super) struct Filters {
    /// A name, an address, or *.NAME for all below it
    #[arg(long, value_parser = parse_host)]
    host: Vec<String>,
    /// What was decided
    #[arg(long, value_parser = ["allow", "deny", "ask"], value_delimiter = ',')]
    verdict: Vec<String>,
    /// A refusal's reason, such as not-listed
    #[arg(long, value_parser = parse_reason, value_delimiter = ',')]
    reason: Vec<String>,
    /// A kind of line, such as request
    #[arg(long, value_delimiter = ',')]
    kind: Vec<String>,
    /// A label of the run
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// From this long ago (2h), this day (2026-01-31) or this time (2026-01-31T08:00:00Z), in UTC
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<SystemTime>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<SystemTime>,
}

impl Filters {
    /// Says what can match nothing. A kind that is not known is looked for all the same: a later version may write it.
    pub(super) fn filter(&self) -> Filter {
        let kinds = record::Event::kinds();
        for kind in self.kind.iter().filter(|kind| !kinds.contains(kind)) {
            say(UserError::unknown("kind", kind, &Vec::from_iter(kinds.iter().map(String::as_str))));
        }
        if self.since.zip(self.until).is_some_and(|(since, until)| since >= until) {
            say("--since is not before --until, so no line fits\n    hint: swap them");
        }
        Filter {
            runs: Vec::new(),
            hosts: self.host.clone(),
            verdicts: self.verdict.clone(),
            reasons: self.reason.clone(),
            kinds: self.kind.clone(),
            labels: self.label.clone(),
            since: self.since,
            until: self.until,
        }
    }
}

fn parse_host(text: &str) -> Result<String, UserError> {
    match text.trim().strip_prefix("*.") {
        Some(parent) => Ok(format!("*.{}", Name::parse(parent)?.as_str())),
        None => Ok(Host::parse(text)?.to_string()),
    }
}

fn parse_reason(text: &str) -> Result<String, UserError> {
    let words = Vec::from_iter(Reason::ALL.iter().map(|reason| reason.word()));
    if words.contains(&text) { Ok(text.into()) } else { Err(UserError::unknown("reason", text, &words)) }
}
