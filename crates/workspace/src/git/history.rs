//! Says whether a repository's history holds a version of a file. A run can rewrite objects, so each is checked against
//! its id, from commits that were noted before the run began.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::io::{BufRead, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};

use super::command::{EmptyRepository, Running, TIMEOUT};
use super::refs::is_id;

/// So many of the nearest commits are searched.
const MAX_COMMITS: usize = 20_000;
const MAX_OBJECT: u64 = 16 << 20;

/// A file as a commit has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub mode: String,
    pub id: String,
}

pub(crate) fn id_of(kind: &str, content: &[u8], uses_sha256: bool) -> String {
    let object = [format!("{kind} {}\0", content.len()).as_bytes(), content].concat();
    if uses_sha256 { hex::encode(crate::objects::hash_of(&object)) } else { hex::encode(Sha1::digest(&object)) }
}

pub(crate) struct History<'a> {
    pub repository: EmptyRepository<'a>,
    tips: Vec<String>,
    reader: Option<Running>,
    deadline: Instant,
    unread: VecDeque<String>,
    seen: HashSet<String>,
    /// The top tree of each commit that has been read.
    roots: Vec<String>,
    trees: HashMap<String, Option<Rc<Vec<u8>>>>,
}

impl<'a> History<'a> {
    /// The history that `tips` lead to. The first are searched first.
    pub(crate) fn new(repository: EmptyRepository<'a>, tips: Vec<String>) -> Self {
        let (unread, seen, deadline) =
            (tips.iter().cloned().collect(), tips.iter().cloned().collect(), Instant::now() + TIMEOUT);
        Self { repository, tips, reader: None, deadline, unread, seen, roots: Vec::new(), trees: HashMap::new() }
    }

    fn object(&mut self, id: &str) -> Option<Vec<u8>> {
        if self.reader.is_none() && Instant::now() < self.deadline {
            self.reader = self.repository.start(&["cat-file", "--batch"]);
        }
        let (Running { input, output, .. }, mut header) = (self.reader.as_mut().filter(|_| is_id(id))?, String::new());
        input.write_all(format!("{id}\n").as_bytes()).and_then(|()| output.read_line(&mut header)).ok()?;
        let [_, kind, size] = Vec::from_iter(header.split_whitespace())[..] else { return None };
        let (size, mut content) = (size.parse::<u64>().ok()?, Vec::new());
        if size > MAX_OBJECT {
            self.reader = None;
            return None;
        }
        output.take(size + 1).read_to_end(&mut content).ok()?;
        content.pop();
        (id_of(kind, &content, self.repository.uses_sha256) == id).then_some(content)
    }

    /// The ids in the head of a commit or a tag, each with its field.
    fn links_of(&mut self, id: &str) -> Vec<(String, String)> {
        let text = String::from_utf8_lossy(&self.object(id).unwrap_or_default()).into_owned();
        let fields = text.lines().map_while(|line| line.split_once(' ').filter(|(_, id)| is_id(id)));
        fields.map(|(field, id)| (field.into(), id.into())).collect()
    }

    fn read_next_commit(&mut self) -> Option<()> {
        let id = self.unread.pop_front().filter(|_| self.roots.len() < MAX_COMMITS)?;
        for (field, id) in self.links_of(&id) {
            match &*field {
                "tree" => self.roots.push(id),
                _ if self.seen.insert(id.clone()) => self.unread.push_back(id),
                _ => {}
            }
        }
        Some(())
    }

    fn entry(&mut self, tree: &str, name: &OsStr) -> Option<Blob> {
        if !self.trees.contains_key(tree) {
            let object = self.object(tree).map(Rc::new);
            self.trees.insert(tree.into(), object);
        }
        let (object, length) = (self.trees.get(tree)?.clone()?, tree.len() / 2);
        let mut rest = &object[..];
        loop {
            let (head, after) = rest.split_at(rest.iter().position(|byte| *byte == 0)?);
            let (mode, own) = head.split_at(head.iter().position(|byte| *byte == b' ')?);
            if own[1..] == *name.as_bytes() {
                return Some(Blob {
                    mode: String::from_utf8_lossy(mode).into(),
                    id: hex::encode(after.get(1..=length)?),
                });
            }
            rest = after.get(length + 1..)?;
        }
    }

    fn below(&mut self, root: String, path: &Path) -> Option<Blob> {
        path.iter().try_fold(Blob { mode: String::new(), id: root }, |tree, name| self.entry(&tree.id, name))
    }

    /// `None` if the commit cannot be read.
    pub(crate) fn in_commit(&mut self, commit: &str, path: &Path) -> Option<Option<Blob>> {
        let (_, root) = self.links_of(commit).into_iter().find(|(field, _)| field == "tree")?;
        Some(self.below(root, path))
    }

    pub(crate) fn holds(&mut self, path: &Path, blob: &Blob) -> bool {
        if self.object(&blob.id).is_none() {
            return false;
        }
        let mut searched = 0;
        while Instant::now() < self.deadline {
            match self.roots.get(searched).cloned() {
                Some(root) if self.below(root.clone(), path).as_ref() == Some(blob) => return true,
                Some(_) => searched += 1,
                None if self.read_next_commit().is_none() => break,
                None => {}
            }
        }
        false
    }

    fn beyond_the_tips(&self, commits: &[String]) -> String {
        commits.iter().map(|id| format!("{id}\n")).chain(self.tips.iter().map(|id| format!("^{id}\n"))).collect()
    }

    /// Whether `commit` builds on one of this history that does not have `path`.
    pub(crate) fn builds_on_one_without(&mut self, commit: &str, path: &Path) -> bool {
        let input = self.beyond_the_tips(&[commit.into()]);
        let Some(listed) = self.repository.output(&["rev-list", "--ignore-missing", "--boundary", "--stdin"], &input)
        else {
            return false;
        };
        let listed = String::from_utf8_lossy(&listed).into_owned();
        let mut bases =
            listed.lines().filter_map(|line| line.strip_prefix('-')).chain(listed.is_empty().then_some(commit));
        bases.any(|base| self.in_commit(base, path) == Some(None))
    }

    /// What the commits that `commits` add to this history do to the files that `is_wanted` picks.
    pub(crate) fn changes_in(
        &self,
        commits: &[String],
        is_wanted: impl Fn(&Path) -> bool,
    ) -> Option<Vec<(PathBuf, Option<Blob>)>> {
        let words = [
            "log",
            "--ignore-missing",
            "--stdin",
            "--format=",
            "--raw",
            "-z",
            "-c",
            "--root",
            "--no-abbrev",
            "--no-renames",
        ];
        let printed = self.repository.output(&words, &self.beyond_the_tips(commits))?;
        let (mut fields, mut changes) =
            (printed.split(|byte| *byte == 0).filter(|it| !it.trim_ascii().is_empty()), Vec::new());
        while let (Some(head), Some(path)) = (fields.next(), fields.next()) {
            // A colon for each parent, then the modes and the ids, of which the last are the commit's own.
            let head = str::from_utf8(head).ok()?.trim();
            let (parents, words) = (head.matches(':').count(), Vec::from_iter(head.split(' ')));
            let (mode, id, path) =
                (*words.get(parents)?, *words.get(2 * parents + 1)?, Path::new(OsStr::from_bytes(path)));
            changes.extend(
                is_wanted(path)
                    .then(|| (path.into(), (mode != "000000").then(|| Blob { mode: mode.into(), id: id.into() }))),
            );
        }
        Some(changes)
    }
}
