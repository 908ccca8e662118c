//! What a line costs to write, and a million to verify, beside SHA-256 of the same bytes. Given a state
//! folder, it leaves the run there for `doorward verify`.

use std::error::Error;
use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use policy::{Digest, Verdict};
use record::{Decided, Event, Key, RunStart, RunState, Runs, State, Verifier};

const LINES: u64 = 1_000_000;

fn main() -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let state = std::env::args().skip(1).find(|word| word != "--bench").map_or(scratch.path().into(), PathBuf::from);
    let policy = Digest::of_broken_policy();
    let decided = |of| Decided {
        of,
        host: "api.example.com".into(),
        port: 443,
        verdict: Verdict::Allow,
        enforced: true,
        reason: None,
        detail: None,
        rule: Some("*.example.com".into()),
        address: Some([192, 0, 2, 1].into()),
        approval: None,
        policy: policy.to_string(),
        generation: 1,
        caller: Default::default(),
    };

    let (runs, start) = (Runs::new(&state), RunStart::new("none", RunState::Unenforced, Vec::new()));
    let ((run, mut writer), began) = (runs.begin(Key::find_or_make(&state)?.into(), false, &start)?, Instant::now());
    while writer.lines() < LINES {
        let of =
            writer.append(None, &Event::Connect { decided: decided(None), fallbacks: Vec::new(), via: None })?.seq();
        let request = Event::Request {
            decided: decided(Some(of)),
            method: "GET".into(),
            path: "/v1/items".into(),
            credential: None,
            size: None,
        };
        writer.append(None, &request)?;
        writer.append(
            None,
            &Event::Close {
                of,
                sent: 500,
                received: 20_000,
                address: None,
                error: None,
                request: Some(of + 1),
                status: Some(200),
            },
        )?;
        if of % 1000 < 3 {
            writer.checkpoint()?;
        }
    }
    let writing = began.elapsed().as_secs_f64() * 1e6 / LINES as f64;
    runs.seal(writer, &Event::RunEnd(Default::default()))?;

    let began = Instant::now();
    let verified = Verifier::default().run(&runs, &run)?;
    let (verifying, began) = (began.elapsed().as_secs_f64(), Instant::now());
    assert_eq!(verified.state(), State::Intact);
    let (_, size) = record::archive::measure(&std::fs::File::open(run.record())?)?;
    let (hashing, size) = (began.elapsed().as_secs_f64(), size / 1_000_000);
    let figures = format!("append {writing:.1} µs; verify {verifying:.2} s, SHA-256 {hashing:.2} s, for {size} MB");
    Ok(writeln!(std::io::stdout(), "{figures}")?)
}
