//! The layers that follow from what a document says elsewhere.

use crate::{Document, Layer, Requirement, SecretSource, Signal, UserError};

impl Document {
    /// A layer that adds the signals which only some tools need. When one fails, nothing else is refused.
    pub(super) fn tool_posture_layer(&self) -> Result<Option<Layer>, UserError> {
        let mut document = Self::default();
        for &signal in self.tools.posture.iter().flat_map(|needed| &needed.signals) {
            match signal {
                _ if self.posture.require.iter().any(|required| required.signal == signal) => {}
                Signal::User | Signal::MachineId | Signal::Hours | Signal::Command | Signal::Url => {
                    let what =
                        format!("`tools.posture` needs the signal `{signal}`, and nothing says what that must be");
                    return Err(UserError::new(what, "add it to `posture.require`, with `on_failure = \"warn\"`"));
                }
                _ => drop(document.posture.require.insert(Requirement::of(signal))),
            }
        }
        Ok((!document.posture.require.is_empty()).then(|| Layer { name: "`tools.posture`".into(), document }))
    }

    /// A layer that hides the files of its servers' credentials.
    pub(super) fn server_secrets_layer(&self) -> Option<Layer> {
        let mut document = Self::default();
        document.grants.files.hide.extend(self.sources_of_servers().filter_map(|source| match source {
            SecretSource::File(path) => Some(path.clone()),
            _ => None,
        }));
        (document != Self::default()).then(|| Layer { name: "the servers' credentials".into(), document })
    }
}
