//! What becomes of a server's entry, as the editors of both formats take it, and why an entry or a file is left alone.

use policy::UserError;
use serde_json::Value;

pub(super) enum Change {
    /// These words go before its arguments.
    Prefix {
        command: String,
        words: Vec<String>,
    },
    /// So many words leave the front of its arguments.
    Strip {
        command: String,
        count: usize,
    },
    /// `key` holds the URL.
    FromUrl {
        key: &'static str,
        command: String,
        words: Vec<String>,
        edits: Vec<Edit>,
    },
    ToUrl {
        key: String,
        url: String,
        kind: String,
        edits: Vec<Edit>,
    },
}

/// Each keeps the setting's place in the entry.
pub(super) enum Edit {
    /// A table gets another key, and so does each of its `names`.
    Rename { from: &'static str, to: &'static str, names: Vec<(String, String)> },
    /// The settings `from` give way to these, each a text or a list or table of texts. Only Codex's entries need it.
    Replace { from: &'static [&'static str], to: Vec<(&'static str, Value)> },
}

/// What goes between a guard's name and its server, and what the entry's owner should know.
#[derive(Default)]
pub(super) struct GuardFlags {
    pub words: Vec<String>,
    pub notes: Vec<String>,
    pub sign_in: Option<NeedsSignIn>,
}

/// A server at a URL that is wrapped, and will answer only once its user has signed in.
#[derive(Debug)]
pub struct NeedsSignIn {
    pub name: String,
    pub url: String,
    pub client: crate::ClientSettings,
}

impl GuardFlags {
    /// Returns whether it is new.
    pub(super) fn add(&mut self, flag: &str, value: &str) -> bool {
        let is_new = !self.words.chunks(2).any(|pair| pair == [flag, value]);
        self.words.extend([flag, value].into_iter().filter(|_| is_new).map(String::from));
        is_new
    }
}

/// Why one entry is left as it is.
#[derive(Debug, thiserror::Error)]
pub(super) enum EntryError {
    #[error("its `{0}` is not {1}")]
    Shape(&'static str, &'static str),
    #[error("its `command` holds arguments; move them to `args`")]
    ArgumentsInCommand,
    #[error("it has neither `command` nor `url`")]
    NoServer,
    #[error("it has `{0}`, and no `command`")]
    OnlyForCommands(&'static str),
    #[error("its server is declared in the policy, so there is no command to put back")]
    Declared,
    #[error("its `type` is {0}, and only Streamable HTTP can be wrapped")]
    NotHttp(Value),
    #[error("its server speaks the old SSE transport, and only Streamable HTTP can be wrapped")]
    OldTransport,
    #[error("it logs in with `{0}`, which the guard cannot do")]
    HasLogin(&'static str),
    #[error(
        "its server asks for a sign-in, which a bridge cannot do from a sandbox; give the entry the server's `url` instead"
    )]
    AsksForSignIn,
    #[error("its server redirects, and the guard follows no redirect; give it the URL that it leads to")]
    Redirects,
    #[error("both `{0}` and `{1}` hold a secret, and a request carries one credential")]
    TwoSecrets(String, String),
    #[error("its header `{0}` cannot be sent")]
    BadHeader(String),
    #[error("it {0}, which cannot be done from a sandbox")]
    Unconfinable(&'static str),
    #[error("{}", .0.what)]
    Url(UserError),
}

/// Why a whole file cannot be rewritten.
#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("{0}")]
    Json(#[from] jsonc_parser::errors::ParseError),
    #[error("{}", .0.message())]
    Toml(#[from] toml::de::Error),
    #[error("{}", .0.message())]
    TomlLayout(#[from] toml_edit::TomlError),
    #[error("it is not an object")]
    NotAnObject,
    #[error("the entry of {server} has `{key}` twice")]
    RepeatedKey { server: String, key: &'static str },
    #[error("the entry of {0} cannot be rewritten")]
    NotRewritable(String),
}
