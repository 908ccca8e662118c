//! `doorward exec`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use config::Places;
use control::Peer;
use control::remote::child_named;

use crate::context::only_outside;
use crate::output::say;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// An id, the start of one, a name, or `last`
    run: String,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(crate) fn exec(Arguments { run: wanted, command }: Arguments) -> anyhow::Result<ExitCode> {
    only_outside("a run cannot start a command in another", "for this run, start the command as it is")?;
    let places = Places::find()?;
    let run = match places.runs().find(&wanted) {
        Ok(run) => run.id,
        Err(_) if child_named(&wanted, &places).is_some() => {
            bail!("`{wanted}` is a child run\n    hint: name the outermost run, which `doorward ps` lists before it")
        }
        Err(error) => return Err(error.into()),
    };
    let peer = Peer::of(&places.state, &run)
        .with_context(|| format!("run {run} has ended\n    hint: `doorward ps` lists the live runs"))?;
    let line = peer.open_exec().map_err(|why| anyhow!("run {run}: {why}"))?;
    let (exit, message) = supervisor::exec_in_run(line, command)?;
    message.iter().for_each(say);
    exit.pass_on()
}
