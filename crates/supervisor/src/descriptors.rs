//! What the user must know about the descriptors that were open when doorward started.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

use config::Places;
use policy::{Policy, SecretSource, UserError};
use sandbox::Inherited;

/// In the process that asks for a child run.
pub(crate) fn notes_for_child() -> impl Iterator<Item = String> {
    let numbers = Inherited::find().passed.into_iter().map(|fd| fd.as_raw_fd());
    numbers
        .map(|number| format!("descriptor {number} does not enter a child run, which gets only the standard streams"))
}

/// For a command that has failed.
pub(crate) fn note_on_unnamed(inherited: &Inherited) -> Option<String> {
    inherited.unnamed.first().map(|number| {
        format!(
            "descriptor {number} did not enter the run, since no argument or variable names it\n    \
             hint: if the command needs it, use a number up to 9"
        )
    })
}

/// Returns a note for each that stays outside. A credential's file is hidden from the run, so it must not come in open.
pub(crate) fn check(inherited: &Inherited, policy: &Policy, places: &Places) -> Result<Vec<String>, UserError> {
    for fd in &inherited.passed {
        let Ok(given) = fd.try_clone_to_owned().and_then(|fd| File::from(fd).metadata()) else { continue };
        let is_given = |path: &str| {
            let found = places.path(path).ok().and_then(|path| std::fs::metadata(path).ok());
            found.is_some_and(|found| found.is_file() && (found.dev(), found.ino()) == (given.dev(), given.ino()))
        };
        let holds = |source: &SecretSource| matches!(source, SecretSource::File(path) if is_given(path));
        if let Some(lent) = policy.credentials().iter().find(|lent| holds(&lent.credential.from)) {
            let number = fd.as_raw_fd();
            return Err(UserError::new(
                format!("descriptor {number} would bring the secret of the credential `{}` into the run", lent.name),
                format!("name the file itself in `from`, and close the descriptor with `{number}<&-`"),
            ));
        }
    }
    let note = |(number, kind): &(i32, &str)| format!("descriptor {number} is {kind}, so it does not enter the run");
    Ok(inherited.kept_out.iter().map(note).collect())
}
