//! Errors and warnings about one file, rendered with the lines at fault.

use std::fmt;
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::UserError;

/// More than this many are counted, not shown.
const MAX_SHOWN: usize = 50;

pub(super) type Located = (Range<usize>, UserError);

#[derive(Debug, Default)]
pub struct Problems {
    rendered: Vec<String>,
    by_line: Vec<(usize, UserError)>,
    count: usize,
}

impl Problems {
    pub(super) fn errors(file: &str, text: &str, found: Vec<Located>) -> Self {
        Self::render(&Level::ERROR, file, text, found)
    }

    pub(super) fn without_text(file: &str, error: &UserError) -> Self {
        Self { rendered: vec![format!("{file}: {error}")], by_line: vec![(0, error.clone())], count: 1 }
    }

    pub(super) fn warnings(file: &str, text: &str, found: Vec<Located>) -> Self {
        Self::render(&Level::WARNING, file, text, found)
    }

    fn render(level: &Level<'static>, file: &str, text: &str, mut found: Vec<Located>) -> Self {
        found.sort_by_key(|(span, _)| span.start);
        let render = |(span, error): &Located| {
            let span = text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end.max(span.start));
            let snippet = Snippet::source(text).path(file).annotation(AnnotationKind::Primary.span(span));
            let report = level
                .clone()
                .primary_title(&error.what)
                .element(snippet)
                .element(Level::HELP.with_name("hint").message(&error.hint));
            Renderer::plain().render(&[report])
        };
        let line = |(span, error): &Located| {
            (1 + text[..text.floor_char_boundary(span.start)].matches('\n').count(), error.clone())
        };
        let first = found.iter().take(MAX_SHOWN);
        Self { rendered: first.clone().map(render).collect(), by_line: first.map(line).collect(), count: found.len() }
    }

    /// Those that are shown, each with its line from 1, or 0 if it has none.
    pub fn by_line(&self) -> &[(usize, UserError)] {
        &self.by_line
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rendered.join("\n"))?;
        match self.count - self.rendered.len() {
            0 => Ok(()),
            more => write!(f, "\n... and {more} more"),
        }
    }
}

impl std::error::Error for Problems {}
