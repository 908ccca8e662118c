//! The words of a manifest. They are defined here and nowhere else.

use std::fmt;
use std::str::FromStr;

use policy::UserError;
use serde::{Deserialize, Serialize};

macro_rules! vocabulary {
    ($name:ident $noun:literal: $($variant:ident $word:literal $meaning:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }

            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.word())
            }
        }

        impl FromStr for $name {
            type Err = UserError;

            fn from_str(text: &str) -> Result<Self, UserError> {
                let typed = text.trim().replace('-', "_");
                Self::ALL.iter().copied().find(|it| it.word().eq_ignore_ascii_case(&typed)).ok_or_else(|| {
                    UserError::new(concat!("there is no such ", $noun), format!("choose from {}", [$($word),*].join(", ")))
                })
            }
        }
    };
}

vocabulary! { Claim "claim":
    Observed "Observed" "an event is in the record; it says nothing about stopping",
    Detected "Detected" "there is a finding, with its detector's name",
    Evaluated "Evaluated" "there is a decision, in the record or only in an answer",
    Denied "Denied before execution" "a recorded refusal or wall came first, and an outside witness saw no effect",
    Redacted "Redacted" "it went ahead without the content, and the record names what was removed",
    ApprovalRequired "Approval required" "a pending approval held it, and a person could answer that",
    Degraded "Degraded" "it was not stopped, and the record has the planned and the achieved level",
    Unmeasured "Unmeasured" "nothing looked at it",
    Experimental "Experimental" "it is built, and the missing validation is named",
    Planned "Planned" "it is decided, and not built",
    Unsupported "Unsupported" "it is absent here, with no plan",
}

vocabulary! { Build "build state":
    NotBuilt "NOT BUILT" "doorward has no code for it",
    NotWired "BUILT, NOT WIRED" "the code is there, and no trial reached it here",
    Live "BUILT AND LIVE" "a trial reached it through the binary",
}

vocabulary! { Area "area":
    Network "network" "what a run can reach, and send there",
    Sdk "sdk" "the ways in for programs: the doors, a run's status, the daemon's routes",
    DegradedMode "degraded_mode" "what happens when a part of doorward or of the machine fails",
    Mcp "mcp" "calls to MCP servers",
    DevtoolLaunch "devtool_launch" "starting agents, and the runs that they start",
    HostAction "host_action" "the machine's files, sockets and processes",
    Identity "identity" "who may change a run, and who vouches for its record",
    Credentials "credentials" "secrets, on their way in and out",
    Platform "platform" "operating systems, kernels, and this measurement itself",
}

vocabulary! { Invariant "invariant":
    I1 "I1" "closed by default",
    I2 "I2" "one way out",
    I3 "I3" "the name judged is the name dialled",
    I4 "I4" "the floor holds under every policy",
    I5 "I5" "no lookup before the verdict",
    I6 "I6" "recorded first, and a changed record does not verify",
    I7 "I7" "a run cannot widen itself",
    I8 "I8" "a change of policy reaches open connections",
    I9 "I9" "credentials stay outside",
    I10 "I10" "a claim has a trial and a control",
}
