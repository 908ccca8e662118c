//! A report for a terminal, and as Markdown.

use super::Report;
use super::outline::{Phrase, Section};
use crate::inert;
use crate::units::count;

const MAX_ROWS_IN_MARKDOWN: usize = 25;
/// The run's text is never cut to less than this.
const MIN_TEXT: usize = 12;

impl Phrase {
    /// `quote` is given the run's text, and `plain` doorward's own.
    pub(crate) fn render(&self, plain: impl Fn(&str) -> String, quote: impl Fn(&str) -> String) -> String {
        self.0.iter().map(|(text, is_the_runs)| if *is_the_runs { quote(text) } else { plain(text) }).collect()
    }

    /// The longest pieces of the run's text give way first.
    fn within(&self, width: usize) -> String {
        let cut_to = |most: usize| {
            self.render(str::to_owned, |text| match inert(text) {
                text if text.chars().count() > most => text.chars().take(most - 1).chain(['…']).collect(),
                text => text,
            })
        };
        let mut tries = (MIN_TEXT..=width.max(MIN_TEXT)).rev().map(cut_to);
        tries.find(|line| line.chars().count() <= width).unwrap_or_else(|| cut_to(MIN_TEXT))
    }

    fn markdown(&self) -> String {
        self.render(str::to_owned, code)
    }
}

/// Within a code span nothing is markup.
fn code(text: &str) -> String {
    let text = inert(text);
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    format!("{fence} {text} {fence}")
}

impl Section {
    /// What follows the first `shown` rows.
    pub fn rest(&self, shown: usize) -> Option<String> {
        let rest = self.total.saturating_sub(shown.min(self.rows.len()));
        (rest > 0).then(|| format!("and {} more", count(rest as u64)))
    }
}

impl Report {
    /// For a screen of that size. The sections share its lines.
    pub fn text(&self, columns: usize, lines: usize) -> String {
        let outline = self.outline();
        let mut page = Vec::from_iter([&outline.title].into_iter().chain(&outline.lead).map(|it| it.within(columns)));
        page.extend((!outline.sections.is_empty()).then(String::new));
        let (mut shown, mut room) =
            (vec![0; outline.sections.len()], lines.saturating_sub(page.len() + outline.sections.len()));
        for round in 0..lines {
            for (section, shown) in outline.sections.iter().zip(&mut shown) {
                let more =
                    (1 + usize::from(section.needs_a_person() && round > 0)).min(section.rows.len() - *shown).min(room);
                (*shown, room) = (*shown + more, room - more);
            }
        }
        let width = outline.sections.iter().map(|it| it.title.chars().count()).max().unwrap_or(0);
        for (section, shown) in outline.sections.iter().zip(shown) {
            let width = width.min(columns.saturating_sub(section.more.len() + 2));
            page.push(format!("{:<width$}  {}", section.title, inert(&section.more)));
            for (row, number) in section.rows.iter().zip(1..=shown) {
                let rest = section
                    .rest(shown)
                    .filter(|_| number == shown)
                    .map(|rest| format!(" ({rest})"))
                    .unwrap_or_default();
                page.push(format!("  {}{rest}", row.within(columns.saturating_sub(2 + rest.len()))));
            }
        }
        page.join("\n")
    }

    /// For a pull request or a job's page, with `notes` at its end.
    pub fn markdown(&self, notes: &[String]) -> String {
        let outline = self.outline();
        let mut page = format!("### {}\n\n", outline.title.markdown());
        page.extend(outline.lead.iter().map(|phrase| phrase.markdown() + "\n\n"));
        for section in &outline.sections {
            page.push_str(&format!("**{}** ({})\n\n", section.title, code(&section.more)));
            let rows = section.rows.iter().take(MAX_ROWS_IN_MARKDOWN).map(Phrase::markdown);
            page.extend(rows.chain(section.rest(MAX_ROWS_IN_MARKDOWN)).map(|row| format!("- {row}\n")));
            page.push('\n');
        }
        page.extend(notes.iter().map(|note| code(note) + "\n\n"));
        page
    }
}
