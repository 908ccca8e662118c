//! A manifest for a person at a terminal.

use std::collections::BTreeMap;

use record::protection::{Manifest, Row};

use crate::output::{inert, painted};

/// With `in_full`, every row has its evidence. Otherwise only those that fail do.
pub(super) fn of(manifest: &Manifest, in_full: bool) -> String {
    let mut lines = Vec::new();
    for (area, rows) in manifest.areas() {
        lines.push(format!("{area}: {}", area.meaning()));
        let width = rows.iter().map(|row| row.id.len()).max().unwrap_or(0);
        for row in rows {
            lines.push(format!("  {} {:width$}  {}", claim(row), row.id, row.capability));
            let details = details(row).into_iter().filter(|_| in_full || row.has_failed());
            lines.extend(details.map(|(name, text)| format!("      {name:<8} {}", inert(&text))));
        }
        lines.push(String::new());
    }
    let counts = manifest.claims().filter(|(_, count)| *count > 0).map(|(claim, count)| format!("{count} {claim}"));
    lines.extend([manifest.origin(), format!("rows: {}", Vec::from_iter(counts).join(", "))]);
    lines.extend(failures(manifest).iter().map(|failure| inert(failure)));
    let tried = manifest.count(|row| row.rung.is_some());
    lines.push(format!("{} of {tried} trials showed what was planned", tried - manifest.failed().count()));
    lines.join("\n")
}

fn claim(row: &Row) -> String {
    let word = format!("{:<23}", format!("{}{}", if row.has_failed() { "FAILED: " } else { "" }, row.claim));
    row.tone().map(|tone| painted(tone, &word)).unwrap_or(word)
}

fn details(row: &Row) -> [(&'static str, String); 7] {
    let Row { planned, trial, control, bounds, default, fails, build, platform, .. } = row.clone();
    [
        ("planned", planned.to_string()),
        ("trial", trial),
        ("control", control),
        ("bounds", bounds),
        ("default", default),
        ("fails", fails),
        ("build", format!("{build}; {platform}")),
    ]
}

/// What failed, and what could not be tried.
pub(super) fn failures(manifest: &Manifest) -> Vec<String> {
    let mut lacking = BTreeMap::new();
    for why in manifest.rows.iter().filter_map(|row| row.lacking.as_ref()) {
        *lacking.entry(why).or_insert(0) += 1;
    }
    let failed = manifest.failed().map(Row::shortfall);
    lacking.into_iter().map(|(why, count)| format!("{count} of the trials cannot run: {why}")).chain(failed).collect()
}
