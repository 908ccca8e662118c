//! A run's limits on memory, processes and CPU time, and whether its programs are recorded.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{anyhow, bail};
use enforce::{Enforcer, RunLog};
use policy::{Limits, Policy, Reason};
use record::Event;
use sandbox::{Cgroup, ProgramObserver, ResourceLimits, Rung, Sandbox, SandboxHandle, Used, lock};
use tokio::runtime::Handle;
use workspace::Walls;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A run's cgroup.
pub(crate) struct Limited {
    cgroup: Cgroup,
    limits: Limits,
    /// The limits that have been reached.
    told: Mutex<BTreeSet<&'static str>>,
}

/// Call it before the walls are built. A run without limits gets no cgroup.
pub(crate) fn apply(sandbox: &Sandbox, walls: &mut Walls, policy: &Policy) -> anyhow::Result<Option<Arc<Limited>>> {
    let (rung, limits) = (sandbox.layout().rung, policy.document().limits.of_resources());
    walls.reports_programs = policy.document().record.commands;
    if walls.reports_programs == Some(true) && !rung.is_transparent() {
        bail!("the {} rung cannot see a run's programs\n    hint: leave `record.commands = true` out", rung.name());
    }
    if limits == Limits::default() {
        return Ok(None);
    }
    let refused = |why: &dyn std::fmt::Display| {
        anyhow!(
            "limits on memory, processes and CPUs need a cgroup: {why}\n    \
             hint: log in so that `systemctl --user` works, give a service `Delegate=yes`, or limit the container instead"
        )
    };
    if rung == Rung::None {
        return Err(refused(&"a run without walls could leave it"));
    }
    let Limits { memory, processes, cpus, .. } = limits;
    let wanted = ResourceLimits { memory: memory.map(|it| it.0), processes, hundredths_of_a_cpu: cpus.map(|it| it.0) };
    let busctl =
        || walls.run_scope.trusted_program("busctl").map(Command::new).map_err(|it| std::io::Error::other(it.what));
    let cgroup = sandbox.limit(wanted, busctl).map_err(|error| refused(&error))?;
    walls.cgroup = Some(cgroup.path.clone());
    Ok(Some(Arc::new(Limited { cgroup, limits, told: Mutex::default() })))
}

/// What to give [`Sandbox::start`].
pub(crate) fn observer(
    enforcer: &Arc<Enforcer>,
    inside: &Arc<SandboxHandle>,
    walls: &Walls,
) -> Option<Arc<dyn ProgramObserver>> {
    (walls.reports_programs != Some(false) && inside.layout().rung.is_transparent()).then(|| {
        enforcer.name_programs(inside.clone());
        enforcer.clone() as _
    })
}

impl Limited {
    pub(crate) fn watch(self: &Arc<Self>, runtime: &Handle, log: &Arc<RunLog>) {
        let (limited, log) = (Arc::downgrade(self), log.clone());
        runtime.spawn(async move {
            while limited.upgrade().inspect(|it| it.note(it.cgroup.used(), &log)).is_some() {
                tokio::time::sleep(LOOK_EVERY).await;
            }
        });
    }

    /// Records each limit the first time that it has held the run back.
    pub(crate) fn note(&self, used: Used, log: &RunLog) {
        let Limits { memory, processes, cpus, .. } = self.limits;
        for (limit, value, was_reached, effect) in [
            ("memory", memory.map(|it| it.to_string()), used.killed_for_memory > 0, "a process was killed"),
            (
                "processes",
                processes.map(|it| it.to_string()),
                used.refused_processes > 0,
                "a process or thread could not start",
            ),
            ("cpus", cpus.map(|it| it.to_string()), used.was_throttled, "the run was slowed down"),
        ] {
            if let Some(value) = value.filter(|_| was_reached && lock(&self.told).insert(limit)) {
                log.remember(&format!("{effect}, since the run reached `limits.{limit}`, {value}"));
                log.note(&Event::Limit { limit: limit.into(), value, reason: Reason::LimitReached });
            }
        }
    }
}
