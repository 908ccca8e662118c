//! `doorward mcp wrap` and `unwrap`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use config::{Places, RegistryLookup, RunScope, Sources};
use mcp::{Rewritten, Wrapping};
use policy::UserError;

use super::probe::probe;
use crate::context::is_inside_a_run;
use crate::flags::PolicyFlags;
use crate::output::{inert, print, say, unreadable};

pub(super) fn wrap(file: &Path) -> anyhow::Result<ExitCode> {
    let own =
        std::env::current_exe().and_then(|own| own.canonicalize()).context("cannot find doorward's own program")?;
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_the_path = std::env::split_paths(&path).find_map(|folder| folder.join("doorward").canonicalize().ok());
    // The bare name works for the whole team. But a desktop application does not have the shell's PATH.
    let is_bare = on_the_path.as_ref() == Some(&own) && !file.ends_with("claude_desktop_config.json");
    let program = if is_bare { "doorward" } else { own.to_str().context("doorward's own path is not UTF-8")? };
    if !program.rsplit('/').next().is_some_and(|name| name.starts_with("doorward")) {
        bail!("`unwrap` could not tell {program} from a server\n    hint: name the program `doorward`");
    }
    let (places, mut tried) = (Places::find()?, BTreeMap::new());
    let sources = PolicyFlags::default().sources(&places, &sandbox::User::current(), None)?;
    let in_project = |file: PathBuf| file.starts_with(&places.project) && RunScope::of_project(&places).holds(&file);
    let mut wrapping = Wrapping {
        program,
        declared: declared_servers(&sources, &places),
        places: &places,
        is_of_project: file.canonicalize().is_ok_and(in_project),
        probe: &mut |url, flags| {
            tried.entry((url.to_owned(), flags.to_vec())).or_insert_with(|| probe(&own, url, flags)).clone()
        },
    };
    let (status, is_changed) = rewrite(file, "wrapped", |text| mcp::wrap(text, &mut wrapping))?;
    if is_changed {
        say("a wrapped server has only that and what the policy allows; `doorward log NAME` shows what it was refused");
        say("one that an agent starts inside `doorward run` has that run's policy; `doorward use BUNDLE` adds to it");
        if let Some(error) = sources.load(&places, RegistryLookup::None).err().filter(|_| !is_inside_a_run()) {
            say(format_args!(
                "no wrapped server starts here yet: {error}
    hint: once it loads, run `doorward policy trust`"
            ));
        }
    }
    Ok(status)
}

/// Only a note depends on them, so a file need not be trusted, and one that does not load is for the guard to report.
fn declared_servers(sources: &Sources, places: &Places) -> BTreeSet<String> {
    let layers = sources.files(places).into_iter().filter(|file| file.role != config::Role::Ceiling);
    let loaded = layers.filter_map(|file| config::load_file(&file.path).ok());
    loaded.flat_map(|loaded| loaded.document.servers.into_keys()).collect()
}

pub(super) fn unwrap(file: &Path) -> anyhow::Result<ExitCode> {
    Ok(rewrite(file, "unwrapped", mcp::unwrap)?.0)
}

/// Also returns whether any entry was changed.
fn rewrite(
    file: &Path,
    verb: &str,
    change: impl FnOnce(&str) -> Result<Rewritten, UserError>,
) -> anyhow::Result<(ExitCode, bool)> {
    let bytes = config::read_bounded(file).map_err(unreadable(file))?;
    let text = String::from_utf8(bytes)
        .map_err(|_| UserError::new(format!("{} is not UTF-8", file.display()), "save the file as UTF-8"))?;
    let Rewritten { text, changed, left, notes, sign_ins } =
        change(&text).map_err(|error| anyhow!("{}: {error}", file.display()))?;
    if changed.is_empty() {
        say(format_args!("no server was {verb}, so {} is as it was", file.display()));
    } else {
        config::replace_file(file, text.as_bytes())?;
    }
    changed.iter().try_for_each(|name| print(format_args!("{verb} {}", inert(name))))?;
    notes.iter().chain(&left).for_each(say);
    sign_ins.into_iter().for_each(super::login::advise);
    Ok((u8::from(!left.is_empty()).into(), !changed.is_empty()))
}
