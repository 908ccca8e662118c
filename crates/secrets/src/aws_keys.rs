//! Keys for AWS, in the format of `credential_process`, which every source gives them in.

use std::time::{Duration, SystemTime};

use policy::UserError;
use serde::Deserialize;

use crate::scan::known::{Known, stand_in};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct AwsKeys {
    pub(crate) access_key_id: String,
    pub(crate) secret_access_key: String,
    pub(crate) session_token: Option<String>,
    expiration: Option<String>,
}

/// The key's id and its secret, as the run has them.
pub(crate) fn stand_in_keys(name: &str) -> [String; 2] {
    [stand_in(name, &format!("AKIA{}", "Z".repeat(16))), stand_in(&format!("{name} secret"), &"z".repeat(40))]
}

impl AwsKeys {
    /// The parser's own error could quote a key.
    pub(crate) fn parse(text: &str) -> Result<Self, UserError> {
        let is_key = |key: &String| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        let keys = serde_json::from_str(text)
            .ok()
            .map(|keys: Self| Self { session_token: keys.session_token.filter(|it| !it.is_empty()), ..keys });
        keys.filter(|it| [&it.access_key_id, &it.secret_access_key].into_iter().chain(&it.session_token).all(is_key)).ok_or_else(|| {
            let hint = "give JSON with `AccessKeyId` and `SecretAccessKey`, as `aws configure export-credentials` prints it";
            UserError::new("its source gives no keys for AWS", hint)
        })
    }

    /// How much longer they are valid, if they say.
    pub(crate) fn lifetime(&self) -> Result<Option<Duration>, UserError> {
        let Some(end) = self.expiration.as_deref().and_then(time_of) else { return Ok(None) };
        let ended = |_| UserError::new("its keys for AWS have expired", "sign in again, as with `aws sso login`");
        end.duration_since(SystemTime::now()).map(Some).map_err(ended)
    }

    /// S3 quotes the id and the token in its errors, so all three are masked.
    pub(crate) fn known(&self, name: &str) -> Vec<Known> {
        let token = self.session_token.as_ref().map(|token| (token, stand_in(&format!("{name} token"), token)));
        let pairs = [&self.access_key_id, &self.secret_access_key].into_iter().zip(stand_in_keys(name)).chain(token);
        pairs.map(|(real, stand_in)| Known::credential(name, &real.as_str().into(), &stand_in)).collect()
    }
}

/// RFC 3339 in UTC. Keys with an end in another zone are renewed by their `ttl` alone.
fn time_of(text: &str) -> Option<SystemTime> {
    humantime::parse_rfc3339(&text.replace("+00:00", "Z")).ok()
}
