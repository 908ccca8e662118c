//! How a run ends that has no exit status of its command's.

use std::ffi::OsString;

use sandbox::Exit;

/// How a run ended, with anything that the person should be told.
pub type Ended = (Exit, Option<String>);

pub(crate) fn stopped(message: String) -> Ended {
    (Exit::Status(record::STOPPED.into()), Some(message))
}

/// The status that a shell would give for a command that did not start, and what to say.
pub(crate) fn failure(error: &anyhow::Error, program: &OsString) -> Ended {
    let Some(sandbox::Error::Exec(error)) = error.downcast_ref() else {
        return (Exit::Status(record::FAILED.into()), Some(format!("{error:#}")));
    };
    if error.kind() != std::io::ErrorKind::NotFound {
        return (Exit::Status(126), Some(format!("{}: {error}", program.display())));
    }
    let hint = match std::path::Path::new(program).canonicalize() {
        Ok(_) if program.as_encoded_bytes().contains(&b'/') => {
            "\n    hint: the file is there, so it is closed to the run or its interpreter is missing"
        }
        _ => "",
    };
    (Exit::Status(127), Some(format!("{}: command not found{hint}", program.display())))
}
