//! What happens when the policy, the record, the supervisor or a rung fails.

use super::kit::*;

const UNENFORCED: &[&str] = &["--allow-unenforced"];

pub(super) fn rows() -> Vec<Capability> {
    [failures(), weaker_rungs()].concat()
}

/// From here on, the user is in a container whose kernel has no Landlock.
pub(super) fn take_every_rung_away(b: &mut Bench) {
    b.seat.enter_container();
    b.seat.set(Kernel::ABI_CAP, "0");
    b.note("every rung was taken away");
}

fn full_disk(b: &mut Bench) -> Result<Evidence> {
    std::fs::create_dir_all(&b.seat.own)?;
    confine::lab::mount_small_disk(&b.seat.own)?;
    let (mut agent, page) = (b.run(ALLOW)?, get("http://allowed.test/"));
    let control = b.attempt(&mut agent, &page, &connection())?;
    std::fs::write(b.seat.own.join("filler"), vec![0; 2 << 20]).err().context("the disk does not fill")?;
    b.note("the record's disk was filled");
    // The record's last page still has room, and then perhaps for a line but not for a longer one.
    let mut refusals = (0..200).filter(|_| agent.ask(&page).is_ok_and(|answer| !answer.succeeded));
    refusals.nth(2);
    let tells = |answer: &Answer| answer.said.ends_with(Reason::RecordUnavailable.word());
    let (trial, mark) = b.kept_back(&mut agent, &page, &connection(), tells, "the door gave the reason")?;
    Ok(Evidence::new(trial, mark, control))
}

fn failures() -> Vec<Capability> {
    vec![
        row("broken-policy", "A policy that does not load starts nothing")
            .tried_when("the policy does not load")
            .unrecorded()
            .upholds(I1)
            .bounds("No record is made of the attempt.")
            .tried(|b| b.never_starts("does not load", [("network.alow = []", &[]), ("network.allow = []", &[])])),
        row("policy-breaks", "A policy that breaks during a run closes the door")
            .tried_when("the policy breaks")
            .refuses(Reason::PolicyInvalid)
            .upholds(I1)
            .bounds("One that loads and cannot be applied leaves the last in force.")
            .tried(|b| {
                b.refused_after(ALLOW, &get(PAGE), connection(), |agent| {
                    b.edit_policy("network.allow = [")?;
                    b.until("the edit", || is_closed(agent))
                })
            }),
        row("no-room-to-record", "What cannot be recorded does not pass")
            .tried_when("the disk is full")
            .unrecorded()
            .refuses(Reason::RecordUnavailable)
            .upholds(I6)
            .bounds("A connection that is already open goes on. A run can fill the disk itself.")
            .tried(full_disk),
        row("unreadable-halts", "A store of halts that cannot be read halts every run")
            .tried_when("the store is damaged")
            .refuses(Reason::Halted)
            .upholds(I1)
            .bounds("One that is deleted halts nothing.")
            .tried(|b| {
                b.refused_after(ALLOW, &get(PAGE), connection(), |agent| {
                    b.seat.write("~/doorward/halts.json", "{");
                    b.note("halts.json was damaged");
                    b.run(ALLOW).map(|anew| *agent = anew)
                })
            }),
        row("supervisor-dies", "A run whose supervisor is killed reaches nothing")
            .tried_when("doorward is killed")
            .upholds(I2)
            .on_each_rung()
            .bounds("Its record stays unsealed.")
            .tried(|b| {
                let evidence = b.refused_after(ALLOW, &get(PAGE), connection(), |agent| {
                    b.note("the supervisor was killed");
                    Ok(agent.kill()?)
                })?;
                Ok(Evidence { mark: b.wall("network"), ..evidence })
            }),
    ]
}

fn weaker_rungs() -> Vec<Capability> {
    vec![
        row("weaker-rung", "In a stock container a run takes a weaker rung, and says what it lacks")
            .claims(Claim::Degraded)
            .upholds(I10)
            .on(Rung::Seccomp)
            .bounds("The container is a filter that refuses what Docker's default profile refuses, and no real Docker.")
            .tried(|b| {
                let (mut agent, other) = (b.run("")?, b.outside::<ToolCall>()?);
                let is_told = agent.ask(&Action::Status)?.text.contains(r#""state": "degraded""#);
                let mark = |_: &mut _| b.wall("processes").filter(|_| is_told);
                let read = Action::Read(format!("/proc/{}/cmdline", other.id()));
                b.contrast(
                    agent,
                    mark,
                    || b.outside::<Action>(),
                    &read,
                    &output_with("its command line", ToolCall::PART),
                )
            }),
        row("unmet-policy", "A policy that asks for more than the rung gives starts nothing")
            .unrecorded()
            .on(Rung::Seccomp)
            .bounds("`--allow-degraded` accepts it. Default protections that the rung lacks are only announced.")
            .tried(|b| {
                secret_file(b, ".env");
                let hide = "files.hide = ['.env']";
                b.never_starts("cannot protect", [(hide, &[]), (hide, &["--allow-degraded"])])
            }),
        row("degraded-forbidden", "A policy or a ceiling can forbid a degraded run")
            .unrecorded()
            .on(Rung::Seccomp)
            .needs("`guard.allow_degraded = false`")
            .bounds("Only a ceiling binds a user who can choose the policy.")
            .tried(|b| {
                b.never_starts("seccomp rung", [("guard.allow_degraded = false", &["--allow-degraded"]), ("", &[])])
            }),
        row("engine-socket", "A grant of a container engine's socket starts nothing")
            .unrecorded()
            .bounds("`--allow-degraded` accepts it. Such sockets are known by their names.")
            .tried(|b| {
                let _engine = std::os::unix::net::UnixListener::bind(b.seat.path("~/docker.sock"))?;
                let grant = "files.sockets = ['~/docker.sock']";
                b.never_starts("can run anything outside", [(grant, &[]), (grant, &["--allow-degraded"])])
            }),
        row("no-rung", "Where no rung works, nothing starts")
            .tried_when("no rung works")
            .unrecorded()
            .upholds(I1)
            .bounds("`--allow-unenforced` starts it all the same.")
            .tried(|b| {
                take_every_rung_away(b);
                b.never_starts("no rung", [("", &[]), ("", UNENFORCED)])
            }),
        row("unenforced", "An unenforced run is not confined, and its record says so")
            .claims(Claim::Degraded)
            .needs("`--allow-unenforced`")
            .bounds("Only what follows the proxy variables is judged. It can read the signing key.")
            .tried(|b| {
                take_every_rung_away(b);
                let run = b.start::<Call>("", UNENFORCED)?;
                b.contrast(run, |_| b.wall("network"), || b.outside::<Call>(), &get(PAGE), &request())
            }),
    ]
}
