//! Tells the binary its commit, for the manifest of `prove`. Whoever builds without git can set `DOORWARD_COMMIT`.
//! It also links the unwinder in, which spares every start one shared library.

use std::env::var;
use std::io::{self, Write};
use std::process::Command;

fn main() -> io::Result<()> {
    let mut cargo = io::stdout();
    if var("TARGET").is_ok_and(|target| target.ends_with("linux-gnu")) {
        writeln!(cargo, "cargo::rustc-link-lib=static:-bundle,+whole-archive=gcc_eh")?;
    }
    writeln!(cargo, "cargo::rerun-if-env-changed=DOORWARD_COMMIT")?;
    // Sources that were merely unpacked within another repository do not have its commit.
    if var("DOORWARD_COMMIT").is_ok() || git(&["ls-files", "--error-unmatch", "build.rs"]).is_none() {
        return Ok(());
    }
    if var("PROFILE").is_ok_and(|profile| profile == "debug") {
        return writeln!(cargo, "cargo::rustc-env=DOORWARD_CHECKOUT={}", env!("CARGO_MANIFEST_DIR"));
    }
    // Asked again only when there is something to build anyway, so a commit alone links nothing anew.
    writeln!(cargo, "cargo::rerun-if-changed=..\ncargo::rerun-if-changed=../../Cargo.lock")?;
    git(&["rev-parse", "--verify", "HEAD"])
        .map_or(Ok(()), |commit| writeln!(cargo, "cargo::rustc-env=DOORWARD_COMMIT={commit}"))
}

fn git(words: &[&str]) -> Option<String> {
    let done = Command::new("git").args(words).output().ok().filter(|done| done.status.success())?;
    Some(String::from_utf8(done.stdout).ok()?.trim().to_owned())
}
