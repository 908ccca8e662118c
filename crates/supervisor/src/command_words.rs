//! What a command's words, and the scripts that they name, speak of. The kernel refuses a write or a namespace
//! without telling doorward, so this is all that a hint about one can go by.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;

use config::files::read_text;

const MAX_SCRIPTS: usize = 4;
const MAX_SCRIPT: u64 = 64 << 10;

/// A program, and the file that says what it runs.
const TASK_FILES: &[(&str, &str)] =
    &[("npm", "package.json"), ("pnpm", "package.json"), ("yarn", "package.json"), ("make", "Makefile")];

pub(crate) struct Mentions {
    /// The command line, then the scripts.
    pub text: String,
}

pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c.is_whitespace() || "=\"';<>|&()`,".contains(c)).filter(|word| !word.is_empty())
}

impl Mentions {
    pub(crate) fn of(command: &[OsString], working: &Path) -> Self {
        let line = Vec::from_iter(command.iter().map(|word| word.to_string_lossy())).join(" ");
        let file_of =
            |word: &str| working.join(TASK_FILES.iter().find(|task| task.0 == word).map_or(word, |task| task.1));
        let files = words(&line).take(64).map(file_of);
        let small = files.filter(|file| file.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_SCRIPT));
        let scripts = small.take(MAX_SCRIPTS).filter_map(|file| read_text(&file)).filter(|text| !text.contains('\0'));
        let scripts = String::from_iter(scripts.map(|script| format!("\n{script}")));
        Self { text: line + &scripts }
    }

    /// Each word without its folders, as a program would be named.
    pub(crate) fn names(&self) -> HashSet<&str> {
        words(&self.text).filter_map(|word| word.rsplit('/').next()).collect()
    }

    pub(crate) fn has_variable(&self, name: &str) -> bool {
        self.text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == name)
    }
}
