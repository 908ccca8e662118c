//! `doorward completions` and `doorward man`: the same help, for a shell and for `man`.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use config::Catalogue;
use policy::{Reason, UserError};
use sandbox::Rung;

use super::text::examples;
use crate::output::{inert, print};

const PLACES: [(&str, &str); 4] = [
    ("doorward.toml", "A project's policy. It counts once `doorward policy trust` has accepted it."),
    ("/etc/doorward", "The machine's policy.toml and ceiling.toml."),
    ("$XDG_CONFIG_HOME/doorward", "Your policy.toml, your bundles and what you trust. $DOORWARD_HOME replaces it."),
    ("$XDG_STATE_HOME/doorward", "The records, the signing key, halts and pins. $DOORWARD_HOME replaces it too."),
];

pub(crate) fn completions(root: Command, shell: Shell) -> anyhow::Result<ExitCode> {
    // The library panics if it cannot write, so it gets no stream.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut with_usual_values(root), "doorward", &mut script);
    print(String::from_utf8_lossy(&script).trim_end()).map(|()| ExitCode::SUCCESS)
}

/// These flags have parsers of their own, whose words clap cannot see.
fn with_usual_values(command: Command) -> Command {
    let command = command.mut_args(|flag| match flag.get_long() {
        Some("rung") => flag.value_parser(Rung::LADDER.map(Rung::name)),
        Some("use") => flag.value_parser(Vec::from_iter(Catalogue::built_in_names())),
        Some("reason") => flag.value_parser(Vec::from_iter(Reason::ALL.iter().map(|reason| reason.word()))),
        _ => flag,
    });
    command.mut_subcommands(with_usual_values)
}

pub(crate) fn man(root: Command, folder: &Path) -> anyhow::Result<ExitCode> {
    let mut root = root.disable_help_subcommand(true);
    root.build();
    let count = std::fs::create_dir_all(folder)
        .and_then(|()| write_pages(&root, "doorward", folder))
        .map_err(UserError::cannot("write the pages to", folder, "name a folder that you can write"))?;
    print(inert(&format!("wrote {count} pages to {}", folder.display()))).map(|()| ExitCode::SUCCESS)
}

/// One for the command, and one for each below it. Returns how many.
fn write_pages(command: &Command, path: &str, folder: &Path) -> io::Result<usize> {
    let man = Man::new(command.clone()).source(concat!("doorward ", env!("CARGO_PKG_VERSION")));
    let (mut page, mut end) = (Vec::new(), Roff::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    if let Some(notes) = command.get_after_help() {
        let mut paragraphs = Roff::new();
        notes.to_string().lines().for_each(|line| _ = paragraphs.control("PP", []).text([roman(line)]));
        paragraphs.to_writer(&mut page)?;
    }
    man.render_options_section(&mut page)?;
    if command.has_subcommands() {
        man.render_subcommands_section(&mut page)?;
    }
    end.control("SH", ["EXAMPLES"]).control("nf", []);
    examples(command, path).into_iter().for_each(|line| _ = end.text([roman(line)]));
    end.control("fi", []);
    if path == "doorward" {
        end.control("SH", ["FILES"]);
        PLACES
            .into_iter()
            .for_each(|(place, holds)| _ = end.control("TP", []).text([bold(place)]).text([roman(holds)]));
    } else {
        end.control("SH", ["SEE ALSO"]).text([bold("doorward"), roman("(1)")]);
    }
    end.to_writer(&mut page)?;
    std::fs::write(folder.join(man.get_filename()), page)?;
    command
        .get_subcommands()
        .try_fold(1, |count, below| Ok(count + write_pages(below, &format!("{path} {}", below.get_name()), folder)?))
}
