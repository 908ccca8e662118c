//! The flags and the parsers of values that several commands share.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use config::{AgentCommand, Catalogue, Effective, LoadError, Places, RegistryLookup, Sources, Trust};
use policy::{Document, List, Mode, Rule, UserError, Verdict};
use sandbox::{Rung, User};
use supervisor::{Binding, ChildRequest, Options};

use crate::output::say;
use crate::policy_file::{self, describe_untrusted};

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Policy")]
pub(crate) struct PolicyFlags {
    /// Use this policy in place of the nearest doorward.toml, whose restrictions still apply
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Allow a host, such as example.com, *.example.com:22 or 'GET example.com/v1/**'
    #[arg(long, value_name = "RULE")]
    allow: Vec<String>,
    /// Refuse a host, whatever allows it
    #[arg(long, value_name = "RULE")]
    deny: Vec<String>,
    /// Allow a host that may have a private address
    #[arg(long, value_name = "RULE")]
    allow_private: Vec<String>,
    /// Add a bundle; `doorward bundles` lists them
    #[arg(long = "use", value_name = "BUNDLE")]
    uses: Vec<String>,
    /// Leave a bundle out
    #[arg(long, value_name = "BUNDLE")]
    without: Vec<String>,
    /// Make a path writable, beside the project
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Let the run read a path that is closed to it, such as one in your home
    #[arg(long, value_name = "PATH")]
    show: Vec<PathBuf>,
    /// Make a path unreadable
    #[arg(long, value_name = "PATH")]
    hide: Vec<PathBuf>,
    /// Bound the policy by this one, which can only take away
    #[arg(long, value_name = "FILE")]
    ceiling: Vec<PathBuf>,
    /// Label the run
    #[arg(long, value_name = "K=V", value_parser = parse_label)]
    pub label: Vec<(String, String)>,
    /// The most that calls to models may cost, in US dollars
    #[arg(long, value_name = "DOLLARS", value_parser = policy::Dollars::parse)]
    budget: Option<policy::Dollars>,
    /// Let through what no rule names, and record it
    #[arg(long)]
    dry_run: bool,
    /// Ask a person about what no rule names
    #[arg(long)]
    ask: bool,
    /// Only `run` has flags for these two.
    #[arg(skip)]
    pub copy: Option<bool>,
    #[arg(skip)]
    pub snapshot: Option<bool>,
}

pub(crate) fn parse_label(text: &str) -> anyhow::Result<(String, String)> {
    match text.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
        Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
        _ => bail!("write KEY=VALUE, such as team=web"),
    }
}

pub(crate) fn labels_of(given: &[(String, String)]) -> Result<BTreeMap<String, String>, UserError> {
    let labels = BTreeMap::from_iter(given.iter().cloned());
    match given.iter().find(|(key, value)| labels.get(key) != Some(value)) {
        Some((key, _)) => Err(UserError::new(format!("the label `{key}` has two values"), "give each key once")),
        None => Ok(labels),
    }
}

/// Unlike a policy's `Period`, it may be zero.
pub(crate) fn parse_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(&text.trim().to_lowercase());
    duration.context("write a number and a unit, such as `90s`, `5m` or `7d`")
}

/// A port alone is on the loopback.
pub(crate) fn parse_address(text: &str) -> anyhow::Result<SocketAddr> {
    match text.trim().to_lowercase().parse() {
        Ok(daemon::Address::Tcp(address)) => Ok(address),
        _ => bail!("write a port, or an address and a port such as 127.0.0.1:7070"),
    }
}

pub(crate) fn parse_rung(name: &str) -> anyhow::Result<Rung> {
    match Rung::LADDER.into_iter().find(|rung| rung.name() == name) {
        Some(rung) => Ok(rung),
        None if matches!(name, "cgroup" | "uid") => {
            bail!("the {name} rung is not built; use netns, seccomp or seatbelt")
        }
        None => bail!("the rungs are netns, seccomp and seatbelt"),
    }
}

/// A bundle's name would pass for a host that does not exist. `instead` is given the name, and says what to type.
pub(crate) fn refuse_bundle_name(
    text: &str,
    places: &Places,
    instead: impl Fn(&str) -> String,
) -> Result<(), UserError> {
    let name = text.trim().to_lowercase();
    let is_bundle = || {
        Catalogue::new(places, RegistryLookup::None).names().contains(&name)
            || config::shared_bundles(places).contains_key(&name)
    };
    if name.contains('.') || name.starts_with("localhost") || !is_bundle() {
        return Ok(());
    }
    let as_host =
        if name.contains(':') { String::new() } else { format!("; for a host of that name, write `{name}:443`") };
    Err(UserError::new(format!("`{name}` is a bundle, and not a host"), instead(&name) + &as_host))
}

impl PolicyFlags {
    /// `agent` is the bundle that the command's name calls for.
    pub(crate) fn sources(&self, places: &Places, user: &User, agent: Option<&str>) -> anyhow::Result<Sources> {
        let mut flags = Document::default();
        let (mut errors, mut warnings) = (Vec::new(), Vec::new());
        for (flag, list, rules) in [
            ("allow", List::Allow, &self.allow),
            ("deny", List::Deny, &self.deny),
            ("allow-private", List::AllowPrivate, &self.allow_private),
        ] {
            for text in rules {
                let instead = if list == List::Deny { "--without" } else { "--use" };
                let is_host = refuse_bundle_name(text, places, |name| format!("write `{instead} {name}`"));
                match is_host.and_then(|()| Rule::parse(text, list, &mut warnings)) {
                    Ok(rule) => drop(flags.grants.network.list_mut(list).insert(rule)),
                    Err(error) => errors.push(format!("--{flag} '{text}': {error}")),
                }
            }
        }
        if !errors.is_empty() {
            bail!(errors.join("\n"));
        }
        warnings.iter().for_each(say);
        flags.limits.cost = self.budget;
        flags.mode = self.dry_run.then_some(Mode::DryRun);
        flags.grants.network.unlisted = self.ask.then_some(Verdict::Ask);
        let files = &mut flags.grants.files;
        (files.copy, files.snapshot) = (self.copy, self.snapshot);
        for (flag, paths, list) in [
            ("write", &self.write, &mut files.write),
            ("show", &self.show, &mut files.show),
            ("hide", &self.hide, &mut files.hide),
        ] {
            for path in paths {
                // As in `files.hide`, a wildcard with no slash fits at any depth.
                let is_bare_pattern = path.to_str().is_some_and(|it| it.contains(['*', '?']) && !it.contains('/'));
                let path =
                    &if flag == "hide" && is_bare_pattern { PathBuf::from("**").join(path) } else { path.clone() };
                // A flag's path starts where the user stands, not at the project.
                // As in `.gitignore`, a wildcard without a slash matches at any depth.
                let is_anywhere = path.iter().count() == 1 && path.to_string_lossy().contains(['*', '?', '[']);
                let base = places.working.join(if flag == "hide" && is_anywhere { "**" } else { "" });
                let path = if path.starts_with("~") { path.clone() } else { base.join(path).components().collect() };
                list.insert(
                    path.to_str()
                        .with_context(|| format!("--{flag} {}: the path is not UTF-8", path.display()))?
                        .to_owned(),
                );
            }
        }
        let names = |names: &[String]| names.iter().map(|name| name.trim().to_lowercase()).collect();
        flags.uses = names(&self.uses);
        let without: std::collections::BTreeSet<String> = names(&self.without);
        flags.uses.extend(agent.filter(|agent| self.policy.is_none() && !without.contains(*agent)).map(str::to_owned));
        Ok(Sources {
            named: self.policy.clone(),
            flags,
            without,
            ceilings: self.ceiling.clone(),
            labels: self.labels(user)?,
        })
    }

    /// What is left can only take away.
    pub(crate) fn without_grants(self) -> Self {
        let (allow, allow_private, uses, write, show) = Default::default();
        Self { allow, allow_private, uses, write, show, ..self }
    }

    /// The labels that were given, and the two that come from the machine.
    fn labels(&self, user: &User) -> Result<BTreeMap<String, String>, UserError> {
        let mut labels = labels_of(&self.label)?;
        for (key, value) in control::remote::machine_labels(user) {
            if labels.insert(key.clone(), value).is_some() {
                return Err(UserError::new(
                    format!("the label `{key}` comes from the machine, and cannot be set"),
                    "choose another key",
                ));
            }
        }
        Ok(labels)
    }

    /// The policy of a run of `command`. `layer` is what another command adds to the flags.
    pub(crate) fn for_run(
        &self,
        options: &Options,
        layer: &Document,
        places: &Places,
        user: &User,
    ) -> anyhow::Result<(Sources, Effective)> {
        let mut sources = self.sources(places, user, AgentCommand::find(&options.command).map(|agent| agent.bundle))?;
        sources.flags.add(layer);
        load(&sources, places, RegistryLookup::Network).map(|effective| (sources, effective))
    }

    /// Inside a run: what the flags take away from its policy, and their labels.
    pub(crate) fn binding(&self) -> anyhow::Result<(Binding, BTreeMap<String, String>)> {
        self.binding_with(&Document::default())
    }

    fn binding_with(&self, layer: &Document) -> anyhow::Result<(Binding, BTreeMap<String, String>)> {
        let places = Places::find()?;
        let mut sources = self.sources(&places, &User::current(), None)?;
        sources.flags.add(layer);
        Ok((Binding::of(&sources, &places, policy_file::read)?, sources.labels))
    }

    pub(crate) fn child_request(&self, options: &Options, layer: &Document) -> anyhow::Result<ChildRequest> {
        self.binding_with(layer).and_then(|(binding, labels)| ChildRequest::of(options, binding, labels))
    }

    /// The policy for a command that only looks at it.
    pub(crate) fn effective(&self) -> anyhow::Result<Effective> {
        self.effective_with(|_| ())
    }

    pub(crate) fn effective_with(&self, adjust: impl FnOnce(&mut Sources)) -> anyhow::Result<Effective> {
        let places = Places::find()?;
        let mut sources = self.sources(&places, &User::current(), None)?;
        adjust(&mut sources);
        let effective = load(&sources, &places, RegistryLookup::Local)?;
        effective.notes.iter().chain(effective.policy.cuts()).for_each(say);
        Ok(effective)
    }
}

/// Loads the policy. About a found file that is not trusted, a terminal is asked.
fn load(sources: &Sources, places: &Places, lookup: RegistryLookup) -> anyhow::Result<Effective> {
    let untrusted = match sources.load(places, lookup) {
        Err(LoadError::Untrusted(untrusted)) => untrusted,
        loaded => return Ok(loaded?),
    };
    let difference = format!("{untrusted}\n{}", describe_untrusted(&untrusted, places));
    if !(std::io::stdin().is_terminal() && std::io::stderr().is_terminal()) {
        bail!("{difference}\n    hint: read it, then run `doorward policy trust`");
    }
    say(format_args!("{difference}\nTrust it? [y/N]"));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        bail!(
            "the policy stays untrusted\n    hint: accept it with `doorward policy trust`, or name another with `--policy`"
        );
    }
    Trust::new(places).accept(&untrusted.file, &untrusted.document)?;
    Ok(sources.load(places, lookup)?)
}
