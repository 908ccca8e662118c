//! Lays the functions that a plain run calls side by side. Scattered, they have the kernel map most of the
//! binary for every run, which costs time and memory. It also tells the binary its commit, for the manifest.

use std::env::var;
use std::io::{self, Write};
use std::process::Command;

fn main() -> io::Result<()> {
    let setting = |name| var(name).unwrap_or_default();
    let mut cargo = io::stdout();
    writeln!(cargo, "cargo::rerun-if-changed=hot.ld")?;
    // Not every linker reads such a script.
    let has_own_linker = var("RUSTC_LINKER").is_ok() || setting("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if setting("PROFILE") == "release" && setting("TARGET") == "x86_64-unknown-linux-gnu" && !has_own_linker {
        writeln!(cargo, "cargo::rustc-link-arg-bins=-T{}/hot.ld", setting("CARGO_MANIFEST_DIR"))?;
    }
    tell_the_commit(&mut cargo, setting("PROFILE") == "release")
}

/// Whoever builds without git can set `DOORWARD_COMMIT`.
fn tell_the_commit(cargo: &mut impl Write, is_release: bool) -> io::Result<()> {
    writeln!(cargo, "cargo::rerun-if-env-changed=DOORWARD_COMMIT")?;
    // Sources that were merely unpacked within another repository do not have its commit.
    if var("DOORWARD_COMMIT").is_ok() || git(&["ls-files", "--error-unmatch", "build.rs"]).is_none() {
        return Ok(());
    }
    if !is_release {
        return writeln!(cargo, "cargo::rustc-env=DOORWARD_CHECKOUT={}", env!("CARGO_MANIFEST_DIR"));
    }
    for name in ["HEAD", "logs/HEAD"] {
        let file = git(&["rev-parse", "--git-path", name]).filter(|file| std::path::Path::new(file).exists());
        file.map_or(Ok(()), |file| writeln!(cargo, "cargo::rerun-if-changed={file}"))?;
    }
    git(&["rev-parse", "--verify", "HEAD"])
        .map_or(Ok(()), |commit| writeln!(cargo, "cargo::rustc-env=DOORWARD_COMMIT={commit}"))
}

fn git(words: &[&str]) -> Option<String> {
    let done = Command::new("git").args(words).output().ok().filter(|done| done.status.success())?;
    Some(String::from_utf8(done.stdout).ok()?.trim().to_owned())
}
