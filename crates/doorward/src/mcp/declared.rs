//! A server under `[servers]`. It is a run of its own, beside the one that uses it, with its own
//! walls, door, credentials and record. Its calls are judged in the run that makes them.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use confine::Exit;
use policy::{MACHINE_LABELS, Mistake, SecretSource};
use record::Event;
use settings::Tap;
use tokio::process::{Child, Command};

use crate::run::Scene;

pub(super) struct Declared {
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
    pub(super) fn start(
        scene: &Scene,
        name: &str,
        errors: &File,
        has_an_agent: bool,
    ) -> anyhow::Result<(Self, UnixStream)> {
        let (generation, reach, sources) = (scene.warden.generation(), &scene.walls.reach, &scene.sources);
        let servers = &generation.policy.document().servers;
        let Some(server) = servers.get(name) else {
            let known = Vec::from_iter(servers.keys().map(String::as_str));
            let mend =
                if known.is_empty() { String::new() } else { Mistake::unknown("server", name, &known).mend + " Or " };
            bail!(
                "the policy declares no server {name}\n    hint: {mend}add `[servers.{name}]`, or give `-- CMD` or `--url URL`"
            );
        };
        if let Some(reason) = scene.warden.closure(&generation).and_then(|closed| closed.reason) {
            bail!("the server {name} is not started ({reason}): {}", reason.meaning());
        }
        let own = std::env::current_exe().context("cannot find doorward's own program")?;
        if has_an_agent && reach.can_write(&own) {
            bail!(
                "the run can write {}, which would start the server {name}\n    hint: install doorward elsewhere",
                own.display()
            );
        }
        let (policy, run) = (generation.policy.for_server(server), &scene.warden.ledger.run);
        let file = PolicyFile(reach.places.state.join("servers").join(format!("{}.json", record::new_id()?)));
        settings::replace_file(&file.0, serde_json::json!(policy.normal()).to_string().as_bytes())?;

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
            reach.tap(source).map_err(|mistake| anyhow!("a credential of the server {name}: {mistake}"))?;
        }
        match (&server.url, &server.command) {
            (Some(url), _) => command.arg("--url").arg(url),
            (None, Some(words)) if !has_an_agent => command.arg("--").args(words),
            (None, words) => match reach.tap(&SecretSource::Command(words.clone().unwrap_or_default())) {
                Ok(Tap::Command { program, arguments, path }) => {
                    command.env("PATH", path).arg("--").arg(program).args(arguments)
                }
                Ok(_) => bail!("the server {name} has no command"),
                Err(mistake) => bail!("the server {name} is not started: {mistake}"),
            },
        };
        scene.warden.ledger.require(&Event::ServerStart { server: name })?;
        let (socket, theirs) = UnixStream::pair()?;
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).stderr(errors.try_clone()?);
        // A key pressed for the agent is not meant for it. It ends when its input does.
        let process = command.process_group(0).spawn().with_context(|| format!("cannot start the server {name}"))?;
        Ok((Self { process, socket: socket.try_clone()?, _policy: file }, socket))
    }

    /// Returns once its run is over and sealed.
    pub(super) async fn end(mut self) -> Option<Exit> {
        // It fails only if the server has ended.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let status = self.process.wait().await.ok()?;
        Some(Exit::Status(status.code().unwrap_or(record::FAILED.into())))
    }
}
