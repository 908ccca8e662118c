//! As it ends, an agent prints how to resume its session, and that line would start it outside the sandbox.

use std::ffi::OsString;

use config::{AgentCommand, looks_secret};
use supervisor::Options;

/// With one of these an agent does one thing, and offers no session to resume.
const NOT_INTERACTIVE: &str =
    "-p --print --prompt --message --bg -h --help -v -V --version exec run mcp login logout doctor";

/// The same for a run with this one's flags. `given` is doorward's own command line, from `run` on.
pub(super) fn resume_line(options: &Options, given: &[OsString]) -> Option<String> {
    let agent = AgentCommand::find(&options.command)?;
    let (start, arguments) = options.command.split_at(agent.arguments_at);
    if arguments.iter().any(|word| NOT_INTERACTIVE.split(' ').any(|known| word == known)) {
        return None;
    }
    let flags = given.get(..given.len().checked_sub(options.command.len())?)?;
    let mut words = Vec::new();
    for word in flags.iter().filter(|word| *word != "--").chain([&"--".into()]).chain(start) {
        // A secret must not be printed. Without its value, `-e` takes it from the environment.
        let word = word.to_str()?;
        let (flag, setting) =
            word.split_at(["--env=", "-e"].iter().find(|it| word.starts_with(**it)).map_or(0, |it| it.len()));
        let is_secret = |(name, value): &(&str, &str)| !name.starts_with('-') && looks_secret(name, value.as_ref());
        let word = match setting.split_once('=').filter(is_secret) {
            // That of a wrapper such as `env`.
            Some(_) if words.iter().any(|word| word == "--") => continue,
            Some((name, _)) => format!("{flag}{name}"),
            None => word.into(),
        };
        words.push(shlex::try_quote(&word).ok()?.into_owned());
    }
    Some(format!("to resume it in the sandbox: doorward {} {}", words.join(" "), agent.resumes_with))
}
