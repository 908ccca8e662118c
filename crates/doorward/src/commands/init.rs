//! `doorward init`: a first policy, from what the project is made of.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail};
use config::{Catalogue, FOUND_NAME, Places, RegistryLookup, Trust};

use crate::output::{print, say};

/// A bundle, and the files that call for it.
const BUNDLES_BY_FILE: &[(&str, &[&str])] = &[
    ("npm", &["package.json"]),
    ("pypi", &["pyproject.toml", "requirements.txt", "setup.py", "Pipfile"]),
    ("cargo", &["Cargo.toml"]),
    ("go", &["go.mod"]),
    ("maven", &["pom.xml", "build.gradle", "build.gradle.kts"]),
];

const SECRET_FILES: &[&str] = &[".env", ".env.local", ".env.production"];

pub(crate) fn init() -> anyhow::Result<ExitCode> {
    let places = Places::find()?;
    let file = places.project.join(FOUND_NAME);
    if places.home.as_ref().is_some_and(|home| home.starts_with(&places.project)) {
        bail!(
            "this is not a project's folder\n    hint: change to one; a policy for all your runs goes in {}",
            places.user_policy().display()
        );
    }
    let has = |name: &&&str| places.project.join(name).exists();
    let mut uses: Vec<(&str, String)> = BUNDLES_BY_FILE
        .iter()
        .filter_map(|(bundle, files)| Some((*bundle, format!("for {}", files.iter().find(has)?))))
        .collect();
    if std::fs::read_to_string(places.project.join(".git/config")).is_ok_and(|config| config.contains("github.com")) {
        uses.push(("github:read", "clone and fetch; \"github:write\" can push".into()));
    }
    let hide = Vec::from_iter(
        SECRET_FILES
            .iter()
            .filter(has)
            .filter(|name| !workspace::is_tracked(&places.project, &places.project.join(name)))
            .map(|name| format!("\"{name}\"")),
    )
    .join(", ");
    let text = format!(
        "# What a command may reach under `doorward run`. All else is refused.\n\
         version = 1\n\n\
         # `doorward bundles` lists more. An agent such as `claude` gets its own without being named.\n\
         use = [\n{}]\n\n\
         [network]\n\
         # Such as \"docs.example.com\", \"localhost:5432\" or \"GET api.example.com/v1/**\".\n\
         allow = []\n\n\
         [files]\n\
         # The project is writable, but for what is hidden here.\n\
         hide = [{hide}]\n",
        String::from_iter(uses.iter().map(|(bundle, why)| format!("    \"{bundle}\",  # {why}\n"))),
    );

    let created = std::fs::File::create_new(&file).and_then(|mut new| new.write_all(text.as_bytes()));
    if created.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::AlreadyExists) {
        bail!("{} is there already\n    hint: edit it, or add a host with `doorward allow HOST`", file.display());
    }
    created.with_context(|| format!("cannot write {}", file.display()))?;
    Trust::new(&places).accept(&file, &policy::load(FOUND_NAME, text.as_bytes())?.document)?;
    let mut catalogue = Catalogue::new(&places, RegistryLookup::Network);
    uses.iter().try_for_each(|(bundle, _)| catalogue.bundle(bundle).map(drop))?;
    catalogue.notes.iter().for_each(say);
    print(format_args!("wrote and trusted {}", file.display()))?;
    Ok(ExitCode::SUCCESS)
}
