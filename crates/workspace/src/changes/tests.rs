//! For random trees and random damage, `undo` gives back the first tree and `apply` the second.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use config::{Places, RunScope};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng, TestRunner};

use super::prune::remove;
use super::tracking::{Request, Tracking};
use crate::{RunChanges, Selection, Style};

#[derive(Clone, Debug)]
enum Edit {
    Write(Vec<u8>),
    Folder,
    /// To a folder outside, or to a name beside it.
    Link(bool),
    Remove,
    Mode(u32),
    MoveTo(PathBuf),
}

fn path() -> impl Strategy<Value = PathBuf> {
    let names: &[&[u8]] = &[b"a", b"b", b"c d", b"\xff\n", b"a.b"];
    prop::collection::vec(prop::sample::select(names), 1..4)
        .prop_map(|names| names.into_iter().map(OsStr::from_bytes).collect())
}

fn edits() -> impl Strategy<Value = Vec<(PathBuf, Edit)>> {
    let content = prop::collection::vec(prop::sample::select(&b"xy\n\n\n\r\0"[..]), 0..30);
    let text = prop::collection::vec(prop::sample::select(&b"xyz\n\n"[..]), 0..80);
    let edit = prop_oneof![
        2 => content.prop_map(Edit::Write),
        4 => text.prop_map(Edit::Write),
        1 => Just(Edit::Folder),
        1 => any::<bool>().prop_map(Edit::Link),
        2 => Just(Edit::Remove),
        1 => prop::sample::select(&[0o700, 0o755, 0o750][..]).prop_map(Edit::Mode),
        1 => path().prop_map(Edit::MoveTo),
    ];
    prop::collection::vec((path(), edit), 0..20)
}

/// An edit that would go through a link or a file is passed over.
fn make(project: &Path, outside: &Path, edits: &[(PathBuf, Edit)]) {
    let prepare = |name: &Path| {
        let path = project.join(name);
        let is_blocked = path.ancestors().skip(1).any(|it| it.symlink_metadata().is_ok_and(|it| !it.is_dir()));
        (!is_blocked).then(|| fs::create_dir_all(path.parent().unwrap()).unwrap()).map(|()| path)
    };
    for (name, edit) in edits {
        let Some(path) = prepare(name) else { continue };
        if !matches!(edit, Edit::Mode(_) | Edit::MoveTo(_)) {
            remove(&path).unwrap();
        }
        match edit {
            Edit::Write(content) => fs::write(path, content).unwrap(),
            Edit::Folder => fs::create_dir(path).unwrap(),
            Edit::Link(leads_out) => symlink(if *leads_out { outside } else { Path::new("b") }, path).unwrap(),
            Edit::Mode(mode) if path.exists() && !path.is_symlink() => {
                fs::set_permissions(path, PermissionsExt::from_mode(*mode)).unwrap()
            }
            Edit::MoveTo(target) => drop(prepare(target).map(|target| fs::rename(path, target))),
            Edit::Remove | Edit::Mode(_) => {}
        }
    }
}

/// Each path, with its kind and mode, and its content.
fn state(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let found = path.symlink_metadata().unwrap();
        let content =
            fs::read_link(&path).map(|it| it.into_os_string().into_encoded_bytes()).or_else(|_| fs::read(&path));
        all.extend(found.is_dir().then(|| state(&path)).into_iter().flatten());
        all.insert(path, (found.permissions().mode(), content.unwrap_or_default()));
    }
    all
}

#[test]
fn undo_gives_back_the_first_tree_and_apply_the_second() {
    let config = ProptestConfig { cases: 60, failure_persistence: None, ..ProptestConfig::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let outcome = runner.run(&(edits(), edits()), |(tree, damage)| {
        // In memory, since `undo` waits for the whole disk to be written.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let [project, outside, own] =
            ["project", "outside", "state"].map(|name| folder.path().canonicalize().unwrap().join(name));
        [&project, &outside, &own].iter().for_each(|folder| fs::create_dir(folder).unwrap());
        let places = Places {
            home: None,
            settings: own.clone(),
            state: own,
            working: project.clone(),
            project: project.clone(),
        };
        make(&project, &outside, &tree);
        let first = state(&project);
        let request = Request {
            run: "run",
            run_scope: &RunScope::of_project(&places),
            roots: std::slice::from_ref(&project),
            named: Vec::new(),
            takes_snapshot: true,
            copies: false,
            has_mounts: false,
            has_nested_sandboxes: false,
            is_fixed: &|_| false,
            progress: &|| (),
        };
        let tracking = Tracking::begin(request, &mut Vec::new()).unwrap();
        make(&project, &outside, &damage);
        let second = state(&project);
        tracking.finish().unwrap();

        let mut changes = RunChanges::find(&places, None).unwrap();
        for _ in 0..2 {
            prop_assert_eq!(changes.undo(&Selection::default()).unwrap().left, Vec::<String>::new());
            prop_assert_eq!(&state(&project), &first);
            prop_assert_eq!(changes.apply(&Selection::default(), false).unwrap().left, Vec::<String>::new());
            prop_assert_eq!(&state(&project), &second);
        }
        prop_assert!(state(&outside).is_empty());

        // git agrees with the patch about each file that is one on both sides.
        let (mut diff, mut patch) = (changes.diff(&[]).unwrap(), Vec::new());
        diff.files.retain(|file| {
            file.change == crate::ChangeKind::Modified && project.join(&file.path).symlink_metadata().unwrap().is_file()
        });
        diff.files.retain(|file| first[&project.join(&file.path)].0 & 0o170_000 == 0o100_000);
        changes.print(&diff, Style { is_stat: false, is_for_a_person: false, has_colour: false }, &mut patch).unwrap();
        fs::write(outside.join("patch"), &patch).unwrap();
        let mut git = std::process::Command::new("git");
        let done = git
            .args(["apply", "--reverse", "--allow-empty", "../outside/patch"])
            .current_dir(&project)
            .output()
            .unwrap();
        prop_assert!(done.status.success(), "{done:?}\n{}", String::from_utf8_lossy(&patch));
        for path in diff.files.iter().map(|file| project.join(&file.path)) {
            prop_assert_eq!(&fs::read(&path).unwrap(), &first[&path].1);
        }
        Ok(())
    });
    outcome.unwrap();
}
