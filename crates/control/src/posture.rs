//! Reads the signals that a policy requires of the machine. What is unknown does not pass.

use std::fmt;
use std::time::Duration;

use config::RunScope;
use http_client::{Client, Endpoint};
use policy::{Hours, Requirement, SecretSource, Signal};
use record::SignalReading;
use sandbox::{User, machine};

const URL_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Reading {
    pub of: Requirement,
    /// `None` if it cannot be told.
    pub passed: Option<bool>,
    /// What was found.
    pub detail: String,
}

impl Reading {
    pub fn outcome(&self) -> &'static str {
        self.passed.map_or("unknown", |passed| if passed { "passed" } else { "failed" })
    }

    pub fn recorded(&self) -> SignalReading {
        let (signal, outcome) = (self.of.to_string(), self.outcome().into());
        SignalReading { signal, outcome, detail: self.detail.clone(), on_failure: self.of.on_failure }
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.passed.is_none() { "is unknown" } else { self.outcome() };
        write!(f, "the signal `{}` {verb}: {}", self.of, self.detail)
    }
}

pub fn read_all<'a>(required: impl IntoIterator<Item = &'a Requirement>, run_scope: &RunScope) -> Vec<Reading> {
    let read = |of: &Requirement| {
        let (passed, detail) =
            read(of, run_scope).map_or_else(|why| (None, why.to_string()), |(passed, found)| (Some(passed), found));
        Reading { of: of.clone(), passed, detail }
    };
    required.into_iter().map(read).collect()
}

/// Why a signal could not be read.
#[derive(Debug, thiserror::Error)]
enum Unknown {
    #[error("this machine does not say")]
    NotReported,
    #[error("{0}")]
    Command(String),
    #[error(transparent)]
    Url(#[from] http_client::UrlError),
    #[error(transparent)]
    Call(#[from] http_client::CallError),
}

/// Whether it passes, and what was found.
fn read(required: &Requirement, run_scope: &RunScope) -> Result<(bool, String), Unknown> {
    let told = |state: Option<bool>, yes: &str, no: &str| {
        state.map(|state| (state, if state { yes } else { no }.to_owned())).ok_or(Unknown::NotReported)
    };
    let one_of = |found: String| (required.is.is_empty() || required.is.contains(&found), format!("it is {found}"));
    match required.signal {
        Signal::NotRoot => told(Some(User::current().id != 0), "the user is not root", "the user is root"),
        Signal::SecureBoot => told(machine::secure_boot(), "it is on", "it is off"),
        Signal::Tpm => told(machine::has_tpm(), "there is one", "there is none"),
        Signal::EncryptedDisk => told(
            machine::is_encrypted(&run_scope.places.project),
            "the project lies on dm-crypt",
            "the project does not lie on dm-crypt",
        ),
        Signal::Lockdown => {
            told(machine::is_locked_down(), "the kernel is locked down", "the kernel is not locked down")
        }
        Signal::Clock => told(machine::clock_is_synchronised(), "it is synchronised", "it is not synchronised"),
        Signal::User => Ok(one_of(User::current().name)),
        Signal::MachineId => machine::id().map(one_of).ok_or(Unknown::NotReported),
        Signal::Hours => {
            let (day, minute) = machine::local_time().ok_or(Unknown::NotReported)?;
            let fits = |hours: &String| Hours::parse(hours).is_ok_and(|hours| hours.contain(day, minute));
            Ok((
                required.is.is_empty() || required.is.iter().any(fits),
                format!("it is {:02}:{:02} on day {} of the week", minute / 60, minute % 60, day + 1),
            ))
        }
        Signal::Command => {
            let command = run_scope
                .credential_source(&SecretSource::Command(required.command.clone()))
                .map_err(|problem| Unknown::Command(problem.what))?;
            let succeeds = command.succeeds(&[]).map_err(|error| Unknown::Command(error.to_string()))?;
            told(Some(succeeds), "it succeeded", "it did not succeed")
        }
        Signal::Url => {
            let endpoint =
                Endpoint::parse_protected(required.url.as_ref().and_then(|url| url.url()).unwrap_or_default())?;
            let answer = Client::new(endpoint, URL_TIMEOUT, &[]).get()?;
            Ok((answer.is_success(), answer.refusal()))
        }
    }
}
