//! The well-known places of secrets, which a run does not see unless `files.show` names them.

use std::path::{Path, PathBuf};

use config::files::{entries_of, is_present, partition_by_listing, read_text};
use config::paths::resolve;
use config::{looks_secret, variable};
use policy::UserError;

use super::state::Walls;

const IN_HOME: &[&str] = &[
    // Keys and keyrings.
    ".ssh",
    ".gnupg",
    ".password-store",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".pki",
    ".config/op",
    ".config/Bitwarden CLI",
    ".config/sops/age",
    ".vault-token",
    // Clouds and clusters.
    ".aws",
    ".azure",
    ".config/gcloud",
    ".boto",
    ".s3cfg",
    ".oci",
    ".kube",
    ".config/doctl",
    ".config/rclone",
    ".fly",
    ".config/hcloud",
    ".terraform.d/credentials.tfrc.json",
    ".terraformrc",
    ".pulumi/credentials.json",
    ".databrickscfg",
    // git, registries and databases.
    ".netrc",
    ".git-credentials",
    ".config/git/credentials",
    ".config/gh",
    ".config/hub",
    ".config/glab-cli",
    ".npmrc",
    ".yarnrc.yml",
    ".pypirc",
    ".config/pypoetry/auth.toml",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".m2/settings-security.xml",
    ".gradle/gradle.properties",
    ".composer/auth.json",
    ".config/composer/auth.json",
    ".docker/config.json",
    ".config/containers/auth.json",
    ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens",
    ".pgpass",
    ".my.cnf",
    // Browsers, mail and shells, which remember what was typed.
    ".mozilla",
    ".config/mozilla",
    ".thunderbird",
    ".config/google-chrome",
    ".config/chromium",
    ".config/BraveSoftware",
    ".config/microsoft-edge",
    ".config/vivaldi",
    "snap/firefox",
    "snap/chromium",
    ".var/app",
    ".Xauthority",
    ".bash_history",
    ".zsh_history",
    ".local/share/fish/fish_history",
    ".psql_history",
    ".mysql_history",
    // Agents' logins. Each agent's bundle shows its own.
    ".claude/.credentials.json",
    ".claude.json",
    ".claude.json.backup",
    ".claude/.claude.json",
    ".claude/backups",
    ".gemini/.env",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
    ".copilot/config.json",
    ".config/github-copilot",
    ".local/share/opencode/auth.json",
    ".aider/oauth-keys.env",
];

/// Settings that programs need, and that are shown without the passwords in them.
const MAY_HOLD_PASSWORDS: &[&str] = &[
    ".gitconfig",
    ".config/git/config",
    ".config/pip/pip.conf",
    ".pip/pip.conf",
    ".config/uv/uv.toml",
    ".m2/settings.xml",
];

/// Variables that move one of those places, each with what to hide below the path that it names.
const MOVED_BY: &[(&str, &str)] = &[
    ("AWS_SHARED_CREDENTIALS_FILE", ""),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", ""),
    ("GOOGLE_APPLICATION_CREDENTIALS", ""),
    ("CLOUDSDK_CONFIG", ""),
    ("AZURE_CONFIG_DIR", ""),
    ("KUBECONFIG", ""),
    ("GNUPGHOME", ""),
    ("GH_CONFIG_DIR", ""),
    ("NETRC", ""),
    ("DOCKER_CONFIG", "config.json"),
    ("CARGO_HOME", "credentials.toml"),
    ("HF_HOME", "token"),
    ("CLAUDE_CONFIG_DIR", ".credentials.json"),
    ("CLAUDE_CONFIG_DIR", ".claude.json"),
    ("CLAUDE_CONFIG_DIR", "backups"),
    ("CODEX_HOME", "auth.json"),
    ("XDG_RUNTIME_DIR", "containers/auth.json"),
];

/// What root, or a container's user, can read of the machine's.
const SYSTEM_SECRETS: &[&str] = &[
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssl/private",
    "/etc/krb5.keytab",
    "/run/secrets",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
];

impl Walls {
    pub(super) fn hide_well_known(&mut self, shown: &[PathBuf], hidden_by_policy: &[PathBuf]) -> Result<(), UserError> {
        let places = self.run_scope.places.clone();
        let (mut paths, mut absent) =
            places.home.as_ref().map(|home| partition_by_listing(home, IN_HOME)).unwrap_or_default();
        for (xdg, usual) in [("XDG_CONFIG_HOME", ".config/"), ("XDG_DATA_HOME", ".local/share/")] {
            paths.extend(variable(xdg).iter().flat_map(|folder| {
                IN_HOME.iter().filter_map(move |name| Some(Path::new(folder).join(name.strip_prefix(usual)?)))
            }));
        }
        for (name, below) in MOVED_BY {
            paths.extend(
                variable(name)
                    .iter()
                    .flat_map(std::env::split_paths)
                    .filter(|path| !path.starts_with("/dev"))
                    .map(|path| places.working.join(path).join(below)),
            );
        }
        let is_readable = |path: &&&str| std::fs::File::open(path).is_ok();
        paths.extend(SYSTEM_SECRETS.iter().filter(is_readable).map(PathBuf::from));

        for path in paths {
            let path: PathBuf = path.components().collect();
            if !is_present(&path) {
                absent.push(path);
                continue;
            }
            let target = resolve(&path).target;
            if shown.iter().any(|shown| target.starts_with(shown)) || target.starts_with("/dev") {
                continue;
            }
            if self.run_scope.writable.contains(&target) || places.working.starts_with(&target) {
                return Err(UserError::new(
                    format!("{} is a well-known place of secrets, and is hidden", places.shown(&path)),
                    "to work in it all the same, name it in `files.show` too",
                ));
            }
            match path.file_name().and_then(|name| name.to_str()) {
                // The policy hides it whole.
                _ if hidden_by_policy.iter().any(|hidden| target.starts_with(hidden)) => {}
                Some(".npmrc") => {
                    self.replace(&target, npmrc_without_secrets(&read_text(&target).unwrap_or_default()).into())
                }
                Some(".ssh") => {
                    self.hide(&path, true);
                    self.show_ssh_settings(&target);
                }
                _ => self.hide(&path, true),
            }
        }
        let settings = places
            .home
            .iter()
            .flat_map(|home| partition_by_listing(home, MAY_HOLD_PASSWORDS).0)
            .filter(|file| file.is_file());
        for file in
            settings.map(|file| resolve(&file).target).filter(|file| !shown.iter().any(|shown| file.starts_with(shown)))
        {
            let text = read_text(&file).unwrap_or_default();
            if let Some(cleaned) =
                Some(without_passwords(&text)).filter(|cleaned| *cleaned != text && self.is_visible(&file))
            {
                self.replace(&file, cleaned.into());
            }
        }
        // One may appear during the run, as when the user signs in somewhere.
        absent.retain(|path| !self.run_scope.holds(path) && !shown.iter().any(|shown| path.starts_with(shown)));
        self.awaited = absent;
        Ok(())
    }

    /// ssh needs to know hosts and aliases, and finds its agent's keys by their public halves.
    fn show_ssh_settings(&mut self, folder: &Path) {
        for entry in entries_of(folder) {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with("known_hosts")
                || name.ends_with(".pub")
                || matches!(&*name, "config" | "config.d" | "conf.d" | "allowed_signers")
            {
                self.add(&entry.path(), sandbox::Access::Show);
            }
        }
    }
}

/// npm keeps its tokens in the same file as its registry, which the run needs.
fn npmrc_without_secrets(npmrc: &str) -> String {
    let harmless = |line: &&str| {
        line.split_once('=').is_some_and(|(key, value)| {
            let key = key.trim().to_lowercase();
            let about_login = key.starts_with(['/', '#', ';'])
                || ["auth", "password", "token", "key", "cert", "proxy", "otp"].iter().any(|word| key.contains(word));
            // The run's own bundle of authorities must apply.
            !about_login && !matches!(&*key, "ca" | "ca[]" | "cafile") && !looks_secret(&key, value.as_ref())
        })
    };
    npmrc.lines().filter(harmless).flat_map(|line| [line, "\n"]).collect()
}

/// Without the logins in URLs, git's extra headers, and Maven's passwords.
fn without_passwords(settings: &str) -> String {
    let mut cleaned = String::new();
    for line in
        settings.split_inclusive('\n').filter(|line| !line.trim_start().to_lowercase().starts_with("extraheader"))
    {
        let line = match line
            .split_once("<password>")
            .and_then(|(before, rest)| Some((before, rest.split_once("</password>")?.1)))
        {
            Some((before, after)) => format!("{before}{after}"),
            None => line.to_owned(),
        };
        for (place, part) in line.split_inclusive("://").enumerate() {
            let login = part.split(['/', ' ', '"', '<']).next().and_then(|authority| authority.rsplit_once('@'));
            let secret = login.filter(|(login, _)| place > 0 && (login.contains(':') || login.len() >= 20));
            cleaned.push_str(&part[secret.map_or(0, |(login, _)| login.len() + 1)..]);
        }
    }
    cleaned
}
