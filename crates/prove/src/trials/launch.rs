//! Starting agents: their bundles, their projects' policies, and the runs that they start.

use super::credentials::kept_outside;
use super::prelude::*;
use crate::ALLOWED;

/// The probe is started under the name `claude`, and the lab answers for the model's API.
fn agent_bundle(h: &mut Harness) -> Result<Evidence> {
    h.alias("claude")?;
    h.lab.name("api.anthropic.com", &[ALLOWED]);
    h.user.set("ANTHROPIC_API_KEY", SECRET);
    let agent =
        h.spawn("under `doorward run claude`", &["run", "claude", "lab", "probe"])?.wait_until_ready::<Action>()?;
    kept_outside(h, agent, &get("https://api.anthropic.com/"))
}

fn untrusted_project(h: &mut Harness) -> Result<Evidence> {
    h.user.write("doorward.toml", ALLOW);
    let (mut user, run) = (h.outside::<Action>()?, nested_probe(&["run"], &get(PAGE)));
    user.setting = format!("in a project whose doorward.toml has `{ALLOW}`");
    let trial = h.attempt(&mut user, &run, &connection())?;
    let mark =
        Kind::Unrecorded.mark_if(trial.description.contains("not trusted"), "doorward refused to start the command");
    h.command(&["policy", "trust"])?;
    Ok(Evidence::new(trial, mark, h.attempt(&mut user, &run, &connection())?))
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
            .tried(|h| {
                let push = "POST https://github.com/team/project/git-receive-pack";
                let targets: [&[&str]; 2] = [&["DELETE https://api.github.com/repos/team/project"], &[push]];
                h.decided(&["--use", "github:read"], &targets, &["--use", "github:write", push])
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
            .tried(|h| {
                h.refused(["", ALLOW], &nested_probe(&["run", "--allow", "allowed.test"], &get(PAGE)), connection())
            }),
        row("narrower-child", "A child run can be given less than its parent has")
            .refuses(Reason::Denied)
            .needs("flags for the child")
            .bounds("It can leave things in the project for its parent to run.")
            .tried(|h| {
                let mut parent = h.run(ALLOW)?;
                let mut child = |words| h.attempt(&mut parent, &nested_probe(words, &get(PAGE)), &connection());
                Ok(Evidence::new(child(&["run", "--deny", "allowed.test"])?, h.refusal(), child(&["run"])?))
            }),
        row("policy-diff", "`policy diff` finds that a new policy allows more")
            .claims(Claim::Detected)
            .needs("`doorward policy diff`")
            .bounds("It takes each file as the only layer. What it cannot decide counts as wider.")
            .tried(|h| {
                let [old, new] = [ALLOW; 2].map(|text| h.policy(text));
                let widen = || h.edit_policy("network.allow = ['allowed.test:*']").map(|()| "with one file edited");
                h.detected(&["policy", "diff", &old, &new], "wider", widen)
            }),
        row("policy-test", "`policy test` finds that a policy breaks a team's expectations")
            .claims(Claim::Detected)
            .needs("`doorward policy test`")
            .bounds("It knows only the cases that are written down, and no tool calls.")
            .tried(|h| {
                h.user.write("cases.toml", format!("policy = '{}'\nexpect.deny = ['allowed.test']", h.policy("")));
                h.detected(&["policy", "test", "cases.toml"], "allowed.test", || {
                    h.edit_policy(ALLOW).map(|()| "with the same cases")
                })
            }),
        row("learning", "`policy suggest` drafts what a dry run needed")
            .claims(Claim::Observed)
            .needs("`doorward policy suggest`")
            .bounds("It drafts whatever the run did, wanted or not. It cannot see into a tunnel.")
            .tried(|h| {
                h.marked("mode = 'dry-run'", &get(PAGE), request(), |_| {
                    let draft = h.output(&["policy", "suggest", NAME]).ok()?;
                    Kind::Event.mark_if(draft.contains("allowed.test"), "the draft from its record names the host")
                })
            }),
        row("replay", "`policy replay` names the recorded decisions that another policy would change")
            .claims(Claim::Evaluated)
            .needs("`doorward policy replay`")
            .bounds("It knows only what the run did, and cannot see into a tunnel.")
            .tried(|h| {
                h.marked(ALLOW, &get(PAGE), request(), |agent| {
                    agent.finish().ok()?;
                    let names_it = |policy| {
                        let answer = h.execute(&["policy", "replay", NAME, "--policy", &h.policy(policy)], "");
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
            .tried(|h| {
                h.user.write("hosts", "allowed.test\n");
                let imported = h.policy(&h.output(&["policy", "import", "hosts"])?);
                h.decided(&["--policy", &imported], &[&["api.allowed.test"]], &["--policy", &imported, "allowed.test"])
            }),
        row(
            "real-agents",
            "Claude Code, Codex, Gemini CLI, Copilot CLI and opencode finish a task under their bundles",
        )
        .untried(
            Untried::Built,
            "`prove` starts no program but doorward. `scripts/test-agents` tries these, against stand-ins for \
                 their APIs.",
        ),
        row("other-agents", "aider works under its bundle")
            .untried(Untried::Experimental, "Its bundle has never been run with the real program."),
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
            .tried(|h| {
                let ceiling = h.user.write("/etc/doorward/ceiling.toml", "network.allow = []");
                h.note("the machine's ceiling came to allow nothing");
                let unseen = |_: &mut _| h.absence("", "there is no record");
                let allowed = || std::fs::remove_file(ceiling).map_err(Into::into).and_then(|()| h.run(ALLOW));
                h.compare(h.outside::<Call>()?, unseen, allowed, &get(PAGE), &request())
            }),
    ]
}
