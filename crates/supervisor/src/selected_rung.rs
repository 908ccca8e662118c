//! Which rung a run gets, and whether it may go on with what that gives.

use anyhow::{anyhow, bail};
use policy::Policy;
use record::RunState;
use sandbox::{Control, Kernel, Rung, RungSelector, Sandbox};
use workspace::Walls;

use crate::{Options, say};

pub(crate) fn start_selector(kernel: Kernel, options: &Options) -> RungSelector {
    let rungs = match options.rung {
        Some(rung) => vec![rung],
        None => Rung::LADDER.into_iter().chain(options.allow_unenforced.then_some(Rung::None)).collect(),
    };
    RungSelector::start(kernel, &rungs)
}

/// Why no rung was to be had.
pub(crate) fn no_rung(selector: &RungSelector, options: &Options) -> anyhow::Error {
    let reasons = String::from_iter(selector.refused.iter().map(|refused| format!("\n  {refused}")));
    match options.rung {
        Some(_) => anyhow!("the rung that `--rung` names cannot work here{reasons}"),
        None => anyhow!(
            "no rung can confine a command here{reasons}\n  unless the policy forbids it, `--allow-unenforced` runs it with no walls and no credentials"
        ),
    }
}

pub(crate) struct SelectedRung {
    pub rung: Rung,
    pub state: RunState,
    pub controls: Vec<Control>,
}

impl SelectedRung {
    /// Fits the walls to the rung. What the run lacks is said here, and `-q` does not silence it.
    pub(crate) fn take(
        kernel: Kernel,
        sandbox: &Sandbox,
        walls: &mut Walls,
        policy: &Policy,
        options: &Options,
    ) -> anyhow::Result<Self> {
        let (rung, unmet) = (sandbox.layout().rung, walls.fit_to(sandbox.layout()));
        let controls = kernel.controls(rung, walls.nested_sandboxes);
        if rung == Rung::None {
            if !policy.may_be_unenforced() {
                bail!(
                    "no rung works here, and the policy or a ceiling forbids an unenforced run (`[guard]`)\n    hint: `doorward doctor` says how to fix that"
                );
            }
            say(
                "UNENFORCED: no rung works here, so NOTHING confines this command. It can read, write and reach all that you can.\n\
                 It gets no credentials, and only what follows the proxy variables is judged and recorded.",
            );
            return Ok(Self { rung, state: RunState::Unenforced, controls });
        }
        if rung == Rung::Seatbelt && !options.publish.is_empty() {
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
        if !asked.is_empty() && !options.allow_degraded {
            bail!(
                "{}\n    hint: change the policy's `[files]`, or accept that with `--allow-degraded`",
                asked.join("\n")
            );
        }
        all.iter().for_each(|why| say(format_args!("degraded: {why}")));
        Ok(Self { rung, state: if all.is_empty() { RunState::Enforced } else { RunState::Degraded }, controls })
    }
}
