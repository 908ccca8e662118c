//! `doorward token`

use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use daemon::{NewToken, Role, Token, Tokens};
use serde_json::json;

use crate::context::places_outside;
use crate::database::DatabaseFlag;
use crate::flags::{labels_of, parse_duration, parse_label};
use crate::output::{inert, plain, print, say};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Make a token, and print it this once
    Create {
        /// The record names it as the one who acted
        name: String,
        /// What it may do
        #[arg(long, value_parser = role_parser())]
        role: Role,
        /// It acts only on the runs that have all of these
        #[arg(long, value_name = "K=V", value_parser = parse_label)]
        label: Vec<(String, String)>,
        /// How long it lasts; without this, until it is revoked
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        expires: Option<Duration>,
        #[command(flatten)]
        database: DatabaseFlag,
    },
    /// List the tokens, without their secrets
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        database: DatabaseFlag,
    },
    /// Make a token stop working, on every node at once
    Revoke {
        /// As `doorward token list` shows it
        name: String,
        #[command(flatten)]
        database: DatabaseFlag,
    },
}

fn role_parser() -> impl TypedValueParser<Value = Role> {
    let values = Role::ALL.iter().map(|role| PossibleValue::new(role.word()).help(role.meaning()));
    PossibleValuesParser::new(values).try_map(|word| serde_json::from_value(word.into()))
}

impl Command {
    pub(crate) fn execute(self) -> anyhow::Result<ExitCode> {
        let open = |database: &DatabaseFlag| anyhow::Ok(Tokens::open(places_outside()?, database.server()?)?);
        match self {
            Self::Create { name, role, label, expires, database } => {
                print(open(&database)?.create(NewToken { name, role, labels: labels_of(&label)?, lasts: expires })?)?
            }
            Self::List { json: true, database } => print(json!(open(&database)?.list()?))?,
            Self::List { database, .. } => print_table(&open(&database)?.list()?)?,
            Self::Revoke { name, database } => {
                open(&database)?.revoke(&name)?;
                say(format_args!("revoked the token {name}"));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_table(tokens: &[Token]) -> anyhow::Result<()> {
    let width = tokens.iter().map(|token| token.name.len()).fold("NAME".len(), usize::max);
    let row = |[name, role, expires, labels]: [&str; 4]| {
        print(inert(format!("{name:<width$}  {role:<8}  {expires:<20}  {labels}").trim_end()))
    };
    row(["NAME", "ROLE", "EXPIRES (UTC)", "LABELS"])?;
    tokens.iter().try_for_each(|token| {
        let expires = match token.expires {
            None => "never".into(),
            Some(_) if token.has_expired() => "has expired".into(),
            Some(_) => plain(&json!(token)["expires"]),
        };
        let labels = Vec::from_iter(token.labels.iter().map(|(key, value)| format!("{key}={value}")));
        row([&token.name, token.role.word(), &expires, &labels.join(" ")])
    })
}
