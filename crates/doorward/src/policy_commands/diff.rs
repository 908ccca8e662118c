//! `policy diff`, and the same difference where a file asks for trust.

use std::path::Path;
use std::process::ExitCode;

use config::{Places, Untrusted, difference, difference_among_layers};
use policy::{Difference, Verdict};

use super::read;
use crate::output::{inert, painted, print};

/// `paint` may colour the first word of each line.
fn lines(difference: &Difference, paint: impl Fn(Verdict, &str) -> String) -> Vec<String> {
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

pub(super) fn diff(old: &Path, new: &Path, json: bool) -> anyhow::Result<ExitCode> {
    let difference = difference(&read(old)?, &read(new)?, &Places::find()?)?;
    print(if json {
        serde_json::json!(difference).to_string()
    } else {
        lines(&difference, |colour, word| painted(colour, word)).join("\n")
    })?;
    Ok(u8::from(!difference.wider.is_empty()).into())
}

/// What accepting a file would change. The first time, or if the two do not compare, all of it.
pub(crate) fn describe_untrusted(untrusted: &Untrusted, places: &Places) -> String {
    match untrusted.accepted.as_ref().map(|accepted| difference_among_layers(accepted, &untrusted.document, places)) {
        Some(Ok(difference)) => lines(&difference, |_, word| word.to_owned()).join("\n"),
        _ => untrusted.document.to_toml().trim_end().to_owned(),
    }
}
