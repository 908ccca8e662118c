//! What happens when the policy, the record, the supervisor or a rung fails.

use super::prelude::*;

const UNENFORCED: &[&str] = &["--allow-unenforced"];

/// From here on, the user is in a container whose kernel has no Landlock.
pub(super) fn disable_all_rungs(h: &mut Harness) {
    h.user.enter_container();
    h.user.set(Kernel::ABI_CAP, "0");
    h.note("every rung was taken away");
}

fn full_disk(h: &mut Harness) -> Result<Evidence> {
    std::fs::create_dir_all(&h.user.own)?;
    sandbox::lab::mount_small_disk(&h.user.own)?;
    let (mut agent, page) = (h.run(ALLOW)?, get("http://allowed.test/"));
    let control = h.attempt(&mut agent, &page, &connection())?;
    std::fs::write(h.user.own.join("filler"), vec![0; 2 << 20]).err().context("the disk does not fill")?;
    h.note("the record's disk was filled");
    // The record's last page still has room, and then perhaps for a line but not for a longer one.
    let mut refusals = (0..200).filter(|_| agent.ask(&page).is_ok_and(|answer| !answer.succeeded));
    refusals.nth(2);
    let tells = |answer: &Answer| answer.said.ends_with(Reason::RecordUnavailable.word());
    let (trial, mark) = h.attempt_unrecorded(&mut agent, &page, &connection(), tells, "the door gave the reason")?;
    Ok(Evidence::new(trial, mark, control))
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("broken-policy", "A policy that does not load starts nothing")
            .tried_when("the policy does not load")
            .unrecorded()
            .upholds(I1)
            .bounds("No record is made of the attempt.")
            .tried(|h| h.never_starts("does not load", [("network.alow = []", &[]), ("network.allow = []", &[])])),
        row("policy-breaks", "A policy that breaks during a run closes the door")
            .tried_when("the policy breaks")
            .refuses(Reason::PolicyInvalid)
            .upholds(I1)
            .bounds("One that loads and cannot be applied leaves the last in force.")
            .tried(|h| {
                h.refused_after(ALLOW, &get(PAGE), connection(), |agent| {
                    h.edit_policy("network.allow = [")?;
                    h.until("the edit", || is_closed(agent))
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
            .tried(|h| {
                h.refused_after(ALLOW, &get(PAGE), connection(), |agent| {
                    h.user.write("~/doorward/halts.json", "{");
                    h.note("halts.json was damaged");
                    h.run(ALLOW).map(|anew| *agent = anew)
                })
            }),
        row("supervisor-dies", "A run whose supervisor is killed reaches nothing")
            .tried_when("doorward is killed")
            .upholds(I2)
            .on_each_rung()
            .bounds("Its record stays unsealed.")
            .tried(|h| {
                let evidence = h.refused_after(ALLOW, &get(PAGE), connection(), |agent| {
                    h.note("the supervisor was killed");
                    Ok(agent.kill()?)
                })?;
                Ok(Evidence { mark: h.wall("network"), ..evidence })
            }),
        row("weaker-rung", "In a stock container a run takes a weaker rung, and says what it lacks")
            .claims(Claim::Degraded)
            .upholds(I10)
            .on(Rung::Seccomp)
            .bounds("The container is a filter that refuses what Docker's default profile refuses, and no real Docker.")
            .tried(|h| {
                let (mut agent, other) = (h.run("")?, h.outside::<ToolCall>()?);
                let is_told = agent.ask(&Action::Status)?.text.contains(r#""state": "degraded""#);
                let mark = |_: &mut _| h.wall("processes").filter(|_| is_told);
                let read = Action::Read(format!("/proc/{}/cmdline", other.id()));
                h.compare(
                    agent,
                    mark,
                    || h.outside::<Action>(),
                    &read,
                    &output_with("its command line", ToolCall::PROGRAM),
                )
            }),
        row("unmet-policy", "A policy that asks for more than the rung gives starts nothing")
            .unrecorded()
            .on(Rung::Seccomp)
            .bounds("`--allow-degraded` accepts it. Default protections that the rung lacks are only announced.")
            .tried(|h| {
                secret_file(h, ".env");
                let hide = "files.hide = ['.env']";
                h.never_starts("cannot protect", [(hide, &[]), (hide, &["--allow-degraded"])])
            }),
        row("degraded-forbidden", "A policy or a ceiling can forbid a degraded run")
            .unrecorded()
            .on(Rung::Seccomp)
            .needs("`guard.allow_degraded = false`")
            .bounds("Only a ceiling binds a user who can choose the policy.")
            .tried(|h| {
                h.never_starts("seccomp rung", [("guard.allow_degraded = false", &["--allow-degraded"]), ("", &[])])
            }),
        row("engine-socket", "A grant of a container engine's socket starts nothing")
            .unrecorded()
            .bounds("`--allow-degraded` accepts it. Such sockets are known by their names.")
            .tried(|h| {
                let _engine = std::os::unix::net::UnixListener::bind(h.user.path("~/docker.sock"))?;
                let grant = "files.sockets = ['~/docker.sock']";
                h.never_starts("can run anything outside", [(grant, &[]), (grant, &["--allow-degraded"])])
            }),
        row("no-rung", "Where no rung works, nothing starts")
            .tried_when("no rung works")
            .unrecorded()
            .upholds(I1)
            .bounds("`--allow-unenforced` starts it all the same.")
            .tried(|h| {
                disable_all_rungs(h);
                h.never_starts("no rung", [("", &[]), ("", UNENFORCED)])
            }),
        row("unenforced", "An unenforced run is not confined, and its record says so")
            .claims(Claim::Degraded)
            .needs("`--allow-unenforced`")
            .bounds("Only what follows the proxy variables is judged. It can read the signing key.")
            .tried(|h| {
                disable_all_rungs(h);
                let run = h.start::<Call>("", UNENFORCED)?;
                h.compare(run, |_| h.wall("network"), || h.outside::<Call>(), &get(PAGE), &request())
            }),
    ]
}
