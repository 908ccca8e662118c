//! What a run said to models, and what they answered.

use std::sync::Arc;

use askama::Template;
use axum::extract::{Path, Query};
use record::Run;
use record::transcript::Message;

use crate::card::Card;
use crate::changes::Paging;
use crate::display::{self, Moment};
use crate::frame::Frame;
use crate::response::{Answer, blocking, html};
use crate::state::{Conversation, Visit};

const CALLS_ON_A_PAGE: usize = 20;
const MAX_MESSAGE: usize = 20_000;

#[derive(Template)]
#[template(path = "transcript.html")]
struct TranscriptPage {
    frame: Frame,
    card: Card,
    tab: &'static str,
    /// `None` while it is being read.
    conversation: Option<Arc<Conversation>>,
    page: usize,
}

fn text_of(message: &Message) -> String {
    display::lines(&display::cut(&message.readable(), MAX_MESSAGE))
}

/// A transcript stays on the node that wrote it.
fn read(chains: &[Run]) -> Conversation {
    let each = chains
        .iter()
        .filter(|chain| chain.transcript().exists())
        .map(Run::conversation)
        .collect::<Result<Vec<_>, _>>()?;
    Ok(each.into_iter().flatten().flatten().collect())
}

pub(crate) async fn page(visit: Visit, Path(wanted): Path<String>, Query(Paging { page }): Query<Paging>) -> Answer {
    blocking(move || {
        let (frame, card) = visit.heading(&wanted, false)?;
        let conversation = visit.console.conversations.get(&card.view.listed, read);
        Ok(html(&TranscriptPage { frame, card, tab: "/transcript", conversation, page: page.into() }))
    })
    .await
}
