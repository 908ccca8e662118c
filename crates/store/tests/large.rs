//! A record that is too long for one block of the verifier, or one page of a search.

#![expect(clippy::unwrap_used, reason = "in a test, a panic is the report")]

use std::path::Path;

use record::{Event, Key, Run, RunStart, RunState, Runs, State, Verifier, Writer};
use store::index::{Filter, Index, Progress};

const LINES: u64 = 21_000;

fn begin(state: &Path) -> (Runs, Run, Writer) {
    let (runs, start) = (Runs::new(state), RunStart::new("none", RunState::Unenforced, Vec::new()));
    let (run, mut writer) = runs.begin(Key::find_or_make(state).unwrap().into(), false, &start).unwrap();
    // One line is longer than a whole block.
    writer.append(None, &Event::Notice { text: "long ".repeat(300_000) }).unwrap();
    while writer.lines() < LINES {
        writer.append(None, &Event::Notice { text: format!("line {}.", writer.lines() + 1) }).unwrap();
    }
    (runs, run, writer)
}

#[test]
fn a_change_is_found_at_its_line_wherever_it_is() {
    let state = tempfile::tempdir().unwrap();
    let (runs, run, writer) = begin(state.path());
    runs.seal(writer, &Event::RunEnd(Default::default())).unwrap();
    let (text, verifier) = (std::fs::read_to_string(run.record()).unwrap(), Verifier::default());
    let whole = verifier.run(&runs, &run).unwrap();
    assert_eq!((whole.state(), whole.lines), (State::Intact, LINES + 2));
    for line in [4, 8192, LINES] {
        std::fs::write(run.record(), text.replace(&format!("line {line}."), "another line")).unwrap();
        assert_eq!(verifier.stored(&run).unwrap().broken.unwrap().line, Some(line));
    }
    let spaces = std::io::Read::take(std::io::repeat(b' '), 65 << 20);
    let endless = verifier.records(std::io::BufReader::new(spaces)).unwrap().remove(0);
    assert_eq!(endless.broken.unwrap().why, "it is longer than 64 MiB");
}

#[test]
fn a_search_gives_each_line_once_and_then_only_the_new_ones() {
    let state = tempfile::tempdir().unwrap();
    let (runs, run, mut writer) = begin(state.path());
    let (mut index, mut progress) =
        (Index::embedded(&Index::file(state.path()), |_| false).unwrap(), Progress::default());
    let mut found = Vec::new();
    for read in [LINES, 1] {
        assert_eq!((index.update(&runs, false).unwrap(), index.update(&runs, false).unwrap()), (read, 0));
        let keep = |line: &[u8]| {
            found.push(line.to_vec());
            Ok(())
        };
        index.search(&Filter::default(), &mut progress, keep).unwrap();
        let mut stored = Vec::from_iter(std::fs::read_to_string(run.record()).unwrap().lines().map(Vec::from));
        [&mut stored, &mut found].into_iter().for_each(|lines| lines.sort());
        assert!(stored == found, "{} lines, and {} found", stored.len(), found.len());
        writer.checkpoint().unwrap();
    }
}
