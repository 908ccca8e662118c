//! The machine's files that a run must see differently: how names resolve, and who the user is.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use config::files::{is_present, read_text};
use config::paths::resolve;
use policy::UserError;
use sandbox::{Rung, STUB, User};

use super::state::Walls;
use crate::Environment;
use crate::home::settings::ssh_includes;

impl Walls {
    /// Adds what makes ordinary programs work unchanged.
    pub fn add_system_files(
        &mut self,
        policy: &policy::Policy,
        environment: &mut Environment,
        user: &User,
    ) -> Result<(), UserError> {
        self.configure_git(policy, environment);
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
        // Any other name from the machine's own list must reach the door as a name, to be judged as one.
        let mut hosts = format!("127.0.0.1 localhost {}\n::1 localhost ip6-localhost\n", user.machine);
        for (address, name) in crate::hosts_file::names_in_hosts_file(|address| address.is_loopback()) {
            if !["localhost", "ip6-localhost", &user.machine.to_lowercase()].contains(&name.as_str()) {
                hosts += &format!("{address} {name}\n");
            }
        }
        self.replace(&etc.join("hosts"), hosts.into());
        let services = read_text(&etc.join("nsswitch.conf")).unwrap_or_default();
        let is_hosts = |line: &&str| line.trim_start().starts_with("hosts");
        if !services.lines().filter(is_hosts).all(|line| line.split_whitespace().eq(["hosts:", "files", "dns"])) {
            let others = services.lines().filter(|line| !is_hosts(line)).flat_map(|line| [line, "\n"]);
            self.replace(&etc.join("nsswitch.conf"), others.chain(["hosts: files dns\n"]).collect::<String>().into());
        }
        Ok(())
    }

    fn add_user_files(&mut self, user: &User) {
        // A directory service knows the user only through a socket, which the run cannot reach. Java and ssh take the
        // home from here.
        let passwd = resolve(Path::new("/etc/passwd")).target;
        let listed = read_text(&passwd).unwrap_or_default();
        let is_the_users = |line: &&str| line.split(':').nth(2) == Some(&user.id.to_string());
        let has_the_home = user.home.as_ref().is_some_and(|home| resolve(home).target == self.home_path);
        if let Some(entry) =
            user.entry.as_ref().filter(|_| !has_the_home || !listed.lines().any(|it| is_the_users(&it)))
        {
            let home = self.home_path.to_string_lossy();
            let fields = entry.split(':').enumerate().map(|(place, field)| if place == 5 { &home } else { field });
            let others = listed.lines().filter(|line| !is_the_users(line)).flat_map(|line| [line, "\n"]);
            self.replace(
                &passwd,
                format!("{}{}\n", String::from_iter(others), Vec::from_iter(fields).join(":")).into(),
            );
        }
        // In a user namespace root's files are nobody's, and ssh refuses to include such a file.
        let mut included = BTreeSet::new();
        ssh_includes("/etc/ssh/ssh_config".as_ref(), "/etc/ssh".as_ref(), &|_| true, &mut included);
        for file in included.iter().filter(|file| file.metadata().is_ok_and(|it| it.uid() != user.id)) {
            if let Ok(content) = fs::read(file) {
                self.replace(&resolve(file).target, content);
            }
        }
    }
}
