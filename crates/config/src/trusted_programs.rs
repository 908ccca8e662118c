//! Finds a program for doorward to run outside the run. The run must not be able to change what it does.

use std::ffi::OsString;
use std::path::PathBuf;

use policy::UserError;

use crate::RunScope;
use crate::paths::find_program;
use crate::places::variable;

impl RunScope {
    /// Finds the program and expands its arguments. Fails if the run can write the program, or a file that they name.
    pub(crate) fn vet_command(&self, words: &[String]) -> Result<(PathBuf, Vec<OsString>), UserError> {
        let program = self.program(&words[0])?;
        let arguments = Vec::from_iter(words[1..].iter().map(|word| {
            let in_home = word.starts_with("~/").then(|| self.places.expand(word).ok()).flatten();
            in_home.unwrap_or_else(|| word.into())
        }));
        // An interpreter's script is as much the program as the interpreter is.
        let mentioned = arguments
            .iter()
            .filter_map(|word| word.to_str())
            .flat_map(|word| word.split(|c: char| c.is_whitespace() || "=\"';<>|&()`".contains(c)));
        let files = mentioned.map(|word| self.places.project.join(word)).filter(|file| file.is_file());
        match std::iter::once(program.clone()).chain(files).find(|file| self.can_write(file)) {
            Some(file) => Err(UserError::new(
                format!("its command uses {}, which the run can write", file.display()),
                "move that file out of the project and of every folder in `files.write`",
            )),
            None => Ok((program, arguments)),
        }
    }

    /// Fails if the run can write it.
    pub fn trusted_program(&self, name: &str) -> Result<PathBuf, UserError> {
        self.vet_command(&[name.into()]).map(|(program, _)| program)
    }

    pub(crate) fn program(&self, word: &str) -> Result<PathBuf, UserError> {
        let found = match word.contains('/') {
            true => Some(self.places.path(word)?).filter(|file| file.exists()),
            false => find_program(word, &self.safe_path()).or_else(|| find_program(word, &variable("PATH")?)),
        };
        found.map(|file| self.places.working.join(file)).ok_or_else(|| {
            UserError::new(format!("the program `{word}` is not found"), "install it, or give its whole path")
        })
    }
}
