//! The stores by which a run's programs trust its authority, beside all that they trusted.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use config::files::read_text;
use config::variable;
use http_client::authorities::{BUNDLE_VARIABLES, NODE_VARIABLE, NPM_VARIABLES, system_bundles, trusted_files};
use http_client::npmrc;
use sandbox::{Access, Rung, SandboxHandle};

use super::state::Walls;
use super::{java_keystore, nss};
use crate::folder::Folder;
use crate::home::store::HOME;
use crate::{Environment, locks};

const BUNDLE_FILE: &str = "authorities.pem";
const NODE_BUNDLE_FILE: &str = "extra-authorities.pem";
const NPM_BUNDLE_FILE: &str = "npm-authorities.pem";
const MAX_USERS_DATABASE: u64 = 16 << 20;

/// Where this machine's programs keep authorities of their own.
pub struct MachineStores {
    java: Vec<PathBuf>,
    npm: Option<String>,
}

impl MachineStores {
    pub fn find() -> Self {
        Self { java: java_keystore::trust_stores(), npm: npmrc::own_authorities() }
    }
}

/// They begin empty: the walls need only that they are there, and are built while they are filled.
#[must_use]
pub struct TrustStores {
    all: File,
    for_node: File,
    /// With the authorities that npm's settings name.
    for_npm: Option<(String, File)>,
    for_java: Vec<(java_keystore::Store, File)>,
    for_chromium: Option<File>,
}

impl TrustStores {
    pub fn fill(mut self, (pem, der): (&str, &[u8])) -> io::Result<()> {
        write_bundle(&mut self.all, pem, &trusted_files())?;
        // Node parses its extra file at every start, so it gets no more than it needs.
        write_bundle(&mut self.for_node, pem, variable(NODE_VARIABLE).map(PathBuf::from).as_slice())?;
        if let Some(mut file) = self.for_chromium {
            file.write_all(&nss::database(der).ok_or(io::ErrorKind::InvalidData)?)?;
        }
        if let Some((named, mut file)) = self.for_npm {
            write_bundle(&mut file, &[pem, &named].concat(), &trusted_files())?;
        }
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
        MachineStores { java, npm }: MachineStores,
        inspects: bool,
    ) -> io::Result<TrustStores> {
        // Without mounts Java needs a variable, which it announces on standard error.
        let java = if inspects || self.layout.rung == Rung::Netns { &java[..] } else { &[] };
        let all = self.layout.folder.join(BUNDLE_FILE);
        let already_set = NPM_VARIABLES.iter().filter(|name| variable(name).is_some());
        BUNDLE_VARIABLES.iter().chain(already_set).for_each(|name| environment.set(name, &all));
        environment.set(NODE_VARIABLE, self.layout.folder.join(NODE_BUNDLE_FILE));
        let for_java = match self.layout.rung {
            Rung::Netns => self.trust_by_mounts(sandbox, java)?,
            _ => Vec::from_iter(self.trust_without_mounts(environment, sandbox, java)?),
        };
        let (all, for_node) = (sandbox.create(BUNDLE_FILE)?, sandbox.create(NODE_BUNDLE_FILE)?);
        let (for_npm, for_chromium) =
            (self.trust_for_npm(environment, sandbox, npm)?, self.trust_for_chromium(sandbox, inspects)?);
        Ok(TrustStores { all, for_node, for_npm, for_java, for_chromium })
    }

    fn trust_for_chromium(&mut self, sandbox: &SandboxHandle, inspects: bool) -> io::Result<Option<File>> {
        // It holds no key. A link is not followed, since a run that was granted the folder could have left it.
        let home = self.home.real.as_deref().and_then(|home| Folder::open(home).ok());
        let read = |folder: &&str| home.as_ref()?.read(&Path::new(folder).join("cert9.db"), MAX_USERS_DATABASE).ok();
        let users = nss::FOLDERS.iter().find_map(read);
        // Without mounts the home must be told of each run anew, which only one that needs it should pay for.
        let is_needed = match self.layout.rung {
            Rung::Netns => true,
            Rung::Seccomp => inspects || users.is_some(),
            Rung::Seatbelt | Rung::None => false,
        };
        if !is_needed {
            return Ok(None);
        }
        self.files.extend(users.map(|database| (nss::USERS_DATABASE.into(), database)));
        let named = locks::exclusive(&self.home_root.join("nss.lock"))
            .and_then(|_turn| nss::name_in_home(&self.home_root.join(HOME), &self.layout.folder));
        if let Some(error) = named.err().filter(|_| inspects) {
            self.notes.push(format!(
                "Chromium will not trust inspected hosts, since ~/.pki in the run cannot be written: {error}"
            ));
        }
        sandbox.create(nss::OWN_DATABASE).map(Some)
    }

    /// With authorities in its settings npm ignores Node's, and only its own variable outranks those.
    fn trust_for_npm(
        &self,
        environment: &mut Environment,
        sandbox: &SandboxHandle,
        users: Option<String>,
    ) -> io::Result<Option<(String, File)>> {
        if NPM_VARIABLES.iter().any(|name| variable(name).is_some()) {
            return Ok(None);
        }
        let named = [npmrc::authorities_in(&self.run_scope.places.project.join(".npmrc")), users];
        let Some(named) = named.into_iter().flatten().reduce(|all, more| all + &more) else { return Ok(None) };
        environment.set(
            NPM_VARIABLES[0],
            self.layout.folder.join(if named.is_empty() { BUNDLE_FILE } else { NPM_BUNDLE_FILE }),
        );
        (!named.is_empty()).then(|| Ok((named, sandbox.create(NPM_BUNDLE_FILE)?))).transpose()
    }

    /// Java, wget and others ignore the variables that name a store.
    fn trust_by_mounts(
        &mut self,
        sandbox: &SandboxHandle,
        stores: &[PathBuf],
    ) -> io::Result<Vec<(java_keystore::Store, File)>> {
        system_bundles().iter().for_each(|bundle| self.add(bundle, Access::Replaced(BUNDLE_FILE.into())));
        let mut for_java = Vec::new();
        for (number, path) in stores.iter().enumerate() {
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
        stores: &[PathBuf],
    ) -> io::Result<Option<(java_keystore::Store, File)>> {
        let folder = self.layout.folder.clone();
        let system_wgetrc = read_text(Path::new("/etc/wgetrc")).unwrap_or_default();
        self.files.push((
            "wgetrc".into(),
            format!("{system_wgetrc}\nca_certificate = {}\n", folder.join(BUNDLE_FILE).display()).into(),
        ));
        environment.set("SYSTEM_WGETRC", folder.join("wgetrc"));

        let Some(store) = stores.iter().find_map(|path| java_keystore::Store::open(path)) else { return Ok(None) };
        let mut options = environment.get("JAVA_TOOL_OPTIONS").unwrap_or_default().to_owned();
        options.push(format!(" -Djavax.net.ssl.trustStore={}", folder.join("cacerts").display()));
        environment.set("JAVA_TOOL_OPTIONS", options);
        Ok(Some((store, sandbox.create("cacerts")?)))
    }
}
