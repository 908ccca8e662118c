//! The user's logins to GitHub and GitLab, for a bundle whose variables are not set. Each gets a variable's name.

use secrecy::SecretString;

use crate::subprocess::{command, output_with};
use crate::{RunScope, variable};

struct Forge {
    login: &'static str,
    host: &'static str,
    /// Where one is set, the bundle takes that.
    variables: &'static [&'static str],
    /// Prints the token.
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
        tool: &["glab", "config", "get", "token", "--global", "--host", "gitlab.com"],
    },
];

impl RunScope {
    /// `login` is the variable that stands for it.
    pub fn forge_login(&self, login: &str) -> Option<SecretString> {
        let forge = FORGES.iter().find(|forge| forge.login == login)?;
        if forge.variables.iter().any(|name| variable(name).is_some()) {
            return None;
        }
        let is_token = |token: &String| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
        let of_helper = || {
            let answer =
                self.ask(&["git", "credential", "fill"], &format!("protocol=https\nhost={}\n\n", forge.host))?;
            answer.lines().find_map(|line| line.strip_prefix("password=")).map(str::to_owned).filter(is_token)
        };
        self.ask(forge.tool, "").filter(is_token).or_else(of_helper).map(Into::into)
    }

    /// Nothing may prompt: the user asked for a run, and not for a sign-in.
    fn ask(&self, words: &[&str], input: &str) -> Option<String> {
        let mut command = command(&self.trusted_program(words[0]).ok()?, &[], &self.safe_path());
        command.args(&words[1..]).envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GCM_INTERACTIVE", "never"),
            ("GIT_ASKPASS", "false"),
        ]);
        // A repository's settings can name a helper, and the run can write those.
        command.env_remove("GIT_DIR");
        let (status, output) = output_with(&mut command, input.as_bytes(), Some(std::process::Stdio::null())).ok()?;
        status.success().then(|| String::from_utf8_lossy(&output).trim().to_owned())
    }
}
