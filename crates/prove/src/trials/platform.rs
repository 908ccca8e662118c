//! Where doorward runs, what it rests on, and whether its own claims need their controls.

use super::prelude::*;

/// The same refusal is graded twice: beside a control that succeeds, and beside one that is refused too.
fn missing_control(h: &mut Harness) -> Result<Evidence> {
    h.reason = Some(Reason::NotListed);
    let graded = |control: &str| {
        let evidence = h.refused(["", control], &get(PAGE), connection())?;
        let (claim, description) = (evidence.claim(), &evidence.control.description);
        let description = format!("a refusal was graded {claim} beside this control: {description}");
        anyhow::Ok(Attempt { description, succeeded: true, had_effect: claim == Claim::Denied })
    };
    let trial = graded("network.allow = ['neighbour.test']")?;
    let mark = Kind::Finding.mark_if(!trial.had_effect, "the detector is `doorward prove` itself");
    Ok(Evidence::new(trial, mark, graded(ALLOW)?))
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("missing-control", "A trial whose control fails makes no claim")
            .claims(Claim::Detected)
            .upholds(I10)
            .bounds("A trial shows one case. doorward measures itself, so a binary that was changed can say anything.")
            .tried(missing_control),
        row("ordinary-user", "An ordinary user gets the best rung, with no root and no helper program")
            .claims(Claim::Observed)
            .on(Rung::Netns)
            .bounds("It needs user namespaces and nftables.")
            .tried(|h| {
                h.marked(ALLOW, &get(PAGE), request(), |_| {
                    let is_best = h
                        .lines("run.start")
                        .iter()
                        .all(|start| start["rung"] == "netns" && start["state"] == "enforced");
                    let is_confirmed = h.wall("network").is_some_and(|mark| mark.kind == Kind::Wall);
                    h.recorded(Kind::Event, "run.start", &["rung", "state"]).filter(|_| is_best && is_confirmed)
                })
            }),
        row("macos", "A run is confined on macOS")
            .on(Rung::Seatbelt)
            .platform("macOS, seatbelt")
            .untried(Untried::Experimental, "It compiles, and has never been run on a Mac. The lab needs Linux."),
        row("apparmor", "An AppArmor profile gives Ubuntu the netns rung")
            .on(Rung::Netns)
            .platform("Ubuntu 24.04")
            .needs("the profile")
            .untried(Untried::Experimental, "The profile has been loaded on Debian, and never on a real Ubuntu."),
        gap("windows", "Confining a run on Windows").platform("Windows").untried(Untried::Unsupported, "Use WSL 2."),
        gap("other-rungs", "Confining by a cgroup or by a user id")
            .untried(Untried::Unsupported, "`--rung` knows the names `cgroup` and `uid`, and refuses them."),
        gap("kernel-faults", "Kernel faults, and side channels in the hardware").platform("all").untried(
            Untried::Unobservable,
            "A run shares the machine's kernel, and a fault in it can undo every wall. Use a virtual machine \
                 as well.",
        ),
        gap("resources", "Using up the machine's disk")
            .platform("all")
            .untried(Untried::Unsupported, "No limit bounds what a run writes."),
        row("cgroup-limits", "A run's memory, processes and processors can be limited")
            .needs("`limits.memory`, `limits.processes` or `limits.cpus`")
            .untried(Untried::Built, "The lab has no cgroup to give. `scripts/test-platforms` tries these."),
    ]
}
