//! The words of a manifest. They are defined here and nowhere else.

use std::str::FromStr;

use policy::{UserError, words};

words!(pub Claim {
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
});

words!(pub Build {
    NotBuilt "NOT BUILT" "doorward has no code for it",
    NotWired "BUILT, NOT WIRED" "the code is there, and no trial reached it here",
    Live "BUILT AND LIVE" "a trial reached it through the binary",
});

words!(pub Area {
    Network "network" "what a run can reach, and send there",
    Sdk "sdk" "the ways in for programs: the doors, a run's status, the daemon's routes",
    DegradedMode "degraded_mode" "what happens when a part of doorward or of the machine fails",
    Mcp "mcp" "calls to MCP servers",
    DevtoolLaunch "devtool_launch" "starting agents, and the runs that they start",
    HostAction "host_action" "the machine's files, sockets and processes",
    Identity "identity" "who may change a run, and who vouches for its record",
    Credentials "credentials" "secrets, on their way in and out",
    Platform "platform" "operating systems, kernels, and this measurement itself",
});

words!(pub Invariant {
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
});

impl FromStr for Area {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        named("area", Self::ALL, text)
    }
}

impl FromStr for Invariant {
    type Err = UserError;

    fn from_str(text: &str) -> Result<Self, UserError> {
        named("invariant", Self::ALL, text)
    }
}

fn named<T: Copy + ToString>(noun: &str, all: &[T], text: &str) -> Result<T, UserError> {
    let (typed, words) = (text.trim().replace('-', "_"), Vec::from_iter(all.iter().map(T::to_string)));
    let found = words.iter().position(|word| word.eq_ignore_ascii_case(&typed)).map(|place| all[place]);
    found.ok_or_else(|| UserError::new(format!("there is no such {noun}"), format!("choose from {}", words.join(", "))))
}
