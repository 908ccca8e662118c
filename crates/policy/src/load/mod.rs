//! From a file's bytes to a [`Document`], with every problem found on the way.

mod oversight;
mod problems;
mod read;
mod sections;
mod texts;
mod tools;
mod tree;

pub use problems::Problems;
pub(crate) use texts::header_name;
pub(crate) use tree::parse_json;

use crate::{Document, Mistake};

pub struct Loaded {
    pub document: Document,
    pub warnings: Problems,
}

/// Loads a TOML or JSON policy. `file` is what messages call it.
pub fn load(file: &str, bytes: &[u8]) -> Result<Loaded, Problems> {
    load_among(file, bytes, None)
}

/// The names of the bundles that a file defines, whatever else is wrong with it.
pub fn bundles_defined(bytes: &[u8]) -> Vec<String> {
    let text = decode(bytes).unwrap_or_default();
    let document = tree::parse(&text).map(|tree| read::Reader::default().document(&tree));
    document.unwrap_or_default().bundles.into_keys().collect()
}

/// As [`load`], but to use any bundle other than `known_bundles` is a problem too.
pub fn load_among(file: &str, bytes: &[u8], known_bundles: Option<Vec<String>>) -> Result<Loaded, Problems> {
    let text = decode(bytes).map_err(|mistake| Problems::without_text(file, &mistake))?;
    let tree = tree::parse(&text).map_err(|errors| Problems::errors(file, &text, errors))?;
    let mut reader = read::Reader { known_bundles, ..read::Reader::default() };
    let document = reader.document(&tree);
    if !reader.errors.is_empty() {
        return Err(Problems::errors(file, &text, reader.errors));
    }
    Ok(Loaded { document, warnings: Problems::warnings(file, &text, reader.warnings) })
}

/// Text as editors save it: UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Result<String, Mistake> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        String::from_utf16(&pairs.iter().map(|pair| unit(*pair)).collect::<Vec<_>>()).ok().filter(|_| odd.is_empty())
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(bytes, u16::from_le_bytes).ok_or(None),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(bytes, u16::from_be_bytes).ok_or(None),
        // An older encoding does no harm in a comment.
        _ => match bytes
            .split(|&byte| byte == b'\n')
            .position(|line| str::from_utf8(line.split(|&byte| byte == b'#').next().unwrap_or_default()).is_err())
        {
            Some(line) => Err(Some(line + 1)),
            None => Ok(String::from_utf8_lossy(bytes).into_owned()),
        },
    };
    let text = text.map_err(|line| {
        let place = line.map_or("the file".to_owned(), |line| format!("line {line}"));
        Mistake::new(format!("{place} is neither UTF-8 nor UTF-16 text"), "save the file as UTF-8")
    })?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with("```") {
        return Err(Mistake::new("the file begins with a Markdown code fence", "remove the two lines with ```"));
    }
    let text = if text.contains('\n') { text.to_owned() } else { text.replace('\r', "\n") };
    // Text pasted from a web page is often indented with no-break spaces.
    Ok(text.replace('\u{a0}', " "))
}
