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

/// The run's copies of this machine's stores, each with the run's authority. They are large and need nothing of the
/// walls, so they can be written while those are planned.
pub struct MachineStores {
    /// Each of Java's stores, with its copy's name if it could be read.
    java: Vec<(PathBuf, Option<String>)>,
    /// The authorities that the user's settings of npm name.
    npm: Option<String>,
}

impl MachineStores {
    /// `inspects` says whether the policy has any host inspected.
    pub fn write(sandbox: &SandboxHandle, (pem, der): (&str, &[u8]), inspects: bool) -> io::Result<Self> {
        write_bundle(sandbox.create(BUNDLE_FILE)?, pem, &trusted_files())?;
        // Node parses its extra file at every start, so it gets no more than it needs.
        write_bundle(sandbox.create(NODE_BUNDLE_FILE)?, pem, variable(NODE_VARIABLE).map(PathBuf::from).as_slice())?;
        let mut java = Vec::new();
        // Without mounts Java needs a variable, which names one store and is announced on standard error.
        let has_mounts = sandbox.layout().rung == Rung::Netns;
        for path in (has_mounts || inspects).then(java_keystore::trust_stores).unwrap_or_default() {
            let Some(store) = java_keystore::Store::open(&path) else {
                java.push((path, None));
                continue;
            };
            let name = if has_mounts { format!(".cacerts-{}", java.len()) } else { "cacerts".into() };
            store.write_with(der, &mut sandbox.create(&name)?)?;
            java.push((path, Some(name)));
            if !has_mounts {
                break;
            }
        }
        Ok(Self { java, npm: npmrc::own_authorities() })
    }
}

/// Writes `pem`, and after it the authorities in `files`.
fn write_bundle(mut bundle: File, pem: &str, files: &[PathBuf]) -> io::Result<()> {
    bundle.write_all(pem.as_bytes())?;
    // A file that cannot be opened gave no trust outside either.
    for mut file in files.iter().filter(|file| file.is_file()).filter_map(|file| File::open(file).ok()) {
        io::copy(&mut file, &mut bundle)?;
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
        (pem, der): (&str, &[u8]),
        inspects: bool,
    ) -> io::Result<()> {
        let all = self.layout.folder.join(BUNDLE_FILE);
        let already_set = NPM_VARIABLES.iter().filter(|name| variable(name).is_some());
        BUNDLE_VARIABLES.iter().chain(already_set).for_each(|name| environment.set(name, &all));
        environment.set(NODE_VARIABLE, self.layout.folder.join(NODE_BUNDLE_FILE));
        match self.layout.rung {
            Rung::Netns => self.trust_by_mounts(java),
            _ => self.trust_without_mounts(environment, java.into_iter().find_map(|(_, copy)| copy)),
        }
        self.trust_for_npm(environment, sandbox, pem, npm)?;
        self.trust_for_chromium(sandbox, der, inspects)
    }

    fn trust_for_chromium(&mut self, sandbox: &SandboxHandle, authority: &[u8], inspects: bool) -> io::Result<()> {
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
            return Ok(());
        }
        self.files.extend(users.map(|database| (nss::USERS_DATABASE.into(), database)));
        let named = locks::exclusive(&self.home_root.join("nss.lock"))
            .and_then(|_turn| nss::name_in_home(&self.home_root.join(HOME), &self.layout.folder));
        if let Some(error) = named.err().filter(|_| inspects) {
            self.notes.push(format!(
                "Chromium will not trust inspected hosts, since ~/.pki in the run cannot be written: {error}"
            ));
        }
        sandbox.create(nss::OWN_DATABASE)?.write_all(&nss::database(authority).ok_or(io::ErrorKind::InvalidData)?)
    }

    /// With authorities in its settings npm ignores Node's, and only its own variable outranks those.
    fn trust_for_npm(
        &self,
        environment: &mut Environment,
        sandbox: &SandboxHandle,
        authority: &str,
        users: Option<String>,
    ) -> io::Result<()> {
        if NPM_VARIABLES.iter().any(|name| variable(name).is_some()) {
            return Ok(());
        }
        let named = [npmrc::authorities_in(&self.run_scope.places.project.join(".npmrc")), users];
        let Some(named) = named.into_iter().flatten().reduce(|all, more| all + &more) else { return Ok(()) };
        let file = if named.is_empty() { BUNDLE_FILE } else { NPM_BUNDLE_FILE };
        if !named.is_empty() {
            write_bundle(sandbox.create(file)?, &[authority, &named].concat(), &trusted_files())?;
        }
        environment.set(NPM_VARIABLES[0], self.layout.folder.join(file));
        Ok(())
    }

    /// Java, wget and others ignore the variables that name a store.
    fn trust_by_mounts(&mut self, java: Vec<(PathBuf, Option<String>)>) {
        system_bundles().iter().for_each(|bundle| self.add(bundle, Access::Replaced(BUNDLE_FILE.into())));
        for (path, copy) in java {
            match copy {
                Some(name) => self.add(&path, Access::Replaced(name)),
                None => self
                    .notes
                    .push(format!("{} cannot be read, so that Java will not trust inspected hosts", path.display())),
            }
        }
    }

    fn trust_without_mounts(&mut self, environment: &mut Environment, java_store: Option<String>) {
        let folder = self.layout.folder.clone();
        let system_wgetrc = read_text(Path::new("/etc/wgetrc")).unwrap_or_default();
        self.files.push((
            "wgetrc".into(),
            format!("{system_wgetrc}\nca_certificate = {}\n", folder.join(BUNDLE_FILE).display()).into(),
        ));
        environment.set("SYSTEM_WGETRC", folder.join("wgetrc"));

        if let Some(name) = java_store {
            let mut options = environment.get("JAVA_TOOL_OPTIONS").unwrap_or_default().to_owned();
            options.push(format!(" -Djavax.net.ssl.trustStore={}", folder.join(name).display()));
            environment.set("JAVA_TOOL_OPTIONS", options);
        }
    }
}
