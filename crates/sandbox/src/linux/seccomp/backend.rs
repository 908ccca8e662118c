//! What the keeper does on the seccomp rung.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::process::{self, Pid, WaitOptions};

use super::{filter_rules, landlock_rules};
use crate::backend::{Backend, must_fail};
use crate::channel::{Channel, KeeperEvent, MAX_DESCRIPTORS};
use crate::error::Context;
use crate::linux::restrict::drop_capabilities;
use crate::linux::tcp;
use crate::linux::unconfined::Unconfined;
use crate::sys::{self, SeccompListener};
use crate::{Error, Kernel, Launch, MountPlan, RunLayout, Rung, STUB};

pub(crate) struct SeccompBackend {
    kernel: Kernel,
    /// All that does not confine: the run's folders, and freezing and ending its processes.
    processes: Unconfined,
    /// Those of the runs that this one is a child of, then its own.
    rulesets: Vec<landlock::RulesetCreated>,
    inherited: Vec<BorrowedFd<'static>>,
    /// A server outside the walls, which the self-test must fail to reach.
    outside_server: Option<TcpListener>,
}

impl SeccompBackend {
    pub(crate) fn new(kernel: Kernel) -> Result<Self, Error> {
        // Before ABI 2 no file could be moved between folders.
        if kernel.landlock_abi < 2 {
            return Err(Error::unavailable(
                format!("it needs Landlock ABI 2, and this kernel has {}", kernel.landlock_abi),
                "use Linux 5.19 or later, with `landlock` in the `lsm=` list; a container's filter must let Landlock by",
            ));
        }
        let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        if scope.trim() == "3" || (scope.trim() == "2" && !process::geteuid().is_root()) {
            return Err(Error::unavailable(
                "Yama keeps the supervisor from reading the addresses that the command connects to",
                "`sudo sysctl kernel.yama.ptrace_scope=1`",
            ));
        }
        if fs::read_link("/proc/self").ok() != Some(std::process::id().to_string().into()) {
            return Err(Error::unavailable("/proc is missing, or another PID namespace's", "mount a new /proc"));
        }
        Ok(Self {
            kernel,
            processes: Unconfined::default(),
            rulesets: Vec::new(),
            inherited: Vec::new(),
            outside_server: None,
        })
    }

    /// A filter cannot be taken off again, so a process of its own tries it.
    fn probe_filter(&self) -> io::Result<()> {
        let Some(child) = sys::fork()? else {
            let installed = drop_capabilities().and_then(|()| {
                SeccompListener::install(&filter_rules::program(self.kernel, &MountPlan::default(), false))
            });
            sys::exit_now(installed.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EINVAL), |_| 0))
        };
        match process::waitpid(Some(child), WaitOptions::empty())?.and_then(|(_, status)| status.exit_status()) {
            Some(0) => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EPERM))),
        }
    }

    /// With a control, so that a wall that lets nothing at all through is found too.
    fn self_test(&self) -> io::Result<()> {
        must_fail("a read-only file can be written", File::options().write(true).open("/proc/self/comm"))?;
        must_fail("a datagram socket can be bound", UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let outside_server = self.outside_server.as_ref().ok_or(io::ErrorKind::NotFound)?.local_addr()?;
        must_fail("the machine's own servers can be reached", tcp::connect(outside_server))?;
        tcp::connect(SocketAddr::from((STUB, 53))).map(drop).context("reaching the run's resolver")
    }
}

impl Backend for SeccompBackend {
    fn fork(&mut self) -> Result<Option<Pid>, Error> {
        self.processes.fork()
    }

    fn open(&mut self) -> Result<(RunLayout, Vec<OwnedFd>), Error> {
        let opened = self.processes.open_as(Rung::Seccomp)?;
        self.probe_filter().map_err(|error| {
            Error::unavailable(
                format!("seccomp will not hand calls to the supervisor ({error})"),
                "start doorward outside any sandbox that forbids that, or that uses it itself",
            )
        })?;
        Ok(opened)
    }

    fn build(&mut self, mount_plan: &MountPlan) -> io::Result<()> {
        self.outside_server = Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).context("listening on the loopback")?);
        self.rulesets.push(
            landlock_rules::ruleset(self.kernel, mount_plan, &self.processes.folders.layout, &self.inherited)
                .context("preparing Landlock")?,
        );
        Ok(())
    }

    fn take_inherited(&mut self, inherited: &[BorrowedFd<'static>]) -> io::Result<()> {
        self.inherited = inherited.to_vec();
        Ok(())
    }

    fn enter(
        &self,
        mount_plan: &MountPlan,
        launch: &Launch,
        shares_group: bool,
        supervisor: &Channel,
    ) -> io::Result<()> {
        drop_capabilities().context("dropping capabilities")?;
        self.processes.enter(mount_plan, launch, shares_group, supervisor)?;
        for ruleset in &self.rulesets {
            ruleset.try_clone()?.restrict_self().map_err(io::Error::other).context("applying Landlock")?;
        }
        let seccomp_listener = SeccompListener::install(&filter_rules::program(self.kernel, mount_plan, shares_group))
            .context("installing the seccomp filter")?;
        // With fewer than all of them, the supervisor would truncate what the run may not.
        let is_needed = !self.kernel.sees_truncation() && self.rulesets.len() < MAX_DESCRIPTORS;
        let rulesets = self.rulesets.iter().filter(|_| is_needed).map(|ruleset| ruleset.try_clone().map(Option::from));
        let rulesets: Vec<Option<OwnedFd>> = rulesets.collect::<io::Result<_>>()?;
        let descriptors = [&seccomp_listener.0].into_iter().chain(rulesets.iter().flatten()).map(AsFd::as_fd);
        supervisor.send(&KeeperEvent::SeccompInstalled { program: None }, &Vec::from_iter(descriptors))?;
        drop(seccomp_listener);
        self.self_test()
    }

    fn freeze(&self, command: Pid) -> io::Result<()> {
        self.processes.freeze(command)
    }

    fn close(&mut self, command: Option<Pid>) {
        self.processes.close(command);
        // Or it would be taken for a server of the machine's that the command was refused.
        self.outside_server = None;
    }
}
