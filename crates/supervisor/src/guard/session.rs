//! One guard, from the start of its server to the end of its run.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fs::File;
use std::io::Write;
use std::net::{Shutdown, TcpListener};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use config::OwnListener;
use enforce::{Enforcer, HintScope};
use mcp::{Address, Admission, Guard, GuardMode, Login, NamedBy, Server};
use policy::Reason;
use record::inert;
use sandbox::Exit;
use workspace::View;

use super::declared::Declared;
use super::streams::Client;
use crate::{RunContext, Work};

const LOOK_EVERY: Duration = Duration::from_millis(500);
const MAX_TOLD: usize = 10;

pub enum Target {
    /// The run's own.
    Command,
    Url(Address, NamedBy),
    Declared,
}

pub enum Front {
    Streams(Client),
    Port(TcpListener, Admission, OwnListener),
}

/// Prints what a server says that is no message. That may be a part of one, so its secrets are masked.
pub fn remarks(run_context: &RunContext, errors: Arc<File>) -> impl Fn(&str) + Send + Sync + use<> {
    let enforcer = run_context.enforcer.clone();
    move |line| {
        let line = enforcer.generation().scanner().masked(line);
        // There is nowhere left to say that it could not be printed.
        let _ = (&*errors).write_all(format!("{}\n", inert(&line[..line.floor_char_boundary(4096)])).as_bytes());
    }
}

/// A client shows its server's errors while it runs, and is gone before the summary at the end.
async fn tell_refusals(enforcer: Arc<Enforcer>, name: String, errors: Arc<File>) -> Infallible {
    let mut told = BTreeSet::new();
    while told.len() < MAX_TOLD {
        tokio::time::sleep(LOOK_EVERY).await;
        for refusal in enforcer.log.summary().refusals.into_iter().filter(|it| it.enforced).map(|it| it.refusal) {
            let is_of_host = matches!(refusal.reason, Reason::NotListed | Reason::PrivateAddress);
            let hint = refusal.hint(HintScope::Project).filter(|hint| is_of_host && hint.starts_with("doorward "));
            if let Some(hint) = hint.filter(|hint| told.len() < MAX_TOLD && told.insert(hint.clone())) {
                let what = inert(&format!("the server {name} was refused {} ({})", refusal.target, refusal.reason));
                // There is nowhere left to say that it could not be printed.
                let _ = (&*errors).write_all(format!("doorward: {what}\n    hint: {}\n", inert(&hint)).as_bytes());
            }
        }
    }
    std::future::pending().await
}

/// `socket` leads to the standard streams of the run's command.
pub fn start(
    run_context: RunContext,
    name: &str,
    (target, socket): (Target, UnixStream),
    front: Front,
    guard_mode: GuardMode,
    errors: Arc<File>,
) -> anyhow::Result<Work> {
    let (mut declared, is_elsewhere) = (None, !matches!(target, Target::Command));
    let refusals = tell_refusals(run_context.enforcer.clone(), name.to_owned(), errors.clone());
    let server = match target {
        Target::Command => Server::local(socket.try_clone()?, remarks(&run_context, errors))?,
        Target::Url(address, named_by) => {
            let login =
                Login::new(&run_context.walls.run_scope, name, &address, named_by, run_context.enforcer.clone());
            let door = run_context.door.clone();
            Server::remote(address, login, move || door.enter(), remarks(&run_context, errors))
        }
        Target::Declared => {
            let (started, socket) = Declared::start(&run_context, name, &errors, true)?;
            declared = Some(started);
            Server::local(socket, remarks(&run_context, errors))?
        }
    };
    let guard = Guard::new(
        name,
        server,
        run_context.enforcer.clone(),
        View::of(&run_context.walls),
        guard_mode,
        declared.is_some(),
    )?;
    let (mut writer, served) = (None, guard.clone());
    let serving: std::pin::Pin<Box<dyn Future<Output = bool> + Send>> = match front {
        Front::Streams(client) => {
            let (input, output);
            (input, output, writer) = client.into_async().context("cannot use the client's streams")?;
            Box::pin(async move { mcp::serve_streams(&served, input, output).await })
        }
        Front::Port(listener, admission, own) => {
            listener.set_nonblocking(true)?;
            let listener = tokio::net::TcpListener::from_std(listener)?;
            Box::pin(async move {
                mcp::listen(&served, listener, admission).await;
                drop(own);
                false
            })
        }
    };
    Ok(Box::pin(async move {
        let client_left = tokio::select! {
            biased;
            left = serving => left,
            () = run_context.ended(), if is_elsewhere => false,
            never = refusals, if !is_elsewhere => match never {},
        };
        guard.close().await;
        if let Some(writer) = writer {
            drop(tokio::task::spawn_blocking(move || writer.join()).await);
        }
        let failure = match declared {
            Some(declared) => declared.end().await.filter(|exit| exit.status() != 0),
            None => None,
        };
        // It fails only if the command has ended.
        let _ = socket.shutdown(Shutdown::Write);
        let by_itself = run_context.end_command().await;
        // A server that stays after its client has left is common, and no failure.
        failure.or((client_left && !by_itself).then_some(Exit::Status(0)))
    }))
}
