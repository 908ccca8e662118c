//! Tells a hook and a webhook of each new question. The webhook may answer it.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use config::{CredentialSource, RunScope};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use http_client::{Client, Endpoint};
use policy::{Guard, SecretSource, UserError};
use ring::hmac;
use serde::Deserialize;

use super::{Question, Reply};
use config::text_variable;

const URL: &str = "DOORWARD_WEBHOOK_URL";
const SECRET: &str = "DOORWARD_WEBHOOK_SECRET";

pub(crate) struct Announcer {
    hook: Option<CredentialSource>,
    webhook: Option<(Endpoint, hmac::Key)>,
}

#[derive(Deserialize)]
struct Answer {
    answer: String,
    #[serde(rename = "for")]
    lasts: Option<String>,
    by: Option<String>,
}

impl Announcer {
    /// It fails on a hook that the run could change, and on a webhook that cannot be signed.
    pub(crate) fn of(guard: &Guard, run_scope: &RunScope) -> Result<Self, UserError> {
        let hook = guard
            .approval_hook
            .as_ref()
            .map(|words| run_scope.credential_source(&SecretSource::Command(words.clone())))
            .transpose();
        let hook =
            hook.map_err(|error| UserError { what: format!("`guard.approval_hook`: {}", error.what), ..error })?;
        let url = guard.approval_webhook.as_ref().map(ToString::to_string).or_else(|| text_variable(URL));
        let webhook = url.map(|url| {
            let endpoint = Endpoint::parse_protected(&url)
                .map_err(|why| UserError::new(format!("{URL} {why}"), "mend it, or unset it"))?;
            let secret = text_variable(SECRET).ok_or_else(|| {
                UserError::new(
                    "the approval webhook has no secret to be signed with",
                    format!("set {SECRET}, here and at {}", endpoint.host),
                )
            })?;
            Ok::<_, UserError>((endpoint, hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())))
        });
        Ok(Self { hook, webhook: webhook.transpose()? })
    }
}

pub(super) fn announce(question: &Arc<Question>) {
    // A child run's own settings come from within the run, so only the outermost run's count.
    let (asker, outermost) = (&question.asker, question.asker.outermost().generation());
    let Announcer { hook, webhook } = match Announcer::of(&outermost.policy.document().guard, &asker.shared.run_scope) {
        Ok(announcer) => announcer,
        Err(problem) => return question.give_up(record::ApprovalEvent::Unanswered, &problem.what),
    };
    if hook.is_none() && webhook.is_none() {
        return;
    }
    let pending = question.pending();
    let text = serde_json::json!(pending).to_string();
    if let Some(hook) = hook {
        let variables = [
            ("DOORWARD_APPROVAL", text.clone()),
            ("DOORWARD_APPROVAL_ID", pending.id),
            ("DOORWARD_APPROVAL_WHAT", record::inert(&pending.what)),
        ];
        apart(question, move |question| match hook.succeeds(&variables) {
            Ok(true) => {}
            // It only tells. The question can still be answered.
            Ok(false) => question.asker.log.notify("`guard.approval_hook` failed"),
            Err(error) => question.asker.log.notify(&format!("`guard.approval_hook` failed: {error}")),
        });
    }
    if let Some((endpoint, key)) = webhook {
        apart(question, move |question| {
            let host = endpoint.host.clone();
            match call(endpoint, &key, &text, question.deadline) {
                Ok(Some((reply, by))) => {
                    _ = question.answer(reply, by.as_ref().unwrap_or(&host), &format!("webhook {host}"))
                }
                Ok(None) => {}
                Err(why) => {
                    question.give_up(record::ApprovalEvent::Unanswered, &format!("the webhook at {host} failed: {why}"))
                }
            }
        });
    }
}

fn apart(question: &Arc<Question>, work: impl FnOnce(&Question) + Send + 'static) {
    let shared = question.clone();
    if let Err(error) = std::thread::Builder::new().spawn(move || work(&shared)) {
        question.give_up(record::ApprovalEvent::Unanswered, &format!("it could not be announced: {error}"));
    }
}

/// `None` if the webhook only took note.
fn call(
    endpoint: Endpoint,
    key: &hmac::Key,
    text: &str,
    deadline: Instant,
) -> Result<Option<(Reply, Option<String>)>, String> {
    // The time is signed too, so that a receiver can refuse a copy that comes later.
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let signature = format!("t={time},sha256={}", hex::encode(hmac::sign(key, format!("{time}.{text}").as_bytes())));
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    headers.insert("doorward-signature", signature.try_into().map_err(|_| "it cannot be signed")?);
    let answer = Client::new(endpoint, deadline.saturating_duration_since(Instant::now()), &[])
        .post(&headers, text.as_bytes())?;
    if !answer.is_success() {
        return Err(answer.refusal());
    }
    let said =
        serde_json::from_slice::<serde_json::Value>(&answer.body).ok().filter(|said| said.get("answer").is_some());
    let Some(said) = said else { return Ok(None) };
    let Answer { answer, lasts, by } =
        serde_json::from_value(said).map_err(|_| "its answer has a field that is not text")?;
    // A refusal stands, whatever else came with it.
    let reply = Reply::parse(&answer, lasts.as_deref().filter(|_| answer != "reject"))?;
    Ok(Some((reply, by.map(|by| by.chars().take(200).collect()))))
}
