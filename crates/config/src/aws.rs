//! Where the keys of an AWS profile come from. Keys in a file and a `credential_process` need no AWS CLI.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use policy::{AWS_VARIABLES, UserError};
use serde_json::json;

use crate::files::read_text;
use crate::{RunScope, text_variable};

const FILES: [&str; 2] = ["${AWS_CONFIG_FILE:-~/.aws/config}", "${AWS_SHARED_CREDENTIALS_FILE:-~/.aws/credentials}"];
/// With any of these, a profile's keys come from a call to AWS.
pub(crate) const FETCHED_BY: [&str; 4] = ["role_arn", "sso_session", "sso_start_url", "login_session"];

#[derive(Clone, Debug)]
pub struct AwsProfile {
    name: String,
    /// The settings, and then the keys.
    files: [PathBuf; 2],
}

/// In the format of `credential_process`. `value_of` is given a variable's name.
pub(crate) fn keys_as_json(value_of: impl Fn(&str) -> Option<String>) -> Option<Vec<u8>> {
    let [id, secret, token] = AWS_VARIABLES.map(value_of);
    Some(json!({ "AccessKeyId": id?, "SecretAccessKey": secret?, "SessionToken": token }).to_string().into())
}

impl AwsProfile {
    pub(crate) fn settings(&self) -> BTreeMap<String, String> {
        let mut settings = BTreeMap::new();
        for text in self.files.iter().filter_map(|file| read_text(file)) {
            let mut is_ours = false;
            for line in text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';'])) {
                if let Some((section, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
                    is_ours = section.trim().trim_start_matches("profile ").trim().trim_matches('"') == self.name;
                } else if let Some((key, value)) = line.split_once('=').filter(|_| is_ours) {
                    settings.insert(key.trim().to_lowercase(), value.trim().to_owned());
                }
            }
        }
        settings
    }

    pub(crate) fn keys(&self) -> Option<Vec<u8>> {
        let settings = self.settings();
        keys_as_json(|variable| settings.get(&variable.to_lowercase()).cloned())
    }

    pub(crate) fn keys_file(&self) -> &Path {
        &self.files[1]
    }
}

impl RunScope {
    pub(crate) fn aws_profile(&self, name: &str) -> Result<AwsProfile, UserError> {
        let files = [self.places.path(FILES[0])?, self.places.path(FILES[1])?];
        match files.iter().find(|file| self.can_write(file)) {
            Some(file) => Err(UserError::new(
                format!("the run can write {}, which could name a command to run outside", file.display()),
                "move that file out of the project and of every folder in `files.write`",
            )),
            None => Ok(AwsProfile { name: name.into(), files }),
        }
    }

    /// The run cannot read the profile, so it is told.
    pub fn aws_region(&self, profile: Option<&str>) -> Option<String> {
        let name =
            profile.map(str::to_owned).or_else(|| text_variable("AWS_PROFILE")).unwrap_or_else(|| "default".into());
        self.aws_profile(&name).ok()?.settings().remove("region")
    }
}
