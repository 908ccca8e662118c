//! `doorward policy ...`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow};
use policy::{Document, Layer, Mistake, Policy};
use serde_json::json;
use settings::{Catalogue, Learning, Places, Trust, Untrusted, load_file};

use crate::flags::PolicyFlags;
use crate::output::{inert, print, say};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Report every mistake in a policy file
    Validate { file: PathBuf },
    /// Print the digest of a policy file's meaning
    Digest { file: PathBuf },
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
}

impl Command {
    pub(crate) fn execute(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Validate { file } => {
                let document = read(&file)?;
                compile_alone(&file, document, &Places::find()?)?;
                print(format_args!("{} is valid", inert(&file.display().to_string())))
            }
            Self::Digest { file } => print(read(&file)?.digest()),
            Self::Show { json, policy } => {
                let policy = policy.effective()?.policy;
                match json {
                    true => print(format_args!("{:#}", json!(policy.document().normal()))),
                    false => print(format_args!("# {}\n{}", policy.digest(), policy.to_toml().trim_end())),
                }
            }
            Self::Path { policy } => path(&policy),
            Self::Trust { file } => trust(file),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

/// Loads one file, and says its warnings.
pub(crate) fn read(file: &Path) -> anyhow::Result<Document> {
    let loaded = load_file(file)?;
    if !loaded.warnings.is_empty() {
        say(&loaded.warnings);
    }
    Ok(loaded.document)
}

/// A file as the only layer. The bundles that the machine's and the user's policies define count.
pub(crate) fn compile_alone(file: &Path, mut document: Document, places: &Places) -> anyhow::Result<Policy> {
    for shared in [places.user_policy(), Places::machine_policy()].iter().filter_map(|file| load_file(file).ok()) {
        document.bundles = shared.document.bundles.into_iter().chain(document.bundles).collect();
    }
    let mut catalogue = Catalogue::new(places, Learning::Local);
    let layers = vec![Layer { name: file.display().to_string().into(), document }];
    Policy::compile(layers, &Default::default(), |name| catalogue.bundle(name))
        .map_err(|mistakes| anyhow!(Vec::from_iter(mistakes.iter().map(Mistake::to_string)).join("\n")))
}

fn path(flags: &PolicyFlags) -> anyhow::Result<()> {
    let places = Places::find()?;
    for (file, found) in flags.sources(&places, None)?.files(&places) {
        let state = match load_file(&file) {
            _ if !file.exists() => "  (absent)",
            Err(_) => "  (does not load)",
            Ok(loaded) if found && Trust::new(&places).require(&file, &loaded.document).is_err() => "  (not trusted)",
            Ok(_) => "",
        };
        print(format_args!("{}{state}", inert(&file.display().to_string())))?;
    }
    Ok(())
}

fn trust(file: Option<PathBuf>) -> anyhow::Result<()> {
    let places = Places::find()?;
    let file = file.map(|file| places.working.join(file)).or_else(|| places.found_policy());
    let file = file.context("there is no doorward.toml here or above\n    hint: `doorward init` writes one")?;
    let (trust, document) = (Trust::new(&places), read(&file)?);
    compile_alone(&file, document.clone(), &places)?;
    let untrusted = Untrusted { accepted: trust.accepted(&file), file, document };
    trust.accept(&untrusted.file, &untrusted.document)?;
    describe_untrusted(&untrusted, &places).lines().try_for_each(|line| print(inert(line)))?;
    print(format_args!("trusted {} as {}", inert(&untrusted.file.display().to_string()), untrusted.document.digest()))
}

/// What accepting a file would change.
pub(crate) fn describe_untrusted(untrusted: &Untrusted, _places: &Places) -> String {
    untrusted.document.to_toml()
}
