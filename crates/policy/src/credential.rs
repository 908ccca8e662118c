//! Credentials as a policy describes them, and which one a request carries. No secret is here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use crate::choice::choice;
use crate::section::is_default;
use crate::{Destination, Host, Request, Rule, UserError};

/// The variables of `from = { aws_env = true }`: the key's id, its secret, and any session's token.
pub const AWS_VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

choice!(
    #[derive(Default)]
    CredentialKind { #[default] Header "header", Aws "aws", OAuth "oauth", GitHubApp "github-app" }
);

impl CredentialKind {
    /// Whether the source's secret only buys the token that requests carry.
    pub fn is_fetched(self) -> bool {
        matches!(self, Self::OAuth | Self::GitHubApp)
    }
}

/// A secret that the door adds to requests.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Credential {
    /// A header, a signature for AWS, or a token that doorward fetches with the secret.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: CredentialKind,
    /// One source.
    pub from: SecretSource,
    /// The requests that carry it. This allows nothing.
    pub to: BTreeSet<Rule>,
    // Kept in lower case.
    /// `Authorization` if not given.
    #[schemars(skip_serializing_if = "is_default")]
    pub header: String,
    #[serde(flatten)]
    pub form: Form,
    /// The variable that holds a stand-in inside.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placeholder: Option<String>,
    /// Whether the stand-in is replaced in a request's path and query too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_url: bool,
    /// How long a command's value is good for.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_duration")]
    #[schemars(with = "String")]
    pub ttl: Option<Duration>,
    /// Where a token is fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_url: Option<Destination>,
    /// The OAuth client, or the GitHub App.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_id: Option<String>,
    /// The OAuth scopes to ask for, with spaces between them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// The API that an OAuth token is for, where its issuer asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audience: Option<String>,
    /// Its place among a bundle's alternatives, which the normal form would otherwise lose.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub(crate) rank: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub enum SecretSource {
    /// A variable.
    #[display("the variable {_0}")]
    Env(String),
    /// A file.
    #[display("the file {_0}")]
    File(String),
    /// A program and its arguments.
    #[display("the command `{}`", _0.join(" "))]
    Command(Vec<String>),
    /// A secret of a push to the daemon.
    #[display("the pushed secret `{_0}`")]
    Pushed(String),
    /// A profile of the AWS CLI.
    #[display("the AWS profile `{_0}`")]
    AwsProfile(String),
    /// AWS's own variables.
    #[display("AWS's variables")]
    AwsEnv(bool),
}

impl Credential {
    /// One that goes in `Authorization`, and has no other setting.
    pub(crate) fn bearer(from: SecretSource, to: BTreeSet<Rule>) -> Self {
        let (kind, placeholder, in_url, ttl, token_url, client_id, scope, audience, rank) = Default::default();
        let (header, form) = ("authorization".into(), Form::Value("Bearer {}".into()));
        Self { kind, from, to, header, form, placeholder, in_url, ttl, token_url, client_id, scope, audience, rank }
    }

    /// Whether it is read from this variable, or a client would take that in its place.
    pub fn owns_variable(&self, name: &str) -> bool {
        matches!(&self.from, SecretSource::Env(own) if own == name)
            || (self.kind == CredentialKind::Aws && AWS_VARIABLES.contains(&name))
    }

    /// Whether both come to the same value, wherever that then goes.
    pub(crate) fn has_the_secret_of(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|it| (it.kind, &it.from, &it.token_url, &it.client_id, &it.scope, &it.audience));
        ours == theirs
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// The header's value, with `{}` for the secret.
    Value(String),
    /// Send it as this user's password.
    BasicUser(String),
}

/// A credential in an effective policy, with its full name.
#[derive(Clone, Debug, PartialEq)]
pub struct NamedCredential {
    /// `NAME`, or `BUNDLE/NAME`.
    pub name: String,
    pub bundle: Option<Arc<str>>,
    pub credential: Credential,
}

impl NamedCredential {
    /// The narrowest of its rules that matches every reading of the request.
    pub(crate) fn rule_for(&self, host: &Host, port: u16, request: &Request<'_>) -> Option<&Rule> {
        let readings = request.readings.as_ref()?;
        let fits = |rule: &&Rule| {
            rule.reaches(host, port)
                && (request.secure || rule.plain)
                && readings.iter().all(|reading| rule.matches_request(request.method, request.graphql_query, reading))
        };
        self.credential.to.iter().filter(fits).reduce(|best, rule| if best.covers(rule) { rule } else { best })
    }

    /// Whether both belong to one bundle and go to the same places. It is true of itself.
    pub fn is_alternative_to(&self, other: &Self) -> bool {
        self.bundle.is_some() && self.bundle == other.bundle && self.credential.to == other.credential.to
    }

    pub(crate) fn has_same_secret_and_header(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.credential, &other.credential);
        ours.has_the_secret_of(theirs) && (&ours.header, &ours.form) == (&theirs.header, &theirs.form)
    }
}

/// The pairs of credentials that would both claim one request.
pub(crate) fn conflicts(lent: &[NamedCredential]) -> Vec<UserError> {
    let pairs = lent.iter().enumerate().flat_map(|(n, first)| lent[n + 1..].iter().map(move |second| (first, second)));
    // A bundle does not compete with one that offers its alternatives too.
    let has_twin = |one: &NamedCredential, bundle: &Arc<str>| {
        lent.iter().any(|other| other.bundle.as_ref() == Some(bundle) && other.has_same_secret_and_header(one))
    };
    let conflict = |(first, second): (&NamedCredential, &NamedCredential)| {
        let both_bundled = match (&first.bundle, &second.bundle) {
            (None, None) => false,
            (Some(one), Some(other)) if one != other && !has_twin(first, other) && !has_twin(second, one) => true,
            _ => return None,
        };
        let mut rules =
            first.credential.to.iter().flat_map(|one| second.credential.to.iter().map(move |other| (one, other)));
        let (one, other) = rules
            .find(|(one, other)| one.overlaps(other) && !(both_bundled && one.covers(other) != other.covers(one)))?;
        let what = format!(
            "the credentials `{}` (to `{one}`) and `{}` (to `{other}`) claim the same requests",
            first.name, second.name
        );
        Some(UserError::new(
            what,
            match both_bundled {
                true => "leave one bundle out with `--without`, or make one's rule narrower than the other's",
                false => "a request carries at most one credential: make the two `to` lists disjoint",
            },
        ))
    };
    pairs.filter_map(conflict).collect()
}

fn as_duration<S: Serializer>(duration: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| humantime::format_duration(duration).to_string()).serialize(serializer)
}
