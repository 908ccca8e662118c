//! The flags of `doorward verify`.

use std::path::PathBuf;

use record::PublicKey;

use crate::database::DatabaseFlag;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 intact and sealed, 1 broken, 3 intact but never sealed.")]
pub(crate) struct Arguments {
    /// A run, an evidence archive or a record's file; without it, every run
    #[arg(value_name = "RUN|FILE")]
    pub(super) target: Option<String>,
    /// Accept only this public key; give it again for each further one
    #[arg(long, value_name = "HEX")]
    pub(super) key: Vec<PublicKey>,
    /// Hold the record against the checkpoints in a witness's log
    #[arg(long, value_name = "FILE")]
    pub(super) witness: Vec<PathBuf>,
    /// Verify the copies in the index, and not the files
    #[arg(long)]
    index: bool,
    #[command(flatten)]
    pub(super) database: DatabaseFlag,
    /// Print the findings as JSON
    #[arg(long)]
    pub(super) json: bool,
}

impl Arguments {
    pub(super) fn is_about_the_index(&self) -> bool {
        self.index || self.database.is_given()
    }
}
