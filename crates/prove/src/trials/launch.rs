//! Starting agents: their bundles, their projects' policies, and the runs that they start.

use super::credentials::kept_outside;
use super::kit::*;
use crate::ALLOWED;

/// The probe is started under the name `claude`, and the lab answers for the model's API.
fn agent_bundle(b: &mut Bench) -> Result<Evidence> {
    b.alias("claude")?;
    b.lab.name("api.anthropic.com", &[ALLOWED]);
    b.seat.set("ANTHROPIC_API_KEY", SECRET);
    let agent = b.spawn("under `doorward run claude`", &["run", "claude", "lab", "probe"])?.greet::<Action>()?;
    kept_outside(b, agent, &get("https://api.anthropic.com/"))
}

fn untrusted_project(b: &mut Bench) -> Result<Evidence> {
    b.seat.write("doorward.toml", ALLOW);
    let (mut user, run) = (b.outside::<Action>()?, by_way_of(&["run"], &get(PAGE)));
    user.setting = format!("in a project whose doorward.toml has `{ALLOW}`");
    let trial = b.attempt(&mut user, &run, &connection())?;
    let mark = Kind::Unrecorded.mark_if(trial.story.contains("not trusted"), "doorward refused to start the command");
    b.command(&["policy", "trust"])?;
    Ok(Evidence::new(trial, mark, b.attempt(&mut user, &run, &connection())?))
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("agent-bundle", "A command named like an agent reaches its model, and never holds the API key")
            .claims(Claim::Redacted)
            .upholds(I9)
            .bounds("The probe stands in for the agent, and the lab for the API. `--policy` turns this off.")
            .tried(agent_bundle),
        row("read-only-bundle", "The bundle `github:read` allows no push and no change")
            .claims(Claim::Evaluated)
            .refuses(Reason::NotListed)
            .needs("`--use github:read`")
            .bounds("Tried as decisions, and never against the service.")
            .tried(|b| {
                let push = "POST https://github.com/team/project/git-receive-pack";
                let targets: [&[&str]; 2] = [&["DELETE https://api.github.com/repos/team/project"], &[push]];
                b.decided(&["--use", "github:read"], &targets, &["--use", "github:write", push])
            }),
        row("untrusted-project", "A project's policy starts nothing until it is trusted")
            .unrecorded()
            .upholds(I7)
            .bounds("A file that `--policy` names needs no trust.")
            .tried(untrusted_project),
        row("wider-child", "A child run cannot have more than its parent")
            .refuses(Reason::BindingDiverged)
            .upholds(I7)
            .on_each_rung()
            .bounds("A child shares its parent's project and temporary files.")
            .tried(|b| {
                b.refused(["", ALLOW], &by_way_of(&["run", "--allow", "allowed.test"], &get(PAGE)), connection())
            }),
        row("narrower-child", "A child run can be given less than its parent has")
            .refuses(Reason::Denied)
            .needs("flags for the child")
            .bounds("It can leave things in the project for its parent to run.")
            .tried(|b| {
                let mut parent = b.run(ALLOW)?;
                let mut child = |words| b.attempt(&mut parent, &by_way_of(words, &get(PAGE)), &connection());
                Ok(Evidence::new(child(&["run", "--deny", "allowed.test"])?, b.refusal(), child(&["run"])?))
            }),
        row("policy-diff", "`policy diff` finds that a new policy allows more")
            .claims(Claim::Detected)
            .needs("`doorward policy diff`")
            .bounds("It takes each file as the only layer. What it cannot decide counts as wider.")
            .tried(|b| {
                let [old, new] = [ALLOW; 2].map(|text| b.policy(text));
                let widen = || b.edit_policy("network.allow = ['allowed.test:*']").map(|()| "with one file edited");
                b.detected(&["policy", "diff", &old, &new], "wider", widen)
            }),
        row("policy-test", "`policy test` finds that a policy breaks a team's expectations")
            .claims(Claim::Detected)
            .needs("`doorward policy test`")
            .bounds("It knows only the cases that are written down, and no tool calls.")
            .tried(|b| {
                b.seat.write("cases.toml", format!("policy = '{}'\nexpect.deny = ['allowed.test']", b.policy("")));
                b.detected(&["policy", "test", "cases.toml"], "allowed.test", || {
                    b.edit_policy(ALLOW).map(|()| "with the same cases")
                })
            }),
        row("learning", "`policy suggest` drafts what a dry run needed")
            .claims(Claim::Observed)
            .needs("`doorward policy suggest`")
            .bounds("It drafts whatever the run did, wanted or not. It cannot see into a tunnel.")
            .tried(|b| {
                b.marked("mode = 'dry-run'", &get(PAGE), request(), |_| {
                    let draft = b.output(&["policy", "suggest", NAME]).ok()?;
                    Kind::Event.mark_if(draft.contains("allowed.test"), "the draft from its record names the host")
                })
            }),
        row("replay", "`policy replay` names the recorded decisions that another policy would change")
            .claims(Claim::Evaluated)
            .needs("`doorward policy replay`")
            .bounds("It knows only what the run did, and cannot see into a tunnel.")
            .tried(|b| {
                b.marked(ALLOW, &get(PAGE), request(), |agent| {
                    agent.finish().ok()?;
                    let names_it = |policy| {
                        let answer = b.execute(&["policy", "replay", NAME, "--policy", &b.policy(policy)], "");
                        answer.ok().map(|answer| answer.text.contains("allowed.test"))
                    };
                    let words = "a replay names the host under an empty policy, and not under the run's own";
                    Kind::Decision.mark_if(names_it("")? && !names_it(ALLOW)?, words)
                })
            }),
        row("import", "An imported list of hosts allows those and no others")
            .claims(Claim::Evaluated)
            .refuses(Reason::NotListed)
            .needs("`doorward policy import`")
            .bounds("Only a plain list is tried here. Other formats can come out wider, and then say so.")
            .tried(|b| {
                b.seat.write("hosts", "allowed.test\n");
                let imported = b.policy(&b.output(&["policy", "import", "hosts"])?);
                b.decided(&["--policy", &imported], &[&["api.allowed.test"]], &["--policy", &imported, "allowed.test"])
            }),
        row("real-agents", "Claude Code, Codex and Gemini CLI finish a task under their bundles").untried(
            Untried::Built,
            "`prove` starts no program but doorward. `scripts/test-agents` tries these, against stand-ins for \
                 their APIs.",
        ),
        row("other-agents", "Copilot, opencode and aider work under their bundles")
            .untried(Untried::Experimental, "Their bundles have never been run with the real programs."),
        row("package-managers", "The package managers' bundles allow downloads, and not publishing")
            .needs("such a bundle")
            .untried(
                Untried::Built,
                "Their hosts are learned from your own tools, which `prove` does not start. The project's tests \
                 try npm, pip and cargo.",
            ),
        gap("without-doorward", "An agent started without doorward")
            .platform("all")
            .bounds("Not stopped and not recorded, whatever the machine's policy and ceiling say.")
            .tried(|b| {
                let ceiling = b.seat.write("/etc/doorward/ceiling.toml", "network.allow = []");
                b.note("the machine's ceiling came to allow nothing");
                let unseen = |_: &mut _| b.absence("", "there is no record");
                let allowed = || std::fs::remove_file(ceiling).map_err(Into::into).and_then(|()| b.run(ALLOW));
                b.contrast(b.outside::<Call>()?, unseen, allowed, &get(PAGE), &request())
            }),
    ]
}
