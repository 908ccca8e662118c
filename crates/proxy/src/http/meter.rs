//! Counts the bytes to and from an origin, for the record and for the limit on upload.

use std::io;
use std::sync::Arc;

use enforce::Pass;

use crate::door::Door;
use crate::http::monitored::Monitor;

pub(super) struct Meter {
    pub pass: Arc<Pass>,
    pub door: Arc<Door>,
}

impl Monitor for Meter {
    fn read(&mut self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.pass.count_received(bytes.len());
        None
    }

    fn allow(&mut self, wanted: usize) -> io::Result<usize> {
        self.pass.allow_sending(wanted)
    }

    fn wrote(&mut self, allowed: usize, written: usize) {
        self.pass.give_back(allowed - written);
        if written > 0 {
            self.door.note_progress();
        }
    }
}
