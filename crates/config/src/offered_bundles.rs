//! The bundles that `init` and the hints offer.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use policy::Policy;

use crate::{Catalogue, Places, RegistryLookup, agent_bundle, bundles_beside, shared_bundles};

pub struct PackageManager {
    pub bundle: &'static str,
    /// The files that show that a project uses it.
    files: &'static str,
    programs: &'static str,
}

pub const PACKAGE_MANAGERS: &[PackageManager] = &[
    PackageManager { bundle: "npm", files: "package.json", programs: "npm npx yarn pnpm pnpx bun bunx" },
    PackageManager {
        bundle: "pypi",
        files: "pyproject.toml requirements.txt setup.py setup.cfg Pipfile",
        programs: "pip pip3 pipx pipenv poetry uv uvx",
    },
    PackageManager { bundle: "cargo", files: "Cargo.toml", programs: "cargo" },
    PackageManager { bundle: "go", files: "go.mod", programs: "go" },
    PackageManager {
        bundle: "maven",
        files: "pom.xml build.gradle build.gradle.kts settings.gradle settings.gradle.kts",
        programs: "mvn mvnw gradle gradlew",
    },
    PackageManager { bundle: "apt", files: "", programs: "apt apt-get" },
];

impl PackageManager {
    pub fn file_in(&self, folder: &Path) -> Option<&'static str> {
        self.files.split_whitespace().find(|file| folder.join(file).is_file())
    }

    pub fn has_program(&self, name: &str) -> bool {
        self.programs.split(' ').any(|program| program == name)
    }
}

/// An agent's bundle brings its login too, so it is never offered.
fn is_offered(name: &str) -> bool {
    agent_bundle(name.as_ref()).is_none()
}

/// Each compiled alone. It reads no file, so those of package managers have no hosts.
pub fn built_in_offers() -> &'static [(String, Policy)] {
    static OFFERS: LazyLock<Vec<(String, Policy)>> = LazyLock::new(|| {
        let names = Catalogue::built_in_names().filter(|name| is_offered(name));
        names.filter_map(|name| policy::bundle_alone(name, Catalogue::built_in)).collect()
    });
    &OFFERS
}

/// A compiled policy does not keep it.
pub fn built_in_description(name: &str) -> Option<&'static str> {
    static DESCRIPTIONS: LazyLock<BTreeMap<&str, String>> = LazyLock::new(|| {
        Catalogue::built_in_names()
            .filter_map(|name| Some((name, Catalogue::built_in(name).ok()?.description?)))
            .collect()
    });
    DESCRIPTIONS.get(name).map(String::as_str)
}

/// The offers with the user's own bundles. To learn a registry may start its tool, so that is done only for the `likely` ones.
pub fn offers(places: &Places, likely: impl Fn(&PackageManager) -> bool) -> Vec<(String, Policy)> {
    let names = shared_bundles(places).into_keys().chain(Catalogue::new(places, RegistryLookup::None).names());
    let alone = |name: String| {
        let is_likely = PACKAGE_MANAGERS.iter().any(|manager| manager.bundle == name && likely(manager));
        let lookup = if is_likely { RegistryLookup::Local } else { RegistryLookup::None };
        policy::bundle_alone(&name, bundles_beside(places, lookup))
    };
    names.filter(|name| is_offered(name)).filter_map(alone).collect()
}
