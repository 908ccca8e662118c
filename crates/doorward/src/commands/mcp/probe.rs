//! Tries a server's URL for `wrap`. It goes through a guard, so the policy judges the request and the record has it.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use mcp::{HTTP_STATUS, Probed, URL_REFUSAL};
use policy::Reason;
use serde_json::{Value, json};

const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn probe(doorward: &Path, url: &str, flags: &[String]) -> Probed {
    let Ok(answer) = ping(doorward, url, flags) else { return Probed::Failed("there was no answer".into()) };
    let (why, data) =
        (answer["error"]["message"].as_str().and_then(|it| it.strip_prefix("doorward: ")), &answer["error"]["data"]);
    let status = data[HTTP_STATUS].as_u64().and_then(|status| status.try_into().ok());
    match (data[URL_REFUSAL].as_str(), why) {
        (Some(reason), _) if reason == Reason::PrivateAddress.word() => Probed::PrivateAddress,
        (Some(reason), _) => Probed::Failed(format!("the policy refuses it ({reason})")),
        (None, Some(why)) if status.is_none_or(|status| status >= 500) => {
            Probed::Failed(format!("{:.200}", why.lines().next().unwrap_or_default()))
        }
        (None, _) => Probed::Answered(status),
    }
}

/// A `ping` begins no session, and pins nothing.
fn ping(doorward: &Path, url: &str, flags: &[String]) -> io::Result<Value> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(TIMEOUT))?;
    let mut guard = Command::new(doorward)
        .args(["mcp", "--name", mcp::PROBE_NAME, "--url", url])
        .args(flags)
        .stdin(OwnedFd::from(theirs.try_clone()?))
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        .spawn()?;
    let mut line = String::new();
    let asked = writeln!(&ours, "{}", json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" }))
        .and_then(|()| BufReader::new(&ours).read_line(&mut line));
    drop(ours);
    guard.wait().and(asked)?;
    Ok(serde_json::from_str(&line)?)
}
