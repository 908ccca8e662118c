//! The ways to confine a command.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rung {
    Netns,
    Seccomp,
    Seatbelt,
    /// No wall at all.
    None,
}

impl Rung {
    pub const LADDER: [Self; 3] = [Self::Netns, Self::Seccomp, Self::Seatbelt];

    pub fn name(self) -> &'static str {
        match self {
            Self::Netns => "netns",
            Self::Seccomp => "seccomp",
            Self::Seatbelt => "seatbelt",
            Self::None => "none",
        }
    }

    /// Whether every connection comes to the door by itself, with no proxy variable.
    pub fn is_transparent(self) -> bool {
        matches!(self, Self::Netns | Self::Seccomp)
    }
}
