//! `doorward policy ...`

mod diff;
mod expect;
mod history;
mod replay;
mod suggest;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use config::{Places, Role, Trust, Untrusted, load_file};
pub(crate) use diff::describe_untrusted;
use policy::Document;
use sandbox::User;

use crate::flags::PolicyFlags;
use crate::output::{inert, print, say, unreadable};
use supervisor::{Request, ask_supervisor};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Report every mistake in a policy file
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
                validated(&file, &Places::find()?)?;
                print(format_args!("{} is valid", inert(&file.display().to_string())))
            }
            Self::Digest { file } => print(read(&file)?.digest()),
            Self::Show { json, policy } if crate::is_inside_a_run() => {
                print(ask_supervisor::<String>(&Request::Show { json, binding: policy.binding()?.0 })?)
            }
            Self::Show { json, policy } => print(policy.effective()?.policy.shown(json)),
            Self::Path { policy } => path(&policy),
            Self::Trust { file } => trust(file),
            Self::Diff { old, new, json } => return diff::diff(&old, &new, json),
            Self::Test { file, policy } => return expect::test(&file, &policy),
            Self::Suggest { runs } => suggest::suggest(&runs),
            Self::Replay { runs, policy } => replay::replay(&runs, &policy),
            Self::Import { file } => import(&file),
            Self::Schema => print(format_args!("{:#}", policy::schema())),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

/// A tool's verdict, with its reason and its rule.
fn tool_verdict(decision: &policy::ToolDecision) -> String {
    let reason = decision.reason.map(|reason| format!(" ({reason})"));
    let rule = decision.rule.as_ref().map(|rule| format!(" by {}", inert(rule)));
    format!("{}{}{}", decision.verdict, reason.unwrap_or_default(), rule.unwrap_or_default())
}

/// What to say of a call whose verdict may not be the last word.
fn needs_a_journey(call: &str) -> String {
    format!("{call} has a constraint, a rate or a posture signal, which only a journey can judge")
}

/// Loads one file, and says its warnings.
pub(crate) fn read(file: &Path) -> anyhow::Result<Document> {
    let loaded = load_file(file)?;
    if !loaded.warnings.is_empty() {
        say(&loaded.warnings);
    }
    Ok(loaded.document)
}

fn validated(file: &Path, places: &Places) -> anyhow::Result<Document> {
    let document = read(file).and_then(|document| {
        config::validate(&file.display().to_string(), &document, places, proxy::joined_ports)?;
        Ok(document)
    });
    let shared = [Places::machine_policy(), places.user_policy()];
    document.map_err(|error| config::all_errors(&[file], &shared, places).map_or(error, Into::into))
}

fn import(file: &Path) -> anyhow::Result<()> {
    let bytes = config::read_bounded(file).map_err(unreadable(file))?;
    let imported = policy::import(&bytes).with_context(|| file.display().to_string())?;
    imported.notes.iter().for_each(say);
    print(format_args!("# Imported from {}.\n{}", imported.format, imported.document.to_toml().trim_end()))
}

fn path(flags: &PolicyFlags) -> anyhow::Result<()> {
    let places = Places::find()?;
    let files = flags.sources(&places, &User::current(), None)?.files(&places);
    for config::PolicyFile { path: file, role, is_replaced, .. } in files {
        let state = match load_file(&file) {
            _ if is_replaced && !file.exists() => continue,
            _ if is_replaced && (role != Role::Found || Trust::new(&places).accepted(&file).is_some()) => {
                "  (restrictions only)"
            }
            _ if !file.exists() => "  (absent)",
            Err(_) => "  (does not load)",
            Ok(_) if role == Role::Ceiling => "  (ceiling)",
            Ok(loaded) if role == Role::Found && Trust::new(&places).require(&file, &loaded.document).is_err() => {
                "  (not trusted)"
            }
            Ok(_) => "",
        };
        print(format_args!("{}{state}", inert(&file.display().to_string())))?;
    }
    Ok(())
}

fn trust(file: Option<PathBuf>) -> anyhow::Result<()> {
    let places = crate::change::places_outside()?;
    let file = file.map(|file| places.working.join(file)).or_else(|| places.found_policy());
    let file = file.context("there is no doorward.toml here or above\n    hint: `doorward init` writes one")?;
    let (trust, document) = (Trust::new(&places), validated(&file, &places)?);
    let untrusted = Untrusted { accepted: trust.accepted(&file), file, document };
    trust.accept(&untrusted.file, &untrusted.document)?;
    control::Peer::ask_all(&places.state, &control::Request::Refresh);
    describe_untrusted(&untrusted, &places).lines().try_for_each(|line| print(inert(line)))?;
    print(format_args!("trusted {} as {}", inert(&untrusted.file.display().to_string()), untrusted.document.digest()))
}
