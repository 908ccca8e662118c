//! Signature Version 4 over what a client chose to sign: its time, its scope and its headers.

use std::collections::BTreeSet;

use http::HeaderValue;
use http::header::{AUTHORIZATION, HOST};
use http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use super::signer::{ALGORITHM, Signer, sha256};
use super::{ChunkSigner, SECURITY_TOKEN, operations};
use crate::Unsignable;
use crate::aws_keys::AwsKeys;

const CONTENT_HASH: &str = "x-amz-content-sha256";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// They may change on the way, and no service needs them signed.
const NEVER_SIGNED: [&str; 5] = ["authorization", "connection", "expect", "te", "transfer-encoding"];

pub struct PendingSignature {
    keys: AwsKeys,
    signer: Signer,
    service: String,
    signed_headers: BTreeSet<String>,
    /// What the client says of its body.
    stated_hash: Option<String>,
}

impl PendingSignature {
    /// Removes the client's signature.
    pub(super) fn take_from(head: &mut Parts, keys: AwsKeys) -> Result<Self, Unsignable> {
        let authorization = head.headers.remove(AUTHORIZATION);
        head.headers.remove(SECURITY_TOKEN);
        let text = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let parse = || {
            let fields = authorization.as_ref()?.to_str().ok()?.strip_prefix(ALGORITHM)?.strip_prefix(' ')?;
            let field = |name: &str| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
            let (_, scope) = field("Credential=")?.split_once('/')?;
            let [_, _, service, "aws4_request"] = Vec::from_iter(scope.split('/'))[..] else { return None };
            // The time and the host are what keeps a signature from being used again elsewhere.
            let names = field("SignedHeaders=")?.split(';').chain(["host", "x-amz-date", SECURITY_TOKEN]);
            let names = names.map(str::to_ascii_lowercase).filter(|name| !NEVER_SIGNED.contains(&name.as_str()));
            Some((
                Signer::new(&keys.secret_access_key, text("x-amz-date")?, scope),
                service.to_ascii_lowercase(),
                names.collect(),
            ))
        };
        let (signer, service, signed_headers) = parse().ok_or(Unsignable::Scheme)?;
        // Only S3 takes bodies too large to hold. Any other may have had a secret redacted, so it is hashed anew.
        let is_kept = |hash: &&str| operations::is_s3(&service) || !hash.bytes().all(|it| it.is_ascii_hexdigit());
        let stated_hash = text(CONTENT_HASH).filter(is_kept).map(str::to_owned);
        if stated_hash.as_ref().is_some_and(|hash| hash.ends_with("-EVENTS")) {
            return Err(Unsignable::Events);
        }
        Ok(Self { keys, signer, service, signed_headers, stated_hash })
    }

    /// Whether `sign` must be given the whole body.
    pub fn needs_body(&self) -> bool {
        self.stated_hash.is_none() || operations::is_named_in_body(&self.service)
    }

    /// Returns what signs the body, if that is in signed chunks.
    pub fn sign(&self, head: &mut Parts, body: &[u8]) -> Result<Option<ChunkSigner>, Unsignable> {
        operations::check(&self.service, head, body)?;
        let secret = |text: &str| {
            let mut value = HeaderValue::try_from(text).map_err(|_| Unsignable::Scheme)?;
            value.set_sensitive(true);
            Ok(value)
        };
        if let Some(token) = &self.keys.session_token {
            head.headers.insert(SECURITY_TOKEN, secret(token)?);
        }
        let hash = self.stated_hash.clone().unwrap_or_else(|| sha256(body));
        if let Some(stated) = head.headers.get_mut(CONTENT_HASH) {
            *stated = HeaderValue::try_from(&hash).map_err(|_| Unsignable::Scheme)?;
        }
        let mut headers = Vec::new();
        for name in &self.signed_headers {
            let mut values = Vec::from_iter(head.headers.get_all(name).iter().map(HeaderValue::as_bytes));
            if name == HOST.as_str() && values.is_empty() {
                values.extend(head.uri.authority().map(|authority| authority.as_str().as_bytes()));
            }
            headers.extend((!values.is_empty()).then_some((name.as_str(), values)));
        }
        let request = CanonicalRequest {
            method: head.method.as_str(),
            path: head.uri.path(),
            query: head.uri.query().unwrap_or_default(),
            headers,
            hash: &hash,
            is_path_literal: operations::is_s3(&self.service),
        };
        let (signature, id, scope) =
            (self.signer.sign("", &[&request.digest()]), &self.keys.access_key_id, &self.signer.scope);
        let text =
            format!("{ALGORITHM} Credential={id}/{scope}, SignedHeaders={}, Signature={signature}", request.names());
        head.headers.insert(AUTHORIZATION, secret(&text)?);
        Ok(hash
            .starts_with("STREAMING-AWS4-HMAC-SHA256-PAYLOAD")
            .then(|| ChunkSigner::new(self.signer.clone(), signature)))
    }
}

struct CanonicalRequest<'a> {
    method: &'a str,
    path: &'a str,
    query: &'a str,
    /// In lower case and in order.
    headers: Vec<(&'a str, Vec<&'a [u8]>)>,
    hash: &'a str,
    /// S3 takes a path as an object's name. Other services normalise it, and encode it a second time.
    is_path_literal: bool,
}

fn encoded_once(text: &str) -> String {
    percent_encode(&Vec::from_iter(percent_decode_str(text)), RESERVED).to_string()
}

impl CanonicalRequest<'_> {
    fn names(&self) -> String {
        Vec::from_iter(self.headers.iter().map(|(name, _)| *name)).join(";")
    }

    fn path(&self) -> String {
        if self.is_path_literal {
            return Vec::from_iter(self.path.split('/').map(encoded_once)).join("/");
        }
        let mut segments = vec![String::new()];
        for segment in self.path.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
            match segment {
                ".." => segments.truncate((segments.len() - 1).max(1)),
                _ => segments.push(percent_encode(segment.as_bytes(), RESERVED).to_string()),
            }
        }
        segments.extend((segments.len() == 1 || self.path.ends_with('/')).then(String::new));
        segments.join("/")
    }

    fn query(&self) -> String {
        let pairs = self
            .query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        let mut pairs =
            Vec::from_iter(pairs.map(|(name, value)| [name, value].map(|it| encoded_once(&it.replace('+', " ")))));
        pairs.sort();
        Vec::from_iter(pairs.iter().map(|pair| pair.join("="))).join("&")
    }

    fn digest(&self) -> String {
        let mut text = format!("{}\n{}\n{}\n", self.method, self.path(), self.query()).into_bytes();
        for (name, values) in &self.headers {
            let trimmed = |value: &&[u8]| {
                Vec::from_iter(value.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty())).join(&b' ')
            };
            text.extend(
                [name.as_bytes(), b":", &Vec::from_iter(values.iter().map(trimmed)).join(&b','), b"\n"].concat(),
            );
        }
        text.extend(format!("\n{}\n{}", self.names(), self.hash).bytes());
        sha256(&text)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    #[ignore = "scripts/test-conformance fetches the cases"]
    fn the_cases_that_aws_publishes() {
        let mut count = 0;
        for case in std::fs::read_dir(std::env::var("SIGV4_CASES").unwrap()).unwrap().map(|it| it.unwrap().path()) {
            let read = |name: &str| std::fs::read_to_string(case.join(name));
            let (Ok(request), Ok(expected)) = (read("header-signed-request.txt"), read("header-signature.txt")) else {
                continue;
            };
            let context: serde_json::Value = serde_json::from_str(&read("context.json").unwrap()).unwrap();
            let (head, body) = request.split_once("\n\n").unwrap_or((&request, ""));
            let head = head.replace("\n ", " ");
            let (first, lines) = head.split_once('\n').unwrap();
            let (method, target) = first.trim_end_matches(" HTTP/1.1").split_once(' ').unwrap();
            let (path, query) = target.split_once('?').unwrap_or((target, ""));
            let mut headers = BTreeMap::<String, Vec<&str>>::new();
            for (name, value) in lines.lines().filter_map(|line| line.split_once(':')) {
                headers.entry(name.to_lowercase()).or_default().push(value);
            }
            let field = |name| headers["authorization"][0].split(name).nth(1).unwrap().split(',').next().unwrap();
            let signed = field("SignedHeaders=")
                .split(';')
                .map(|name| (name, headers[name].iter().map(|it| it.as_bytes()).collect()));
            let (hash, is_path_literal) = (&sha256(body.as_bytes()), context["normalize"] == false);
            let request = CanonicalRequest { method, path, query, headers: signed.collect(), hash, is_path_literal };
            let secret = context["credentials"]["secret_access_key"].as_str().unwrap();
            let signer = Signer::new(secret, headers["x-amz-date"][0], field("Credential=").split_once('/').unwrap().1);
            assert_eq!(signer.sign("", &[&request.digest()]), expected.trim(), "{}", case.display());
            count += 1;
        }
        assert_eq!(count, 39);
    }
}
