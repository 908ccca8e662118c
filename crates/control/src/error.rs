//! Why a run did not do what was asked of it.

use policy::{Step, UserError};

#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    #[error("a run cannot be controlled from within a sandbox")]
    AskedFromSandbox,
    #[error("it has just ended")]
    Ended,
    #[error("that question is no longer open")]
    QuestionClosed,
    #[error(
        "no edit of the policy would allow just that: a wider rule, a ceiling or a guard asks\n    hint: approve it with `--for 8h`"
    )]
    NoLastingRule,
    #[error(
        "neither a flag nor `--run` gave it `{0}`\n    hint: without `--run`, this changes the project's policy; `doorward status` lists its rules"
    )]
    NoSuchGrant(String),
    #[error("it is a daemon's client, whose processes doorward does not start\n    hint: use what confines it")]
    NoProcesses,
    #[error("that approval has run out, or was taken back already")]
    NoSuchApproval,
    #[error("it is no daemon")]
    NoDaemon,
    #[error("that is too long")]
    TooLong,
    #[error("its door is closed until this is fixed: {0}")]
    PolicyInvalid(String),
    /// What the policy's files ask for and is not in force, as the status says it.
    #[error("{0}")]
    NotInForce(String),
    #[error("{}{}", if *.is_killed { "it is killed, but " } else { "" }, list(.failures))]
    StepsFailed { is_killed: bool, failures: Vec<(Step, StepError)> },
    #[error(transparent)]
    User(#[from] UserError),
    #[error(transparent)]
    Load(#[from] config::LoadError),
    /// From where the run's state is kept.
    #[error(transparent)]
    Store(Box<dyn std::error::Error + Send + Sync>),
}

#[derive(Debug, thiserror::Error)]
pub enum StepError {
    #[error(transparent)]
    Processes(#[from] std::io::Error),
    #[error(transparent)]
    Seal(#[from] export::SealFailure),
}

fn list(failures: &[(Step, StepError)]) -> String {
    Vec::from_iter(failures.iter().map(|(step, why)| format!("the step `{step}` failed: {why}"))).join("; ")
}
