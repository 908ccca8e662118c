//! Reads a policy file for a command, and shows how two differ.

use std::path::Path;

use config::{Places, Untrusted, difference_among_layers, load_file};
use policy::{Difference, Document, Verdict};

use crate::output::{inert, say};

/// Loads one file, and says its warnings.
pub(crate) fn read(file: &Path) -> anyhow::Result<Document> {
    let loaded = load_file(file)?;
    if !loaded.warnings.is_empty() {
        say(&loaded.warnings);
    }
    Ok(loaded.document)
}

/// `paint` may colour the first word of each line.
pub(crate) fn difference_lines(difference: &Difference, paint: impl Fn(Verdict, &str) -> String) -> Vec<String> {
    let sides = [(Verdict::Deny, "wider   ", &difference.wider), (Verdict::Allow, "narrower", &difference.narrower)];
    let changes =
        sides.into_iter().flat_map(|(colour, word, changes)| changes.iter().map(move |change| (colour, word, change)));
    let lines = changes.map(|(colour, word, change)| {
        format!("{}  {}: {} ({})", paint(colour, word), change.section, inert(&change.example), inert(&change.detail))
    });
    Some(Vec::from_iter(lines))
        .filter(|lines| !lines.is_empty())
        .unwrap_or_else(|| vec!["no difference in meaning".into()])
}

/// What accepting a file would change. The first time, or if the two do not compare, all of it.
pub(crate) fn describe_untrusted(untrusted: &Untrusted, places: &Places) -> String {
    match untrusted.accepted.as_ref().map(|accepted| difference_among_layers(accepted, &untrusted.document, places)) {
        Some(Ok(difference)) => difference_lines(&difference, |_, word| word.to_owned()).join("\n"),
        _ => untrusted.document.to_toml().trim_end().to_owned(),
    }
}
