//! `doorward mcp login` and `logout`.

use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, bail};
use config::{Places, RunScope, text_variable};
use mcp::{Address, ClientSettings, Logins, NeedsSignIn, SignIn};

use crate::context::only_outside;
use crate::flags::PolicyFlags;
use crate::output::{print, say};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Arguments {
    /// The `--name` of its guard
    #[arg(value_parser = policy::server_name)]
    name: String,
    /// The server's URL, unless `wrap` or its guard has noted it
    #[arg(long)]
    url: Option<String>,
    /// A client that you registered there, or the URL of a client's metadata. Without it, one is registered
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// The variable with that client's secret
    #[arg(long, value_name = "VARIABLE", requires = "client_id")]
    client_secret: Option<String>,
    /// Have the browser come back to http://localhost:PORT/callback, and not to any free port
    #[arg(long, value_name = "PORT")]
    callback_port: Option<u16>,
    /// Ask for these scopes, with spaces between them, and not for those that the server names
    #[arg(long)]
    scope: Option<String>,
    #[command(flatten)]
    policy: PolicyFlags,
}

fn places() -> anyhow::Result<Places> {
    only_outside(
        "a run cannot sign in or out, since tokens stay outside",
        "ask the person who started it to run this",
    )?;
    Ok(Places::find()?)
}

pub(super) fn login(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let Arguments { name, url, client_id, client_secret, callback_port, scope, policy } = arguments;
    let places = places()?;
    let logins = Logins::of(&places, &name);
    let url = match (url, &logins.urls()?[..]) {
        (Some(url), _) => Address::parse(&url)?.url(),
        (None, [only]) => only.clone(),
        (None, []) => bail!("no server named {name} has asked for a sign-in\n    hint: give its URL with `--url`"),
        (None, _) => bail!("servers at several URLs are named {name}\n    hint: say which with `--url`"),
    };
    let secret = |variable: String| {
        text_variable(&variable).with_context(|| format!("{variable} is not set\n    hint: export it"))
    };
    let client = ClientSettings { id: client_id, secret: client_secret.map(secret).transpose()?, port: callback_port };
    let sign_in = SignIn { logins: &logins, url: &url, policy: policy.effective()?.policy.into() };
    let place = url.split('?').next().unwrap_or_default();
    sign_in.run(client, scope.as_deref(), |page| {
        say(format_args!("to let {name} at {place} act for you, sign in on this page:\n{page}"));
        open_browser(&places, page);
    })?;
    print(format_args!("signed in to {name}"))?;
    Ok(ExitCode::SUCCESS)
}

/// Where there is none, the user has the page's URL.
fn open_browser(places: &Places, page: &str) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let named = text_variable("BROWSER").and_then(|list| shlex::split(list.split(':').next()?));
    let words = named.filter(|words| !words.is_empty()).unwrap_or_else(|| vec![usual.into()]);
    if let Ok(program) = RunScope::of_project(places).trusted_program(&words[0]) {
        let arguments = words[1..].iter().filter(|word| *word != "%s");
        let _ = Command::new(program)
            .args(arguments)
            .arg(page)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
    }
}

pub(super) fn logout(name: &str) -> anyhow::Result<ExitCode> {
    match Logins::of(&places()?, name).forget()? {
        true => print(format_args!("forgot the tokens of {name}"))?,
        false => say(format_args!("you were not signed in to {name}")),
    }
    Ok(ExitCode::SUCCESS)
}

/// For a server that `wrap` has just wrapped.
pub(super) fn advise(NeedsSignIn { name, url, client }: NeedsSignIn) {
    let prepare = || {
        let (logins, url) = (Logins::of(&places()?, &name), Address::parse(&url)?.url());
        logins.remember(&url, client)?;
        let policy = PolicyFlags::default().effective()?.policy.into();
        anyhow::Ok(SignIn { logins: &logins, url: &url, policy }.check_metadata()?)
    };
    say(format_args!("{name} answers only after a sign-in\n    hint: doorward mcp login {name}"));
    if let Some(error) = (!url.contains('$')).then(prepare).and_then(Result::err) {
        say(format_args!("that may not work, and `doorward mcp unwrap` gives the entry back: {error}"));
    }
}
