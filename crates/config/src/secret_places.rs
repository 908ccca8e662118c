//! The well-known places of secrets. A run sees one only if `files.show` names it, and not with a folder above it.

use std::path::{Path, PathBuf};

use crate::files::partition_by_listing;
use crate::{Places, variable};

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
    // Agents' logins.
    ".claude/.credentials.json",
    ".claude.json",
    ".claude.json.backup",
    ".claude/.claude.json",
    ".claude/backups",
    ".gemini/.env",
    ".codex/auth.json",
    ".gemini/gemini-credentials.json",
    ".gemini/oauth_creds.json",
    ".copilot/config.json",
    ".config/github-copilot",
    ".local/share/opencode/auth.json",
    ".aider/oauth-keys.env",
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

impl Places {
    /// Those that may be there, and those that surely are not.
    pub fn of_secrets(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let (mut paths, absent) =
            self.home.as_ref().map(|home| partition_by_listing(home, IN_HOME)).unwrap_or_default();
        for (xdg, usual) in [("XDG_CONFIG_HOME", ".config/"), ("XDG_DATA_HOME", ".local/share/")] {
            paths.extend(variable(xdg).iter().flat_map(|folder| {
                IN_HOME.iter().filter_map(move |name| Some(Path::new(folder).join(name.strip_prefix(usual)?)))
            }));
        }
        for (name, below) in MOVED_BY {
            let named = Vec::from_iter(variable(name).iter().flat_map(std::env::split_paths));
            let named = named.iter().filter(|path| !path.starts_with("/dev"));
            paths.extend(named.map(|path| self.working.join(path).join(below).components().collect::<PathBuf>()));
        }
        paths.extend(SYSTEM_SECRETS.iter().filter(|path| std::fs::File::open(path).is_ok()).map(PathBuf::from));
        (paths, absent)
    }
}
