//! `doorward mcp wrap` and `unwrap`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use mcp::Rewritten;
use policy::UserError;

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
    let declared = declared_servers()?;
    let status = rewrite(file, "wrapped", |text| mcp::wrap(text, program, &declared))?;
    say(
        "a wrapped server reaches only the hosts that the policy allows; `doorward log NAME` shows what it was refused",
    );
    Ok(status)
}

/// Only a note depends on them, so a file need not be trusted, and one that does not load is for the guard to report.
fn declared_servers() -> anyhow::Result<BTreeSet<String>> {
    let places = config::Places::find()?;
    let files = PolicyFlags::default().sources(&places, &sandbox::User::current(), None)?.files(&places);
    let layers = files.into_iter().filter(|file| file.role != config::Role::Ceiling);
    let loaded = layers.filter_map(|file| config::load_file(&file.path).ok());
    Ok(loaded.flat_map(|loaded| loaded.document.servers.into_keys()).collect())
}

pub(super) fn unwrap(file: &Path) -> anyhow::Result<ExitCode> {
    rewrite(file, "unwrapped", mcp::unwrap)
}

fn rewrite(
    file: &Path,
    verb: &str,
    change: impl FnOnce(&str) -> Result<Rewritten, UserError>,
) -> anyhow::Result<ExitCode> {
    let bytes = config::read_bounded(file).map_err(unreadable(file))?;
    let text = String::from_utf8(bytes)
        .map_err(|_| UserError::new(format!("{} is not UTF-8", file.display()), "save the file as UTF-8"))?;
    let Rewritten { text, changed, left, notes } =
        change(&text).map_err(|error| anyhow!("{}: {error}", file.display()))?;
    if changed.is_empty() {
        say(format_args!("no server was {verb}, so {} is as it was", file.display()));
    } else {
        config::replace_file(file, text.as_bytes())?;
    }
    changed.iter().try_for_each(|name| print(format_args!("{verb} {}", inert(name))))?;
    notes.iter().chain(&left).for_each(say);
    Ok(if left.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
