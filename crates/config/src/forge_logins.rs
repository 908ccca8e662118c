//! The user's logins to GitHub and GitLab, for a bundle whose variables are not set. Each gets a variable's name.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use policy::UserError;
use secrecy::SecretString;

use crate::places::variable;
use crate::subprocess::{command, output_with};

struct Forge {
    login: &'static str,
    host: &'static str,
    /// Where one is set, the bundle takes that.
    variables: &'static [&'static str],
    /// Prints the token, alone or as git's credential helpers do.
    tool: &'static [&'static str],
}

const FORGES: [Forge; 2] = [
    Forge {
        login: "DOORWARD_LOGIN_GITHUB_COM",
        host: "github.com",
        variables: &["GH_TOKEN", "GITHUB_TOKEN"],
        tool: &["gh", "auth", "token", "--hostname", "github.com"],
    },
    Forge {
        login: "DOORWARD_LOGIN_GITLAB_COM",
        host: "gitlab.com",
        variables: &["GITLAB_TOKEN"],
        // Unlike `glab config get`, it renews a login that has expired.
        tool: &["glab", "auth", "git-credential", "get"],
    },
];

const GIT_HELPER: &[&str] = &["git", "credential", "fill"];

/// This near a token's end, each request asks for it: any `glab` may renew it, and GitLab then revokes the old one.
const RENEWED_WITHIN: Duration = Duration::from_secs(300);

/// A token, with the program that gave it.
#[derive(Clone, Debug)]
pub struct ForgeLogin {
    helper: Helper,
    pub(crate) token: SecretString,
    end: Option<SystemTime>,
}

#[derive(Clone, Debug)]
struct Helper {
    host: &'static str,
    words: &'static [&'static str],
    program: PathBuf,
    path: OsString,
}

impl ForgeLogin {
    /// `name` is the variable that stands for it. `find` gives a program that the run cannot write.
    pub(crate) fn read(name: &str, find: impl Fn(&str) -> Option<PathBuf>, path: &OsStr) -> Option<Self> {
        let forge = FORGES.iter().find(|forge| forge.login == name)?;
        if forge.variables.iter().any(|name| variable(name).is_some()) {
            return None;
        }
        let ask = |words: &'static [&'static str]| {
            Helper { host: forge.host, words, program: find(words[0])?, path: path.into() }.ask()
        };
        ask(forge.tool).or_else(|| ask(GIT_HELPER))
    }

    /// A token with no end is kept, since the tool may have switched to another account by then. git's helper is not
    /// asked again either: it can be any script, which the run may have changed.
    pub(crate) fn is_renewable(&self) -> bool {
        self.end.is_some() && self.helper.words != GIT_HELPER
    }

    /// From then on its tool may give another token. `None` if the token has no end.
    pub fn usable_until(&self) -> Option<SystemTime> {
        self.end?.checked_sub(RENEWED_WITHIN)
    }

    pub(crate) fn read_again(&self) -> Result<Self, UserError> {
        // Two renewals at once would spend one refresh token twice.
        static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
        let _turn = ONE_AT_A_TIME.lock();
        let (tool, host) = (self.helper.words[0], self.helper.host);
        self.helper.clone().ask().ok_or_else(|| {
            UserError::new(
                format!("`{tool}` did not renew its login to {host}"),
                format!("try again, or see why with `{tool} auth status` outside the run"),
            )
        })
    }
}

impl Helper {
    /// Nothing may prompt, look for updates or send telemetry: the user asked only for a run.
    fn ask(self) -> Option<ForgeLogin> {
        let mut command = command(&self.program, &[], &self.path);
        command.args(&self.words[1..]).envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GCM_INTERACTIVE", "never"),
            ("GIT_ASKPASS", "false"),
            ("GLAB_CHECK_UPDATE", "false"),
            ("GLAB_SEND_TELEMETRY", "false"),
        ]);
        // A repository's settings can name a helper, and the run can write those.
        command.env_remove("GIT_DIR");
        let question = format!("protocol=https\nhost={}\n\n", self.host);
        let (status, output) = output_with(&mut command, question.as_bytes(), Some(Stdio::null())).ok()?;
        let answer = String::from_utf8_lossy(&output);
        let field = |key: &str| answer.lines().find_map(|line| line.strip_prefix(key));
        let token = field("password=").unwrap_or(answer.trim());
        let end = field("password_expiry_utc=")
            .and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds.parse().ok()?)));
        (status.success() && !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()))
            .then(|| ForgeLogin { helper: self, token: token.into(), end })
    }
}
