//! Finds and splits web URLs.

use policy::Target;

/// `HOST:PORT` of a web URL, without any login, and its path without a final slash.
pub(super) fn host_and_path(url: &str) -> Option<(String, String)> {
    let target = Target::parse(url.starts_with("http").then_some(url)?).ok()?;
    Some((target.host.ok()?.with_port(target.port), target.path?.trim_end_matches('/').to_owned()))
}

/// The web URLs in a tool's output or a file.
pub(super) fn urls_in(text: &str) -> Vec<String> {
    let words = text.split(|c: char| c.is_whitespace() || "\"'`<>(),|".contains(c));
    words.filter_map(|word| Some(word[word.find("https://").or(word.find("http://"))?..].to_owned())).collect()
}
