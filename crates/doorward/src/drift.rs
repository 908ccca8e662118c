//! `drift`: what differs from the newest snapshot.

use std::process::ExitCode;

#[derive(clap::Args)]
pub(crate) struct Arguments {}

pub(crate) fn drift(_: &Arguments) -> anyhow::Result<ExitCode> {
    anyhow::bail!("this build has no trials")
}
