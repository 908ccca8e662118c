//! What the known agents keep in the home. A run has a folder of its own in the place of each.

use std::path::{Path, PathBuf};

use config::files::{entries_of, read_text};
use config::{Places, variable};
use serde_json::Value;

use super::providers::Provider;

pub(crate) struct AgentFolder {
    /// That of the run's folder in the state folder.
    pub name: &'static str,
    pub bundles: &'static [&'static str],
    path: &'static str,
    /// Files that the agent also saves, so the run gets copies.
    copied: &'static [&'static str],
    /// Folders whose entries are shown, read-only.
    shown: &'static [&'static str],
    /// Files that it reads as the user's instructions, where doorward's go first. One of them hides all before it.
    instructions: &'static [&'static str],
    pub login: Option<Login>,
    /// The file, the place in it, and the variable from which the agent's bundle lends the same key.
    pub keys: &'static [(&'static str, &'static str, &'static str)],
}

pub(crate) struct Login {
    pub file: &'static str,
    /// The parts of the file that are the login, and hold nothing that the agent would run.
    pub parts: &'static [&'static str],
    pub refreshes: &'static [Refresh],
    /// Who issued each part.
    pub provider: fn(&str) -> Provider,
}

/// Where an agent renews its login, and where in the file it keeps each field of the answer.
pub(crate) struct Refresh {
    pub endpoint: &'static str,
    pub refresh_token: &'static str,
    pub access_token: &'static str,
    pub id_token: Option<&'static str>,
    /// In milliseconds since 1970.
    pub expiry: Option<&'static str>,
    /// In RFC 3339.
    pub time: Option<&'static str>,
}

const PLAIN: AgentFolder = AgentFolder {
    name: "",
    bundles: &[],
    path: "",
    copied: &[],
    shown: &[],
    instructions: &[],
    login: None,
    keys: &[],
};
const ANTHROPIC: &str = "platform.claude.com/v1/oauth/token";
const OPENAI: &str = "auth.openai.com/oauth/token";

const fn refresh(endpoint: &'static str, [refresh_token, access_token, expiry]: [&'static str; 3]) -> Refresh {
    Refresh { endpoint, refresh_token, access_token, id_token: None, expiry: Some(expiry), time: None }
}

pub(crate) const AGENT_FOLDERS: &[AgentFolder] = &[
    AgentFolder {
        name: "claude",
        bundles: &["claude"],
        path: "${CLAUDE_CONFIG_DIR:-~/.claude}",
        copied: &[
            ".claude.json",
            ".config.json",
            "CLAUDE.md",
            "keybindings.json",
            "settings.json",
            "settings.local.json",
            "plugins/installed_plugins.json",
            "plugins/known_marketplaces.json",
        ],
        shown: &[
            "agents",
            "commands",
            "hooks",
            "output-styles",
            "plugins/cache",
            "plugins/marketplaces",
            "rules",
            "skills",
            "themes",
        ],
        instructions: &["rules/doorward.md"],
        login: Some(Login {
            file: ".credentials.json",
            parts: &["/claudeAiOauth"],
            provider: |_| Provider::Anthropic,
            refreshes: &[refresh(
                ANTHROPIC,
                ["/claudeAiOauth/refreshToken", "/claudeAiOauth/accessToken", "/claudeAiOauth/expiresAt"],
            )],
        }),
        keys: &[
            ("settings.json", "/env/ANTHROPIC_API_KEY", "ANTHROPIC_API_KEY"),
            ("settings.json", "/env/ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_AUTH_TOKEN"),
            (".config.json", "/primaryApiKey", "ANTHROPIC_API_KEY"),
            (".claude.json", "/primaryApiKey", "ANTHROPIC_API_KEY"),
        ],
    },
    AgentFolder {
        name: "codex",
        bundles: &["codex"],
        path: "${CODEX_HOME:-~/.codex}",
        instructions: &["AGENTS.md", "AGENTS.override.md"],
        copied: &["config.toml", "hooks.json", "rules/default.rules"],
        shown: &["agents", "plugins/cache", "prompts", "rules", "skills"],
        login: Some(Login {
            file: "auth.json",
            parts: &["/tokens", "/OPENAI_API_KEY", "/auth_mode", "/last_refresh"],
            provider: |_| Provider::OpenAi,
            refreshes: &[Refresh {
                id_token: Some("/tokens/id_token"),
                expiry: None,
                time: Some("/last_refresh"),
                ..refresh(OPENAI, ["/tokens/refresh_token", "/tokens/access_token", ""])
            }],
        }),
        keys: &[("auth.json", "/OPENAI_API_KEY", "OPENAI_API_KEY")],
    },
    AgentFolder {
        name: "gemini",
        bundles: &["gemini"],
        path: "${GEMINI_CLI_HOME:-~}/.gemini",
        copied: &[
            ".env",
            "gemini-credentials.json",
            "google_accounts.json",
            "projects.json",
            "settings.json",
            "state.json",
            "trustedFolders.json",
        ],
        shown: &["agents", "commands", "extensions", "policies", "skills"],
        instructions: &["GEMINI.md"],
        login: Some(Login {
            file: "oauth_creds.json",
            parts: &["/refresh_token", "/access_token", "/id_token", "/expiry_date", "/scope", "/token_type"],
            provider: |_| Provider::Google,
            refreshes: &[Refresh {
                id_token: Some("/id_token"),
                ..refresh("oauth2.googleapis.com/token", ["/refresh_token", "/access_token", "/expiry_date"])
            }],
        }),
        keys: &[(".env", "GEMINI_API_KEY", "GEMINI_API_KEY")],
    },
    AgentFolder {
        name: "opencode",
        bundles: &["opencode"],
        path: "${XDG_DATA_HOME:-~/.local/share}/opencode",
        login: Some(Login {
            file: "auth.json",
            parts: &["/anthropic", "/openai", "/google"],
            provider: |part| match part {
                "/anthropic" => Provider::Anthropic,
                "/openai" => Provider::OpenAi,
                _ => Provider::Google,
            },
            refreshes: &[
                refresh(ANTHROPIC, ["/anthropic/refresh", "/anthropic/access", "/anthropic/expires"]),
                refresh(OPENAI, ["/openai/refresh", "/openai/access", "/openai/expires"]),
            ],
        }),
        keys: &[
            ("auth.json", "/anthropic/key", "ANTHROPIC_API_KEY"),
            ("auth.json", "/openai/key", "OPENAI_API_KEY"),
            ("auth.json", "/google/key", "GEMINI_API_KEY"),
        ],
        ..PLAIN
    },
    AgentFolder {
        name: "opencode-settings",
        bundles: &["opencode"],
        path: "${XDG_CONFIG_HOME:-~/.config}/opencode",
        instructions: &["AGENTS.md"],
        copied: &["config.json", "opencode.json", "opencode.jsonc", "package.json", "tui.json"],
        shown: &["agent", "agents", "command", "commands", "plugin", "plugins", "skill", "skills", "themes", "tools"],
        ..PLAIN
    },
    AgentFolder {
        name: "opencode-state",
        bundles: &["opencode"],
        path: "${XDG_STATE_HOME:-~/.local/state}/opencode",
        copied: &["kv.json", "model.json"],
        ..PLAIN
    },
    AgentFolder {
        name: "copilot",
        bundles: &["copilot"],
        path: "${COPILOT_HOME:-~/.copilot}",
        instructions: &["copilot-instructions.md"],
        copied: &["lsp-config.json", "mcp-config.json", "settings.json"],
        shown: &["agents", "hooks", "installed-plugins", "instructions", "skills"],
        login: Some(Login {
            file: "config.json",
            parts: &["/copilotTokens", "/loggedInUsers", "/lastLoggedInUser"],
            provider: |_| Provider::GitHub,
            refreshes: &[],
        }),
        ..PLAIN
    },
    AgentFolder { name: "aider", bundles: &["aider"], path: "~/.aider", copied: &["oauth-keys.env"], ..PLAIN },
    AgentFolder {
        name: "shared",
        bundles: &["claude", "codex", "copilot", "gemini", "opencode"],
        path: "~/.agents",
        shown: &["skills"],
        ..PLAIN
    },
];

impl AgentFolder {
    /// The user's own.
    pub(crate) fn real(&self, places: &Places) -> Option<PathBuf> {
        places.path(self.path).ok()
    }

    /// The user's version of a file in it.
    pub(crate) fn file(&self, name: &str, places: &Places) -> Option<PathBuf> {
        match name {
            // Its bundle has Claude Code keep this one within its folder, which it does not do by itself.
            ".claude.json" if variable("CLAUDE_CONFIG_DIR").is_none() => Some(places.home.as_ref()?.join(name)),
            _ => Some(self.real(places)?.join(name)),
        }
    }

    pub(crate) fn copied(&self) -> impl Iterator<Item = &'static str> {
        self.copied.iter().chain(self.instructions).copied().chain(self.login.as_ref().map(|login| login.file))
    }

    /// What goes before the user's text in the run's copy of the file `name`, which is `source`.
    pub(crate) fn preface(&self, name: &str, source: &Path) -> Option<String> {
        let place = self.instructions.iter().position(|own| *own == name)?;
        (place == 0 || read_text(source).is_some_and(|text| !text.trim().is_empty()))
            .then(|| include_str!("instructions.md").into())
    }

    /// The user's skills, plugins and the like.
    pub(crate) fn shown(&self, places: &Places) -> Vec<PathBuf> {
        let Some(real) = self.real(places) else { return Vec::new() };
        let entries = self.shown.iter().flat_map(|name| entries_of(&real.join(name)));
        // Agents keep their own files there under hidden names.
        let paths = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|it| it.path());
        paths.filter(|path| !self.copied().any(|name| real.join(name) == *path)).collect()
    }

    /// The scripts that the settings in `file` run, or the files that its instructions import.
    pub(crate) fn named_by(&self, file: &Path, places: &Places) -> Vec<PathBuf> {
        let text = read_text(file).unwrap_or_default();
        let mut words = Vec::new();
        match file.extension().and_then(|kind| kind.to_str()) {
            Some("md") => words.extend(text.split_whitespace().filter_map(|it| it.strip_prefix('@')).map(String::from)),
            Some("toml") => commands_in(&toml::from_str(&text).unwrap_or_default(), false, &mut words),
            _ => commands_in(&serde_json::from_str(&text).unwrap_or_default(), false, &mut words),
        }
        let is_import = file.extension().is_some_and(|kind| kind == "md");
        let path_of = |word: &String| match word.starts_with(['/', '~'])
            || word.trim_start_matches(['$', '{']).starts_with("HOME")
        {
            true => places.path(word).ok(),
            false => is_import.then(|| file.with_file_name(word)),
        };
        words.iter().filter_map(path_of).filter(|path| path.is_file()).collect()
    }
}

fn commands_in(value: &Value, is_command: bool, words: &mut Vec<String>) {
    match value {
        Value::String(text) if is_command => {
            words.extend(text.replace(['"', '\''], "").split_whitespace().map(String::from));
        }
        Value::Array(items) => items.iter().for_each(|item| commands_in(item, is_command, words)),
        Value::Object(fields) => {
            for (key, field) in fields.iter().filter(|(key, _)| *key != "projects") {
                commands_in(field, matches!(key.as_str(), "command" | "notify"), words);
            }
        }
        _ => {}
    }
}
