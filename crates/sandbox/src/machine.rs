//! What this machine says of itself. `None` where it does not say.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::sys;

pub fn secure_boot() -> Option<bool> {
    const VARIABLE: &str = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";
    // Four bytes of attributes come first.
    fs::read(VARIABLE).ok()?.get(4).map(|state| *state == 1)
}

pub fn has_tpm() -> Option<bool> {
    Some(fs::read_dir("/sys/class/tpm").ok()?.next().is_some())
}

pub fn is_locked_down() -> Option<bool> {
    let modes = fs::read_to_string("/sys/kernel/security/lockdown").ok()?;
    Some(modes.contains("[integrity]") || modes.contains("[confidentiality]"))
}

pub fn id() -> Option<String> {
    Some(fs::read_to_string("/etc/machine-id").ok()?.trim().to_lowercase()).filter(|id| !id.is_empty())
}

pub fn clock_is_synchronised() -> Option<bool> {
    sys::clock_is_synchronised()
}

/// The day of the week from Monday, and the minute of the day.
pub fn local_time() -> Option<(u32, u32)> {
    sys::local_time()
}

/// Whether dm-crypt lies on every way from `folder` down to a disk.
pub fn is_encrypted(folder: &Path) -> Option<bool> {
    let in_sys = |device: u64| {
        let path = format!("/sys/dev/block/{}:{}", rustix::fs::major(device as _), rustix::fs::minor(device as _));
        Some(PathBuf::from(path)).filter(|path| path.exists())
    };
    // btrfs shows a device of its own making, so there the mount's source must tell.
    let source = || {
        let table = fs::read_to_string("/proc/self/mounts").ok()?;
        let mounts = table.lines().filter_map(|line| line.split(' ').next().zip(line.split(' ').nth(1)));
        let (source, _) = mounts.filter(|(_, place)| folder.starts_with(place)).max_by_key(|(_, place)| place.len())?;
        in_sys(
            Some(source)
                .filter(|source| source.starts_with("/dev/"))
                .and_then(|source| fs::metadata(source).ok())?
                .rdev(),
        )
    };
    in_sys(folder.metadata().ok()?.dev()).or_else(source).map(|device| is_under_crypt(&device, 8))
}

fn is_under_crypt(device: &Path, depth: u32) -> bool {
    let below = Vec::from_iter(fs::read_dir(device.join("slaves")).into_iter().flatten().flatten());
    let kind = fs::read_to_string(device.join("dm/uuid")).unwrap_or_default();
    // cryptsetup gives these two the same prefix, and they encrypt nothing.
    (kind.starts_with("CRYPT-") && !["CRYPT-VERITY", "CRYPT-INTEGRITY"].iter().any(|plain| kind.starts_with(plain)))
        || (depth > 0 && !below.is_empty() && below.iter().all(|device| is_under_crypt(&device.path(), depth - 1)))
}
