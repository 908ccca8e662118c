//! `doorward console`

use std::net::{SocketAddr, TcpListener};
use std::process::ExitCode;

use anyhow::{Context, bail};
use config::{OwnListener, Places};
use console::Login;

use crate::context::only_outside;
use crate::flags::parse_address;
use crate::output::{print, say};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A port, or a loopback address and a port; port 0 is any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_loopback)]
    listen: SocketAddr,
}

fn parse_loopback(text: &str) -> anyhow::Result<SocketAddr> {
    Some(parse_address(text)?).filter(|address| address.ip().is_loopback()).context(
        "the console has no TLS, so it listens only on loopback\n    \
         hint: use 127.0.0.1:7070, and from another machine `ssh -L 7070:127.0.0.1:7070`",
    )
}

pub(crate) fn console(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    only_outside("a run cannot open the console, which answers and changes runs", "start it outside")?;
    let (places, wanted) = (Places::find()?, arguments.listen);
    let listener = TcpListener::bind(wanted).or_else(|error| {
        bail!("cannot listen on {wanted}: {error}\n    hint: choose another port, or leave `--listen` out")
    })?;
    let address = listener.local_addr()?;
    let _forbidden_to_runs = OwnListener::register(&places.state, address.port())
        .with_context(|| format!("cannot close the console's port to runs, in {}", places.state.display()))?;
    let (login, link) = Login::new(address, places.clone())?;
    let routes = login.guard(console::console(places));
    listener.set_nonblocking(true)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        print(link)?;
        say("that link opens the console once; Ctrl-C ends the console and leaves the runs as they are");
        console::serve(listener, routes).await?;
        Ok(ExitCode::SUCCESS)
    })
}
