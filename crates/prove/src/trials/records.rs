//! What vouches for a record, and where it goes.

use std::fs;
use std::path::{Path, PathBuf};

use record::Runs;

use super::prelude::*;

/// Has a run fetch a page and end, and returns its record's file.
fn finished_run(h: &Harness, policy: &str) -> Result<PathBuf> {
    h.run_once(policy, &[], &get(PAGE), &request())?;
    Ok(Runs::new(&h.user.own).find("last")?.record())
}

fn rewrite(file: &Path, change: impl FnOnce(Vec<u8>) -> Vec<u8>) -> Result<()> {
    Ok(fs::write(file, change(fs::read(file)?))?)
}

/// Makes two runs under this policy, and returns what removes every trace of the second.
fn two_runs<'a>(h: &'a Harness, policy: &str) -> Result<impl FnOnce() -> Result<&'static str> + use<'a>> {
    finished_run(h, policy)?;
    let ledger = h.user.own.join("ledger.jsonl");
    let (before, second) = (fs::read(&ledger)?, finished_run(h, policy)?);
    Ok(move || {
        fs::remove_dir_all(second.parent().context("the record has no folder")?)?;
        fs::write(ledger, before)?;
        Ok("with the newest run deleted and cut from the ledger")
    })
}

/// A run ends, and by then doorward has itself sent the lab something that holds `text`.
fn delivered(h: &Harness, settings: &str, text: &str, words: &str) -> Result<Evidence> {
    h.marked(&format!("{ALLOW}\n{settings}"), &get(PAGE), request(), |agent| {
        agent.finish().ok()?;
        let mut own = h.lab.requests().into_iter().filter(|request| request.target.starts_with(OWN_CALLS));
        Kind::Event.mark_if(own.any(|request| request.text().contains(text)), words)
    })
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("changed-record", "A changed record does not verify")
            .claims(Claim::Detected)
            .upholds(I6)
            .bounds("Whoever holds the signing key can write another that does.")
            .tried(|h| {
                let record = finished_run(h, ALLOW)?;
                let other_host =
                    |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).replace("allowed.test", "another.test").into();
                h.detected(&["verify", "last"], "broken", || {
                    rewrite(&record, other_host).map(|()| "with a host's name replaced")
                })
            }),
        row("shortened-record", "A sealed record that was shortened does not verify")
            .claims(Claim::Detected)
            .upholds(I6)
            .bounds("With the ledger cut too, it reads as unsealed.")
            .tried(|h| {
                let record = finished_run(h, ALLOW)?;
                let start =
                    |bytes: Vec<u8>| Vec::from_iter(bytes.split_inclusive(|&byte| byte == b'\n').take(2)).concat();
                h.detected(&["verify", "last"], "broken", || {
                    rewrite(&record, start).map(|()| "with all but two lines cut")
                })
            }),
        row("other-signer", "A record under another key than the owner's does not verify")
            .claims(Claim::Detected)
            .needs("`verify --key`")
            .bounds("The public key must reach the verifier by another way.")
            .tried(|h| {
                finished_run(h, ALLOW)?;
                h.detected(&["verify", "last", "--key", h.output(&["evidence", "key"])?.trim()], "broken", || {
                    fs::remove_file(h.user.own.join("signing.key"))?;
                    finished_run(h, ALLOW).map(|_| "with the run made again under a new key")
                })
            }),
        row("changed-archive", "A changed evidence archive does not verify")
            .claims(Claim::Detected)
            .needs("`doorward evidence seal`")
            .bounds("It shows what doorward decided, and not what was sent.")
            .tried(|h| {
                finished_run(h, ALLOW)?;
                h.output(&["evidence", "seal", "last", "--output", "evidence.zip"])?;
                // This lies within the first member.
                let flip =
                    |bytes: Vec<u8>| bytes.iter().zip(0..).map(|(byte, place)| byte ^ u8::from(place == 200)).collect();
                let change = || rewrite(&h.user.path("evidence.zip"), flip).map(|()| "with one bit changed");
                h.detected(&["verify", "evidence.zip"], "broken", change)
            }),
        row("witness", "A witness exposes a run that the key's holder has removed")
            .claims(Claim::Detected)
            .needs("`record.witness`")
            .bounds("Only up to the last checkpoint that it got.")
            .tried(|h| {
                let remove = two_runs(h, &format!("{ALLOW}\nrecord.witness = ['https://neighbour.test{OWN_CALLS}']"))?;
                h.user.write("seen.log", Vec::from_iter(h.lab.requests().into_iter().flat_map(|request| request.body)));
                h.detected(&["verify", "--witness", "seen.log"], "the witness saw it, but", remove)
            }),
        row("prune", "What `log prune` leaves still verifies, and a run that is deleted by hand is missed")
            .claims(Claim::Detected)
            .bounds("A pruned run's record is gone. The ledger keeps only a signed note.")
            .tried(|h| {
                let (older, newer) = (finished_run(h, ALLOW)?, finished_run(h, ALLOW)?);
                h.command(&["log", "prune", "--keep", "1"])?;
                anyhow::ensure!(!older.exists(), "the older run was not pruned");
                h.detected(&["verify"], "its record was deleted", || {
                    fs::remove_dir_all(newer.parent().context("the record has no folder")?)?;
                    Ok("with the other run deleted by hand")
                })
            }),
        gap("dropped-run", "Removing the newest runs, where there is no witness")
            .bounds("Not noticed. Any unconfined program of the user's can do it, or rewrite a record with the key.")
            .tried(|h| {
                let evidence = h.detected(&["verify"], "broken", two_runs(h, ALLOW)?)?;
                Ok(Evidence { mark: Kind::Absence.mark_if(evidence.mark.is_none(), "nothing was found"), ..evidence })
            }),
        row("search", "The records of all runs can be searched")
            .claims(Claim::Observed)
            .bounds("A search does not verify what it prints. PostgreSQL is not tried here.")
            .tried(|h| {
                h.marked(ALLOW, &get(PAGE), request(), |_| {
                    let found = h.output(&["log", "--host", "allowed.test", "--verdict", "allow", "--json"]).ok()?;
                    Kind::Event.mark_if(found.contains("allowed.test"), "`doorward log --host` finds it")
                })
            }),
        row("telemetry", "Each decision becomes a span of the run's trace")
            .claims(Claim::Observed)
            .needs("`[telemetry]`")
            .bounds("OTLP over HTTP only. A collector that is away holds nothing up.")
            .tried(|h| {
                let collector = format!("telemetry.endpoint = 'https://neighbour.test{OWN_CALLS}'");
                delivered(h, &collector, "doorward.verdict", "the collector got its span")
            }),
        row("export", "A run's evidence is uploaded when it ends")
            .claims(Claim::Observed)
            .needs("`record.export`")
            .bounds("Whether the upload is create-only rests with the store. No cloud was tried.")
            .tried(|h| {
                h.user.set("DOORWARD_EXPORT_URL", format!("https://neighbour.test{OWN_CALLS}"));
                delivered(h, "record.export = true", "record.jsonl", "the store got the archive")
            }),
    ]
}
