//! Finds where to sign in: the server's metadata (RFC 9728), and then its authorization server's (RFC 8414).

use policy::UserError;
use serde::Deserialize;
use url::Url;

use super::Challenge;
use super::fetch::{Fetcher, parse_url, shown};

const HINT: &str = "tell the server's operator; if it takes a key, give that with `--lend`";

#[derive(Deserialize)]
pub(super) struct Resource {
    pub resource: String,
    authorization_servers: Vec<String>,
    pub scopes_supported: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
pub(super) struct Issuer {
    pub issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub scopes_supported: Option<Vec<String>>,
    code_challenge_methods_supported: Option<Vec<String>>,
    #[serde(default)]
    pub authorization_response_iss_parameter_supported: bool,
}

pub(super) fn offers(list: &Option<Vec<String>>, name: &str) -> bool {
    list.iter().flatten().any(|it| it == name)
}

fn at_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url.set_query(None);
    url
}

impl Fetcher {
    fn first<T: serde::de::DeserializeOwned>(&self, mut urls: Vec<Url>) -> Result<Option<T>, UserError> {
        urls.dedup();
        urls.iter().find_map(|url| self.document(url).transpose()).transpose()
    }

    /// `None` for a server of revision 2025-03-26, which has no metadata and is its own authorization server.
    pub(super) fn resource(&self, challenge: &Challenge) -> Result<Option<Resource>, UserError> {
        let own_path = self.server.path().trim_end_matches('/');
        let usual =
            [own_path, ""].map(|path| at_path(&self.server, &format!("/.well-known/oauth-protected-resource{path}")));
        let named = challenge.resource_metadata.as_deref().map(parse_url).transpose()?;
        let Some(found) = self.first::<Resource>(named.clone().map_or(usual.into(), |url| vec![url]))? else {
            return named.map_or(Ok(None), |url| {
                Err(UserError::new(format!("{} has no metadata for a sign-in", shown(&url)), HINT))
            });
        };
        // Otherwise it could collect a token that is for another server.
        let resource = parse_url(&found.resource)?;
        let below = own_path.strip_prefix(resource.path().trim_end_matches('/'));
        if resource.origin() != self.server.origin()
            || !below.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        {
            return Err(UserError::new(
                format!("the server asks for a token for {}, which it is not", shown(&resource)),
                HINT,
            ));
        }
        Ok(Some(found))
    }

    pub(super) fn issuer(&self, resource: Option<&Resource>) -> Result<Issuer, UserError> {
        let none = || UserError::new("the server names no authorization server", HINT);
        let named = resource.map(|it| it.authorization_servers.first().ok_or_else(none)).transpose()?;
        let url = named.map_or_else(|| Ok(at_path(&self.server, "")), |it| parse_url(it))?;
        let path = url.path().trim_end_matches('/');
        let paths = [
            format!("/.well-known/oauth-authorization-server{path}"),
            format!("/.well-known/openid-configuration{path}"),
            format!("{path}/.well-known/openid-configuration"),
        ];
        let wrong = |what: &str| Err(UserError::new(format!("the authorization server {} {what}", shown(&url)), HINT));
        let is_itself = |issuer: &str| match named {
            Some(named) => issuer.trim_end_matches('/') == named.trim_end_matches('/'),
            None => Url::parse(issuer).is_ok_and(|issuer| issuer.origin() == url.origin()),
        };
        match self.first::<Issuer>(paths.map(|path| at_path(&url, &path)).into())? {
            Some(found) if !is_itself(&found.issuer) => wrong("claims to be another issuer"),
            Some(found) if !offers(&found.code_challenge_methods_supported, "S256") => {
                wrong("does not offer PKCE with S256")
            }
            Some(found) => Ok(found),
            None if named.is_some() => wrong("has no metadata"),
            None => Ok(Issuer {
                issuer: url.origin().ascii_serialization(),
                authorization_endpoint: at_path(&url, "/authorize").into(),
                token_endpoint: at_path(&url, "/token").into(),
                registration_endpoint: Some(at_path(&url, "/register").into()),
                ..Issuer::default()
            }),
        }
    }
}
