//! Where each package manager keeps its registry. Only the user's and the machine's settings count:
//! a run can write a project's.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::query::{Unanswered, get};
use super::urls::urls_in;
use crate::RunScope;
use crate::files::{entries_of, read_text};
use crate::paths::find_program;
use crate::places::variable;
use crate::subprocess::output_of;

/// What a tool's settings and its registry say.
#[derive(Default)]
pub(super) struct Found {
    /// Named by the user's own settings, so they may lie in a private network.
    pub registries: Vec<String>,
    /// Named by a registry's answer.
    pub downloads: Vec<String>,
    /// Paths below each registry that take a `POST` and change nothing.
    pub queries: &'static [&'static str],
    /// Why the registry could not be asked. Then nothing is stored, and the next run asks again.
    pub unanswered: Option<Unanswered>,
}

pub(super) fn find(bundle: &str, run_scope: &RunScope, online: bool) -> Option<Found> {
    let managers = PackageManagers { run_scope, online };
    Some(match bundle {
        "npm" => managers.npm(),
        "pypi" => managers.pypi(),
        "cargo" => managers.cargo(),
        "go" => managers.go(),
        "maven" => managers.maven(),
        "apt" => apt(),
        _ => return None,
    })
}

struct PackageManagers<'a> {
    run_scope: &'a RunScope,
    online: bool,
}

fn text_of(name: &str) -> Option<String> {
    variable(name)?.into_string().ok()
}

/// The values in an INI file whose keys `wanted` picks. Indented lines continue a value.
fn ini_urls(text: &str, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let mut is_wanted = false;
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])).filter(|line| {
        if !line.trim_start().starts_with("http") {
            is_wanted = line.split_once('=').is_some_and(|(key, _)| wanted(&key.trim().replace('_', "-")));
        }
        is_wanted
    });
    lines.flat_map(urls_in).collect()
}

impl PackageManagers<'_> {
    /// All that a tool prints, or nothing if it is not installed.
    fn run(&self, program: &str, arguments: &[&str], variables: &[(&str, &str)]) -> String {
        let path = self.run_scope.safe_path();
        let Some(program) = find_program(program, &path).filter(|program| !self.run_scope.can_write(program)) else {
            return String::new();
        };
        let output =
            output_of(Command::new(program).args(arguments).env("PATH", path).envs(variables.iter().copied()), true);
        output.map(|(_, output)| String::from_utf8_lossy(&output).into_owned()).unwrap_or_default()
    }

    fn read(&self, written: &str) -> String {
        let file = self.run_scope.places.path(written).ok().filter(|file| !self.run_scope.can_write(file));
        file.and_then(|file| read_text(&file)).unwrap_or_default()
    }

    /// Adds the hosts that `follow` finds by asking each registry.
    fn with_downloads(&self, mut found: Found, follow: impl Fn(&str) -> Result<Vec<String>, Unanswered>) -> Found {
        for registry in found.registries.iter().filter(|_| self.online) {
            match follow(registry.trim_end_matches('/')) {
                Ok(urls) => found.downloads.extend(urls),
                Err(why) => found.unanswered = Some(why),
            }
        }
        found
    }

    fn npm(&self) -> Found {
        let npmrc = self.read("${NPM_CONFIG_USERCONFIG:-~/.npmrc}");
        let configured = text_of("npm_config_registry")
            .or_else(|| text_of("NPM_CONFIG_REGISTRY"))
            .or_else(|| ini_urls(&npmrc, |key| key == "registry").pop());
        let main = configured.or_else(|| {
            urls_in(&self.run("npm", &["config", "get", "registry"], &[("npm_config_update_notifier", "false")])).pop()
        });
        let registries = main.into_iter().chain(ini_urls(&npmrc, |key| key.ends_with(":registry"))).collect();
        Found { registries, queries: &["-/npm/v1/security/**"], ..Found::default() }
    }

    fn pypi(&self) -> Found {
        let files = [
            "/etc/pip.conf",
            "/etc/xdg/pip/pip.conf",
            "~/.pip/pip.conf",
            "${XDG_CONFIG_HOME:-~/.config}/pip/pip.conf",
            "$PIP_CONFIG_FILE",
        ];
        let settings = files.map(|file| self.read(file)).join("\n");
        // pip's help names the index that it would use.
        let by_default = || {
            let help = ["pip3", "pip"]
                .iter()
                .map(|pip| self.run(pip, &["download", "--help"], &[("COLUMNS", "500")]))
                .find(|help| !help.is_empty())?;
            urls_in(help.split_once("--index-url <url>")?.1).into_iter().next()
        };
        let main = text_of("PIP_INDEX_URL")
            .or_else(|| ini_urls(&settings, |key| key == "index-url").pop())
            .or_else(by_default);
        let extra = ["PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX"]
            .into_iter()
            .filter_map(text_of)
            .flat_map(|urls| urls_in(&urls));
        let registries =
            main.into_iter().chain(extra).chain(ini_urls(&settings, |key| key == "extra-index-url")).collect();
        self.with_downloads(Found { registries, ..Found::default() }, |index| {
            let Some(page) = get(&format!("{index}/pip/"))? else { return Ok(Vec::new()) };
            let links = page
                .text
                .split("href=")
                .skip(1)
                .filter(|link| link.get(1..).is_some_and(|link| link.starts_with("http")));
            let file = links
                .filter_map(|link| urls_in(link).into_iter().next())
                .find(|url| url.contains(".whl") || url.contains(".tar.gz"));
            Ok(file.into_iter().chain([page.url]).collect())
        })
    }

    fn cargo(&self) -> Found {
        let settings = self.read("${CARGO_HOME:-~/.cargo}/config.toml") + &self.read("${CARGO_HOME:-~/.cargo}/config");
        let settings: toml::Table = settings.parse().unwrap_or_default();
        let at =
            |table: &str, name: &str, key: &str| Some(settings.get(table)?.get(name)?.get(key)?.as_str()?.to_owned());
        let replacement = at("source", "crates-io", "replace-with")
            .and_then(|name| at("source", &name, "registry").or_else(|| at("registries", &name, "index")));
        // With a proxy that cannot exist, cargo connects to nothing and names the URL that it wanted.
        let by_default = || {
            let output = self.run(
                "cargo",
                &["info", "doorward-probe"],
                &[("CARGO_HTTP_PROXY", "none://none"), ("CARGO_NET_RETRY", "0"), ("CARGO_NET_OFFLINE", "false")],
            );
            let url = urls_in(output.split_once("failed to download from")?.1).into_iter().next()?;
            Some(url.trim_end_matches("config.json").trim_end_matches("do/or/doorward-probe").to_owned())
        };
        let others = settings
            .get("registries")
            .and_then(toml::Value::as_table)
            .into_iter()
            .flat_map(toml::Table::keys)
            .filter_map(|name| at("registries", name, "index"));
        let registries =
            replacement.or_else(by_default).into_iter().chain(others).flat_map(|index| urls_in(&index)).collect();
        self.with_downloads(Found { registries, queries: &["git-upload-pack"], ..Found::default() }, |index| {
            let Some(page) = get(&format!("{index}/config.json"))? else { return Ok(Vec::new()) };
            let config: serde_json::Value = serde_json::from_str(&page.text).unwrap_or_default();
            Ok(config["dl"].as_str().map(urls_in).unwrap_or_default())
        })
    }

    fn go(&self) -> Found {
        let output = self.run("go", &["env", "GOPROXY", "GOSUMDB"], &[("GOTOOLCHAIN", "local")]);
        let checksums = output
            .lines()
            .nth(1)
            .and_then(|database| database.split(['+', ' ']).next())
            .filter(|name| name.contains('.'));
        let registries = urls_in(
            &Some(output.clone())
                .filter(|output| !output.is_empty())
                .or_else(|| text_of("GOPROXY"))
                .unwrap_or_default(),
        );
        Found {
            registries,
            downloads: Vec::from_iter(checksums.map(|name| format!("https://{name}"))),
            ..Found::default()
        }
    }

    fn maven(&self) -> Found {
        let settings = self.read("~/.m2/settings.xml");
        let uncommented: String =
            settings.split("<!--").map(|part| part.split_once("-->").map_or(part, |(_, after)| after)).collect();
        let mut registries: Vec<String> =
            uncommented.split("<url>").skip(1).filter_map(|rest| urls_in(rest.split('<').next()?).pop()).collect();
        if !uncommented.contains("<mirror>") {
            // Offline, and asked for what it does not have, Maven names the repository that it would try.
            let output = self.run("mvn", &["--offline", "--batch-mode", "doorward:probe:1:none"], &[]);
            registries
                .extend(output.split_once("Cannot access").and_then(|(_, rest)| urls_in(rest).into_iter().next()));
        }
        Found { registries, ..Found::default() }
    }
}

fn apt() -> Found {
    let listed = entries_of(Path::new("/etc/apt/sources.list.d")).map(|entry| entry.path());
    let is_source = |file: &PathBuf| file.extension().is_some_and(|kind| kind == "list" || kind == "sources");
    let text: Vec<String> = listed
        .filter(is_source)
        .chain([Path::new("/etc/apt/sources.list").to_owned()])
        .filter_map(|file| read_text(&file))
        .collect();
    let lines = text.iter().flat_map(|text| text.lines()).map(|line| line.split('#').next().unwrap_or_default().trim());
    Found {
        registries: lines
            .filter(|line| line.starts_with("deb") || line.starts_with("URIs:"))
            .flat_map(urls_in)
            .collect(),
        ..Found::default()
    }
}
