//! `policy diff`

use std::path::Path;
use std::process::ExitCode;

use config::{Places, difference};

use crate::output::{painted, print};
use crate::policy_file::{difference_lines, read};

pub(super) fn diff(old: &Path, new: &Path, json: bool) -> anyhow::Result<ExitCode> {
    let difference = difference(&read(old)?, &read(new)?, &Places::find()?)?;
    print(if json {
        serde_json::json!(difference).to_string()
    } else {
        difference_lines(&difference, |colour, word| painted(colour, word)).join("\n")
    })?;
    Ok(u8::from(!difference.wider.is_empty()).into())
}
