//! Builds the library that lets git replace a held file. It names no C library, so it loads into programs of any.

use std::env::var;
use std::io::{self, Write};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    const SOURCE: &str = "src/linux/netns/held_files.c";
    writeln!(io::stdout(), "cargo::rerun-if-changed={SOURCE}")?;
    let library = format!("{}/held-files.so", var("OUT_DIR")?);
    if var("CARGO_CFG_TARGET_OS")? != "linux" {
        return Ok(std::fs::write(library, "")?);
    }
    let mut compiler = cc::Build::new().opt_level(2).debug(false).try_get_compiler()?.to_command();
    compiler.args([
        "-Wall",
        "-Wextra",
        "-shared",
        "-fPIC",
        "-nostdlib",
        "-fno-stack-protector",
        "-U_FORTIFY_SOURCE",
        "-s",
    ]);
    if compiler.args([SOURCE, "-o", &library]).status()?.success() {
        Ok(())
    } else {
        Err(format!("{SOURCE} does not compile").into())
    }
}
