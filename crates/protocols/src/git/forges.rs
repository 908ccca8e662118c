//! What LFS, GitLab and Gitea do beside git's own protocol.

use super::commands::Commands;
use crate::Json;

/// Whether the body of a request to LFS's batch API asks for nothing but downloads.
pub fn lfs_only_downloads(body: &[u8]) -> bool {
    Json::parse(body).is_ok_and(|json| json.only("operation").is_ok_and(|it| it.text().as_deref() == Some("download")))
}

/// The word of the first line such as `/merge` in any text of `json` but a title. GitLab obeys such a line in a comment or
/// a description.
pub fn quick_action(json: &Json<'_>) -> Option<String> {
    let mut others = json.children().filter(|(key, _)| *key != "title");
    json.text().and_then(|text| quick_action_in(&text)).or_else(|| others.find_map(|(_, it)| quick_action(it)))
}

fn quick_action_in(text: &str) -> Option<String> {
    let text = text.replace('\r', "");
    let mut words =
        text.lines().filter_map(|line| line.trim_start().strip_prefix('/')?.split(char::is_whitespace).next());
    words.find(|word| !word.is_empty() && word.chars().all(|c| c.is_alphabetic() || c == '_')).map(str::to_owned)
}

impl Commands {
    /// A push option by which the server would merge, or change the repository's settings.
    pub fn option_beyond_its_refs(&self) -> Option<&str> {
        let goes_beyond = |option: &&String| {
            let (key, value) = option.split_once('=').unwrap_or((option, ""));
            match key.trim().to_lowercase().split_once('.') {
                Some(("merge_request" | "mr", key)) => {
                    key.contains("merge")
                        || key == "target_project"
                        || quick_action_in(&value.replace("\\n", "\n")).is_some()
                }
                Some(("repo", _)) => true,
                _ => false,
            }
        };
        self.options.iter().find(goes_beyond).map(String::as_str)
    }
}
