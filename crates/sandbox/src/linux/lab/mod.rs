//! The lab's namespaces, which need no privilege and end with their first process.

mod seal;
mod user;

use std::io::{self, Write};
use std::process::Command;
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::netns::diagnose::Stage;
use crate::error::Context;
use crate::{Error, Exit, sys};

pub use seal::{mount_small_disk, seal};
pub use user::{abstract_address, as_user};

/// Runs `command` as root of new user, network, mount, IPC and PID namespaces. They end with it, with
/// this process or its parent, or after `timeout`. Call it before any thread starts.
pub fn enter(command: &mut Command, timeout: Duration) -> Result<Exit, Error> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(io::Error::from)?;
    let identity = (process::geteuid().as_raw(), process::getegid().as_raw());
    let (error_reader, mut error_writer) = io::pipe()?;
    let namespaces =
        libc::CLONE_NEWUSER | libc::CLONE_NEWNET | libc::CLONE_NEWNS | libc::CLONE_NEWIPC | libc::CLONE_NEWPID;
    let Some(first) = sys::fork_into(namespaces).map_err(Stage::Namespaces.explain())? else {
        let status = run_as_init(command, identity).unwrap_or_else(|error| {
            let _ = write!(error_writer, "{error}");
            1
        });
        sys::exit_now(status)
    };
    drop(error_writer);
    std::thread::Builder::new().spawn(move || {
        std::thread::sleep(timeout);
        process::kill_process(first, Signal::KILL)
    })?;
    let error_text = io::read_to_string(error_reader)?;
    let ended = process::waitpid(Some(first), WaitOptions::empty()).map_err(io::Error::from)?;
    match error_text.split_once("\n    hint: ") {
        Some((cause, hint)) => Err(Error::unavailable(cause, hint)),
        None if error_text.is_empty() => Ok(Exit::Status(ended.map_or(1, |(_, status)| shell_status(status)))),
        None => Err(io::Error::other(error_text).into()),
    }
}

/// Starts the command, and reaps orphans until it ends.
fn run_as_init(command: &mut Command, (uid, gid): (u32, u32)) -> Result<i32, Error> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).map_err(io::Error::from)?;
    for (file, text) in user::maps(0, (uid, gid)) {
        std::fs::write(file, text).context("mapping the user").map_err(Stage::Namespaces.explain())?;
    }
    seal::detach_from_the_machine().map_err(Stage::Namespaces.explain())?;
    seal::mount_proc().map_err(Stage::Proc.explain())?;
    let started = Pid::from_child(&command.spawn().context(command.get_program().display())?);
    loop {
        if let Some((child, status)) = process::wait(WaitOptions::empty()).map_err(io::Error::from)?
            && child == started
        {
            return Ok(shell_status(status));
        }
    }
}

fn shell_status(status: WaitStatus) -> i32 {
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1)
}
