//! Lays the functions that a plain run calls side by side. Scattered, they have the kernel map most of the
//! binary for every run, which costs time and memory.

use std::env::var;
use std::io::{self, Write};

fn main() -> io::Result<()> {
    let setting = |name| var(name).unwrap_or_default();
    let mut cargo = io::stdout();
    writeln!(cargo, "cargo::rerun-if-changed=hot.ld")?;
    // Not every linker reads such a script.
    let has_own_linker = var("RUSTC_LINKER").is_ok() || setting("CARGO_ENCODED_RUSTFLAGS").contains("link");
    if setting("PROFILE") == "release" && setting("TARGET") == "x86_64-unknown-linux-gnu" && !has_own_linker {
        writeln!(cargo, "cargo::rustc-link-arg-bins=-T{}/hot.ld", setting("CARGO_MANIFEST_DIR"))?;
    }
    Ok(())
}
