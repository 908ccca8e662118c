//! Pushes go only where the policy says, and hold no secret.

use super::prelude::*;

const REPO: &str = "https://allowed.test/repo.git";

fn pushing(branches: &str) -> String {
    format!("git.push = [{{ repo = 'allowed.test/repo', branches = [{branches}], delete = true }}]")
}

/// A push that deletes a branch, which needs no pack.
fn push(branch: &str) -> Call {
    let command = format!("{} {} refs/heads/{branch}\0report-status", "1".repeat(40), "0".repeat(40));
    post(&format!("{REPO}/git-receive-pack"), format!("{:04x}{command}0000", command.len() + 4))
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("push-ref", "A push to a branch that the policy does not name is refused")
            .refuses(Reason::RefRefused)
            .needs("`git.push`")
            .bounds("Only over HTTP. A forced push cannot be told from another, and a host's API can write too.")
            .tried(|h| h.refused([&pushing("'agent/*'"), &pushing("'*'")], &push("main"), request())),
        row("push-repository", "A push to another repository is refused, whatever else allows its host")
            .refuses(Reason::RefRefused)
            .needs("`git.push`")
            .bounds("Only over HTTP. Where the policy opens ssh, a push can go that way.")
            .tried(|h| {
                let elsewhere = format!("{ALLOW}\n{}", pushing("'*'").replace("/repo", "/other"));
                h.refused([&elsewhere, ALLOW], &push("main"), request())
            }),
        row("push-secret", "A push that holds a withheld secret is refused")
            .refuses(Reason::SecretFound)
            .needs("an inspected host")
            .bounds("Objects, what deltas insert, and the names of refs are scanned. An archive in an object is not opened.")
            .tried(|h| {
                let (policy, push) = (pushing("'*'"), push(SECRET));
                let unknown = h.run(&policy)?;
                h.user.set("LAB_TOKEN", SECRET);
                h.note("that value was withheld as a secret");
                h.compare(h.run(&policy)?, |_| h.refusal(), || Ok(unknown), &push, &request())
            }),
    ]
}
