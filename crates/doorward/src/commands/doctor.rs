//! `doorward doctor`: what this machine can enforce, found by trying.

use std::process::ExitCode;

use config::{Places, RegistryLookup, RunScope};
use control::posture::{self, Reading};
use policy::{Requirement, Signal, Verdict};
use sandbox::{Control, Error, Kernel, Launch, MountPlan, Rung, RungSelector};
use serde_json::{Value, json};
use workspace::Walls;

use crate::flags::PolicyFlags;
use crate::output::{inert, painted, print, say};

const APPARMOR_PROFILE: &str = include_str!("../../../../packaging/doorward.apparmor");

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 a rung works here, 1 none does.")]
pub(crate) struct Arguments {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    /// Print the AppArmor profile that gives this very program the netns rung
    #[arg(long, conflicts_with = "json")]
    apparmor_profile: bool,
    #[command(flatten)]
    policy: PolicyFlags,
}

/// What a rung gives, or why it fails.
type Finding = Result<Vec<Control>, RungFailure>;

struct RungFailure {
    cause: String,
    /// There is one if the machine lacks something.
    hint: Option<String>,
}

/// Builds a whole sandbox and checks its walls, but starts nothing in it.
fn try_rung(kernel: Kernel, rung: Rung) -> Finding {
    let mut selector = RungSelector::start(kernel, &[rung]);
    let tried = selector.settle().and_then(|sandbox| {
        let Some(mut sandbox) = sandbox else { return Ok(()) };
        let _kept_open = sandbox.take_listeners()?;
        sandbox.build(MountPlan { folder: "/".into(), ..MountPlan::default() });
        sandbox.start(Launch::default(), None)
    });
    match (tried, selector.refused.pop()) {
        (_, Some(refused)) => Err(RungFailure { cause: refused.cause, hint: Some(refused.hint) }),
        (Ok(()) | Err(Error::Exec(_)), _) => Ok(kernel.controls(rung, false)),
        (Err(error), _) => Err(RungFailure { cause: error.to_string(), hint: None }),
    }
}

pub(crate) fn doctor(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    if arguments.apparmor_profile {
        let program = std::env::current_exe()?.display().to_string();
        let pattern = String::from_iter(
            program.chars().flat_map(|c| "\\\"*?[]{}^@".contains(c).then_some('\\').into_iter().chain([c])),
        );
        let profile = APPARMOR_PROFILE.replace("/usr/{,local/}bin/doorward", &pattern);
        // Version 3 knows no rule about user namespaces, and restricts none.
        let has_abi = |version: &str| std::path::Path::new("/etc/apparmor.d/abi").join(version).exists();
        let for_3 = || profile.replace("abi/4.0", "abi/3.0").replace("  userns,\n", "");
        print(if has_abi("3.0") && !has_abi("4.0") { for_3() } else { profile.clone() }.trim_end())?;
        return Ok(ExitCode::SUCCESS);
    }
    let (kernel, places) = (Kernel::probe(), Places::find()?);
    let findings = Rung::LADDER.map(|rung| (rung, try_rung(kernel, rung)));
    // A run passes over a rung only for what the machine lacks, which is when there is a fix.
    let taken = findings.iter().find(|(_, finding)| !matches!(finding, Err(RungFailure { hint: Some(_), .. })));
    let chosen = taken.filter(|(_, finding)| finding.is_ok());
    if let Some((rung, Err(_))) = taken {
        say(format_args!(
            "a run takes the {} rung, and fails there\n    hint: name one that works with `--rung`",
            rung.name()
        ));
    }
    let signals = read_signals(&arguments.policy, &places)?;
    if arguments.json {
        print(json!({
            "rung": chosen.map(|(rung, _)| rung.name()),
            "rungs": findings.each_ref().map(|(rung, finding)| as_json(*rung, finding)),
            "posture": Vec::from_iter(signals.iter().map(Reading::recorded)),
            "landlock_abi": kernel.landlock_abi,
            "settings": places.settings.to_string_lossy(),
            "state": places.state.to_string_lossy(),
        }))?;
    } else {
        for (rung, finding) in &findings {
            show(*rung, finding, chosen.is_some_and(|(chosen, _)| chosen == rung))?;
        }
        for reading in &signals {
            let verdict =
                reading.passed.map_or(Verdict::Ask, |passed| if passed { Verdict::Allow } else { Verdict::Deny });
            let (signal, outcome) = (inert(&reading.of.to_string()), painted(verdict, reading.outcome()));
            print(format_args!("signal {signal:<12} {outcome}: {}", inert(&reading.detail)))?;
        }
        print(format_args!("{:<19} {}", "Landlock ABI", kernel.landlock_abi))?;
        for (name, folder) in [("settings", &places.settings), ("state", &places.state)] {
            print(format_args!("{name:<19} {}", inert(&folder.display().to_string())))?;
        }
    }
    Ok(if chosen.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Those that the policy here requires, and every other that needs no setting.
fn read_signals(flags: &PolicyFlags, places: &Places) -> anyhow::Result<Vec<Reading>> {
    let (mut required, mut run_scope) = (Vec::new(), RunScope::of_project(places));
    match flags.sources(places, &sandbox::User::current(), None)?.load(places, RegistryLookup::None) {
        Ok(effective) => {
            required.extend(effective.policy.document().posture.require.iter().cloned());
            // A command is not run from where a run could have written it.
            if required.iter().any(|requirement| requirement.signal == Signal::Command) {
                run_scope = Walls::plan(&effective, places, &sandbox::User::current(), true)?.run_scope;
            }
        }
        Err(error) => say(format_args!("the policy's own signals are left out: {error}")),
    }
    let others = Signal::ALL.iter().filter(|signal| {
        !matches!(signal, Signal::Command | Signal::Url)
            && required.iter().all(|requirement| requirement.signal != **signal)
    });
    let others = Vec::from_iter(others.map(|signal| Requirement::of(*signal)));
    Ok(posture::read_all(required.iter().chain(&others), &run_scope))
}

fn as_json(rung: Rung, finding: &Finding) -> Value {
    let control =
        |it: &Control| json!({ "name": it.name, "planned": it.planned, "achieved": it.achieved, "gap": it.gap });
    let (controls, failure) = (finding.iter().flatten().map(control), finding.as_ref().err());
    let (why, hint) = (failure.map(|it| &it.cause), failure.and_then(|it| it.hint.as_ref()));
    json!({ "name": rung.name(), "works": finding.is_ok(), "why": why, "mend": hint, "controls": Vec::from_iter(controls) })
}

fn show(rung: Rung, finding: &Finding, is_chosen: bool) -> anyhow::Result<()> {
    let state = match finding {
        Ok(_) => painted(Verdict::Allow, if is_chosen { "works, and is the one that a run takes" } else { "works" }),
        Err(failure) => painted(Verdict::Deny, inert(&failure.cause)),
    };
    let experimental = if rung == Rung::Seatbelt && finding.is_ok() { " (experimental)" } else { "" };
    print(format_args!("rung {:<14} {state}{experimental}", rung.name()))?;
    if let Err(RungFailure { hint: Some(hint), .. }) = finding {
        print(format_args!("  {:<17} {hint}", "fix"))?;
    }
    for control in finding.iter().flatten() {
        let level = painted(if control.gap.is_some() { Verdict::Ask } else { Verdict::Allow }, control.achieved);
        let gap = control.gap.map(|gap| format!(": {gap}")).unwrap_or_default();
        print(format_args!("  {:<17} {level}{gap}", control.name))?;
    }
    Ok(())
}
