//! An `exec` line, and how other lines name the program behind them.

use serde::{Deserialize, Serialize};

use crate::text::shortened;

const SHELLS: [&str; 7] = ["sh", "bash", "dash", "zsh", "ksh", "ash", "fish"];

/// A line with a `count` stands for that many programs, and has neither their arguments nor their ids.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exec {
    pub program: String,
    /// The first is the name by which it was called.
    pub arguments: Vec<String>,
    /// There were more than these.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    pub folder: String,
    pub pid: i32,
    /// The nearest ancestor that started a program.
    pub parent: i32,
    /// The line of the command that it is a part of. A command has none.
    pub under: Option<u64>,
}

/// The program at the run's end of a connection. Empty if that is not known.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Caller {
    pub program: Option<String>,
    /// The command that led to it, as [`Exec::command`] gives it.
    pub command: Option<String>,
    /// That command's line.
    pub under: Option<u64>,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Exec {
    /// The `program` of a count for which there were too many kinds.
    pub const OTHERS: &str = "(others)";

    /// Whether it stands for programs that were only counted.
    pub fn is_count(&self) -> bool {
        self.pid == 0
    }

    pub fn is_command(&self) -> bool {
        self.under.is_none() && !self.is_count()
    }
    pub fn name(&self) -> &str {
        file_name(&self.program)
    }

    /// What a shell was given with `-c`.
    pub fn script(&self) -> Option<&str> {
        let (mut words, mut has_c) =
            (self.arguments.iter().skip(1).take_while(|_| SHELLS.contains(&self.name())), false);
        loop {
            let word = words.next()?;
            let Some(letters) = word.strip_prefix(['-', '+']) else { return has_c.then_some(word) };
            let is_long = letters.starts_with('-');
            has_c |= !is_long && letters.contains('c');
            if (!is_long && letters.ends_with(['o', 'O'])) || ["-rcfile", "-init-file"].contains(&letters) {
                words.next();
            }
        }
    }

    /// Claude Code and Codex prepare their shells with scripts that no model asked for.
    pub fn is_agents_set_up(&self) -> bool {
        const STARTS: [&str; 4] = [
            "{ 'eval' 'case \":${LD_LIBRARY_PATH",
            "\\builtin echo '--- claude-code-snapshot",
            "__codex_snapshot_",
            "__CODEX_SNAPSHOT_",
        ];
        let is_a_trial = |script: &str| {
            script.starts_with("set -e; . \"")
                && script.contains("/shell_snapshots/")
                && script.matches(';').count() == 1
        };
        let is_it = |script: &str| STARTS.iter().any(|start| script.starts_with(start)) || is_a_trial(script);
        self.script().map(str::trim).is_some_and(|script| is_it(script) && without_wrapping(script) == script)
    }

    /// The start of it, as a person would have typed it.
    pub fn command(&self) -> String {
        shortened(&match self.script() {
            Some(script) => without_wrapping(script),
            None => typed([self.name()].into_iter().chain(self.arguments.iter().skip(1).map(String::as_str))),
        })
    }
}

/// The words as one line, in which quotes show where each ends.
pub(crate) fn typed<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let needs_quotes = |word: &str| word.is_empty() || word.contains(|c: char| c.is_whitespace() || "'\"".contains(c));
    let quoted = |word| shlex::try_quote(word).ok().filter(|_| needs_quotes(word)).unwrap_or(word.into());
    Vec::from_iter(words.into_iter().map(quoted)).join(" ")
}

/// Agents put their own set-up round what a model asks for. The `exec` line has all of it.
fn without_wrapping(script: &str) -> String {
    let of_claude = || {
        let (_, rest) = script.split_once("&& eval ").filter(|_| script.contains("&& pwd -P >| "))?;
        shlex::Shlex::new(rest).next()
    };
    let of_gemini = || {
        let (_, rest) = script.strip_prefix("shopt -u promptvars")?.split_once("; ")?;
        let inner = rest.rsplit_once("__code=$?").and_then(|(group, _)| group.split_once(['{', '('])).map(|it| it.1);
        let inner = inner.map_or(rest, |inner| inner.rsplit_once(['}', ')']).map_or(inner, |it| it.0)).trim();
        Some(inner.trim_start_matches(r#"trap 'jobs -p > "$_bgpids_file"' EXIT"#).trim().trim_end_matches(';').into())
    };
    of_claude().or_else(of_gemini).unwrap_or_else(|| script.trim().into())
}

impl Caller {
    pub fn name(&self) -> Option<&str> {
        self.program.as_deref().map(file_name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agents_set_up_is_known_however_it_is_indented() {
        let is_set_up = |script: &str| {
            let arguments = ["zsh", "-c", "-l", script].map(Into::into).into();
            Exec { program: "/bin/zsh".into(), arguments, ..Exec::default() }.is_agents_set_up()
        };
        assert!(is_set_up("\n  \\builtin echo '--- claude-code-snapshot-started ---'\n  SNAPSHOT_FILE=a\n"));
        assert!(!is_set_up("\n  \\builtin echo started"));
    }

    #[test]
    fn a_command_reads_as_it_was_typed() {
        let command = |words: &[&str]| {
            let arguments = words.iter().map(|word| (*word).into()).collect();
            Exec { program: format!("/bin/{}", words[0]), arguments, ..Exec::default() }.command()
        };
        assert_eq!(command(&["git", "commit", "-m", "a b", "-c"]), "git commit -m 'a b' -c");
        assert_eq!(command(&["bash", "-lc", "make && make test"]), "make && make test");
        assert_eq!(command(&["bash", "build.sh", "-c", "prod"]), "bash build.sh -c prod");
        assert_eq!(command(&["bash", "-c", "-o", "pipefail", "ls"]), "ls");
        let wrapped = "source /tmp/snapshot && eval 'echo '\"'\"'a'\"'\"'' < /dev/null && pwd -P >| /tmp/cwd";
        assert_eq!(command(&["bash", "-c", "-l", wrapped]), "echo 'a'");
        assert_eq!(command(&["sh", "-c", "rm x && eval true"]), "rm x && eval true");
    }
}
