//! Times `doorward kill` to the last byte and the last process, beside `kill -9` of the same load unconfined.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

const SENDERS: usize = 16;
const SLEEPERS: usize = 100;
const ROUNDS: usize = 9;

/// Returns when the last byte came.
fn drain(mut stream: impl Read) -> Instant {
    let (mut buffer, mut last) = (vec![0; 1 << 20], Instant::now());
    while stream.read(&mut buffer).is_ok_and(|length| length > 0) {
        last = Instant::now();
    }
    last
}

/// Milliseconds from the start of the killing command to the last byte, and to the last process.
fn round(confined: bool) -> io::Result<[f64; 2]> {
    let (home, project, sink) = (tempfile::tempdir()?, tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?);
    let port = sink.local_addr()?.port();
    let shell = |script: &str| {
        let mut command = Command::new("bash");
        command.args(["-c", script, env!("CARGO_BIN_EXE_doorward")]).current_dir(&project);
        command.env("DOORWARD_HOME", home.path()).stdin(Stdio::null()).process_group(0);
        command
    };
    let load = format!(
        "bash -c 'for _ in {{1..{SLEEPERS}}}; do sleep 30 & done
                  for _ in {{1..{SENDERS}}}; do timeout --foreground 30 cat /dev/zero 3>&1 2>&- > /dev/tcp/127.0.0.1/{port} & done; wait'"
    );
    let wrapper = if confined { format!("$0 run -q --name load --allow localhost:{port} --") } else { String::new() };
    let mut running = shell(&format!("exec {wrapper} {load}")).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let drains = sink.incoming().take(SENDERS).map(|stream| stream.map(|stream| thread::spawn(|| drain(stream))));
    let drains = drains.collect::<io::Result<Vec<_>>>()?;
    thread::sleep(Duration::from_millis(500));

    let began = Instant::now();
    let kill = if confined { "exec $0 kill load".into() } else { format!("kill -9 -{}", running.id()) };
    let mut killing = shell(&kill).stdout(Stdio::null()).spawn()?;
    // Every process of the load holds this pipe.
    running.stdout.take().map(drain);
    let last_process = began.elapsed();
    let last_byte = drains.into_iter().filter_map(|drain| drain.join().ok()).max().unwrap_or(began) - began;
    assert!(killing.wait()?.success() && !running.wait()?.success());
    Ok([last_byte, last_process].map(|time| time.as_secs_f64() * 1000.0))
}

fn main() -> io::Result<()> {
    let rounds = (0..ROUNDS).map(|_| Ok([round(true)?, round(false)?])).collect::<io::Result<Vec<_>>>()?;
    for (measure, name) in ["last byte", "last process"].into_iter().enumerate() {
        let [own, peer] = [0, 1].map(|side| {
            let mut times = Vec::from_iter(rounds.iter().map(|round| round[side][measure]));
            times.sort_by(f64::total_cmp);
            times
        });
        let (median, peers) = (own[ROUNDS / 2], peer[ROUNDS / 2]);
        writeln!(
            io::stdout(),
            "{name}: {median:.0} ms (worst {:.0}), `kill -9` {peers:.0} ms, ratio {:.1}",
            own[ROUNDS - 1],
            median / peers
        )?;
    }
    Ok(())
}
