//! A server under `[servers]`. It is a run of its own, beside the one that uses it, with its own
//! walls, door, credentials and record. Its calls are judged in the run that makes them.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use config::CredentialSource;
use policy::{MACHINE_LABELS, SecretSource, UserError};
use record::Event;
use sandbox::Exit;
use tokio::process::{Child, Command};

use crate::RunContext;

pub struct Declared {
    process: Child,
    socket: UnixStream,
    _policy: PolicyFile,
}

/// In the state folder, for as long as the server's run reads it.
struct PolicyFile(PathBuf);

impl Drop for PolicyFile {
    fn drop(&mut self) {
        // One that is left behind is never read again.
        let _ = std::fs::remove_file(&self.0);
    }
}

impl Declared {
    /// Returns it with the socket to it. With an agent, nothing is run that the agent could have written.
    pub fn start(
        run_context: &RunContext,
        name: &str,
        errors: &File,
        has_an_agent: bool,
    ) -> anyhow::Result<(Self, UnixStream)> {
        let (generation, run_scope, sources) =
            (run_context.enforcer.generation(), &run_context.walls.run_scope, &run_context.sources);
        let servers = &generation.policy.document().servers;
        let Some(server) = servers.get(name) else {
            let known = Vec::from_iter(servers.keys().map(String::as_str));
            let hint =
                if known.is_empty() { String::new() } else { UserError::unknown("server", name, &known).hint + " Or " };
            bail!(
                "the policy declares no server {name}\n    hint: {hint}add `[servers.{name}]`, or give `-- CMD` or `--url URL`"
            );
        };
        if let Some(reason) = run_context.enforcer.blanket_refusal(&generation).and_then(|closed| closed.reason) {
            bail!("the server {name} is not started ({reason}): {}", reason.meaning());
        }
        let own = std::env::current_exe().context("cannot find doorward's own program")?;
        if has_an_agent && run_scope.can_write(&own) {
            bail!(
                "the run can write {}, which would start the server {name}\n    hint: install doorward elsewhere",
                own.display()
            );
        }
        let (policy, run) = (generation.policy.for_server(server), &run_context.enforcer.log.run);
        let file = PolicyFile(run_scope.places.state.join("servers").join(format!("{}.json", record::new_id()?)));
        config::replace_file(&file.0, serde_json::json!(policy.normal()).to_string().as_bytes())?;

        let mut command = Command::new(own);
        command
            .args(["mcp", "--name", name, "--for-run", run, "--label", &format!("for-run={run}"), "--policy"])
            .arg(&file.0);
        let labels =
            sources.labels.iter().filter(|(key, _)| !MACHINE_LABELS.contains(&key.as_str()) && *key != "for-run");
        command.args(labels.map(|(key, value)| format!("--label={key}={value}")));
        for ceiling in &sources.ceilings {
            command.arg("--ceiling").arg(ceiling);
        }
        // Its supervisor would run these, outside any walls.
        for source in server.grants.credentials.values().map(|credential| &credential.from).filter(|_| has_an_agent) {
            run_scope
                .credential_source(source)
                .map_err(|problem| anyhow!("a credential of the server {name}: {problem}"))?;
        }
        match (&server.url, &server.command) {
            (Some(url), _) => command.arg("--url").arg(url),
            (None, Some(words)) if !has_an_agent => command.arg("--").args(words),
            (None, words) => {
                match run_scope.credential_source(&SecretSource::Command(words.clone().unwrap_or_default())) {
                    Ok(CredentialSource::Command { program, arguments, path }) => {
                        command.env("PATH", path).arg("--").arg(program).args(arguments)
                    }
                    Ok(_) => bail!("the server {name} has no command"),
                    Err(problem) => bail!("the server {name} is not started: {problem}"),
                }
            }
        };
        run_context.enforcer.log.require(&Event::ServerStart { server: name.into() })?;
        let (socket, theirs) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).stderr(errors.try_clone()?);
        // A key pressed for the agent is not meant for it. It ends when its input does.
        let process = command.process_group(0).spawn().with_context(|| format!("cannot start the server {name}"))?;
        Ok((Self { process, socket: socket.try_clone()?, _policy: file }, socket))
    }

    /// Returns once its run is over and sealed.
    pub async fn end(mut self) -> Option<Exit> {
        // It fails only if the server has ended.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let status = self.process.wait().await.ok()?;
        Some(Exit::Status(status.code().unwrap_or(record::FAILED.into())))
    }
}
