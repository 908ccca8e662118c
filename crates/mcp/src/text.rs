//! Shortens text for the record and for messages.

/// At most `max_bytes` of it, cut between characters.
pub(crate) fn truncate(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}
