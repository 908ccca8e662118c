//! The machine's files that a run must see differently: how names resolve, and who the user is.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use config::files::{entries_of, is_present, read_text};
use config::paths::resolve;
use config::variable;
use policy::{Name, UserError};
use sandbox::{Rung, STUB, User};

use super::state::Walls;
use crate::Environment;

impl Walls {
    /// Adds what makes ordinary programs work unchanged.
    pub fn add_system_files(&mut self, environment: &mut Environment, user: &User) -> Result<(), UserError> {
        self.copy_claude_state(environment);
        self.configure_git(environment);
        if self.layout.rung != Rung::Netns {
            self.set_path_variables(environment);
            return Ok(());
        }
        self.use_stub_resolver(user)?;
        self.add_user_files(user);
        if environment.get("TMPDIR").is_some_and(|folder| !self.run_scope.holds(&resolve(Path::new(folder)).target)) {
            environment.set("TMPDIR", "/tmp");
        }
        Ok(())
    }

    fn use_stub_resolver(&mut self, user: &User) -> Result<(), UserError> {
        // The mount goes over the link, if it is one: what it points at is replaced all the time.
        let etc = resolve(Path::new("/etc")).target;
        if !is_present(&etc.join("resolv.conf")) {
            return Err(UserError::new(
                "this machine has no /etc/resolv.conf for the run's resolver to stand in",
                "make an empty one",
            ));
        }
        self.replace(&etc.join("resolv.conf"), format!("nameserver {STUB}\n").into());
        // A name from the machine's own list must reach the door as a name, to be judged as one.
        self.replace(
            &etc.join("hosts"),
            format!("127.0.0.1 localhost {}\n::1 localhost ip6-localhost\n", user.machine).into(),
        );
        let services = read_text(&etc.join("nsswitch.conf")).unwrap_or_default();
        let is_hosts = |line: &&str| line.trim_start().starts_with("hosts");
        if !services.lines().filter(is_hosts).all(|line| line.split_whitespace().eq(["hosts:", "files", "dns"])) {
            let others = services.lines().filter(|line| !is_hosts(line)).flat_map(|line| [line, "\n"]);
            self.replace(&etc.join("nsswitch.conf"), others.chain(["hosts: files dns\n"]).collect::<String>().into());
        }
        Ok(())
    }

    /// Its bundle has Claude Code keep `.claude.json` within its folder. Without a first copy of the
    /// user's own, it would start its first-run setup again.
    fn copy_claude_state(&mut self, environment: &Environment) {
        let Some(home) = self.run_scope.places.home.clone().filter(|_| variable("CLAUDE_CONFIG_DIR").is_none()) else {
            return;
        };
        let (own, folder) = (home.join(".claude.json"), home.join(".claude"));
        let copy = folder.join(".claude.json");
        if environment.get("CLAUDE_CONFIG_DIR") == Some(folder.as_os_str())
            && own.is_file()
            && !is_present(&copy)
            && let Err(error) = fs::copy(&own, &copy)
        {
            self.notes.push(format!("cannot copy {} to {}: {error}", own.display(), copy.display()));
        }
    }

    fn add_user_files(&mut self, user: &User) {
        // A directory service knows the user only through a socket, which the run cannot reach.
        let passwd = resolve(Path::new("/etc/passwd")).target;
        let listed = read_text(&passwd).unwrap_or_default();
        if let Some(entry) = user
            .entry
            .as_ref()
            .filter(|_| !listed.lines().any(|line| line.split(':').nth(2) == Some(&user.id.to_string())))
        {
            self.replace(&passwd, format!("{}\n{entry}\n", listed.trim_end()).into());
        }
        // In a user namespace root's files are nobody's, and ssh refuses to include such a file.
        let mut included = BTreeSet::new();
        ssh_includes(Path::new("/etc/ssh/ssh_config"), &mut included);
        for file in included.iter().filter(|file| file.metadata().is_ok_and(|it| it.uid() != user.id)) {
            if let Ok(content) = fs::read(file) {
                self.replace(file, content);
            }
        }
    }
}

/// The names that the machine's hosts file gives an address.
pub fn names_in_hosts_file(address: std::net::IpAddr) -> Vec<Name> {
    let hosts = read_text(Path::new("/etc/hosts")).unwrap_or_default();
    let names = hosts.lines().flat_map(|line| {
        let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
        (words.next().and_then(|word| word.parse().ok()) == Some(address)).then_some(words).into_iter().flatten()
    });
    names.filter_map(|name| Name::parse(name).ok()).collect()
}

fn ssh_includes(config: &Path, found: &mut BTreeSet<PathBuf>) {
    for line in read_text(config).unwrap_or_default().lines() {
        let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
        if !words.next().is_some_and(|keyword| keyword.eq_ignore_ascii_case("include")) {
            continue;
        }
        for pattern in words.map(|word| Path::new("/etc/ssh").join(word)) {
            let name = pattern.file_name().unwrap_or_default().to_string_lossy();
            let fits = |file: &str| {
                name.split_once('*').map_or(file == name, |(start, end)| file.starts_with(start) && file.ends_with(end))
            };
            let entries = pattern.parent().into_iter().flat_map(entries_of);
            for file in entries
                .filter(|entry| fits(&entry.file_name().to_string_lossy()))
                .filter_map(|entry| entry.path().canonicalize().ok())
            {
                if found.insert(file.clone()) {
                    ssh_includes(&file, found);
                }
            }
        }
    }
}
