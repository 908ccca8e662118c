//! What the command line says about itself. The flags are declared beside their commands; the groups and
//! the examples are added here.

mod install;
mod text;
mod usage;

pub(crate) use install::{completions, man};
pub(crate) use text::{inventory, tree};
pub(crate) use usage::answer;
