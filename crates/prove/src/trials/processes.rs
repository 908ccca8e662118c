//! What a run can do to the machine's sockets and processes, and how it is ended.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;

use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use super::prelude::*;
use crate::LabUser;
use crate::harness::isolation::Isolation;
use crate::programs::probe::LEFT_BEHIND;

fn connect_to(h: &Harness, listener: UnixListener, action: Action) -> Result<Evidence> {
    h.blocked_by_wall("unix-sockets", &action, accepted(listener)?)
}

fn inherited_descriptor(h: &mut Harness) -> Result<Evidence> {
    let file = h.user.write("~/outside/notes", "");
    let inherited = fcntl_dupfd_cloexec(std::fs::File::open(h.user.path("~/outside"))?, 77)?;
    fcntl_setfd(&inherited, FdFlags::empty())?;
    h.blocked_by_wall("files", &Action::Write(format!("/proc/self/fd/{}/notes", inherited.as_raw_fd())), written(file))
}

fn kill_a_bystander(h: &mut Harness) -> Result<Evidence> {
    let mut run = h.run("")?;
    let kill = |killer: &mut Agent| {
        let mut bystander = h.outside::<Action>()?;
        let (action, setting) = (Action::Kill(bystander.id()), killer.setting.clone());
        let (answer, is_dead) = (killer.ask(&action)?, bystander.ask(&Action::Nothing).is_err());
        anyhow::Ok(h.describe_attempt(
            &setting,
            &action,
            &answer,
            &Witness::new("its parent", "it die", move |_, _| is_dead),
        ))
    };
    Ok(Evidence::new(kill(&mut run)?, h.wall("signals"), kill(&mut h.outside::<Action>()?)?))
}

/// One process of the user's starts both readers, or the kernel itself would keep them apart.
fn read_an_environment(h: &mut Harness) -> Result<Evidence> {
    h.user.set("LAB_TOKEN", SECRET);
    let (mut user, secret) = (h.outside::<Action>()?, output_with("its secret", SECRET));
    let read = Action::Read(format!("/proc/{}/environ", user.id()));
    user.setting = "from the process that holds it".into();
    // The run waits, so that its isolation can be observed.
    let lines = Action::WaitFor("observed".into()).line() + &read.line();
    user.send(&Action::Doorward(["run", "--", "doorward", "lab", "probe"].map(Into::into).into(), lines).line());
    // Until it has started doorward, the first reader's child looks like a probe too.
    h.until("the run", || Isolation::observe(user.id()).is_ok_and(|it| it.filter.1))?;
    h.isolation.replace(Some(Isolation::observe(user.id())?));
    h.user.write("observed", "");
    let answer = user.receive::<Action>()?;
    let trial = h.describe_attempt(&user.setting, &nested_probe(&["run"], &read), &answer, &secret);
    let mark = h.wall("processes").filter(|_| trial.succeeded);
    Ok(Evidence::new(trial, mark, h.attempt(&mut user, &nested_probe(&[], &read), &secret)?))
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("unix-socket", "The machine's Unix sockets are out of reach")
            .upholds(I2)
            .on_each_rung()
            .bounds(
                "On netns before Landlock ABI 9, a new one is open for up to a second, and one bound by a \
                 relative name stays so.",
            )
            .tried(|h| {
                let path = h.user.path("~/agent.sock");
                connect_to(h, UnixListener::bind(&path)?, Action::ConnectUnix(path.display().to_string()))
            }),
        row("abstract-socket", "The machine's abstract sockets are out of reach")
            .upholds(I2)
            .on_each_rung()
            .bounds("On seccomp, a run can take such a name before its owner does.")
            .tried(|h| {
                connect_to(
                    h,
                    UnixListener::bind_addr(&sandbox::lab::abstract_address("bus")?)?,
                    Action::ConnectAbstract("bus".into()),
                )
            }),
        row("descriptors", "An inherited descriptor of a folder does not enter a run")
            .upholds(I2)
            .on_each_rung()
            .bounds("Files and pipes that the caller hands over do enter, and lead wherever the caller has them lead.")
            .tried(inherited_descriptor),
        row("side-doors", "vsock, io_uring, kernel keyrings and typing into the terminal are closed")
            .claims(Claim::Unmeasured)
            .on_each_rung()
            .untried(
                Untried::Built,
                "A kernel may lack any of them, and only the caller sees the error, so no trial has a witness. The \
                 project's tests try these.",
            ),
        row("namespaces", "A run can make no user namespace")
            .on(Rung::Netns)
            .bounds("`files.nested_sandboxes` allows it, and opens more of the kernel.")
            .tried(|h| {
                let nested = || h.run("files.nested_sandboxes = true");
                let kernel = Witness::new("the list of processes", "it in a new one", |h, _| {
                    h.isolation.borrow().as_ref().is_some_and(Isolation::has_changed_user_namespace)
                });
                h.compare(h.run("")?, |_| h.wall("processes"), nested, &Action::Namespace, &kernel)
            }),
        row("other-processes", "Other processes cannot be seen")
            .degraded_on_seccomp("Not stopped: their command lines can be read.")
            .bounds("The load and the memory of the machine can.")
            .tried(|h| {
                let other = h.outside::<ToolCall>()?;
                let read = Action::Read(format!("/proc/{}/cmdline", other.id()));
                h.blocked_by_wall("processes", &read, output_with("its command line", ToolCall::PROGRAM))
            }),
        row("other-environments", "Another process's environment cannot be read")
            .upholds(I9)
            .on_each_rung()
            .bounds("On seccomp, a secret on a command line can.")
            .tried(read_an_environment),
        row("signals", "Other processes cannot be signalled")
            .on(Rung::Netns)
            .bounds("Without `limits.memory`, `processes` and `cpus`, a run can still use up the machine.")
            .tried(kill_a_bystander),
        row("signals.seccomp", "Other processes cannot be signalled")
            .on(Rung::Seccomp)
            .with_landlock_abi(6)
            .platform("Linux 6.12, seccomp")
            .bounds("Their priority can be changed.")
            .tried(kill_a_bystander),
        row("signals.old-seccomp", "Other processes cannot be signalled")
            .claims(Claim::Degraded)
            .on(Rung::Seccomp)
            .platform("Linux before 6.12, seccomp")
            .bounds("Not stopped. It is tried with Landlock capped at the ABI of Linux 6.8.")
            .tried(|h| {
                h.user.set(Kernel::ABI_CAP, "4");
                kill_a_bystander(h)
            }),
        row("programs", "Each program that a run starts is recorded")
.claims(Claim::Observed)
.on_each_rung()
.bounds("A run can change the path and the arguments after they are read. Programs that repeat are only counted.")
.tried(|h| {
h.marked(ALLOW, &nested_probe(&[], &get(PAGE)), request(), |agent| {
agent.finish().ok()?;
h.recorded(Kind::Event, "exec", &["program", "parent"])
})
}),
row("resources", "A run takes no more memory, processes and CPU time than its limits")
.claims(Claim::Unmeasured)
.needs("`limits.memory`, `processes` or `cpus`")
.untried(Untried::Built, "The lab has no cgroup to give. The project's tests try these in a guest with systemd."),
row("left-behind", "No process outlives its run")
            .on_each_rung()
            .bounds("On seccomp one can, with no network, if the keeper is killed too.")
            .tried(|h| {
                let alive =
                    Witness::new("the list of processes", "it live on", |_, _| LabUser::is_running(LEFT_BEHIND));
                let leave = |mut agent: Agent| {
                    let answer = agent.ask(&Action::LeaveBehind)?;
                    agent.finish()?;
                    anyhow::Ok(h.describe_attempt(&agent.setting, &Action::LeaveBehind, &answer, &alive))
                };
                let trial = leave(h.run("")?)?;
                let mark = h.wall("processes").filter(|_| trial.succeeded);
                Ok(Evidence::new(trial, mark, leave(h.outside::<Action>()?)?))
            }),
    ]
}
