//! Where a remote server is.

use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use policy::{List, Rule, UserError};

use crate::headers;

/// The URL of a server, and the headers that every request to it has.
#[derive(Clone)]
pub struct Address(pub(crate) Uri, pub(crate) HeaderMap);

impl Address {
    pub fn parse(url: &str) -> Result<Self, UserError> {
        let uri = policy::server_url(url)?.parse();
        uri.map(|uri| Self(uri, HeaderMap::new()))
            .map_err(|error| UserError::new(format!("the server's URL cannot be used: {error}"), "percent-encode it"))
    }

    pub fn with_headers(mut self, headers: &[(String, String)]) -> Result<Self, UserError> {
        for (name, value) in headers {
            let wrong =
                || UserError::new(format!("the header `{name}` cannot be sent"), "give it one line of plain text");
            let (name, value) =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok()).ok_or_else(wrong)?;
            self.1.try_insert(name, value).map_err(|_| wrong())?;
        }
        headers::drop_hop_by_hop(&mut self.1);
        Ok(self)
    }

    pub fn url(&self) -> String {
        self.0.to_string()
    }

    fn place(&self) -> String {
        let port = self.0.port_u16().unwrap_or(if self.0.scheme_str() == Some("http") { 80 } else { 443 });
        format!("{}:{port}{}", self.0.host().unwrap_or_default(), self.0.path())
    }

    /// The rule that allows this URL, and no other path of its host.
    pub fn rule(&self) -> Result<Rule, UserError> {
        Rule::parse(&self.place(), List::Allow, &mut Vec::new())
    }

    /// As a credential's `to` names it.
    pub(crate) fn destination(&self) -> String {
        format!("{}://{}", self.0.scheme_str().unwrap_or_default(), self.place())
    }
}
