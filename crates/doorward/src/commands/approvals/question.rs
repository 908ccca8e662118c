//! One open question, as a person sees it.

use std::time::SystemTime;

use control::remote::Pending;
use policy::Verdict;

use crate::output::{inert, painted};

/// Its heading, then what else the person should know.
pub(super) fn lines_of(pending: &Pending) -> Vec<String> {
    let left =
        humantime::parse_rfc3339(&pending.expires).ok().and_then(|end| end.duration_since(SystemTime::now()).ok());
    let held = if pending.waiting > 1 { format!(", {} waiting", pending.waiting) } else { String::new() };
    let run = pending.child.as_ref().map_or(pending.run.clone(), |child| format!("{child} in {}", pending.run));
    let details = [
        ("run", Some(format!("{run}, {} s left{held}", left.unwrap_or_default().as_secs()))),
        ("why", Some(pending.why.clone())),
        ("credential", pending.about.target.credential.clone()),
        ("query", pending.about.query.clone()),
        ("body", pending.about.body.clone()),
        ("arguments", pending.about.arguments.as_ref().map(ToString::to_string)),
    ];
    let details = details.into_iter().filter_map(|(name, text)| Some(format!("    {name:<10} {}", inert(&text?))));
    [format!("{}  {}", pending.id, painted(Verdict::Ask, inert(&pending.what)))].into_iter().chain(details).collect()
}
