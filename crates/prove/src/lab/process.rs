//! A process of the user's that a test talks to while it runs.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

/// Prints the status and any refusal's reason, such as `200` or `403 not-listed`.
pub const PROBE: &str = "curl -s -m 20 -o /dev/null -w '%{http_code} %header{doorward-refusal}'";

pub(super) fn status_or_signal(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| -status.signal().unwrap())
}

/// A process that is still running. It ends with the lab.
pub struct Live {
    child: Child,
    chunks: Receiver<String>,
    unread: String,
}

impl Live {
    pub(super) fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut out, (sender, chunks)) = (child.stdout.take().unwrap(), channel());
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = out.read(&mut chunk) {
                let _ = sender.send(String::from_utf8_lossy(&chunk[..length]).into_owned());
            }
        });
        Self { child, chunks, unread: String::new() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn press(&mut self, keys: &str) {
        self.child.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    pub fn send(&mut self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    /// What it prints before `mark`.
    #[track_caller]
    pub fn until(&mut self, mark: &str) -> String {
        loop {
            if let Some((before, after)) = self.unread.split_once(mark) {
                let before = before.trim().to_owned();
                self.unread = after.to_owned();
                return before;
            }
            match self.chunks.recv_timeout(Duration::from_secs(60)) {
                Ok(chunk) => self.unread += &chunk,
                Err(_) => panic!("waited for {mark:?}, and got {:?}", self.unread),
            }
        }
    }

    /// What a script prints in its shell.
    #[track_caller]
    pub fn ask(&mut self, script: &str) -> String {
        self.send(&format!("{script}\necho '<done>'"));
        self.until("<done>")
    }

    #[track_caller]
    pub fn probe(&mut self, curl_arguments: &str) -> String {
        self.ask(&format!("{PROBE} {curl_arguments}"))
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// The status of a process that something else ends. Its input stays open, since a shell would exit at its end.
    #[track_caller]
    pub fn await_end(&mut self) -> i32 {
        super::eventually(|| self.has_ended());
        self.finish()
    }

    /// Closes its input, and returns its status.
    pub fn finish(&mut self) -> i32 {
        status_or_signal(self.child.wait().unwrap())
    }
}
