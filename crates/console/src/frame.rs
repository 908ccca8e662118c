//! What every page has around it: the questions that wait, and the halts.

use askama::Template;
use config::Halts;
use control::remote::Pending;
use record::inert;

use crate::display;
use crate::response::{Answer, ErrorPage, blocking, html};
use crate::source::Rights;
use crate::state::Visit;

pub(crate) struct Frame {
    pub section: &'static str,
    pub rights: Rights,
    pub waiting: usize,
    pub questions: Vec<Question>,
    /// The stored halts, in words. They bind runs that start later too.
    pub halts: Option<String>,
    pub all_halted: bool,
}

#[derive(Template)]
#[template(path = "approvals.html")]
struct Approvals {
    frame: Frame,
}

pub(crate) async fn approvals(visit: Visit) -> Answer {
    blocking(move || Ok(html(&Approvals { frame: visit.frame("approvals")? }))).await
}

impl Visit {
    pub(crate) fn frame(&self, section: &'static str) -> Result<Frame, ErrorPage> {
        let (waiting, questions) = self.questions()?;
        let stored = self.source.halts();
        let all_halted = stored.as_ref().is_ok_and(|halts| halts.all);
        let halts = match stored {
            Err(error) => Some(display::short(&error.what)),
            Ok(halts) if halts.all => Some("Every run is halted, and so is each one that starts.".into()),
            Ok(halts) => {
                // A halt by id shows on its run, and binds no other.
                let names = halts.runs.into_iter().filter(|name| !record::is_id(name));
                let all = Vec::from_iter(names.chain(halts.labels.iter().map(Halts::as_flags)));
                (!all.is_empty()).then(|| display::short(&format!("Halted by name or label: {}", all.join(", "))))
            }
        };
        Ok(Frame { section, rights: self.rights.clone(), waiting, questions, halts, all_halted })
    }

    /// How many wait, and the first of them. The oldest lead, so that a new one moves no button.
    fn questions(&self) -> Result<(usize, Vec<Question>), ErrorPage> {
        let pending = self.source.questions()?;
        let question = |(name, pending): (String, Pending)| {
            let [asked, expires] = [&pending.asked, &pending.expires].map(|time| display::second_of(time).unwrap_or(0));

            let arguments = pending.about.arguments.as_ref().map(|arguments| format!("{arguments:#}"));
            let content = [
                ("Query", pending.about.query.clone()),
                ("Start of the body", pending.about.body.clone()),
                ("Arguments", arguments),
            ];
            Question {
                asker: display::short(&name),
                can_answer: self.rights.answers,
                what: inert(&pending.what),
                why: inert(&pending.why),
                address: pending.about.target.address.map(|address| address.to_string()),
                child: pending.child.as_deref().map(inert),
                credential: pending.about.target.credential.as_deref().map(inert),
                content: content.into_iter().filter_map(|(name, text)| Some((name, display::lines(&text?)))).collect(),
                waiting: pending.waiting,
                always: pending.always.map(|always| inert(&always)),
                seconds_left: expires.saturating_sub(display::now()),
                seconds_given: expires.saturating_sub(asked).max(1),
                id: pending.id,
                run: pending.run,
            }
        };
        Ok((pending.len(), pending.into_iter().take(MAX_SHOWN).map(question).collect()))
    }
}

const MAX_SHOWN: usize = 50;

/// Nothing of what is asked is cut short, since a person approves all of it.
pub(crate) struct Question {
    pub id: String,
    pub run: String,
    pub asker: String,
    pub can_answer: bool,
    pub what: String,
    pub why: String,
    pub address: Option<String>,
    pub child: Option<String>,
    pub credential: Option<String>,
    /// What would be sent, each part with its name.
    pub content: Vec<(&'static str, String)>,
    pub waiting: usize,
    /// What an answer of "always" would write.
    pub always: Option<String>,
    pub seconds_left: u64,
    pub seconds_given: u64,
}
