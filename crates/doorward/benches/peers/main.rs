//! doorward beside the programs that do part of its job, in the sealed lab. Arguments pick measures by
//! name, and `DOORWARD` names another binary. `scripts/bench` installs the peers.

#![expect(clippy::unwrap_used, reason = "in a benchmark, a panic is the report")]

#[cfg(target_os = "linux")]
mod console;
#[cfg(target_os = "linux")]
mod daemon;
#[cfg(target_os = "linux")]
mod fleet;
#[cfg(target_os = "linux")]
mod git;
#[cfg(target_os = "linux")]
mod models;
#[cfg(target_os = "linux")]
mod projects;
#[cfg(target_os = "linux")]
mod runs;
#[cfg(target_os = "linux")]
mod stage;

#[cfg(target_os = "linux")]
fn main() -> std::io::Result<()> {
    use std::io::Write;

    type Measure = fn(&mut stage::Stage) -> String;
    let measures: [(&str, Measure); _] = [
        ("start", runs::start),
        ("project", projects::project),
        ("packages", projects::packages),
        ("programs", projects::programs),
        ("bulk", runs::bulk),
        ("handshakes", runs::handshakes),
        ("connections", runs::connections),
        ("loopback", runs::loopback),
        ("inspected", runs::inspected),
        ("model", models::model),
        ("memory", runs::memory),
        ("push", git::push),
        ("tunnels", daemon::tunnels),
        ("idle", daemon::idle),
        ("fleet", fleet::fleet),
        ("console", console::console),
    ];
    let doorward = std::env::var("DOORWARD").unwrap_or(env!("CARGO_BIN_EXE_doorward").into());
    let result = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("peers");
    // The lab starts this program again, with the arguments of a test.
    let is_inside = std::env::args().any(|word| word == "--exact");
    let wanted = Vec::from_iter(std::env::args().skip(1).filter(|word| !is_inside && !word.starts_with('-')));
    if let Some(unknown) = wanted.iter().find(|word| measures.iter().all(|(name, _)| name != word)) {
        return Err(std::io::Error::other(format!("{unknown} is none of {:?}", measures.map(|(name, _)| name))));
    }
    for (name, measure) in measures.iter().filter(|(name, _)| wanted.is_empty() || wanted.contains(&name.to_string())) {
        prove::Lab::enter_for(name, &doorward, |lab, user| {
            std::fs::write(&result, measure(&mut stage::Stage::new(lab, user))).unwrap();
        });
        if !is_inside {
            writeln!(std::io::stdout(), "{name}: {}", std::fs::read_to_string(&result)?)?;
        }
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn main() -> std::io::Result<()> {
    Err(std::io::Error::other("the lab needs Linux"))
}
