//! What the supervisor itself puts in a run's record and status.

use std::path::PathBuf;
use std::sync::Arc;

use config::{RunScope, Sources};
use control::Started;
use enforce::{Enforcer, Generation, LogSubscriber, Proxies, RunLog};
use policy::UserError;
use record::{Event, RunStart};
use sandbox::{Control, Notice, SandboxHandle};

use crate::Options;
use crate::bell::Bell;
use crate::selected_rung::SelectedRung;

/// Call it once signals are held for the command, since it may start threads.
pub(crate) fn begin(
    (options, run): (&Options, String),
    sources: &Sources,
    run_scope: &RunScope,
    first: (Generation, Proxies),
    SelectedRung { rung, state, controls }: &SelectedRung,
    inside: &Arc<SandboxHandle>,
) -> Result<Started, UserError> {
    let levels = |level: fn(&Control) -> &str| controls.iter().map(|it| (it.name.into(), level(it).into())).collect();
    let (places, command) =
        (&run_scope.places, options.command.iter().map(|word| word.to_string_lossy().into()).collect());
    let start = RunStart {
        name: options.name.clone(),
        folder: Some(places.working.to_string_lossy().into()),
        project: Some(places.project.to_string_lossy().into()),
        planned: levels(|control| control.planned),
        achieved: levels(|control| control.achieved),
        labels: sources.labels.clone(),
        keep: Some(first.0.policy.document().record.keep.map_or("default".into(), |keep| keep.to_string())),
        ..RunStart::new(rung.name(), *state, command)
    };
    let started = control::start(start, (Some(run), None), first, run_scope, status_file(inside, run_scope))?;
    started.enforcer.log.change_status(|status| {
        status.project = Some(places.project.to_string_lossy().into());
        status.policy_file = sources.named.as_ref().map(|file| places.working.join(file).display().to_string());
    });
    Ok(started)
}

pub(crate) fn status_file(inside: &Arc<SandboxHandle>, run_scope: &RunScope) -> LogSubscriber {
    let (inside, bell) = (inside.clone(), Bell::new(run_scope));
    LogSubscriber::Status(Box::new(move |status| {
        bell.follow(status);
        // The status is a courtesy to the agent: the next change writes it whole again.
        let _ = serde_json::to_string_pretty(status).map(|text| inside.write("STATUS.json", (text + "\n").as_bytes()));
    }))
}

/// Records what the run did to protected paths.
pub(crate) fn note_files(enforcer: &Enforcer, event: &str, paths: &[PathBuf]) {
    for path in paths {
        let path = enforcer.generation().scanner().masked(&path.to_string_lossy()).into();
        enforcer.log.note(&Event::File { path, event: event.into(), gap_ms: None });
    }
}

pub(crate) fn note(log: &RunLog, Notice::ProtectedAgain { path, gap }: Notice) {
    let (path, gap_ms) = (path.to_string_lossy().into(), Some(gap.as_millis() as u64 + 1));
    log.note(&Event::File { path, event: "protected-again".into(), gap_ms });
}
