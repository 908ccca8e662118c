//! The ports at which this user's doorward listens. No run may reach them, at any address of this machine.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use crate::Places;
use crate::files::make_private_folder;

/// A port counts for as long as this is held, however its process ends.
pub struct OwnListener {
    _locked: File,
}

fn file_of(places: &Places, port: u16) -> PathBuf {
    places.state.join("listeners").join(port.to_string())
}

impl OwnListener {
    pub fn register(places: &Places, port: u16) -> io::Result<Self> {
        make_private_folder(&places.state.join("listeners"))?;
        let file = File::options().create(true).append(true).open(file_of(places, port))?;
        file.lock_shared().map(|()| Self { _locked: file })
    }

    /// In doubt, it is.
    pub fn is_on(places: &Places, port: u16) -> bool {
        match File::open(file_of(places, port)) {
            Ok(file) => file.try_lock().is_err(),
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
    }
}
