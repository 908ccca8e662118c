//! What the console's routes share, and what one request has beside that.

use std::path::Path;
use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use config::Places;
use record::report::Outline;
use record::{ConversationError, Exchange};

use crate::derived::Derived;
use crate::display;
use crate::measurements::Measurements;
use crate::response::ErrorPage;
use crate::source::{Rights, Source};
use crate::tally::Tallies;
use crate::verification::Verifications;

pub(crate) type ReportOrWhyNot = std::io::Result<Outline>;
pub(crate) type Conversation = Result<Vec<Exchange>, ConversationError>;

/// It keeps only what saves work. The runs and the files are the truth.
pub(crate) struct Console {
    pub places: Places,
    pub tallies: Tallies,
    pub verifications: Verifications,
    pub reports: Derived<ReportOrWhyNot>,
    pub conversations: Derived<Conversation>,
    pub measurements: Measurements,
}

/// One request of somebody who is logged in.
pub(crate) struct Visit {
    pub console: Arc<Console>,
    pub source: Arc<dyn Source>,
    pub rights: Rights,
}

impl FromRequestParts<Arc<Console>> for Visit {
    type Rejection = ErrorPage;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self, ErrorPage> {
        let source = parts
            .extensions
            .get::<Arc<dyn Source>>()
            .ok_or_else(|| ErrorPage::internal("no login stands before this page"))?;
        Ok(Self { console: console.clone(), source: source.clone(), rights: source.rights() })
    }
}

impl Visit {
    pub(crate) fn may_edit_files(&self) -> Result<(), ErrorPage> {
        let hint = "Push the run's policy, or edit the daemon's settings on its machine.";
        self.rights
            .edits_files
            .then_some(())
            .ok_or_else(|| ErrorPage::new(StatusCode::FORBIDDEN, "A daemon's console changes no file", hint))
    }

    pub(crate) fn may_see_settings(&self) -> Result<(), ErrorPage> {
        let hint = "They are about every run, so that takes a token without labels.";
        self.rights
            .sees_settings
            .then_some(())
            .ok_or_else(|| ErrorPage::new(StatusCode::FORBIDDEN, "This token cannot see the daemon's settings", hint))
    }

    /// From the home, since the console shows many projects.
    pub(crate) fn shown(&self, path: &Path) -> String {
        let below = self.console.places.home.as_ref().and_then(|home| path.strip_prefix(home).ok());
        display::short(&below.map_or_else(|| path.display().to_string(), |rest| format!("~/{}", rest.display())))
    }
}
