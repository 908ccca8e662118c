//! Measures doorward's claims. Each trial gets a sealed lab of its own: a network with a resolver, an
//! authority and origins, which witness what arrives. It needs no root, and nothing leaves it.
//!
//! `trials` lists the capabilities, `harness` is what a trial works with, `evidence` turns what it saw
//! into a claim, and `measure` gathers the manifest. doorward's own binary stands in for the `programs`.

#![forbid(unsafe_code)]

mod capability;
pub mod drift;
mod evidence;
mod harness;
mod lab;
mod measure;
mod programs;
pub mod subcommands;
mod trials;

pub use lab::{ALLOWED, ALLOWED_V6, BLACK_HOLE, DENIED, INTRANET, MACHINE, PROXY, RESOLVER};
pub use lab::{Done, Lab, LabUser, Live, PROBE, Request, Stream, eventually, reply};
pub use measure::{Selection, measure};
