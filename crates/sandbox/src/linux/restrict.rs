//! What the command's process does to itself just before it becomes the command.

use std::io;

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::filter;
use crate::error::Context;
use crate::sys::SeccompListener;
use crate::{Access, Kernel, MountPlan, sys};

/// What reports the run's programs, or why nothing can.
pub(super) type ProgramListener = io::Result<SeccompListener>;

/// For the netns rung.
pub(super) fn restrict_self(
    kernel: Kernel,
    mount_plan: &MountPlan,
    shares_group: bool,
) -> io::Result<Option<ProgramListener>> {
    drop_capabilities().context("dropping capabilities")?;
    if kernel.scopes_signals() {
        landlock(kernel, mount_plan).map_err(io::Error::other).context("applying Landlock")?;
    }
    let rules = |abi: &_| filter::common_rules(abi, mount_plan, shares_group && !kernel.scopes_signals());
    let with_execs = |abi: &_| rules(abi).into_iter().chain(filter::exec_rules(abi)).collect();
    let listen = || SeccompListener::install_for_harmless_calls(&filter::program(with_execs));
    let listener = match mount_plan.reports_programs {
        Some(false) => None,
        Some(true) => Some(Ok(listen().context("recording programs, as `record.commands` asks")?)),
        None => Some(listen().context("seccomp will not hand calls to the supervisor")),
    };
    if !matches!(listener, Some(Ok(_))) {
        sys::install_filter(&filter::program(rules)).context("installing the seccomp filter")?;
    }
    Ok(listener)
}

/// With no new privileges, not even root gets more at `exec` than it had before.
pub(super) fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    Ok(thread::set_no_new_privs(true)?)
}

fn landlock(kernel: Kernel, mount_plan: &MountPlan) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    // The record already says that these hold, so best effort will not do.
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).scope(Scope::Signal)?;
    if !kernel.scopes_sockets(mount_plan.nested_sandboxes) {
        ruleset.create()?.restrict_self()?;
        return Ok(());
    }
    // Any file right makes Landlock refuse renames across folders, unless they are granted.
    let mut ruleset = (ruleset.handle_access(AccessFs::ResolveUnix | AccessFs::Refer)?.create()?)
        .add_rule(PathBeneath::new(PathFd::new("/")?, AccessFs::Refer))?;
    let granted =
        mount_plan.all_mounts().filter(|mount| mount.access == Access::Socket).map(|mount| mount.path.as_path());
    // A socket whose server has just stopped needs no grant.
    for socket in granted.filter_map(|path| PathFd::new(path).ok()).chain([PathFd::new(crate::plan::RUN_FOLDER)?]) {
        ruleset = ruleset.add_rule(PathBeneath::new(socket, AccessFs::ResolveUnix))?;
    }
    ruleset.restrict_self()?;
    Ok(())
}
