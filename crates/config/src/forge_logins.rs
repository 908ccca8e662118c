//! The user's logins to GitHub and GitLab, for a bundle whose variables are not set. Each gets a variable's name.

use secrecy::SecretString;

use crate::subprocess::{command, output_with};
use crate::{RunScope, variable};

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

impl RunScope {
    /// `login` is the variable that stands for it.
    pub fn forge_login(&self, login: &str) -> Option<SecretString> {
        let forge = FORGES.iter().find(|forge| forge.login == login)?;
        if forge.variables.iter().any(|name| variable(name).is_some()) {
            return None;
        }
        let token_from = |words: &[&str]| {
            let answer = self.ask(words, &format!("protocol=https\nhost={}\n\n", forge.host))?;
            let token = answer.lines().find_map(|line| line.strip_prefix("password=")).unwrap_or(&answer);
            (!token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic())).then(|| token.into())
        };
        token_from(forge.tool).or_else(|| token_from(&["git", "credential", "fill"]))
    }

    /// Nothing may prompt, look for updates or send telemetry: the user asked only for a run.
    fn ask(&self, words: &[&str], input: &str) -> Option<String> {
        let mut command = command(&self.trusted_program(words[0]).ok()?, &[], &self.safe_path());
        command.args(&words[1..]).envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GCM_INTERACTIVE", "never"),
            ("GIT_ASKPASS", "false"),
            ("GLAB_CHECK_UPDATE", "false"),
            ("GLAB_SEND_TELEMETRY", "false"),
        ]);
        // A repository's settings can name a helper, and the run can write those.
        command.env_remove("GIT_DIR");
        let (status, output) = output_with(&mut command, input.as_bytes(), Some(std::process::Stdio::null())).ok()?;
        status.success().then(|| String::from_utf8_lossy(&output).trim().to_owned())
    }
}
