//! The fixed list of reasons for a refusal.

use crate::choice::words;

words!(pub Reason {
    NotListed "not-listed" "no rule allows it",
    Denied "denied" "a deny rule or a ceiling refuses it",
    InvalidName "invalid-name" "it is not a valid host name or address",
    PrivateAddress "private-address" "its address is private, and no rule opens that",
    ForbiddenAddress "forbidden-address" "its address is one that no policy can open",
    NameMismatch "name-mismatch" "the TLS or HTTP name differs from the host that was asked for",
    NameMissing "name-missing" "the TLS hello or HTTP request names no host",
    NotHttp "not-http" "the host is inspected, and was spoken to in another protocol than HTTP",
    LimitReached "limit-reached" "a limit on count, size or rate was reached",
    Expired "expired" "the run's time is up",
    SecretFound "secret-found" "it carries a secret",
    CredentialUnavailable "credential-unavailable" "its credential cannot be read",
    UntrustedOrigin "untrusted-origin" "it would write with a credential after the run received untrusted content",
    ApprovalRejected "approval-rejected" "a person said no",
    ApprovalTimeout "approval-timeout" "it needs a person's approval, and no answer came",
    Halted "halted" "an operator closed the run",
    PostureFailed "posture-failed" "a signal about this machine closed the run",
    PolicyInvalid "policy-invalid" "the policy does not load, so nothing can be judged",
    RecordUnavailable "record-unavailable" "the decision cannot be written to the record",
    ToolChanged "tool-changed" "the tool differs from the one that was pinned",
    ArgumentRefused "argument-refused" "an argument breaks a constraint",
    PlanRequired "plan-required" "the tool may be called only through an accepted plan",
    Unauthenticated "unauthenticated" "the client is unknown to this door",
    BindingDiverged "binding-diverged" "a child run asks for more than its parent has",
    ModelRefused "model-refused" "the model, or a tool that its provider would run, is not allowed",
    BudgetSpent "budget-spent" "the budget for calls to models has no room for it",
    RefRefused "ref-refused" "the policy does not allow that push",
    ForeignCredential "foreign-credential" "it carries a key that the user did not give the run",
});
