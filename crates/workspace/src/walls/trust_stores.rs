//! The stores by which a run's programs trust its authority, beside all that they trusted.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use config::files::read_text;
use config::variable;
use http_client::authorities::{BUNDLE_VARIABLES, NODE_VARIABLE, NPM_VARIABLES, system_bundles, trusted_files};
use sandbox::{Access, Rung, SandboxHandle};

use super::java_keystore;
use super::state::Walls;
use crate::Environment;

const BUNDLE_FILE: &str = "authorities.pem";
const NODE_BUNDLE_FILE: &str = "extra-authorities.pem";

/// They begin empty: the walls need only that they are there, and are built while they are filled.
#[must_use]
pub struct TrustStores {
    all: File,
    for_node: File,
    for_java: Vec<(java_keystore::Store, File)>,
}

impl TrustStores {
    pub fn fill(mut self, (pem, der): (&str, &[u8])) -> io::Result<()> {
        write_bundle(&mut self.all, pem, &trusted_files())?;
        // Node parses its extra file at every start, so it gets no more than it needs.
        write_bundle(&mut self.for_node, pem, variable(NODE_VARIABLE).map(PathBuf::from).as_slice())?;
        self.for_java.into_iter().try_for_each(|(store, mut file)| store.write_with(der, &mut file))
    }
}

/// Writes `pem`, and after it the authorities in `files`.
fn write_bundle(bundle: &mut File, pem: &str, files: &[PathBuf]) -> io::Result<()> {
    bundle.write_all(pem.as_bytes())?;
    // A file that cannot be opened gave no trust outside either.
    for mut file in files.iter().filter(|file| file.is_file()).filter_map(|file| File::open(file).ok()) {
        io::copy(&mut file, bundle)?;
        bundle.write_all(b"\n")?;
    }
    Ok(())
}

impl Walls {
    /// Points the run's programs at its own stores. `inspects` says whether the policy has any host inspected.
    pub fn trust(
        &mut self,
        environment: &mut Environment,
        sandbox: &SandboxHandle,
        inspects: bool,
    ) -> io::Result<TrustStores> {
        let all = self.layout.folder.join(BUNDLE_FILE);
        let already_set = NPM_VARIABLES.iter().filter(|name| variable(name).is_some());
        BUNDLE_VARIABLES.iter().chain(already_set).for_each(|name| environment.set(name, &all));
        environment.set(NODE_VARIABLE, self.layout.folder.join(NODE_BUNDLE_FILE));
        let for_java = match self.layout.rung {
            Rung::Netns => self.trust_by_mounts(sandbox)?,
            _ => Vec::from_iter(self.trust_without_mounts(environment, sandbox, inspects)?),
        };
        Ok(TrustStores { all: sandbox.create(BUNDLE_FILE)?, for_node: sandbox.create(NODE_BUNDLE_FILE)?, for_java })
    }

    /// Java, wget and others ignore the variables that name a store.
    fn trust_by_mounts(&mut self, sandbox: &SandboxHandle) -> io::Result<Vec<(java_keystore::Store, File)>> {
        system_bundles().iter().for_each(|bundle| self.add(bundle, Access::Replaced(BUNDLE_FILE.into())));
        let mut for_java = Vec::new();
        for (number, path) in java_keystore::trust_stores().iter().enumerate() {
            let Some(store) = java_keystore::Store::open(path) else {
                self.notes
                    .push(format!("{} cannot be read, so that Java will not trust inspected hosts", path.display()));
                continue;
            };
            let name = format!(".cacerts-{number}");
            for_java.push((store, sandbox.create(&name)?));
            self.add(path, Access::Replaced(name));
        }
        Ok(for_java)
    }

    fn trust_without_mounts(
        &mut self,
        environment: &mut Environment,
        sandbox: &SandboxHandle,
        inspects: bool,
    ) -> io::Result<Option<(java_keystore::Store, File)>> {
        let folder = self.layout.folder.clone();
        let system_wgetrc = read_text(Path::new("/etc/wgetrc")).unwrap_or_default();
        self.files.push((
            "wgetrc".into(),
            format!("{system_wgetrc}\nca_certificate = {}\n", folder.join(BUNDLE_FILE).display()).into(),
        ));
        environment.set("SYSTEM_WGETRC", folder.join("wgetrc"));
        // Java announces this variable on standard error, so it is set only where it is needed.
        let stores = if inspects { java_keystore::trust_stores() } else { Vec::new() };
        let Some(store) = stores.iter().find_map(|path| java_keystore::Store::open(path)) else { return Ok(None) };
        let mut options = environment.get("JAVA_TOOL_OPTIONS").unwrap_or_default().to_owned();
        options.push(format!(" -Djavax.net.ssl.trustStore={}", folder.join("cacerts").display()));
        environment.set("JAVA_TOOL_OPTIONS", options);
        Ok(Some((store, sandbox.create("cacerts")?)))
    }
}
