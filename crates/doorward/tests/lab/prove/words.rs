//! The docs say what was measured, in the manifest's words and no stronger ones.

use std::path::{Path, PathBuf};

use ::record::protection::{Area, Build, Claim, Manifest};

const ABSOLUTES: &[&str] = &[
    "unbypassable",
    "cannot be bypassed",
    "impossible to",
    "tamper proof",
    "tamperproof",
    "every action",
    "all actions",
    "unbreakable",
    "unhackable",
    "inescapable",
    "bulletproof",
    "foolproof",
    "airtight",
    "100% secure",
    "completely secure",
    "fully secure",
];

pub(crate) fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Every file below `folder` with this ending, and its text. What builds and git keep is left out.
pub(crate) fn files(folder: &Path, ending: &str) -> Vec<(PathBuf, String)> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let each = entries.filter(|path| !path.ends_with("target") && !path.ends_with(".git") && !path.is_symlink());
    each.flat_map(|path| match path.extension() {
        _ if path.is_dir() => files(&path, ending),
        Some(its) if its == ending => vec![(path.clone(), std::fs::read_to_string(path).unwrap())],
        _ => Vec::new(),
    })
    .collect()
}

/// All but where and when it was measured. A row that needs a newer kernel than this one is taken as planned.
pub(super) fn the_manual_says(mut manifest: Manifest) {
    for row in &mut manifest.rows {
        if row.lacking.take_if(|why| why.starts_with("it needs Landlock ABI")).is_some() {
            (row.claim, row.build) = (row.planned, Build::Live);
        }
    }
    let manual = std::fs::read_to_string(checkout().join("docs/protection.md")).unwrap();
    let lines =
        |page: &str| Vec::from_iter(page.lines().filter(|line| !line.starts_with("Measured with ")).map(str::to_owned));
    let (written, measured) = (lines(&manual), lines(&manifest.markdown()));
    let difference = written.iter().zip(&measured).find(|(written, measured)| written != measured);
    assert!(written == measured, "docs/protection.md is stale; `scripts/drift --renew` fixes it\n{difference:#?}");
}

fn absolutes_in(text: &str) -> Vec<&'static str> {
    let plain = text.to_lowercase().replace('-', " ").replace(['*', '_'], "");
    let words = Vec::from_iter(plain.split_whitespace()).join(" ");
    ABSOLUTES.iter().copied().filter(|absolute| words.contains(absolute)).collect()
}

#[test]
fn the_docs_use_no_absolute() {
    assert_eq!(absolutes_in("A Tamper-proof log of **every**\naction."), ["tamper proof", "every action"]);
    let pages = files(checkout(), "md");
    assert!(
        ["README.md", "SECURITY.md", "protection.md"]
            .iter()
            .all(|name| pages.iter().any(|(path, _)| path.ends_with(name)))
    );
    for (path, text) in pages {
        assert_eq!(absolutes_in(&text), [""; 0], "{}", path.display());
    }
}

#[test]
fn the_vocabulary_is_spelled_out_in_one_file() {
    assert_eq!((Claim::ALL.len(), Build::ALL.len()), (11, 3));
    let sources = ["rs", "html", "js"].map(|ending| files(&checkout().join("crates"), ending)).concat();
    let product = || sources.iter().filter(|(path, _)| !path.to_string_lossy().contains("/tests/"));
    for word in
        Build::ALL.iter().map(|build| build.word()).chain([Claim::Denied.word(), Claim::ApprovalRequired.word()])
    {
        let holders = Vec::from_iter(product().filter(|(_, text)| text.contains(word)).map(|(path, _)| path));
        assert_eq!(holders, [&checkout().join("crates/record/src/protection/vocabulary.rs")], "{word}");
    }
}

#[test]
fn the_rows_that_the_threat_model_names_are_in_the_manual() {
    let [model, manual] =
        ["SECURITY.md", "docs/protection.md"].map(|name| std::fs::read_to_string(checkout().join(name)).unwrap());
    let is_row = |name: &&str| name.split_once('.').is_some_and(|(area, _)| area.parse::<Area>().is_ok());
    let rows = Vec::from_iter(model.split('`').skip(1).step_by(2).filter(is_row));
    assert!(!rows.is_empty());
    assert_eq!(Vec::from_iter(rows.into_iter().filter(|row| !manual.contains(&format!("| `{row}` |")))), [""; 0]);
}
