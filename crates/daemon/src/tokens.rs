//! Makes, lists and revokes the tokens of the routes, for the routes themselves and for the command line.

use std::time::{Duration, SystemTime};

use config::Places;
use control::{Peer, Request};
use policy::UserError;
use record::Operator;
use store::Server;

use crate::caller::{Caller, in_words};
use crate::failure::Failure;
use crate::names::{check_labels, check_name};
use crate::tables::{Labels, Pool, Role, Token, hash};

pub(crate) const PREFIX: &str = "dwt_";

pub struct NewToken {
    pub name: String,
    pub role: Role,
    pub labels: Labels,
    pub lasts: Option<Duration>,
}

/// Returns the token's secret too, which is not stored.
pub(crate) fn create(pool: &Pool, caller: &Caller, new: NewToken) -> Result<(Token, String), Failure> {
    let (NewToken { name, role, labels, lasts }, now) = (new, SystemTime::now());
    check_name(&name, "a token")?;
    check_labels(&labels)?;
    let expires = lasts.map(|lasts| now + lasts.min(Duration::from_secs(1 << 32)));
    let (token, secret) = (
        Token { name, role, labels, created: Some(now), expires },
        format!("{PREFIX}{}", hex::encode(record::random::<24>()?)),
    );
    let parts = [
        Some(role.to_string()),
        Some(in_words(&token.labels)),
        expires.map(|at| format!("until {}", control::Moment::shown(at))),
    ];
    let detail = Some(Vec::from_iter(parts.into_iter().flatten().filter(|part| !part.is_empty())).join(" "));
    let line = Operator { detail, ..caller.did("token.create", &token.name) };
    match token.name != secrets::API_TOKEN && pool.add_token(&token, &hash(secret.as_bytes()), &line)? {
        true => Ok((token, secret)),
        false => Err(Failure::conflict(format!(
            "there is a token {} already\n    hint: choose another name, or revoke that one first",
            token.name
        ))),
    }
}

pub(crate) fn revoke(pool: &Pool, caller: &Caller, name: &str) -> Result<(), Failure> {
    match pool.remove_token(name, &caller.did("token.revoke", name))? {
        true => Ok(()),
        false => Err(Failure::absent(format!(
            "there is no token {}\n    hint: `doorward token list` names them",
            record::inert(name)
        ))),
    }
}

/// For the command line. No daemon need be running.
pub struct Tokens {
    pool: Pool,
    places: Places,
}

impl Tokens {
    pub fn open(places: Places, database: Option<(Server, rustls::ClientConfig)>) -> Result<Self, UserError> {
        record::make_private_folder(&places.state).map_err(UserError::cannot(
            "make",
            &places.state,
            "check its parent",
        ))?;
        Ok(Self { pool: Pool::open(&places, database)?, places })
    }

    pub fn create(&self, new: NewToken) -> Result<String, Failure> {
        create(&self.pool, &Caller::local_user(), new).map(|(_, secret)| secret).inspect(|_| self.have_recorded())
    }

    pub fn list(&self) -> Result<Vec<Token>, Failure> {
        Ok(self.pool.tokens()?)
    }

    pub fn revoke(&self, name: &str) -> Result<(), Failure> {
        revoke(&self.pool, &Caller::local_user(), name).inspect(|()| self.have_recorded())
    }

    /// If no daemon answers, the next one to look at the database records it.
    fn have_recorded(&self) {
        Peer::daemons(&self.places.state).iter().for_each(|daemon| drop(daemon.ask(&Request::Refresh)));
    }
}
