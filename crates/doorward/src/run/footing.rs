//! Which rung a run gets, and whether it may go on with what that gives.

use anyhow::{anyhow, bail};
use confine::{Control, Kernel, Ladder, Rung, Sandbox};
use policy::Policy;
use settings::Walls;
use warden::Standing;

use super::Arguments;
use crate::output::say;

pub(crate) fn parse_rung(name: &str) -> Result<Rung, String> {
    match Rung::LADDER.into_iter().find(|rung| rung.name() == name) {
        Some(rung) => Ok(rung),
        None if matches!(name, "cgroup" | "uid") => {
            Err(format!("the {name} rung is not built; use netns, seccomp or seatbelt"))
        }
        None => Err("the rungs are netns, seccomp and seatbelt".into()),
    }
}

pub(super) fn start_ladder(kernel: Kernel, arguments: &Arguments) -> Ladder {
    let rungs = match arguments.rung {
        Some(rung) => vec![rung],
        None => Rung::LADDER.into_iter().chain(arguments.allow_unenforced.then_some(Rung::None)).collect(),
    };
    Ladder::start(kernel, &rungs)
}

/// Why no rung was to be had.
pub(super) fn no_rung(ladder: &Ladder, arguments: &Arguments) -> anyhow::Error {
    let reasons = String::from_iter(ladder.refused.iter().map(|refused| format!("\n  {refused}")));
    match arguments.rung {
        Some(_) => anyhow!("the rung that `--rung` names cannot work here{reasons}"),
        None => anyhow!(
            "no rung can confine a command here{reasons}\n  unless the policy forbids it, `--allow-unenforced` runs it with no walls and no credentials"
        ),
    }
}

pub(super) struct Footing {
    pub rung: Rung,
    pub standing: Standing,
    pub controls: Vec<Control>,
}

impl Footing {
    /// Fits the walls to the rung. What the run lacks is said here, and `-q` does not silence it.
    pub(super) fn take(
        kernel: Kernel,
        sandbox: &Sandbox,
        walls: &mut Walls,
        policy: &Policy,
        arguments: &Arguments,
    ) -> anyhow::Result<Self> {
        let (rung, unmet) = (sandbox.ground().rung, walls.stand_on(sandbox.ground()));
        let controls = kernel.controls(rung, walls.nested_sandboxes);
        if rung == Rung::None {
            if !policy.may_be_unenforced() {
                bail!(
                    "no rung works here, and the policy or a ceiling forbids an unenforced run (`[guard]`)\n    hint: `doorward doctor` names the mends"
                );
            }
            say(
                "UNENFORCED: no rung works here, so NOTHING confines this command. It can read, write and reach all that you can.\n\
                 It gets no credentials, and only what follows the proxy variables is judged and recorded.",
            );
            return Ok(Self { rung, standing: Standing::Unenforced, controls });
        }
        if rung == Rung::Seatbelt && !arguments.publish.is_empty() {
            bail!(
                "on the seatbelt rung a run has no localhost, so it cannot publish a port\n    hint: leave `--publish` out"
            );
        }

        let mut asked = Vec::new();
        if !unmet.is_empty() {
            asked.push(format!(
                "the {} rung cannot protect a path within a writable folder: {}",
                rung.name(),
                unmet.join(", ")
            ));
        }
        asked.extend(
            walls
                .master_sockets
                .iter()
                .map(|socket| format!("whoever can use {} can run anything outside", socket.display())),
        );
        let gaps = Vec::from_iter(controls.iter().filter(|_| rung != Rung::Netns).filter_map(|control| control.gap));
        let lacking = (!gaps.is_empty()).then(|| format!("on the {} rung, {}", rung.name(), gaps.join("; ")));
        let all = Vec::from_iter(asked.iter().chain(&lacking));
        if let Some(why) = all.first().filter(|_| !policy.may_be_degraded()) {
            bail!(
                "{why}\n    hint: the policy or a ceiling forbids a degraded run (`guard.allow_degraded`); see `doorward doctor`"
            );
        }
        if !asked.is_empty() && !arguments.allow_degraded {
            bail!(
                "{}\n    hint: change the policy's `[files]`, or accept that with `--allow-degraded`",
                asked.join("\n")
            );
        }
        all.iter().for_each(|why| say(format_args!("degraded: {why}")));
        Ok(Self { rung, standing: if all.is_empty() { Standing::Enforced } else { Standing::Degraded }, controls })
    }
}
