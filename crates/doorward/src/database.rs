//! Which database holds the index: the embedded one, or a PostgreSQL server.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use record::{FindError, Runs};
use store::index::Index;
use store::{DatabaseError, Server, WhenLocked};

use crate::output::say;

const VARIABLE: &str = "DOORWARD_DATABASE_URL";
const LOCK_RETRY: Duration = Duration::from_millis(20);
/// Two seconds, and ten minutes.
const SHORT_WAIT_TRIES: i32 = 100;
const LONG_WAIT_TRIES: i32 = 30_000;

#[derive(clap::Args)]
pub(crate) struct DatabaseFlag {
    /// Use this PostgreSQL database. A URL with a password belongs in DOORWARD_DATABASE_URL
    #[arg(long, value_name = "URL")]
    database: Option<String>,
}

impl DatabaseFlag {
    pub(crate) fn is_given(&self) -> bool {
        self.database.is_some()
    }

    /// Whether the flag or the variable names one.
    pub(crate) fn is_server(&self) -> bool {
        self.url().is_some()
    }

    fn url(&self) -> Option<String> {
        let set = || std::env::var_os(VARIABLE).filter(|url| !url.is_empty());
        self.database.clone().or_else(|| Some(set()?.to_string_lossy().into_owned()))
    }

    /// The chains of a run in the index. A server may hold the runs of other machines too.
    pub(crate) fn find(&self, runs: &Runs, index: &mut Index, wanted: &str) -> anyhow::Result<Vec<String>> {
        match runs.find_listed(wanted).or_else(|error| self.url().and_then(|_| runs.elsewhere(wanted)).ok_or(error)) {
            // One that the ledger lists is meant even if the index has lost it.
            Ok(run) => Ok(index.chains_of(&run.id).unwrap_or_else(|_| vec![run.id])),
            Err(error) if self.url().is_none() => Err(error.into()),
            Err(_) => Ok(index.chains_of(wanted)?),
        }
    }

    /// The index as it is. Nothing is written to a server.
    pub(crate) fn open(&self, state: &Path) -> anyhow::Result<Index> {
        let Some((server, tls)) = self.server()? else {
            let file = Index::file(state);
            if !file.exists() {
                bail!("there is no index yet\n    hint: `doorward log index` makes it");
            }
            return Index::embedded(&file, wait_long).map_err(|error| unusable(&file, &error));
        };
        Index::found_on_server(&server, tls).with_context(|| self.cannot_open())?.with_context(|| {
            format!(
                "the database that {} names has no index yet\n    hint: `doorward log index` makes it",
                self.source()
            )
        })
    }

    fn cannot_open(&self) -> String {
        format!("cannot open the database that {} names", self.source())
    }

    fn source(&self) -> &str {
        if self.is_given() { "--database" } else { VARIABLE }
    }

    /// `None` if the embedded database is meant.
    pub(crate) fn server(&self) -> anyhow::Result<Option<(Server, rustls::ClientConfig)>> {
        let (Some(url), source) = (self.url(), self.source()) else { return Ok(None) };
        let mut server = Server::parse(&url).map_err(|why| {
            anyhow!("{source} is no PostgreSQL URL: {why}\n    hint: write it like postgresql://USER@HOST/DATABASE")
        })?;
        match (server.has_password(), std::env::var_os("PGPASSWORD")) {
            (true, _) if self.is_given() => {
                bail!(
                    "--database holds a password, which other users can see\n    hint: give it in PGPASSWORD, or the URL in {VARIABLE}"
                )
            }
            (false, Some(password)) => server.set_password(password.as_encoded_bytes()),
            _ => {}
        }
        let tls = http_client::tls_trusting(server.authority.as_deref().map(Path::new)).map_err(|why| anyhow!(why))?;
        Ok(Some((server, tls)))
    }

    /// Gives the index all that the files hold. Returns how many lines that took.
    pub(crate) fn update(&self, state: &Path, afresh: bool) -> anyhow::Result<u64> {
        let Some((server, tls)) = self.server()? else { return update_embedded(state, afresh) };
        let mut index = Index::on_server(&server, tls).with_context(|| self.cannot_open())?;
        index.update(&Runs::new(state), afresh).context("cannot update the index")
    }
}

pub(crate) fn update_embedded(state: &Path, afresh: bool) -> anyhow::Result<u64> {
    require_state(state)?;
    Ok(open_updated(state, afresh, wait_long).map_err(|error| unusable(&Index::file(state), &error))?.1)
}

/// The embedded index, up to date. `None` if another process keeps it locked.
pub(crate) fn open_for_search(state: &Path) -> anyhow::Result<Option<Index>> {
    require_state(state)?;
    let file = Index::file(state);
    match open_updated(state, false, wait_briefly)
        .and_then(|(mut index, _)| index.when_locked(wait_long).map(|()| index))
    {
        Err(DatabaseError::Locked) => {
            say(format_args!("another process has locked {}, so this search reads every record", file.display()));
            Ok(None)
        }
        opened => opened.map(Some).map_err(|error| unusable(&file, &error)),
    }
}

fn require_state(state: &Path) -> Result<(), FindError> {
    if state.exists() { Ok(()) } else { Err(FindError::NoRuns) }
}

/// The files are the truth, so an embedded index that is damaged is simply made again.
fn open_updated(state: &Path, afresh: bool, wait: WhenLocked) -> Result<(Index, u64), DatabaseError> {
    let file = Index::file(state);
    let open = || {
        let mut index = Index::embedded(&file, wait)?;
        index.update(&Runs::new(state), afresh).map(|lines| (index, lines))
    };
    match open() {
        Err(error) if afresh || matches!(error, DatabaseError::Damaged(_)) => {
            say(format_args!("the index is made anew, since {error}"));
            std::fs::remove_file(&file).map_err(DatabaseError::from).and_then(|()| open())
        }
        opened => opened,
    }
}

fn wait_briefly(tries: i32) -> bool {
    std::thread::sleep(LOCK_RETRY);
    tries < SHORT_WAIT_TRIES
}

fn wait_long(tries: i32) -> bool {
    if tries == SHORT_WAIT_TRIES {
        say(
            "waiting for another process, which has locked the index\n    hint: if a `doorward log` is suspended, resume or end it",
        );
    }
    std::thread::sleep(LOCK_RETRY);
    tries < LONG_WAIT_TRIES
}

fn unusable(file: &Path, error: &DatabaseError) -> anyhow::Error {
    anyhow!("cannot use the index {}: {error}\n    hint: `doorward log index --rebuild` makes it anew", file.display())
}
