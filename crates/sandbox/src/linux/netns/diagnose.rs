//! Turns "operation not permitted" into the cause on this machine, and its fix.

use std::path::Path;
use std::{fs, io};

use crate::{Error, sys};

/// The kinds of namespace that a run needs, as their limits in `sysctl` name them.
const FORKED_INTO: [&str; 2] = ["user", "pid"];
const ENTERED: [(&str, libc::c_int); 3] =
    [("net", libc::CLONE_NEWNET), ("mnt", libc::CLONE_NEWNS), ("ipc", libc::CLONE_NEWIPC)];

const APPARMOR_HINT: &str = "`doorward doctor --apparmor-profile | sudo tee /etc/apparmor.d/doorward && sudo apparmor_parser -r /etc/apparmor.d/doorward`";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    Namespaces,
    Mounts,
    Proc,
    Firewall,
}

impl Stage {
    pub(crate) fn explain(self) -> impl Fn(io::Error) -> Error {
        move |error| {
            let (cause, hint) = explain(self, &error);
            Error::unavailable(format!("{cause} ({error})"), hint)
        }
    }
}

/// Moves the keeper into the rest of its namespaces. One by one, since from within a new user namespace only
/// the failure tells which limit is in the way.
pub(super) fn enter_namespaces() -> Result<(), Error> {
    let mut exhausted = Vec::new();
    for (kind, flag) in ENTERED {
        match sys::unshare(flag) {
            Err(error) if error.kind() == io::ErrorKind::StorageFull => exhausted.push(kind),
            entered => entered.map_err(Stage::Namespaces.explain())?,
        }
    }
    if exhausted.is_empty() {
        return Ok(());
    }
    let (cause, hint) = limit_reached(&exhausted);
    Err(Error::unavailable(cause, hint))
}

fn setting(name: &str) -> String {
    fs::read_to_string(format!("/proc/sys/{name}")).unwrap_or_default().trim().to_owned()
}

fn sysctl_hint(kinds: &[&str]) -> String {
    format!(
        "`sudo sysctl{}`",
        String::from_iter(kinds.iter().map(|kind| format!(" user.max_{kind}_namespaces=1000000")))
    )
}

fn limit_reached(kinds: &[&str]) -> (String, String) {
    (
        format!("the limit on {} namespaces is reached, here or in an enclosing sandbox", kinds.join(" or ")),
        format!("{}, or start doorward outside that sandbox", sysctl_hint(kinds)),
    )
}

/// All flags at once: each lifts another obstacle, and the next shows only then.
fn container_hint() -> String {
    let unmask = if Path::new("/run/.containerenv").exists() { "unmask=ALL" } else { "systempaths=unconfined" };
    format!(
        "start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt {unmask}`"
    )
}

fn explain(stage: Stage, error: &io::Error) -> (String, String) {
    let is_filtered = fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("Seccomp:\t2"));
    let profile = fs::read_to_string("/proc/self/attr/apparmor/current").unwrap_or_default();
    let has_container_profile = profile.contains("-default") && profile.contains("(enforce)");
    let refused = if stage == Stage::Mounts { "mounts" } else { "user namespaces" };
    let plain = |cause: &str, hint: &str| (cause.to_owned(), hint.to_owned());
    match stage {
        Stage::Proc => {
            ("parts of /proc are covered, as in a container, so the run cannot have its own".into(), container_hint())
        }
        Stage::Firewall => plain(
            "the kernel has no nftables with tproxy",
            "load it with `sudo modprobe nft_tproxy`, outside any container",
        ),
        _ if std::env::var_os("DOORWARD_RUN").is_some() => plain(
            "this is already inside a run, which may make no namespaces",
            "start the command directly: the outer run confines it",
        ),
        Stage::Namespaces if error.kind() == io::ErrorKind::StorageFull => {
            let kinds = FORKED_INTO.into_iter().chain(ENTERED.map(|(kind, _)| kind));
            match Vec::from_iter(kinds.filter(|kind| setting(&format!("user/max_{kind}_namespaces")) == "0")) {
                off if off.is_empty() => limit_reached(&FORKED_INTO),
                off => (format!("{} namespaces are switched off", off.join(" and ")), sysctl_hint(&off)),
            }
        }
        // A container shows the machine's settings too, but changing those would not help.
        _ if is_filtered => (format!("a seccomp filter refuses {refused}, as in a stock container"), container_hint()),
        _ if has_container_profile => (format!("the container's AppArmor profile refuses {refused}"), container_hint()),
        Stage::Mounts if error.kind() == io::ErrorKind::Unsupported => {
            plain("the kernel is too old", "use Linux 5.12 or later")
        }
        Stage::Namespaces if setting("kernel/unprivileged_userns_clone") == "0" => {
            plain("only root may make user namespaces", "`sudo sysctl kernel.unprivileged_userns_clone=1`")
        }
        _ if setting("kernel/apparmor_restrict_unprivileged_userns") == "1" => {
            plain("AppArmor restricts user namespaces", APPARMOR_HINT)
        }
        Stage::Mounts => plain(
            "the kernel refuses mounts in a user namespace",
            "start doorward outside any sandbox or security profile that forbids them",
        ),
        Stage::Namespaces => plain(
            "the kernel refuses user namespaces",
            "run doorward outside any chroot, on a kernel with CONFIG_USER_NS",
        ),
    }
}
