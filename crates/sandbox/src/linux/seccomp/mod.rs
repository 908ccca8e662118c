//! The seccomp rung, which needs no privilege and no namespace. Landlock confines the files. The run
//! can neither make a socket nor connect one: the supervisor does both, and chooses the address.

mod address_map;
mod broker;
mod call;
mod copies;
mod files;
mod listening;
mod rules;
mod socket;
mod tcp;
mod unix;

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};

pub(crate) use address_map::AddressMap;
pub(super) use broker::start_broker;
use rustix::process::{self, Pid, WaitOptions};

use super::restrict::drop_capabilities;
use super::unconfined::Unconfined;
use crate::error::Doing;
use crate::run::channel::{Channel, Report};
use crate::run::wall::{Wall, must_fail};
use crate::sys::{self, Traps};
use crate::{Error, Kernel, Launch, MountPlan, RunLayout, Rung, STUB};

pub(super) struct Trapped {
    kernel: Kernel,
    /// All that is no wall: the run's folders, and freezing and ending its processes.
    bare: Unconfined,
    /// Those of the runs that this one is a child of, then its own.
    rulesets: Vec<landlock::RulesetCreated>,
    /// A server of the machine's, for the check to miss.
    bait: Option<TcpListener>,
}

impl Trapped {
    pub(super) fn new(kernel: Kernel) -> Result<Self, Error> {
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
        Ok(Self { kernel, bare: Unconfined::default(), rulesets: Vec::new(), bait: None })
    }

    /// A filter cannot be taken off again, so a process of its own tries it.
    fn try_the_filter(&self) -> io::Result<()> {
        let Some(trier) = sys::fork()? else {
            let installed = drop_capabilities().and_then(|()| Traps::install(&rules::program(self.kernel, false)));
            sys::exit_now(installed.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EINVAL), |_| 0))
        };
        match process::waitpid(Some(trier), WaitOptions::empty())?.and_then(|(_, status)| status.exit_status()) {
            Some(0) => Ok(()),
            errno => Err(io::Error::from_raw_os_error(errno.unwrap_or(libc::EPERM))),
        }
    }

    /// With a control, so that a wall that lets nothing at all through is found too.
    fn check(&self) -> io::Result<()> {
        must_fail("a read-only file can be written", File::options().write(true).open("/proc/self/comm"))?;
        must_fail("a datagram socket can be made", UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let bait = self.bait.as_ref().ok_or(io::ErrorKind::NotFound)?.local_addr()?;
        must_fail("the machine's own servers can be reached", super::tcp::connect(bait))?;
        super::tcp::connect(SocketAddr::from((STUB, 53))).map(drop).doing("reaching the run's resolver")
    }
}

impl Wall for Trapped {
    fn fork(&mut self) -> Result<Option<Pid>, Error> {
        self.bare.fork()
    }

    fn open(&mut self) -> Result<(RunLayout, Vec<OwnedFd>), Error> {
        let opened = self.bare.open_as(Rung::Seccomp)?;
        self.try_the_filter().map_err(|error| {
            Error::unavailable(
                format!("seccomp will not hand calls to the supervisor ({error})"),
                "start doorward outside any sandbox that forbids that, or that uses it itself",
            )
        })?;
        Ok(opened)
    }

    fn build(&mut self, mount_plan: &MountPlan) -> io::Result<()> {
        self.bait = Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).doing("listening on the loopback")?);
        self.rulesets
            .push(files::ruleset(self.kernel, mount_plan, &self.bare.folders.layout).doing("preparing Landlock")?);
        Ok(())
    }

    fn enter(
        &self,
        mount_plan: &MountPlan,
        launch: &Launch,
        shares_group: bool,
        supervisor: &Channel,
    ) -> io::Result<()> {
        drop_capabilities().doing("dropping capabilities")?;
        self.bare.enter(mount_plan, launch, shares_group, supervisor)?;
        for ruleset in &self.rulesets {
            ruleset.try_clone()?.restrict_self().map_err(io::Error::other).doing("applying Landlock")?;
        }
        let traps =
            Traps::install(&rules::program(self.kernel, shares_group)).doing("installing the seccomp filter")?;
        supervisor.send(&Report::Trapping, &[traps.0.as_fd()])?;
        drop(traps);
        self.check()
    }

    fn freeze(&self, command: Pid) -> io::Result<()> {
        self.bare.freeze(command)
    }

    fn close(&mut self, command: Option<Pid>) {
        self.bare.close(command);
    }
}
