//! Adds the groups of commands and the examples to clap's help.

use std::collections::BTreeSet;
use std::fmt::Write;

use clap::Command;
use clap::builder::StyledStr;

const GROUPS: &[(&str, &[&str])] = &[
    ("Put it behind the door", &["run", "exec", "mcp", "serve", "token"]),
    ("Say what it may do", &["init", "allow", "deny", "use", "check", "policy", "bundles", "home"]),
    ("Watch it", &["ps", "status", "console", "heartbeat"]),
    ("Answer it", &["approvals", "approve", "reject"]),
    ("Stop it", &["halt", "resume", "revoke", "restore", "stop", "kill"]),
    ("See what it did", &["report", "log", "diff", "undo", "apply", "verify", "evidence"]),
    ("Follow its models", &["usage", "budget", "transcript"]),
    ("Test this machine", &["doctor", "prove", "drift"]),
    ("Set up your shell", &["completions", "man"]),
];

const FIRST_STEPS: &[&str] = &[
    "doorward init                      # write a policy for this project",
    "doorward run -- claude             # start an agent under it",
    "doorward allow docs.example.com    # give it one more host, at once",
    "doorward report                    # see what it did",
];

/// Each line belongs to the command that it names.
const EXAMPLES: &str = include_str!("examples.txt");

/// Every command, with all of its help.
pub(crate) fn tree(root: Command) -> Command {
    let root = with_examples(root, "doorward").max_term_width(100);
    let (heading, literal) = (*root.get_styles().get_header(), *root.get_styles().get_literal());
    let groups =
        GROUPS.iter().map(|(purpose, names)| format!("  {purpose:<24}{literal}{}{literal:#}\n", names.join("  ")));
    root.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{heading}Commands:{heading:#}\n{}\n{}\n\n\
         `doorward help COMMAND` says more, and `doorward --version` which one this is.\n",
        String::from_iter(groups),
        listed(FIRST_STEPS, heading),
    ))
}

/// Every command and flag that a user is shown, each with the words that lead to it.
pub(crate) fn inventory(root: &Command) -> BTreeSet<String> {
    fn of(command: &Command, path: &str) -> BTreeSet<String> {
        let own = shown_flags(command).map(|flag| format!("{path} {flag}"));
        let below = command.get_subcommands().filter(|below| !below.is_hide_set());
        let below = below.flat_map(|below| of(below, &format!("{path} {}", below.get_name())));
        own.chain(below).chain([path.into()]).collect()
    }
    of(root, "doorward")
}

pub(super) fn shown_flags(command: &Command) -> impl Iterator<Item = String> {
    command
        .get_arguments()
        .filter(|flag| !flag.is_hide_set())
        .filter_map(|flag| Some(format!("--{}", flag.get_long()?)))
}

fn with_examples(command: Command, path: &str) -> Command {
    let mut text = StyledStr::new();
    // Writing to a string cannot fail.
    let _ = command.get_after_help().iter().try_for_each(|notes| write!(text, "{notes}\n\n"));
    text.push_str(&listed(&examples(&command, path), *command.get_styles().get_header()));
    command.after_help(text).mut_subcommands(|below| {
        let path = format!("{path} {}", below.get_name());
        with_examples(below, &path)
    })
}

fn listed(examples: &[&str], heading: anstyle::Style) -> String {
    format!("{heading}Examples:{heading:#}\n  {}", examples.join("\n  "))
}

/// Its own. One that only holds other commands shows their first few.
pub(super) fn examples(command: &Command, path: &str) -> Vec<&'static str> {
    if path == "doorward" {
        return FIRST_STEPS.into();
    }
    let after_path =
        |line: &'static str| line.strip_prefix(path).filter(|rest| rest.is_empty() || rest.starts_with(' '));
    let is_of_another =
        |rest: &str| rest.split_whitespace().next().and_then(|word| command.find_subcommand(word)).is_some();
    let (below, own): (Vec<_>, Vec<_>) = EXAMPLES
        .lines()
        .filter(|line| after_path(line).is_some())
        .partition(|line| after_path(line).is_some_and(is_of_another));
    if own.is_empty() { below.into_iter().take(4).collect() } else { own }
}
