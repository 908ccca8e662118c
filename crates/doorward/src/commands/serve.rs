//! `doorward serve`

use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use config::Places;
use daemon::{Address, Options};
use ipnet::IpNet;
use sandbox::User;
use secrets::API_TOKEN;

use crate::context::only_outside;
use crate::database::DatabaseFlag;
use crate::flags::{PolicyFlags, parse_duration};
use crate::output::say;

#[derive(clap::Args)]
#[command(after_help = "\
ADDR is a port on the loopback, ADDRESS:PORT or unix:PATH. With none, the daemon listens on the loopback: \
SOCKS5 at 1080, HTTP at 3128, and the routes at 9090 if DOORWARD_API_TOKEN is set.
The policy flags judge clients that bring no credentials. --ceiling, --without and --label hold for all. \
It reads no project's doorward.toml, and the flags about files have no effect.")]
pub(crate) struct Arguments {
    /// The SOCKS5 door
    #[arg(long, value_name = "ADDR")]
    socks: Option<Address>,
    /// The HTTP door
    #[arg(long, value_name = "ADDR")]
    http: Option<Address>,
    /// The routes and the console, behind DOORWARD_API_TOKEN
    #[arg(long, value_name = "ADDR")]
    api: Option<Address>,
    /// Serve the routes in TLS, with this certificate's chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Accept the tokens of the OpenID Connect issuer that this file describes
    #[arg(long, value_name = "FILE")]
    oidc: Vec<PathBuf>,
    /// The host at which clients find the doors, for the variables that a push answers with
    #[arg(long, value_name = "HOST", value_parser = policy::Host::parse)]
    advertise: Option<policy::Host>,
    /// Let clients without credentials come from this block too, and not only from the loopback
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = parse_block)]
    from: Vec<IpNet>,
    /// How long open connections may go on after SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "8s", value_parser = parse_duration)]
    drain: Duration,
    #[command(flatten)]
    database: DatabaseFlag,
    #[command(flatten)]
    policy: PolicyFlags,
}

fn parse_block(text: &str) -> anyhow::Result<IpNet> {
    let block = text.trim().parse().or_else(|_| text.trim().parse::<IpAddr>().map(IpNet::from));
    block.context("write an address or a block, such as 10.8.0.0/16")
}

pub(crate) fn serve(arguments: Arguments) -> anyhow::Result<ExitCode> {
    only_outside("a run cannot be a door for others", "start the daemon outside")?;
    let Arguments { mut socks, mut http, mut api, tls_cert, tls_key, oidc, advertise, from, drain, database, policy } =
        arguments;
    let on_loopback = |port| Some(Address::Tcp((std::net::Ipv4Addr::LOCALHOST, port).into()));
    if socks.is_none() && http.is_none() {
        (socks, http) = (on_loopback(1080), on_loopback(3128));
        api = api.or_else(|| on_loopback(9090).filter(|_| config::text_variable(API_TOKEN).is_some()));
    }
    let places = Places::find()?;
    let (sources, database) = (policy.sources(&places, &User::current(), None)?, database.server()?);
    let judges_anonymous = sources.named.is_some() || sources.flags != policy::Document::default();
    if !sources.flags.grants.files.write.is_empty() {
        bail!("--write means nothing for clients that the daemon does not confine\n    hint: leave it out");
    }
    match [&socks, &http].into_iter().flatten().find(|door| door.is_exposed()) {
        Some(door) if judges_anonymous && from.is_empty() => bail!(
            "other machines can reach {door}, and the policy flags would let in anyone there\n    \
             hint: name the clients that need no credentials, as in `--from 10.8.0.0/16`"
        ),
        _ if !judges_anonymous && !from.is_empty() => {
            bail!(
                "--from lets in clients without credentials, and they have no policy\n    hint: add `--policy` or `--allow`"
            )
        }
        None if !from.is_empty() => {
            bail!("--from names other machines, and they can reach no door\n    hint: add `--http 0.0.0.0:3128`")
        }
        _ => {}
    }
    let for_routes =
        [("--tls-cert", tls_cert.is_some()), ("--oidc", !oidc.is_empty()), ("--advertise", advertise.is_some())];
    if let Some((flag, _)) = for_routes.iter().find(|(_, is_given)| *is_given && api.is_none()) {
        bail!("{flag} is for the routes, and they are not served\n    hint: add `--api 9090`");
    }
    if api.is_none() && !judges_anonymous && database.is_none() {
        say(format_args!(
            "only runs that were pushed before can pass\n    hint: add `--allow`, or `--api` and {API_TOKEN}"
        ));
    }
    let (tls, anonymous_from) = (tls_cert.zip(tls_key).map(<[_; 2]>::from), judges_anonymous.then_some(from));
    daemon::serve_doors(Options {
        places,
        sources,
        socks,
        http,
        api,
        tls,
        oidc,
        advertise,
        anonymous_from,
        database,
        drain,
    })?;
    Ok(ExitCode::SUCCESS)
}
