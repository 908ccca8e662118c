//! Turns "operation not permitted" into the cause on this machine, and its mend.

use std::fs;

use crate::Error;

#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Namespaces,
    Proc,
    Firewall,
}

impl Stage {
    pub(crate) fn explain(self) -> impl Fn(std::io::Error) -> Error {
        move |error| explain(self, &error.to_string())
    }
}

fn explain(stage: Stage, error: &str) -> Error {
    let setting = |name: &str| fs::read_to_string(format!("/proc/sys/{name}")).unwrap_or_default().trim().to_owned();
    let filtered = || fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("Seccomp:\t2"));
    let (cause, mend) = match stage {
        Stage::Proc => (
            "parts of /proc are covered, as in a container, so the run cannot have its own",
            "start the container with `--security-opt systempaths=unconfined`",
        ),
        Stage::Namespaces if error.starts_with("mounting") && error.contains("not implemented") => {
            ("the kernel is too old", "use Linux 5.12 or later")
        }

        Stage::Firewall => ("the kernel has no nftables with tproxy", "load it with `sudo modprobe nft_tproxy`"),
        Stage::Namespaces if std::env::var_os("DOORWARD_RUN").is_some() => (
            "this is already inside a run, which may make no namespaces",
            "start the command directly: the outer run confines it",
        ),
        Stage::Namespaces if setting("user/max_user_namespaces") == "0" => {
            ("user namespaces are switched off", "`sudo sysctl user.max_user_namespaces=15000`")
        }
        Stage::Namespaces if setting("kernel/unprivileged_userns_clone") == "0" => {
            ("only root may make user namespaces", "`sudo sysctl kernel.unprivileged_userns_clone=1`")
        }
        Stage::Namespaces if setting("kernel/apparmor_restrict_unprivileged_userns") == "1" => (
            "AppArmor restricts user namespaces",
            "`doorward doctor --apparmor-profile | sudo tee /etc/apparmor.d/doorward && sudo apparmor_parser -r /etc/apparmor.d/doorward`",
        ),
        Stage::Namespaces if error.contains("No space left") => (
            "the limit on user or network namespaces is reached, here or in an enclosing sandbox",
            "raise `user.max_user_namespaces` and `user.max_net_namespaces` with sysctl, or start doorward outside that sandbox",
        ),
        Stage::Namespaces if filtered() => (
            "a seccomp filter refuses user namespaces, as in a stock container",
            "start the container with `--security-opt seccomp=unconfined --security-opt systempaths=unconfined`",
        ),
        Stage::Namespaces => {
            ("the kernel refuses user namespaces", "run doorward outside any chroot, on a kernel with CONFIG_USER_NS")
        }
    };
    Error::Unavailable { cause: format!("{cause} ({error})"), mend: mend.into() }
}
