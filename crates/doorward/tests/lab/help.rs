//! The help of every command, and its examples at work.

use std::collections::BTreeSet;
use std::process::Command;

use crate::lab;
use crate::manual::Scene;

/// What `--help` prints on a terminal of 80 columns.
pub(crate) struct Help {
    /// Such as `doorward policy diff`.
    pub path: String,
    pub text: String,
}

impl Help {
    /// Each command that a user can find by reading, before those below it.
    pub(crate) fn all() -> Vec<Self> {
        Self::from("doorward".into())
    }

    fn from(path: String) -> Vec<Self> {
        let mut doorward = Command::new(env!("CARGO_BIN_EXE_doorward"));
        let done =
            doorward.args(path.split(' ').skip(1)).arg("--help").env_clear().env("COLUMNS", "80").output().unwrap();
        assert!(done.status.success() && done.stderr.is_empty(), "{path}: {done:?}");
        let help = Self { path, text: String::from_utf8(done.stdout).unwrap() };
        let names = help.section("Commands:").flat_map(|line| match help.path.as_str() {
            "doorward" => Vec::from_iter(line.trim().split_once("  ").unwrap().1.split_whitespace()),
            _ => Vec::from_iter(line[2..].split(' ').next().filter(|name| !["", "help"].contains(name))),
        });
        let below = Vec::from_iter(names.flat_map(|name| Self::from(format!("{} {name}", help.path))));
        [help].into_iter().chain(below).collect()
    }

    pub(crate) fn section(&self, heading: &str) -> impl Iterator<Item = &str> {
        self.text.lines().skip_while(move |line| *line != heading).skip(1).take_while(|line| !line.is_empty())
    }

    /// Each spelling of each, such as `-q` and `--name <NAME>`.
    pub(crate) fn flags(&self) -> impl Iterator<Item = &str> {
        let declared = self.text.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
        declared.flat_map(|line| line.trim().split("  ").next().unwrap().split(", "))
    }

    /// Not those that it shows of the commands below it.
    fn own_examples(&self) -> impl Iterator<Item = &str> {
        let only_holds_others = self.path != "doorward" && self.needs_a_command();
        self.section("Examples:").map(str::trim).filter(move |_| !only_holds_others)
    }

    pub(crate) fn needs_a_command(&self) -> bool {
        self.text.contains(&format!("Usage: {} <COMMAND>", self.path))
    }
}

#[test]
fn the_first_help_fits_a_screen_and_every_other_has_an_example_and_explains_each_argument() {
    let all = Help::all();
    assert!(all[0].text.lines().count() < 24, "{}", all[0].text);
    for help in &all {
        let (path, text) = (&help.path, &help.text);
        assert!(text.lines().all(|line| line.chars().count() <= 80), "a line is too long:\n{text}");
        let examples = Vec::from_iter(help.section("Examples:"));
        assert!(!examples.is_empty() && examples.iter().all(|line| line.trim().starts_with(path)), "{path}:\n{text}");
        let lines = Vec::from_iter(text.lines());
        for pair in
            lines.windows(2).filter(|pair| ["  <", "  [", "  -", "      --"].iter().any(|it| pair[0].starts_with(it)))
        {
            assert!(
                pair[0].trim().contains("  ") || pair[1].starts_with("          "),
                "{path} does not explain {}",
                pair[0]
            );
        }
    }
}

/// The man pages come from the parser itself, so this finds a command that is in no group.
#[test]
fn the_help_names_every_command_that_has_a_man_page() {
    lab(|_, user| {
        user.ok("man pages");
        let pages = BTreeSet::from_iter(user.outside("ls pages").lines().map(str::to_owned));
        assert_eq!(pages, BTreeSet::from_iter(Help::all().iter().map(|help| help.path.replace(' ', "-") + ".1")));
    });
}

#[test]
fn every_example_works_and_none_panics_when_its_output_is_closed_or_full() {
    lab(|lab, user| {
        let scene = Scene::new(lab, user);
        for help in Help::all() {
            let printed = Vec::from_iter(help.own_examples().map(|example| scene.works(example)));
            // The daemon has no results, and would not end.
            let Some(example) = help.own_examples().next().filter(|_| help.path != "doorward serve") else { continue };
            let example = example.split(['#', '>']).next().unwrap();
            let closed = scene.run(&format!("exec 3> >(:); wait $!; {example} >&3"));
            assert!(
                [0, -13, 141].contains(&closed.status) && !closed.errors.contains("panicked"),
                "{example}: {closed:?}"
            );
            let full = scene.run(&format!("{example} > /dev/full"));
            match full.status {
                0 => assert_eq!(printed[0], "", "{example} lost its result in silence"),
                _ => full.fails(2, &["cannot write to standard output: No space left"]),
            }
        }
    });
}

#[test]
fn help_errors_and_the_daemon_outlive_a_full_output() {
    lab(|_, user| {
        for words in ["--help", "--version", "run --help"] {
            assert!(user.doorward(&format!("{words} > /dev/full")).errors.contains("cannot write to standard output"));
        }
        let closed = user.execute("exec 3> >(:); wait $!; exec doorward --help >&3");
        assert_eq!((closed.status, closed.errors.as_str()), (-13, ""));
        for (words, status) in
            [("", 2), ("nonsense", 2), ("status", 2), ("run", 125), ("run -- curl -s denied.test", 0)]
        {
            assert_eq!(user.doorward(&format!("{words} > /dev/null 2> /dev/full")).status, status, "{words}");
        }
        let mut daemon = user.start("exec doorward serve --http 3128 --allow allowed.test > /dev/full 2>&1");
        ::prove::eventually(|| user.execute("curl -fs -x 127.0.0.1:3128 http://allowed.test/").status == 0);
        user.outside(&format!("kill {}", daemon.id()));
        assert_eq!(daemon.finish(), 0);
    });
}
