//! What the editors of both formats take and return.

/// What becomes of one server's entry.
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
    FromUrl {
        command: String,
        words: Vec<String>,
    },
    ToUrl(String),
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
