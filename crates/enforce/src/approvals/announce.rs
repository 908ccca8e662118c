//! Tells a hook and a webhook of each new question. The webhook may answer it.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use config::{CredentialSource, RunScope, text_variable};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use http_client::{Client, Endpoint};
use policy::{Guard, SecretSource, UserError};
use ring::hmac;
use serde::Deserialize;

use crate::approvals::question::Question;
use crate::approvals::subject::{Reply, ReplyError};
use crate::run_log::RunLog;

const URL_VARIABLE: &str = "DOORWARD_WEBHOOK_URL";
const SECRET_VARIABLE: &str = "DOORWARD_WEBHOOK_SECRET";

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

#[derive(Debug, thiserror::Error)]
enum WebhookError {
    #[error("it cannot be signed")]
    Unsigned,
    #[error("{0}")]
    Request(String),
    #[error("its answer has a field that is not text")]
    NotText,
    #[error(transparent)]
    Reply(#[from] ReplyError),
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
        let url = guard.approval_webhook.as_ref().map(ToString::to_string).or_else(|| text_variable(URL_VARIABLE));
        let webhook = url.map(|url| {
            let endpoint = Endpoint::parse_protected(&url)
                .map_err(|why| UserError::new(format!("{URL_VARIABLE} {why}"), "fix it, or unset it"))?;
            let secret = text_variable(SECRET_VARIABLE).ok_or_else(|| {
                UserError::new(
                    "the approval webhook has no secret to be signed with",
                    format!("set {SECRET_VARIABLE}, here and at {}", endpoint.host),
                )
            })?;
            Ok::<_, UserError>((endpoint, hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes())))
        });
        Ok(Self { hook, webhook: webhook.transpose()? })
    }

    pub(crate) fn announce(self, question: &Arc<Question>, log: &Arc<RunLog>) {
        let Self { hook, webhook } = self;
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
            let log = log.clone();
            on_own_thread(question, move |_| match hook.succeeds(&variables) {
                Ok(true) => {}
                // It only tells. The question can still be answered.
                Ok(false) => log.notify("`guard.approval_hook` failed"),
                Err(error) => log.notify(&format!("`guard.approval_hook` failed: {error}")),
            });
        }
        if let Some((endpoint, key)) = webhook {
            on_own_thread(question, move |question| {
                let host = endpoint.host.clone();
                match call_webhook(endpoint, &key, &text, question.deadline) {
                    Ok(Some((reply, by))) => {
                        _ = question.answer(reply, by.as_ref().unwrap_or(&host), &format!("webhook {host}"))
                    }
                    Ok(None) => {}
                    Err(why) => question
                        .give_up(record::ApprovalEvent::Unanswered, &format!("the webhook at {host} failed: {why}")),
                }
            });
        }
    }
}

fn on_own_thread(question: &Arc<Question>, work: impl FnOnce(&Question) + Send + 'static) {
    let shared = question.clone();
    if let Err(error) = std::thread::Builder::new().spawn(move || work(&shared)) {
        question.give_up(record::ApprovalEvent::Unanswered, &format!("it could not be announced: {error}"));
    }
}

/// `None` if the webhook only took note.
fn call_webhook(
    endpoint: Endpoint,
    key: &hmac::Key,
    text: &str,
    deadline: Instant,
) -> Result<Option<(Reply, Option<String>)>, WebhookError> {
    // The time is signed too, so that a receiver can refuse a copy that comes later.
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let signature = format!("t={time},sha256={}", hex::encode(hmac::sign(key, format!("{time}.{text}").as_bytes())));
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    headers.insert("doorward-signature", signature.try_into().map_err(|_| WebhookError::Unsigned)?);
    let answer = Client::new(endpoint, deadline.saturating_duration_since(Instant::now()), &[])
        .post(&headers, text.as_bytes())
        .map_err(|error| WebhookError::Request(error.to_string()))?;
    if !answer.is_success() {
        return Err(WebhookError::Request(answer.refusal()));
    }
    let json =
        serde_json::from_slice::<serde_json::Value>(&answer.body).ok().filter(|json| json.get("answer").is_some());
    let Some(json) = json else { return Ok(None) };
    let Answer { answer, lasts, by } = serde_json::from_value(json).map_err(|_| WebhookError::NotText)?;
    // A refusal stands, whatever else came with it.
    let reply = Reply::parse(&answer, lasts.as_deref().filter(|_| answer != "reject"))?;
    Ok(Some((reply, by.map(|by| by.chars().take(200).collect()))))
}
