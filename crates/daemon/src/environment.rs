//! The secrets that the daemon reads from its environment.

use policy::UserError;

/// A variable that is empty counts as not set.
pub(crate) fn secret_in(variable: &str) -> Result<Option<String>, UserError> {
    config::text_variable(variable).map(|value| secrets::check_length(variable, &value).map(|()| value)).transpose()
}
