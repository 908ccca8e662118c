//! `doorward policy ...`

mod files;
mod replay;
mod suggest;
mod test;

use std::path::PathBuf;
use std::process::ExitCode;

use config::Places;
use supervisor::{Request, ask_supervisor};

use crate::context::is_inside_a_run;
use crate::flags::PolicyFlags;
use crate::output::{inert, print};
use crate::policy_file::read;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Report every error in a policy file
    Validate {
        /// A policy, in TOML or JSON
        file: PathBuf,
    },
    /// Print the digest of a policy file's meaning
    Digest {
        /// A policy, in TOML or JSON
        file: PathBuf,
    },
    /// Print the effective policy, with the layer that each line came from
    Show {
        /// Print the document as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        policy: PolicyFlags,
    },
    /// List the policy files that count here, in the order of their layers
    Path {
        #[command(flatten)]
        policy: PolicyFlags,
    },
    /// Accept a project's doorward.toml as it is now
    Trust {
        /// The nearest doorward.toml, if none is given
        file: Option<PathBuf>,
    },
    /// Say what a new policy allows that an old one does not, and the other way round
    #[command(after_help = "Exit status: 0 the new one allows nothing more, 1 it does.")]
    Diff {
        /// The policy as it was
        old: PathBuf,
        /// The policy as it would be
        new: PathBuf,
        /// Print the difference as JSON
        #[arg(long)]
        json: bool,
    },
    /// Hold a policy against a file of expected verdicts
    #[command(after_help = "Exit status: 0 all hold, 1 one does not.")]
    Test {
        /// TOML with `policy = "FILE"` and, under `[expect]`, lists such as `allow = ["example.com"]`
        file: PathBuf,
        #[command(flatten)]
        policy: PolicyFlags,
    },
    /// Print the narrowest policy that would have let some runs through
    Suggest {
        /// Each is an id, the start of one, a name, or `last`
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<String>,
    },
    /// Say what another policy would change about some runs
    Replay {
        /// Each is an id, the start of one, a name, or `last`
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<String>,
        #[command(flatten)]
        policy: PolicyFlags,
    },
    /// Print another tool's settings as a policy
    Import {
        /// Of sandbox-runtime, Claude Code, fence, Vercel Sandbox or smokescreen, or a list of hosts
        file: PathBuf,
    },
    /// Print the JSON Schema of a policy, for editors
    Schema,
}

impl Command {
    pub(crate) fn execute(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Validate { file } => {
                files::validated(&file, &Places::find()?)?;
                print(format_args!("{} is valid", inert(&file.display().to_string())))
            }
            Self::Digest { file } => print(read(&file)?.digest()),
            Self::Show { json, policy } if is_inside_a_run() => {
                print(ask_supervisor::<String>(&Request::Show { json, binding: policy.binding()?.0 })?)
            }
            Self::Show { json, policy } => print(policy.effective()?.policy.shown(json)),
            Self::Path { policy } => files::path(&policy),
            Self::Trust { file } => files::trust(file),
            Self::Diff { old, new, json } => return files::diff(&old, &new, json),
            Self::Test { file, policy } => return test::test(&file, &policy),
            Self::Suggest { runs } => suggest::suggest(&runs),
            Self::Replay { runs, policy } => replay::replay(&runs, &policy),
            Self::Import { file } => files::import(&file),
            Self::Schema => print(format_args!("{:#}", policy::schema())),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
