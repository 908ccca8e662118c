//! Which calls to AWS return new keys. With those a run could act outside of doorward.

use std::sync::LazyLock;

use crate::Unsignable;
use http::header::CONTENT_ENCODING;
use http::request::Parts;
use regex::Regex;

/// All else of STS returns keys or a token.
const HARMLESS_AT_STS: [&str; 3] = ["GetCallerIdentity", "GetAccessKeyInfo", "DecodeAuthorizationMessage"];

/// How AWS names such operations, or ends their paths, without dashes.
static RETURNS_KEYS: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let pattern = "(?i-u)^(assumerole[a-z]*|getopenidtoken[a-z]*|keysandcertificate|(get|create|request|reset)?[a-z]*?\
                   (credentials(with|for)[a-z]+|authorizationtoken)|credentials|(get|create|request|reset)[a-z]*\
                   (credentials?|accesskey|accesstoken|registrylogin|instanceaccess|computeaccess))$";
    Regex::new(pattern).ok()
});

/// Whether the service names its operations in a form, and has some that return keys.
pub(super) fn is_named_in_body(service: &str) -> bool {
    ["sts", "iam", "redshift"].contains(&service)
}

pub(super) fn is_s3(service: &str) -> bool {
    service == "s3" || service.starts_with("s3-") || service == "s3express"
}

pub(super) fn check(service: &str, head: &Parts, body: &[u8]) -> Result<(), Unsignable> {
    let (query, path) = (head.uri.query().unwrap_or_default().as_bytes(), head.uri.path());
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    let last_segment = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    // Their paths are the user's own.
    if is_s3(service) || service == "execute-api" {
        let is_session = is_s3(service) && form_urlencoded::parse(query).any(|(name, _)| name == "session");
        let is_grant = path.contains("/accessgrantsinstance/") && last_segment == "dataaccess";
        let found = [(is_session, "CreateSession"), (is_grant, "GetDataAccess")].into_iter().find(|(is, _)| *is);
        return found.map_or(Ok(()), |(_, name)| Err(Unsignable::ReturnsKeys(name.into())));
    }
    let form = if is_named_in_body(service) { body } else { &[] };
    let parameters = form_urlencoded::parse(query).chain(form_urlencoded::parse(form));
    let mut names = Vec::from_iter(
        parameters.filter(|(name, _)| name.eq_ignore_ascii_case("action")).map(|(_, it)| it.into_owned()),
    );
    let targets = head.headers.get_all("x-amz-target").iter().map(|target| String::from_utf8_lossy(target.as_bytes()));
    names.extend(targets.filter_map(|target| target.rsplit('.').next().map(str::to_owned)));
    names.extend((!last_segment.is_empty()).then(|| last_segment.to_owned()));
    if is_named_in_body(service) && (names.is_empty() || head.headers.contains_key(CONTENT_ENCODING)) {
        return Err(Unsignable::UnknownOperation);
    }
    let returns_keys = |name: &&String| match service {
        "sts" => !HARMLESS_AT_STS.contains(&name.as_str()),
        _ => RETURNS_KEYS.as_ref().is_none_or(|it| it.is_match(&name.trim().replace('-', ""))),
    };
    let shown = |name: &String| name.chars().filter(char::is_ascii_alphabetic).take(64).collect();
    names.iter().find(returns_keys).map_or(Ok(()), |name| Err(Unsignable::ReturnsKeys(shown(name))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(service: &str, target: &str, operation: &str, body: &str) -> Result<(), Unsignable> {
        let request = http::Request::post(target);
        let request = if operation.is_empty() { request } else { request.header("x-amz-target", operation) };
        check(service, &request.body(()).unwrap().into_parts().0, body.as_bytes())
    }

    #[test]
    fn calls_that_return_keys_are_told_from_their_neighbours() {
        for (service, target, operation, body, name) in [
            ("sts", "/", "", "Action=AssumeRole", "AssumeRole"),
            ("sts", "/?Action=GetCallerIdentity", "", "%41ction=GetSessionToken", "GetSessionToken"),
            ("iam", "/", "", "Action=CreateAccessKey", "CreateAccessKey"),
            ("iam", "/", "", "Action=ResetServiceSpecificCredential", "ResetServiceSpecificCredential"),
            ("redshift", "/", "", "Action=GetClusterCredentialsWithIAM", "GetClusterCredentialsWithIAM"),
            ("ecr", "/", "Registry_V20150921.GetAuthorizationToken", "{}", "GetAuthorizationToken"),
            ("codeartifact", "/v1/authorization-token?domain=a", "", "", "authorizationtoken"),
            ("s3express", "/?session", "", "", "CreateSession"),
        ] {
            assert_eq!(outcome(service, target, operation, body), Err(Unsignable::ReturnsKeys(name.into())));
        }
        assert_eq!(outcome("iam", "/", "", "{}"), Err(Unsignable::UnknownOperation));
        for (service, target, operation, body) in [
            ("sts", "/", "", "Action=GetCallerIdentity&Version=2011-06-15"),
            ("iam", "/", "", "Action=GetCredentialReport"),
            ("iam", "/", "", "Action=ListAccessKeys"),
            ("ecr", "/", "Registry_V20150921.ListImages", "{}"),
            ("s3", "/notes/credentials", "", ""),
            ("bedrock", "/model/a%3A0/invoke", "", "Action=AssumeRole"),
        ] {
            assert_eq!(outcome(service, target, operation, body), Ok(()), "{service} {target} {body}");
        }
    }
}
