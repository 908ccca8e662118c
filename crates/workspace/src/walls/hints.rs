//! What in the walls may explain why a command failed.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use config::paths::{find_program, resolve};
use sandbox::Rung;

use super::state::Walls;

/// A longer file is no script that starts a program.
const MAX_SCRIPT: u64 = 16 * 1024;
const MAX_NAMED: usize = 3;

impl Walls {
    pub fn hints_for_failure(&self, command: &[OsString]) -> Vec<String> {
        if self.layout.rung == Rung::None {
            return Vec::new();
        }
        let closed = self.closed_paths_named_by(command).into_iter().take(MAX_NAMED).map(|path| {
            let path = self.run_scope.places.shown(&path);
            format!("{path} is closed to the run\n    hint: `--show {path}` lets it read that")
        });
        let is_pnpm = command.iter().any(|word| word.to_string_lossy().contains("pnpm"));
        let is_another = |store: &PathBuf| !store.starts_with(&self.home_path) && !self.run_scope.holds(store);
        let of_pnpm = self.pnpm_store_in_use().filter(|store| is_pnpm && is_another(store)).map(|_| {
            "pnpm made `node_modules` with your own store, which the run does not have\n    \
             hint: share one: outside, run `pnpm config set --location project store-dir .pnpm-store`, then `pnpm install`"
        });
        let is_named = |file: &&PathBuf| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            command
                .iter()
                .flat_map(|word| [Some(word.to_string_lossy().into()), start_of(word.as_ref())])
                .flatten()
                .any(|text: String| text.contains(&*name))
        };
        let of_held = self.standing_alone.iter().find(is_named).map(|file| {
            let file = self.run_scope.places.shown(file);
            format!("changes to {file} are held, and only git can rename another file over it\n    hint: write it in place, as with `cat NEW > {file}`")
        });
        let searches = |file: &&PathBuf| {
            let tool = if file.parent().is_some_and(|it| it.ends_with(".cargo")) { "cargo" } else { "yarn" };
            command.iter().any(|word| word.to_string_lossy().contains(tool))
        };
        let of_settings = self.closed_above.iter().find(searches).map(|file| {
            let file = self.run_scope.places.shown(file);
            format!(
                "{file} holds a password, so it is closed, and on this rung a tool that searches above the project fails on it\n    \
                 hint: have the file name a variable for the password, or give `--show {file}`"
            )
        });
        closed.chain(of_settings).chain(of_pnpm.map(Into::into)).chain(of_held).collect()
    }

    /// Those among the command's words, and in the scripts that it names.
    fn closed_paths_named_by(&self, command: &[OsString]) -> BTreeSet<PathBuf> {
        let places = &self.run_scope.places;
        let program = command.first().and_then(|name| find_program(name.to_str()?, &config::variable("PATH")?));
        let files = command.iter().map(|word| places.working.join(word)).chain(program.clone());
        let scripts = files.filter(|file| self.is_visible(&resolve(file).target)).filter_map(|file| start_of(&file));
        let texts = Vec::from_iter(command.iter().map(|word| word.to_string_lossy().into_owned()).chain(scripts));
        let words =
            texts.iter().flat_map(|text| text.split(|c: char| c.is_whitespace() || "\"'`=;:,!<>|&()".contains(c)));
        let paths = texts.iter().take(command.len()).map(String::as_str).chain(words).filter_map(|word| match word {
            _ if word.starts_with("~/") || word.starts_with("$HOME/") || word.starts_with("${HOME}/") => {
                places.path(word).ok()
            }
            _ => word.contains('/').then(|| places.working.join(word)),
        });
        let is_closed = |path: &PathBuf| {
            let is_own = self.home.below_home(path).is_some_and(|it| self.home_root.join("home").join(it).exists());
            path.exists()
                && !self.is_visible(path)
                && !is_own
                && !self.is_forbidden(path)
                && !self.secrets.iter().chain(&self.own).any(|secret| path.starts_with(secret))
                && !self.mounts.iter().any(|mount| mount.path == *path)
        };
        paths.chain(program).map(|path| resolve(&path).target).filter(is_closed).collect()
    }
}

/// Its text, if it is a script.
fn start_of(file: &Path) -> Option<String> {
    let mut text = String::new();
    record::open_regular(file).ok()?.take(MAX_SCRIPT).read_to_string(&mut text).ok().map(|_| text)
}
