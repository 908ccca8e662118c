//! The keys of a credential.

use std::collections::BTreeSet;

use super::read::{DESTINATIONS, Reader, Table};
use super::texts::{
    credential_variable, duration, header_name, header_template, path, pushed_name, variable, without_nul,
};
use super::tree::Node;
use crate::{Credential, CredentialKind, Destination, Form, Rule, SecretSource, UserError};

const BEARER: &str = "Bearer {}";

impl Reader {
    /// `place` is its place among the credentials of a bundle.
    pub(super) fn credential(
        &mut self,
        node: &Node<'_>,
        table: &mut Table<'_>,
        place: Option<u32>,
    ) -> Option<Credential> {
        let errors = self.errors.len();
        let kind = self.choice(table.get("kind")).unwrap_or_default();
        let from = self.table(table.get("from"), Self::secret_source);
        let to: BTreeSet<Rule> = self.list(table.get("to"), |reader, node| {
            let node = reader.within_limit(DESTINATIONS, node)?;
            reader.text_with_warnings(node, Rule::parse_destination)
        });
        let header = self.text(table.get("header"), header_name).unwrap_or_else(|| "authorization".into());
        let value = self.text(table.get("value"), header_template);
        let basic_user = self.text(table.get("basic_user"), without_nul);
        let placeholder = self.text(table.get("placeholder"), variable);
        let in_url = self.flag(table.get("in_url")).unwrap_or_default();
        let ttl = self.text(table.get("ttl"), duration);
        let token_url = self.text(table.get("token_url"), Destination::token);
        let [client_id, scope, audience] =
            ["client_id", "scope", "audience"].map(|key| self.text(table.get(key), |text| without_nul(text.trim())));
        let rank = place.and_then(|place| self.count(table.get("rank")).or(Some(place)));
        if self.errors.len() > errors {
            return None;
        }
        let mut refuse = |(what, hint): (&str, &str)| self.error(&node.span, UserError::new(what, hint));
        let Some(from) = from else {
            let hint = "add `from = { env = \"NAME\" }`, or `file` or `command` in place of `env`";
            return refuse(("a credential needs one source", hint));
        };
        let form = match (value, basic_user) {
            (Some(_), Some(_)) => return refuse(("`value` and `basic_user` exclude each other", "keep one of them")),
            (None, Some(user)) => Form::BasicUser(user),
            (Some(value), None) => Form::Value(value),
            (None, None) => Form::Value(if header == "authorization" { BEARER } else { "{}" }.into()),
        };
        let credential = Credential {
            kind,
            from,
            to,
            header,
            form,
            placeholder,
            in_url,
            ttl,
            token_url,
            client_id,
            scope,
            audience,
            rank,
        };
        problem_of(&credential).map_or(Some(credential), refuse)
    }

    fn secret_source(&mut self, table: &mut Table<'_>) -> Option<SecretSource> {
        let command = self.words(table.get("command"));
        let profile = self.text(table.get("aws_profile"), |name| without_nul(name.trim()));
        let mut given = (self.text(table.get("env"), credential_variable).map(SecretSource::Env).into_iter())
            .chain(self.text(table.get("file"), path).map(SecretSource::File))
            .chain(self.text(table.get("pushed"), pushed_name).map(SecretSource::Pushed))
            .chain(profile.map(SecretSource::AwsProfile))
            .chain(self.flag(table.get("aws_env")).filter(|on| *on).map(SecretSource::AwsEnv))
            .chain((!command.is_empty()).then_some(SecretSource::Command(command)));
        given.next().filter(|_| given.next().is_none())
    }
}

/// What is wrong with how its keys go together, and a hint.
fn problem_of(it: &Credential) -> Option<(&'static str, &'static str)> {
    let (is_aws, is_fetched) = (it.kind == CredentialKind::Aws, it.kind.is_fetched());
    let has_own_header = it.header != "authorization" || it.form != Form::Value(BEARER.into());
    let is_of_aws = matches!(it.from, SecretSource::AwsEnv(_) | SecretSource::AwsProfile(_));
    let problems = [
        (it.to.is_empty(), "a credential needs somewhere to go", "add `to = [\"api.example.com\"]`"),
        (
            it.ttl.is_some() && !matches!(it.from, SecretSource::Command(_)),
            "`ttl` applies only to a command",
            "remove it: a file is read again whenever it changes",
        ),
        (
            it.in_url && it.placeholder.is_none(),
            "`in_url` needs a stand-in for the run to put in the URL",
            "add `placeholder = \"NAME\"`",
        ),
        (is_of_aws && !is_aws, "this source gives keys for AWS", "add `kind = \"aws\"`"),
        (
            is_aws && (has_own_header || it.placeholder.is_some()),
            "a signature for AWS has its own headers and stand-ins",
            "remove `header`, `value`, `basic_user` and `placeholder`",
        ),
        (
            is_fetched && (it.token_url.is_none() || it.client_id.as_ref().is_none_or(String::is_empty)),
            "a token is fetched from `token_url`, as `client_id`",
            "add both; a GitHub App's URL is `https://api.github.com/app/installations/ID/access_tokens`",
        ),
        (
            !is_fetched && (it.token_url.is_some() || it.client_id.is_some()),
            "`token_url` and `client_id` are for a token that doorward fetches",
            "add `kind = \"oauth\"` or `kind = \"github-app\"`",
        ),
        (
            it.kind != CredentialKind::OAuth && (it.scope.is_some() || it.audience.is_some()),
            "`scope` and `audience` are for OAuth",
            "remove them, or add `kind = \"oauth\"`",
        ),
    ];
    problems.into_iter().find_map(|(is_wrong, what, hint)| is_wrong.then_some((what, hint)))
}
