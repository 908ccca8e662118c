//! From a file's bytes to a [`Document`], with every problem found on the way.

mod credentials;
mod decode;
mod git;
mod models;
mod oversight;
mod problems;
mod read;
mod sections;
mod texts;
mod tools;
mod tree;

pub use decode::{decode, decode_document, decode_values, line_hint};
pub(crate) use decode::{file_error, undecodable};
pub use problems::Problems;
pub(crate) use texts::header_name;
pub(crate) use tree::parse_json;

use crate::{Document, UserError};

/// A run records its whole policy in one line, which may have 64 MiB.
const MAX_POLICY_BYTES: usize = 8 << 20;

pub struct Loaded {
    pub document: Document,
    pub warnings: Problems,
}

/// Loads a TOML or JSON policy. `file` is what messages call it.
pub fn load(file: &str, bytes: &[u8]) -> Result<Loaded, Problems> {
    load_among(file, bytes, None)
}

fn text_of(bytes: &[u8]) -> Result<String, UserError> {
    match bytes.len() {
        ..=MAX_POLICY_BYTES => decode_document(bytes),
        _ => {
            Err(UserError::new("the policy is larger than 8 MiB", "join rules with wildcards, such as `*.example.com`"))
        }
    }
}

/// The names of the bundles that a file defines, whatever else is wrong with it.
pub fn bundles_defined(bytes: &[u8]) -> Vec<String> {
    let text = text_of(bytes).unwrap_or_default();
    let document = tree::parse(&text).map(|tree| read::Reader::default().document(&tree));
    document.unwrap_or_default().bundles.into_keys().collect()
}

/// As [`load`], but to use any bundle other than `known_bundles` is a problem too.
pub fn load_among(file: &str, bytes: &[u8], known_bundles: Option<Vec<String>>) -> Result<Loaded, Problems> {
    let text = text_of(bytes).map_err(|error| Problems::without_text(file, &error))?;
    let tree = tree::parse(&text).map_err(|errors| Problems::errors(file, &text, errors))?;
    let mut reader = read::Reader { known_bundles, ..read::Reader::default() };
    let document = reader.document(&tree);
    if !reader.errors.is_empty() {
        return Err(Problems::errors(file, &text, reader.errors));
    }
    Ok(Loaded { document, warnings: Problems::warnings(file, &text, reader.warnings) })
}
