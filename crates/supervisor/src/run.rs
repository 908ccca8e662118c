//! A run's start, its wait for the command, and its end.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Context;
use config::{Effective, Places, Sources};
use control::Controller;
use record::RunEnd;
use sandbox::{Exit, Launch, Rung, User};

use crate::child::ChildSpawner;
use crate::companion::RunningCompanion;
use crate::control_socket::Answering;
use crate::doors::{Doors, ExtraListeners, start_after};
use crate::exec::ExecServer;
use crate::failure_hints::Obstacles;
use crate::local_state::{LocalRun, LocalState};
use crate::prepare::{Prepared, prepare};
use crate::{
    Companion, IDLE, Options, control_socket, exit, recording, resources, run_socket, say, status_endpoint, summary,
};

/// Returns once the run is over and sealed. `load` gives its policy. That is called after the sandbox's first process
/// is forked, so that nothing which it reads is in that process's memory.
pub fn supervise(
    options: &Options,
    load: impl FnOnce(&Places, &User) -> anyhow::Result<(Sources, Effective)>,
    companion: Option<Companion<'_>>,
) -> anyhow::Result<Exit> {
    let began = Instant::now();
    let Prepared {
        limited,
        sandbox,
        listeners,
        inside,
        selected_rung,
        sources,
        policy_files,
        walls,
        home,
        sign_in_ports,
        run,
        tracking,
        generation,
        mut environment,
        proxies,
        authority,
        network,
    } = prepare(options, load)?;
    let (places, named_policy) = (walls.run_scope.places.clone(), sources.named.clone());
    let started =
        recording::begin((options, run), &sources, &walls.run_scope, (generation, proxies), &selected_rung, &inside)?;
    let (enforcer, recorder) = (started.enforcer.clone(), started.recorder.clone());
    let (log, mut kill_guard) = (&enforcer.log, None);

    let supervise = || {
        let (runtime, signing) = (&network.runtime, recorder.clone());
        start_after(runtime, export::TICK, move || signing.sign_periodically());
        // Codex is a musl program, and on this rung could look no name up.
        let is_codex = config::AgentCommand::find(&options.command).is_some_and(|agent| agent.bundle == "codex");
        let proxies = options.proxy_variables || (is_codex && selected_rung.rung == Rung::Seccomp);
        let extra_listeners = ExtraListeners { published: &options.publish, proxies };
        let doors = Doors::open(runtime, &enforcer, &authority, (listeners, inside), extra_listeners)?;
        doors.variables(&log.run).into_iter().for_each(|(name, value)| environment.set(name, value));
        crate::home::open_for_sign_in(&sign_in_ports, &doors.inside, runtime, log);
        let names = [log.run.clone()].into_iter().chain(options.name.clone()).collect();
        let controller = Controller::new(started, names, doors.clone());
        let run = Arc::new(LocalRun::outermost(controller.clone(), sources.labels.clone()));
        // Bound before the halts are read, so that none can fall between the two.
        let (_listed, listener) =
            control::ControlSocket::bind(&places.state, &log.run).context("cannot open the run's control socket")?;
        let (state, answering) =
            (LocalState::new(sources, walls.run_scope.clone(), policy_files, &run)?, Answering::default());
        tracing::debug!(run = log.run, "the doors and the control socket are open");
        // A signal can be slow to read, and the run can be killed meanwhile.
        let exec_server = control_socket::serve(listener, runtime, state.clone(), answering.clone());
        state.watchdog.check_posture()?;
        let _endpoint = status_endpoint::open(&state, &places, &answering)?;
        let listener = doors.inside.listen_for_the_run().context("cannot open the run's own socket")?;

        let withheld = environment.kept_out();
        let own_variables = environment.set_for_the_run(&enforcer.generation().policy).into();
        let launch = Launch {
            command: if options.is_idle { vec![IDLE.into()] } else { options.command.clone() },
            environment: environment.into_variables(),
            door_ports: doors.proxy_ports(),
        };
        crate::user_keys::tell(&enforcer, &walls.run_scope, &launch.environment);
        let observer = resources::observer(&enforcer, &doors.inside, &walls);
        if controller.unless_stopped(|| sandbox.start(launch.clone(), observer)).transpose()?.is_none() {
            let cause = controller.finish().unwrap_or_default();
            answering.finish();
            return Ok(exit::stopped(format!("stopped the run before its command started: {cause}")));
        }
        tracing::info!(run = log.run, "the command has started");
        enforcer.expect_model_calls();
        exec_server.get_or_init(|| ExecServer::new(&controller, &doors.inside, &walls, launch));
        let spawner = ChildSpawner {
            state: state.clone(),
            authority,
            runtime: runtime.clone(),
            run,
            doors: doors.clone(),
            walls: walls.clone(),
            own_variables,
        };

        state.watchdog.start_threads();
        runtime.spawn(async {
            // By the second, the other threads have started too.
            for delay in [sandbox::SETTLED_AFTER, export::TICK * 3 / 2] {
                tokio::time::sleep(delay).await;
                sandbox::release_program_pages();
            }
        });
        limited.iter().for_each(|limited| limited.watch(runtime, log));
        tracking.iter().for_each(|tracking| crate::changes::follow_the_user(tracking, runtime, log));
        kill_guard =
            tracking.as_ref().map(|it| crate::changes::prepare_for_a_kill(it, runtime, walls.run_scope.clone()));
        home.iter().for_each(|home| crate::home::keep_current(home, runtime, log));
        start_after(runtime, LocalState::LOOK_EVERY, move || state.watch());
        let companion = companion.map(|companion| spawner.start_companion(companion)).transpose()?;
        let _serving = run_socket::serve(listener, spawner)?;
        let exit = sandbox.wait(|notice| recording::note(log, notice));
        let stopped_by = controller.finish();
        tracing::info!(run = log.run, stopped = stopped_by.is_some(), "the command has ended");
        let exit = companion.and_then(RunningCompanion::finish).map_or(exit, Ok);
        answering.finish();
        if let Some(cause) = stopped_by {
            doors.drain();
            return Ok(exit::stopped(format!("stopped the run: {cause}")));
        }
        let exit = exit?;
        if !doors.drain() {
            log.notify("a host stopped taking what the command sent last, so its connection was reset");
        }
        doors.hindrances(exit.status() != 0).for_each(|hindrance| log.notify(hindrance));
        Obstacles { options, walls: &walls, enforcer: &enforcer, rung: selected_rung.rung, withheld: &withheld }
            .note(exit, &sandbox.exit_report());
        anyhow::Ok((exit, crate::descriptors::note_on_unnamed(sandbox.inherited()).filter(|_| exit.status() != 0)))
    };
    let (exit, message) = supervise().unwrap_or_else(|error| exit::failure(&error, &options.command[0]));
    message.iter().for_each(say);
    network.stop();
    enforcer.await_spending();
    enforcer.await_programs();
    let used = sandbox.used();
    limited.iter().zip(used).for_each(|(limited, used)| limited.note(used, log));
    // The kernel pulls the namespaces down while the record is sealed.
    sandbox.close();
    // After a failure the run's processes may still be ending, and could write.
    let sandbox = message.is_none().then_some(sandbox);
    let changes = tracking.as_ref().map(|tracking| (tracking, crate::changes::finish(tracking, &enforcer)));
    drop(kill_guard);
    let (made, changed) = (walls.newly_made(), walls.changed());
    recording::note_files(&enforcer, "made", &made);
    recording::note_files(&enforcer, "changed", &changed);
    let signal = if let Exit::Signal(signal) = exit { Some(signal) } else { None };
    // Whoever relies on the evidence must hear that it is not there, so `-q` does not silence these.
    let (cpu_ms, peak_memory) =
        used.map(|it| (it.cpu.as_millis() as u64, it.peak_memory.unwrap_or(it.largest_process))).unzip();
    recorder
        .end(RunEnd { status: exit.status(), signal, cpu_ms, peak_memory, ..RunEnd::default() })
        .iter()
        .for_each(say);
    tracing::debug!(run = log.run, status = exit.status(), "the record has ended");
    let (summary, lasted) = (log.summary(), began.elapsed());
    let last_line = summary::last_line(&summary, changes.as_ref().map(|it| &it.1.summary), lasted, &log.run);
    summary::tell(summary, &log.run, options, &places, named_policy.as_deref());
    summary::tell_of_files(&made, &changed, &places);
    if !options.quiet
        && matches!(exit, Exit::Status(status) if ![0, record::STOPPED, record::FAILED].iter().any(|it| i32::from(*it) == status))
    {
        walls.hints_for_failure(&options.command).iter().for_each(say);
    }
    // Its keeper must be gone before the run's temporary files go.
    drop(sandbox);
    changes.iter().for_each(|(tracking, outcome)| crate::changes::tell(tracking, outcome, &places, &log.run));
    home.iter().flat_map(|home| home.finish(|question| crate::confirm(question))).for_each(say);
    last_line.iter().filter(|_| !options.quiet && !options.is_server && !options.is_idle).for_each(say);
    Ok(exit)
}
