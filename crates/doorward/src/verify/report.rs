//! What `verify` found, in words or as JSON.

use std::collections::BTreeSet;

use policy::Verdict;
use record::{Audit, PublicKey, State, Verified, Verifier};
use serde_json::{Value, json};

use super::Arguments;
use super::examine::Examined;
use crate::output::{inert, painted, print};

fn signers(found: &Examined) -> BTreeSet<PublicKey> {
    found.audit.runs.iter().filter_map(|run| run.key).chain(found.sealed_by).collect()
}

/// How a key is known: in one word, and for a person.
fn source(key: &PublicKey, verifier: &Verifier) -> (&'static str, &'static str) {
    match (verifier.given.contains(key), verifier.own.iter().position(|own| own == key)) {
        (true, _) => ("given", "given"),
        (_, Some(0)) => ("own", "found, and it is the one that you sign with"),
        (_, Some(_)) => ("own", "found, and you signed with it before it was replaced"),
        _ => ("found", "merely found in what it signs; pass the owner's with --key to know who signed"),
    }
}

pub(super) fn as_json(found: &Examined, verifier: &Verifier) -> Value {
    let with_state = |run: &Verified| {
        let mut fields = json!(run);
        fields["state"] = json!(run.state());
        fields
    };
    let with_source = |key: &PublicKey| json!({ "key": key, "source": source(key, verifier).0 });
    json!({
        "state": found.audit.state(),
        "runs": Vec::from_iter(found.audit.runs.iter().map(with_state)),
        "ledger": found.audit.ledger,
        "keys": Vec::from_iter(signers(found).iter().map(with_source)),
        "sealed_by": found.sealed_by,
        "missing": found.missing,
    })
}

pub(super) fn print_findings(found: &Examined, verifier: &Verifier, arguments: &Arguments) -> anyhow::Result<()> {
    let keys = signers(found);
    print_runs(&found.audit, arguments, keys.len() > 1)?;
    if let Some(key) = found.sealed_by.filter(|_| keys.len() > 1) {
        print(format_args!("the archive was sealed by {key}"))?;
    }
    if !found.missing.is_empty() {
        print(inert(&format!("required evidence is missing: {}", found.missing.join(", "))))?;
    }
    keys.iter().try_for_each(|key| print(format_args!("key {key} ({})", source(key, verifier).1)))
}

fn print_runs(audit: &Audit, arguments: &Arguments, with_keys: bool) -> anyhow::Result<()> {
    let word = |state: State| match state {
        State::Broken => painted(Verdict::Deny, state),
        State::Unsealed => painted(Verdict::Ask, state),
        State::Intact | State::Pruned => painted(Verdict::Allow, state),
    };
    for run in &audit.runs {
        let (lines, unsigned) = (run.lines, run.lines - run.signed);
        let mut rest = match (&run.broken, &run.pruned) {
            (Some(found), _) => found.to_string().trim_start_matches("broken").to_owned(),
            (None, Some((time, was))) if was == "broken" => format!(" at {time:.19}, when it did not verify"),
            (None, Some(_)) => continue,
            (None, None) if run.goes_on => {
                format!(", {lines} lines; this chain is sealed, and its run is live or was sealed on another node")
            }
            (None, None) if lines == 0 => ": its node died before any of it reached the database".into(),
            (None, None) if run.sealed => format!(", {lines} lines, sealed"),
            (None, None) => format!(
                ", {lines} lines, of which the last {unsigned} are not signed; it is live, or its supervisor died"
            ),
        };
        match run.witnessed {
            _ if arguments.witness.is_empty() || run.lines == 0 || run.broken.is_some() => {}
            Some(line) => rest += &format!("; the witness saw it up to line {line}"),
            None => rest += "; the witness did not see it",
        }
        rest.extend(run.key.filter(|_| with_keys).map(|key| format!("; key {:.16}…", key.to_string())));
        let name = if run.run.is_empty() { arguments.target.as_deref().unwrap_or_default() } else { &run.run };
        print(format_args!("{}: {}{}", inert(name), word(run.state()), inert(&rest)))?;
        run.failures.iter().try_for_each(|failure| print(inert(&format!("    after its last line, {failure}"))))?;
    }
    audit.ledger.iter().try_for_each(|found| print(format_args!("the ledger of runs is {found}")))?;
    if arguments.target.is_none() {
        let counts = [State::Intact, State::Unsealed, State::Broken, State::Pruned].into_iter().filter_map(|state| {
            let count = audit.runs.iter().filter(|run| run.state() == state).count();
            (count > 0).then(|| format!("{count} {state}"))
        });
        print(format_args!("all runs: {}", Vec::from_iter(counts).join(", ")))?;
    }
    Ok(())
}
