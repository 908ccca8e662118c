//! A command line that asks for help, or has an error. The error is reported like any other, with a hint.

use std::error::Error as _;
use std::process::ExitCode;

use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, Command, Error};
use policy::UserError;

use super::text::{examples, shown_flags};
use crate::output::{WRONG_INPUT, print};

pub(crate) fn answer(error: &Error, root: &Command) -> anyhow::Result<ExitCode> {
    match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => {
            print(error.render().ansi().to_string().trim_end()).map(|()| ExitCode::SUCCESS)
        }
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => {
            // There is nowhere left to say that it could not be printed.
            let _ = error.print();
            Ok(WRONG_INPUT.into())
        }
        _ => Err(explain(error, root).into()),
    }
}

/// The command that the first words name, and those words.
fn named_command(root: &Command) -> (&Command, String) {
    let (mut command, mut path) = (root, root.get_name().to_owned());
    for word in std::env::args_os().skip(1).filter(|word| word != "help") {
        let Some(below) = command.find_subcommand(word) else { break };
        (command, path) = (below, format!("{path} {}", below.get_name()));
    }
    (command, path)
}

fn explain(error: &Error, root: &Command) -> UserError {
    let (command, path) = named_command(root);
    let text = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    // clap gives a flag with its value's name.
    let flag = |kind| text(kind).split(" <").next().unwrap_or_default().to_owned();
    let (given, value) = (flag(ContextKind::InvalidArg), text(ContextKind::InvalidValue));
    let see_help = format!("see `{path} --help`");
    let like_this = examples(command, &path).first().map_or(see_help.clone(), |example| {
        format!("for example, `{}`; {see_help}", example.split('#').next().unwrap_or_default().trim_end())
    });
    let nearest = |kind: &str, word: &str, known: &[&str]| {
        let UserError { what, hint } = UserError::unknown(kind, word, known);
        UserError::new(what, if known.len() > 4 && !hint.starts_with("did you mean") { &see_help } else { &hint })
    };
    let is_needed_by_another =
        |flag: &Arg| !flag.is_required_set() && flag.get_long().is_some_and(|long| given == format!("--{long}"));
    match error.kind() {
        ErrorKind::InvalidSubcommand => {
            let known = Vec::from_iter(command.get_subcommands().map(Command::get_name));
            nearest("command", &text(ContextKind::InvalidSubcommand), &known)
        }
        ErrorKind::UnknownArgument if given.starts_with('-') => {
            let known = Vec::from_iter(shown_flags(command));
            nearest("flag", &given, &Vec::from_iter(known.iter().map(String::as_str).chain(["--help"])))
        }
        ErrorKind::UnknownArgument | ErrorKind::TooManyValues => {
            let word = if value.is_empty() { text(ContextKind::InvalidArg) } else { value };
            let hint = match command.get_arguments().any(|argument| argument.is_last_set()) {
                true => "put `--` before a command",
                false => "quote what holds a space or a `*`",
            };
            UserError::new(format!("`{word}` is a word too many"), format!("{hint}; {see_help}"))
        }
        ErrorKind::MissingRequiredArgument if command.get_arguments().any(is_needed_by_another) => {
            UserError::new(format!("`{path}` needs {} here", text(ContextKind::InvalidArg)), see_help)
        }
        ErrorKind::MissingRequiredArgument if text(ContextKind::InvalidArg).contains("|--") => {
            let group = text(ContextKind::InvalidArg);
            let choices = group.trim_start_matches('<').split('|');
            let flags = Vec::from_iter(choices.filter_map(|choice| choice.split([' ', '>']).next()));
            UserError::new(format!("`{path}` needs one of {}", flags.join(", ")), like_this)
        }
        ErrorKind::MissingRequiredArgument => {
            UserError::new(format!("`{path}` needs {}", text(ContextKind::InvalidArg)), like_this)
        }
        ErrorKind::InvalidValue if value.is_empty() => UserError::new(format!("{given} needs a value"), see_help),
        ErrorKind::InvalidValue => {
            let known = text(ContextKind::ValidValue).replace(", ", "`, `");
            UserError::new(format!("{given} '{value}' is not valid"), format!("choose from `{known}`"))
        }
        ErrorKind::ValueValidation => {
            // A parser gives a whole error with its hint, or only what to write.
            let why = error.source().map_or(see_help, ToString::to_string);
            match UserError::parts_of(&why) {
                Some((what, hint)) => UserError::new(format!("{given} '{value}': {what}"), hint),
                None => UserError::new(format!("{given} '{value}' is not valid"), why),
            }
        }
        ErrorKind::ArgumentConflict => {
            let what = match (flag(ContextKind::PriorArg), text(ContextKind::InvalidSubcommand)) {
                (prior, _) if prior == given => format!("{given} is given twice"),
                (prior, below) if given.is_empty() => format!("`{below}` does not go with {prior}"),
                (prior, _) => format!("{given} does not go with {prior}"),
            };
            UserError::new(what, "leave one of them out")
        }
        _ => {
            let whole = error.to_string();
            UserError::new(whole.lines().next().unwrap_or_default().trim_start_matches("error: "), see_help)
        }
    }
}
