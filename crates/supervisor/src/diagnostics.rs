//! The diagnostic log, which `DOORWARD_LOG` turns on.
//!
//! People paste it into bug reports, so it holds only ids, counts and doorward's own names for things: no text from
//! a run, a policy or the network. A line of the record is named by its number.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::say;

const VARIABLE: &str = "DOORWARD_LOG";

/// Libraries log what passes through them, headers included, so only these crates are heard.
const OWN_CRATES: [&str; 4] = ["control", "enforce", "proxy", "supervisor"];

/// It starts no thread, so the process can still fork.
pub fn start_diagnostics() {
    let Some(value) = config::variable(VARIABLE) else { return };
    let Some(level) = value.to_str().and_then(|level| level.parse::<LevelFilter>().ok()) else {
        return say(format_args!(
            "{VARIABLE} names no level, so there is no diagnostic log\n    hint: set it to error, warn, info, debug or trace"
        ));
    };
    let targets = Targets::new().with_targets(OWN_CRATES.map(|name| (name, level)));
    // Its own errors would be printed with a macro that panics on a closed pipe.
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    // This fails only if it was called before.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(targets));
}
