//! Prints changes as a patch that `git apply` takes. What it must not or cannot apply is in lines that begin with `#`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use similar::{ChangeTag, TextDiff};

use super::diff::{ChangedFile, Diff};
use crate::git::history::id_of;
use crate::objects::Objects;
use crate::tree::Version;

/// A larger file is not compared by line.
const MAX_TEXT: usize = 8 << 20;
/// After it, the rest of a file is shown as replaced.
const COMPARE_FOR: Duration = Duration::from_millis(500);
const BASE85: &[u8; 85] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

const BOLD: &str = "1";
const RED: &str = "31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const CYAN: &str = "36";

pub(super) struct Printer<'a> {
    pub out: &'a mut dyn Write,
    pub objects: &'a Objects,
    /// For a terminal: with control characters written out, and no binary data.
    pub is_for_a_person: bool,
    pub has_colour: bool,
    pub uses_sha256: bool,
    /// What each line begins with.
    pub margin: &'static str,
}

/// As git writes a path.
fn quoted(prefix: &str, path: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", *byte as char),
        b' '..=b'~' => (*byte as char).into(),
        _ => format!("\\{byte:03o}"),
    };
    let text = String::from_iter(path.as_os_str().as_encoded_bytes().iter().map(escape));
    if text.contains('\\') { format!("\"{prefix}{text}\"") } else { format!("{prefix}{text}") }
}

/// Whether a terminal would do anything with it but show it.
fn has_control_characters(content: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content).replace("\r\n", "\n");
    text.chars().any(|c| record::is_active(c) && !matches!(c, '\n' | '\t'))
}

fn compare<'t>(old: &'t [u8], new: &'t [u8]) -> (Vec<&'t [u8]>, Vec<&'t [u8]>, Vec<similar::DiffOp>) {
    // Only a line feed ends a line for git.
    let [old, new] = [old, new].map(|text| Vec::from_iter(text.split_inclusive(|byte| *byte == b'\n')));
    let steps = TextDiff::configure().timeout(COMPARE_FOR).diff_slices(&old, &new).ops().to_vec();
    (old, new, steps)
}

impl Printer<'_> {
    fn line(&mut self, colour: &str, text: impl AsRef<[u8]>) -> io::Result<()> {
        let (text, margin) = (text.as_ref(), self.margin);
        if !self.is_for_a_person {
            return self.out.write_all(&[margin.as_bytes(), text, b"\n"].concat());
        }
        let text = String::from_utf8_lossy(text.strip_suffix(b"\r").unwrap_or(text));
        let text = Vec::from_iter(text.split('\t').map(record::inert)).join("\t");
        match self.has_colour && !colour.is_empty() {
            true => writeln!(self.out, "{margin}\x1b[{colour}m{text}\x1b[m"),
            false => writeln!(self.out, "{margin}{text}"),
        }
    }

    fn remark(&mut self, text: String) -> io::Result<()> {
        self.line(YELLOW, format!("# {}", record::inert(&text)))
    }

    fn remarks(&mut self, diff: &Diff) -> io::Result<()> {
        for changed in &diff.refs {
            let [old, new] = [&changed.old, &changed.new].map(|id| id.as_deref().unwrap_or("nothing"));
            self.remark(format!("{} was {old:.40}, and is {new:.40}", changed.name))?;
        }
        diff.folders
            .iter()
            .try_for_each(|(path, remark)| self.remark(format!("the folder {} {remark}", quoted("", path))))
    }

    pub(super) fn patch(&mut self, diff: &Diff) -> io::Result<()> {
        self.remarks(diff)?;
        for file in &diff.files {
            if file.held {
                self.remark(format!(
                    "held: the project gets {} only by `doorward apply --held`",
                    quoted("", &file.path)
                ))?;
            }
            // A patch that is piped to git must not bring a held change in, and git takes none of its own files.
            let is_applied = !file.held && !file.path.iter().any(|name| name == ".git" || name == "..");
            self.margin = if is_applied || self.is_for_a_person { "" } else { "# " };
            self.file(file)?;
            self.margin = "";
        }
        Ok(())
    }

    pub(super) fn file(&mut self, file: &ChangedFile) -> io::Result<()> {
        let ([before, after], name) = (file.versions.each_ref().map(Option::as_ref), quoted("", &file.path));
        let what = |version: &Version| match version {
            Version::File { .. } | Version::Link(_) => None,
            Version::Folder { is_ignored: true, .. } => Some("an ignored folder, which the snapshot leaves out"),
            Version::Folder { .. } => Some("a git folder"),
            Version::NotKept { .. } => Some("too large or too deep for the snapshot, or unreadable"),
            Version::Special => Some("a pipe, a socket or a device"),
        };
        if let Some(what) = after.and_then(what).or(before.and_then(what)) {
            return self.remark(format!("{name} was {}: {what}", format!("{:?}", file.change).to_lowercase()));
        }
        match (before, after) {
            (Some(Version::File { .. }), Some(Version::Link(_)))
            | (Some(Version::Link(_)), Some(Version::File { .. })) => {
                self.change(&file.path, before, None).and_then(|()| self.change(&file.path, None, after))
            }
            (
                Some(one @ Version::File { hash: old, mode: was, .. }),
                Some(other @ Version::File { hash: new, mode, .. }),
            ) if old == new && one.git_mode() == other.git_mode() => {
                self.remark(format!("{name} has mode {mode:o}, and had {was:o}"))
            }
            _ => self.change(&file.path, before, after),
        }
    }

    fn contents(&self, versions: [Option<&Version>; 2]) -> io::Result<[Vec<u8>; 2]> {
        let [old, new] = versions.map(|version| version.map_or(Ok(None), |it| it.content(self.objects)));
        Ok([old?.unwrap_or_default(), new?.unwrap_or_default()])
    }

    fn change(&mut self, path: &Path, before: Option<&Version>, after: Option<&Version>) -> io::Result<()> {
        let ([old, new], names) = (self.contents([before, after])?, ["a/", "b/"].map(|side| quoted(side, path)));
        self.line(BOLD, format!("diff --git {} {}", names[0], names[1]))?;
        match (before.map(Version::git_mode), after.map(Version::git_mode)) {
            (None, Some(mode)) => self.line(BOLD, format!("new file mode {mode}"))?,
            (Some(mode), None) => self.line(BOLD, format!("deleted file mode {mode}"))?,
            (Some(was), Some(mode)) if was != mode => {
                self.line(BOLD, format!("old mode {was}"))
                    .and_then(|()| self.line(BOLD, format!("new mode {mode}")))?;
            }
            _ => {}
        }
        if old == new && before.is_some() && after.is_some() {
            return Ok(());
        }
        // As binary data, a control character is exact for git and does nothing to a terminal further on.
        let is_binary = |content: &Vec<u8>| {
            content.len() > MAX_TEXT
                || content.contains(&0)
                || (!self.is_for_a_person && has_control_characters(content))
        };
        let is_binary = is_binary(&old) || is_binary(&new);
        if !self.is_for_a_person {
            let id = |version: Option<&Version>, content: &[u8]| match version {
                Some(_) => id_of("blob", content, self.uses_sha256),
                None => "0".repeat(if self.uses_sha256 { 64 } else { 40 }),
            };
            let mode = before
                .zip(after)
                .filter(|(one, other)| one.git_mode() == other.git_mode())
                .map(|(it, _)| format!(" {}", it.git_mode()));
            self.line(BOLD, format!("index {}..{}{}", id(before, &old), id(after, &new), mode.unwrap_or_default()))?;
        }
        match is_binary {
            true if self.is_for_a_person => {
                self.line("", format!("Binary files differ: {} and {} bytes", old.len(), new.len()))
            }
            true => {
                self.line("", "GIT binary patch").and_then(|()| self.literal(&new)).and_then(|()| self.literal(&old))
            }
            false if old == new => Ok(()),
            false => {
                let end = if path.as_os_str().as_encoded_bytes().contains(&b' ') { "\t" } else { "" };
                let side = |version: Option<&Version>, name: &str| {
                    version.map_or("/dev/null".into(), |_| format!("{name}{end}"))
                };
                self.line(BOLD, format!("--- {}", side(before, &names[0])))?;
                self.line(BOLD, format!("+++ {}", side(after, &names[1])))?;
                self.hunks(&old, &new)
            }
        }
    }

    fn hunks(&mut self, old: &[u8], new: &[u8]) -> io::Result<()> {
        let (old, new, steps) = compare(old, new);
        let (mut old_place, mut new_place) = (0, 0);
        for hunk in similar::group_diff_ops(steps, 3) {
            // Only where both sides agree does a step say for sure where it is in each.
            if let Some(similar::DiffOp::Equal { old_index, new_index, .. }) = hunk.first() {
                (old_place, new_place) = (*old_index, *new_index);
            }
            let lengths = hunk
                .iter()
                .fold((0, 0), |(old, new), step| (old + step.old_range().len(), new + step.new_range().len()));
            let range = |start: usize, length: usize| format!("{},{length}", start + usize::from(length > 0));
            self.line(CYAN, format!("@@ -{} +{} @@", range(old_place, lengths.0), range(new_place, lengths.1)))?;
            for change in hunk.iter().flat_map(|step| step.iter_changes(&old, &new)) {
                let (colour, sign) = match change.tag() {
                    ChangeTag::Equal => ("", b" "),
                    ChangeTag::Delete => (RED, b"-"),
                    ChangeTag::Insert => (GREEN, b"+"),
                };
                let line: &[u8] = change.value();
                self.line(colour, [sign, line.strip_suffix(b"\n").unwrap_or(line)].concat())?;
                if !line.ends_with(b"\n") {
                    self.line("", "\\ No newline at end of file")?;
                }
            }
        }
        Ok(())
    }

    /// Deflated, and in base 85 with each line's length before it.
    fn literal(&mut self, content: &[u8]) -> io::Result<()> {
        self.line("", format!("literal {}", content.len()))?;
        let mut deflater = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        deflater.write_all(content)?;
        for piece in deflater.finish()?.chunks(52) {
            let mut line =
                vec![if piece.len() <= 26 { b'A' + piece.len() as u8 - 1 } else { b'a' + piece.len() as u8 - 27 }];
            for group in piece.chunks(4) {
                let number =
                    (0..4).fold(0u32, |number, place| number << 8 | u32::from(group.get(place).copied().unwrap_or(0)));
                line.extend((0..5).rev().map(|power| BASE85[(number / 85u32.pow(power) % 85) as usize]));
            }
            self.line("", line)?;
        }
        self.line("", "")
    }

    /// A line for each file, with how many lines it has gained and lost.
    pub(super) fn stat(&mut self, diff: &Diff) -> io::Result<()> {
        self.remarks(diff)?;
        let mut sums = (0, 0);
        for file in &diff.files {
            let [old, new] = self.contents(file.versions.each_ref().map(Option::as_ref))?;
            let lines = if [&old, &new].iter().any(|it| it.len() > MAX_TEXT || it.contains(&0)) {
                "binary".into()
            } else {
                let steps = compare(&old, &new).2.into_iter().filter(|step| step.tag() != similar::DiffTag::Equal);
                let (added, removed) = steps.fold((0, 0), |(added, removed), it| {
                    (added + it.new_range().len(), removed + it.old_range().len())
                });
                sums = (sums.0 + added, sums.1 + removed);
                format!("+{added} -{removed}")
            };
            let (kind, held) = (format!("{:?}", file.change).to_lowercase(), if file.held { "  (held)" } else { "" });
            self.line(
                if file.held { YELLOW } else { "" },
                format!("{kind:<8}  {lines:>13}  {}{held}", quoted("", &file.path)),
            )?;
        }
        let files = if diff.files.len() == 1 { "file" } else { "files" };
        self.line(BOLD, format!("{} {files} changed, +{} -{}", diff.files.len(), sums.0, sums.1))
    }
}
