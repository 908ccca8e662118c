//! What LFS, GitLab and Gitea do beside git's own protocol.

use super::commands::Commands;
use crate::Json;

/// Whether the body of a request to LFS's batch API asks for nothing but downloads.
pub fn lfs_only_downloads(body: &[u8]) -> bool {
    Json::parse(body).is_ok_and(|json| json.only("operation").is_ok_and(|it| it.text().as_deref() == Some("download")))
}

/// Whether any text in `json` has a line such as `/merge`, which GitLab obeys in a comment or a description.
pub fn has_quick_action(json: &Json<'_>) -> bool {
    json.text().is_some_and(|text| holds_quick_action(&text)) || json.children().any(|(_, it)| has_quick_action(it))
}

fn holds_quick_action(text: &str) -> bool {
    text.replace('\r', "").lines().filter_map(|line| line.trim_start().strip_prefix('/')).any(|rest| {
        let word = rest.split(char::is_whitespace).next().unwrap_or_default();
        !word.is_empty() && word.chars().all(|c| c.is_alphabetic() || c == '_')
    })
}

impl Commands {
    /// A push option by which the server would merge, or change the repository's settings.
    pub fn option_beyond_its_refs(&self) -> Option<&str> {
        let goes_beyond = |option: &&String| {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            match key.trim().to_lowercase().split_once('.') {
                Some(("merge_request" | "mr", key)) => {
                    key.contains("merge") || key == "target_project" || holds_quick_action(&value.replace("\\n", "\n"))
                }
                Some(("repo", _)) => true,
                _ => false,
            }
        };
        self.options.iter().find(goes_beyond).map(String::as_str)
    }
}
