//! The manifest of protections. `doorward prove` keeps nothing, so the console measures for itself: when the
//! page is first opened, and again on request.

use askama::Template;
use axum::response::IntoResponse;
use record::protection::{Area, Claim, Invariant, InvariantStatus, Manifest, Row};

use crate::display;
use crate::frame::Frame;
use crate::measurements::Latest;
use crate::response::{Answer, ErrorPage, blocking, html};
use crate::state::Visit;

#[derive(Template)]
#[template(path = "protection.html")]
struct ProtectionPage {
    frame: Frame,
    latest: Latest,
}

/// The one that a run on this machine gets.
fn rung_of(manifest: &Manifest) -> Option<&str> {
    manifest.rungs.iter().find(|rung| rung.why.is_none()).map(|rung| rung.name.as_str())
}

const EXAMPLES: usize = 3;

/// By area, the trials that saw something stopped on this machine's rung. Those that need no setting come first.
fn stops(manifest: &Manifest) -> Vec<(Area, Vec<&Row>)> {
    let mut areas = manifest.areas();
    for (_, rows) in &mut areas {
        rows.retain(|row| row.tone() == Some(policy::Verdict::Allow) && row.rung.as_deref() == rung_of(manifest));
        rows.sort_by_key(|row| row.default != "on");
    }
    areas.retain(|(_, rows)| !rows.is_empty());
    areas
}

fn heading_of(area: &Area) -> String {
    let (first, rest) = area.meaning().split_at(1);
    first.to_uppercase() + rest
}

/// What a run on this machine is not kept from. A trial that failed comes first, then what its rung lacks.
fn gaps(manifest: &Manifest) -> Vec<&Row> {
    // Such a row is tried with a part of the kernel switched off.
    let is_as_here = |row: &Row| {
        row.rung.as_deref() == rung_of(manifest) && !row.id.contains(".old-") && row.area != Area::DegradedMode
    };
    let is_gap = |row: &&Row| match row.claim {
        Claim::Degraded => is_as_here(row),
        Claim::Unsupported => row.area != Area::Platform,
        _ => false,
    };
    let mut gaps = Vec::from_iter(manifest.rows.iter().filter(|row| row.has_failed() || is_gap(row)));
    gaps.sort_by_key(|row| (!row.has_failed(), row.claim));
    gaps
}

pub(crate) async fn page(visit: Visit) -> Answer {
    blocking(move || {
        visit.may_see_settings()?;
        let latest = visit.console.measurements.start(|latest| latest.manifest.is_none() && latest.failure.is_none());
        Ok(html(&ProtectionPage { latest: latest.map_err(ErrorPage::internal)?, frame: visit.frame("protection")? }))
    })
    .await
}

pub(crate) async fn measure_again(visit: Visit) -> Answer {
    visit.may_see_settings()?;
    let forbidden = || {
        ErrorPage::new(
            axum::http::StatusCode::FORBIDDEN,
            "This token cannot measure again",
            "That takes the role operator.",
        )
    };
    visit.rights.operates.then_some(()).ok_or_else(forbidden)?;
    visit.console.measurements.start(|_| true).map_err(ErrorPage::internal)?;
    Ok("Measuring again.".into_response())
}
