//! Finds a known agent in a command line, also behind programs that only start another.
//!
//! An agent's bundle lends its login, so each wrapper's arguments are read as the wrapper reads them: in
//! `timeout 5 cat claude`, the program is `cat`.

use std::ffi::OsString;
use std::path::Path;

use crate::agent_bundle;

/// Its words, its options that take a value, and how many more arguments come before the command.
const WRAPPERS: &[(&str, &str, usize)] = &[
    ("env", "-u --unset -C --chdir -S --split-string -a --argv0", 0),
    ("timeout", "-s --signal -k --kill-after", 1),
    ("nice", "-n --adjustment", 0),
    ("ionice", "-c --class -n --classdata", 0),
    ("chrt", "", 1),
    ("taskset", "", 1),
    ("stdbuf", "-i -o -e", 0),
    ("time", "-f --format -o --output", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("caffeinate", "-t -w", 0),
    ("npx", NPM_OPTIONS, 0),
    ("npm exec", NPM_OPTIONS, 0),
    ("pnpx", NPM_OPTIONS, 0),
    ("pnpm dlx", NPM_OPTIONS, 0),
    ("pnpm exec", "", 0),
    ("yarn dlx", NPM_OPTIONS, 0),
    ("bunx", NPM_OPTIONS, 0),
    ("uvx", UV_OPTIONS, 0),
    ("uv tool run", UV_OPTIONS, 0),
    ("uv run", UV_OPTIONS, 0),
    ("pipx run", "--spec --python", 0),
];
const NPM_OPTIONS: &str = "-p --package -c --call -w --workspace --registry --cache";
const UV_OPTIONS: &str = "-p --python --from -w --with --index --index-url";

/// An agent, its package, and the words with which it resumes a session.
const AGENTS: &[(&str, &str, &str)] = &[
    ("aider", "aider-chat", "--restore-chat-history"),
    ("claude", "@anthropic-ai/claude-code", "--resume"),
    ("codex", "@openai/codex", "resume"),
    ("copilot", "@github/copilot", "--resume"),
    ("gemini", "@google/gemini-cli", "--resume"),
    ("opencode", "opencode-ai", "--continue"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AgentCommand {
    pub bundle: &'static str,
    /// Where its own arguments begin.
    pub arguments_at: usize,
    pub resumes_with: &'static str,
}

impl AgentCommand {
    pub fn find(command: &[OsString]) -> Option<Self> {
        let mut rest = command;
        while let Some(wrapped) = unwrap(rest) {
            rest = wrapped;
        }
        let (program, is_wrapped) = (rest.first()?, rest.len() < command.len());
        let is_package = |package: &str| {
            let version = program.to_str().and_then(|program| program.strip_prefix(package));
            is_wrapped && version.is_some_and(is_version)
        };
        let &(bundle, _, resumes_with) =
            AGENTS.iter().find(|(agent, package, _)| agent_bundle(program) == Some(agent) || is_package(package))?;
        Some(Self { bundle, arguments_at: command.len() - rest.len() + 1, resumes_with })
    }
}

/// What may follow a package's name. An alias or a URL there would mean another package.
fn is_version(text: &str) -> bool {
    let version = text.strip_prefix('@').or_else(|| text.strip_prefix("=="));
    text.is_empty() || version.is_some_and(|version| !version.contains([':', '/']))
}

/// The command that a wrapper starts. `None` if `command` begins with none.
fn unwrap(command: &[OsString]) -> Option<&[OsString]> {
    let program = Path::new(command.first()?).file_name()?;
    let (name, options, operands) = WRAPPERS.iter().find(|(name, ..)| {
        let mut given = std::iter::once(program).chain(command[1..].iter().map(OsString::as_os_str));
        name.split(' ').all(|word| given.next().is_some_and(|given| given == word))
    })?;
    let (mut rest, mut operands) = (&command[name.split(' ').count()..], *operands);
    loop {
        let skipped = match &*rest.first()?.to_string_lossy() {
            word if options.split(' ').any(|option| option == word) => 2,
            word if word.starts_with('-') || (*name == "env" && word.contains('=')) => 1,
            _ if operands == 0 => return Some(rest),
            _ => {
                operands -= 1;
                1
            }
        };
        rest = rest.get(skipped..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_is_found_only_where_it_is_the_program() {
        let find = |line: &str| AgentCommand::find(&Vec::from_iter(line.split(' ').map(OsString::from)));
        for (line, bundle, arguments_at) in [
            ("/opt/bin/claude -p", "claude", 1),
            ("timeout -k 5 --foreground 8h claude -p", "claude", 6),
            ("/usr/bin/env -u A B=1 nice -n 5 nohup codex", "codex", 9),
            ("npx -y @google/gemini-cli@latest", "gemini", 3),
            ("npm exec --package @openai/codex -- codex exec", "codex", 6),
            ("uvx --from aider-chat aider", "aider", 4),
        ] {
            assert_eq!(find(line).map(|it| (it.bundle, it.arguments_at)), Some((bundle, arguments_at)), "{line}");
        }
        for line in [
            "cat claude",
            "timeout 5 cat claude",
            "timeout claude",
            "env -u claude true",
            "npm install @openai/codex",
            "npx @openai/codex-helper",
            "npx @openai/codex@npm:other",
            "nice -n",
        ] {
            assert_eq!(find(line), None, "{line}");
        }
    }
}
