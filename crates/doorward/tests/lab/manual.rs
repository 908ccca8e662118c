//! The manual's examples, and its links.

mod page;
mod readme;
pub(crate) mod scene;

use std::path::Path;

use page::Page;
pub(crate) use scene::{MCP_CALL, Scene, question};

use crate::help::Help;
use crate::lab;
use crate::prove::words::checkout;

#[test]
fn every_link_and_every_path_leads_somewhere_and_the_readme_lists_every_page() {
    let (pages, mut dead) = (Page::all(), Vec::new());
    let find = |file: &Path| pages.iter().find(|page| page.file == file);
    for page in &pages {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let file = if file.is_empty() { page.file.clone() } else { page.file.with_file_name(file) };
            let has_anchor = |file: &Path| find(file).is_some_and(|to| to.anchors.iter().any(|it| it == anchor));
            if !file.canonicalize().is_ok_and(|file| anchor.is_empty() || has_anchor(&file)) {
                dead.push(format!("{}: {link}", page.file.display()));
            }
        }
        let named =
            page.spans.iter().filter_map(|span| span.split(' ').next()).filter(|path| !path.contains(['*', '{']));
        let own =
            named.filter(|path| ["crates/", "scripts/", "packaging/", ".ci/"].iter().any(|top| path.starts_with(top)));
        dead.extend(
            own.filter(|path| !checkout().join(path).exists()).map(|path| format!("{}: {path}", page.file.display())),
        );
    }
    let readme = find(&checkout().join("README.md")).unwrap();
    let manual = pages.iter().filter_map(|page| page.file.strip_prefix(checkout()).ok()?.to_str());
    let unlisted = manual.filter(|file| file.starts_with("docs/") && !readme.links.iter().any(|link| link == file));
    dead.extend(unlisted.map(|file| format!("README.md does not list {file}")));
    assert_eq!(dead, [""; 0]);
}

#[test]
fn every_policy_loads_and_every_expectation_and_journey_holds() {
    lab(|lab, user| {
        let (Scene { user, .. }, mut tried) = (Scene::new(lab, user), [0; 3]);
        for page in Page::all() {
            for block in page.blocks_in(&["toml"]) {
                let kind = ["[expect]", "[[step]]", ""].iter().position(|sign| block.contains(sign)).unwrap();
                let file = user.write(if kind == 1 { "journeys/example.toml" } else { "example.toml" }, block);
                // Expectations and journeys are about the first policy of their page.
                user.write("doorward.toml", if kind < 2 { page.blocks_in(&["toml"]).next().unwrap() } else { "" });
                let done = user.doorward(&format!(
                    "{} {}",
                    ["policy test", "mcp journey", "policy validate"][kind],
                    file.display()
                ));
                assert_eq!(done.status, 0, "{}:\n{block}\n{done:#?}", page.file.display());
                tried[kind] += 1;
            }
        }
        assert!(!tried.contains(&0), "{tried:?}");
    });
}

/// The words of each call to doorward in a line for a shell, up to any command that it is given.
fn calls(line: &str) -> Vec<Vec<String>> {
    let words = shlex::split(line).unwrap_or_default();
    let commands = words.split(|word| ["|", "&&", "||", "&", ">", "--", "$", "hint:"].contains(&word.as_str()));
    let calls = commands.filter_map(|words| {
        let is_called = |at: &usize| words[*at] == "doorward" && (*at == 0 || words[at - 1].contains('='));
        Some(words[(0..words.len()).find(is_called)? + 1..].to_vec())
    });
    calls.collect()
}

#[test]
fn every_command_line_parses() {
    assert_eq!(calls("A=1 doorward log 'a b' | doorward run -- x # doorward"), [vec!["log", "a b"], vec!["run"]]);
    let (helps, mut wrong) = (Help::all(), Vec::new());
    lab(|_, user| {
        let key = user.ok("evidence key");
        for page in Page::all() {
            let lines = page.blocks_in(&["sh", "bash", "yaml", ""]).flat_map(str::lines);
            for words in lines.flat_map(calls) {
                let filled = words.iter().map(|word| if word == "HEX" || word.starts_with('$') { &key } else { word });
                // The words before it are parsed, and nothing is done.
                let done = user.doorward(&format!("{} --help", shlex::try_join(filled.map(String::as_str)).unwrap()));
                wrong
                    .extend((done.status != 0).then(|| format!("{}: {words:?}: {}", page.file.display(), done.errors)));
            }
            // Within a sentence it may lack its values, so only the names are looked at.
            for span in page.spans.iter().filter(|span| span.starts_with("doorward ")) {
                let help =
                    helps.iter().rfind(|help| format!("{span} ").starts_with(&format!("{} ", help.path))).unwrap();
                let rest = Vec::from_iter(span[help.path.len()..].split_whitespace().take_while(|word| *word != "--"));
                let is_known = |flag: &&str| help.flags().any(|known| known.split(' ').next() == Some(flag));
                let holds = match help.needs_a_command() {
                    true => rest.first().is_none_or(|word| ["help", "--help", "--version"].contains(word)),
                    false => rest.iter().filter(|word| word.starts_with('-')).all(is_known),
                };
                wrong.extend((!holds).then(|| format!("{}: {span}", page.file.display())));
            }
        }
        assert_eq!(wrong, [""; 0]);
    });
}

/// A block that is marked `bash` is a whole program, or needs more than the lab has.
#[test]
fn every_command_line_in_a_block_marked_sh_works() {
    lab(|lab, user| {
        let (scene, pages) = (Scene::new(lab, user), Page::all());
        let lines = pages.iter().flat_map(|page| page.blocks_in(&["sh"])).flat_map(str::lines);
        let own = lines.filter(|line| !calls(line).is_empty() || line.starts_with("journalctl"));
        let runnable = own.filter(|line| !line.contains("sudo ") && !line.contains("postgresql://"));
        let printed = Vec::from_iter(runnable.map(|line| scene.works(line)));
        assert!(printed.len() > 30, "only {} lines were found", printed.len());
        assert!(scene.user.read("written-by-the-agent").is_some());
    });
}
