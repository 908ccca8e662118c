//! `prove`: what this machine's doorward was seen to stop, and what it does not.

use std::process::ExitCode;

#[derive(clap::Args)]
pub(crate) struct Arguments {}

#[derive(clap::Args)]
pub(crate) struct Part {}

pub(crate) fn prove(_: &Arguments) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this build has no trials")
}

pub(crate) fn play(_: &Part) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this build has no trials")
}
