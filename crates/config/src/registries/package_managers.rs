//! Where each package manager keeps its registry. Only the user's and the machine's settings count:
//! a run can write a project's.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::query::{Unanswered, get};
use super::urls::{host_and_path, urls_in};
use crate::RunScope;
use crate::files::{entries_of, read_text};
use crate::paths::find_program;
use crate::places::variable;
use crate::subprocess::output_of;

pub(super) const PIP_FILES: &[&str] = &[
    "/etc/pip.conf",
    "/etc/xdg/pip/pip.conf",
    "~/.pip/pip.conf",
    "${XDG_CONFIG_HOME:-~/.config}/pip/pip.conf",
    "$PIP_CONFIG_FILE",
    "${XDG_CONFIG_HOME:-~/.config}/uv/uv.toml",
];
/// The first names pip's main index.
pub(super) const PIP_VARIABLES: &[&str] =
    &["PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX"];

/// What a tool's settings and its registry say.
#[derive(Default)]
pub(super) struct Found {
    /// Named by the user's own settings, so they may lie in a private network.
    pub registries: Vec<String>,
    /// Named by a registry's answer.
    pub downloads: Vec<String>,
    /// The same, on a host that many share. Only the first folder of each path is allowed.
    pub buckets: Vec<String>,
    /// What tells a tool of the registry, if it does not read the settings.
    pub variables: Vec<(String, String)>,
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

pub(super) struct PackageManagers<'a> {
    pub run_scope: &'a RunScope,
    pub online: bool,
}

pub(super) fn uncommented(xml: &str) -> String {
    xml.split("<!--").map(|part| part.split_once("-->").map_or(part, |(_, after)| after)).collect()
}

/// The content of each element of this name.
pub(super) fn between<'a>(xml: &'a str, name: &str) -> std::vec::IntoIter<&'a str> {
    let (open, close) = (format!("<{name}>"), format!("</{name}>"));
    Vec::from_iter(xml.split(&open).skip(1).filter_map(|rest| rest.split(&close).next())).into_iter()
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

    pub(super) fn read(&self, written: &str) -> String {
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
        // corepack would go to other hosts for yarn, and does not read npm's settings.
        let for_corepack = main.as_ref().filter(|url| !url.contains('@') && text_of("COREPACK_NPM_REGISTRY").is_none());
        let variables =
            Vec::from_iter(for_corepack.map(|url| ("COREPACK_NPM_REGISTRY".into(), url.trim_end_matches('/').into())));
        // yarn has a default of its own. It must not be downloaded just to be asked.
        let of_yarn = match self.online {
            true => urls_in(&self.run(
                "yarn",
                &["--silent", "config", "get", "registry"],
                &[("COREPACK_ENABLE_NETWORK", "0")],
            )),
            false => Vec::new(),
        };
        let others = ["~/.yarnrc", "~/.yarnrc.yml", "~/.bunfig.toml"].map(|file| self.read(file)).join("\n");
        let names_registry =
            |line: &&str| !line.trim_start().starts_with('#') && line.to_lowercase().contains("registry");
        let registries = (main.into_iter().chain(ini_urls(&npmrc, |key| key.ends_with(":registry"))))
            .chain(if of_yarn.len() == 1 { of_yarn } else { Vec::new() })
            .chain(others.lines().filter(names_registry).flat_map(urls_in))
            .collect();
        Found { registries, variables, queries: &["-/npm/v1/security/**"], ..Found::default() }
    }

    fn pypi(&self) -> Found {
        let settings = Vec::from_iter(PIP_FILES.iter().map(|file| self.read(file))).join("\n");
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
        let extra = PIP_VARIABLES[1..].iter().filter_map(|name| text_of(name)).flat_map(|urls| urls_in(&urls));
        let in_files = ini_urls(&settings, |key| matches!(key, "extra-index-url" | "url"));
        let registries = main.into_iter().chain(extra).chain(in_files).collect();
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
        // A proxy sends large modules, such as Go's own releases, to a storage host.
        let redirected = |proxy: &String| {
            let large = "golang.org/toolchain/@v/v0.0.1-go1.22.0.linux-amd64.zip";
            Some(get(&format!("{}/{large}", proxy.trim_end_matches('/'))).ok()??.url)
                .filter(|url| host_and_path(url).is_some())
        };
        Found {
            buckets: registries.iter().take(self.online.into()).filter_map(redirected).collect(),
            registries,
            downloads: Vec::from_iter(checksums.map(|name| format!("https://{name}"))),
            ..Found::default()
        }
    }

    fn maven(&self) -> Found {
        let settings = uncommented(&self.read("~/.m2/settings.xml"));
        let mut registries = Vec::from_iter(between(&settings, "url").filter_map(|url| urls_in(url).pop()));
        let gradle = "${GRADLE_USER_HOME:-~/.gradle}";
        let scripts = self.run_scope.places.path(&format!("{gradle}/init.d")).map(|folder| entries_of(&folder));
        let scripts = scripts.into_iter().flatten().map(|entry| format!("init.d/{}", entry.file_name().display()));
        for script in scripts.chain(["init.gradle", "init.gradle.kts"].map(String::from)) {
            let text = self.read(&format!("{gradle}/{script}"));
            registries.extend(text.lines().filter(|line| !line.trim_start().starts_with(['/', '*'])).flat_map(urls_in));
        }
        if !settings.contains("<mirror>") {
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
