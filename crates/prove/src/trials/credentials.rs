//! Credentials stay outside the run, and go only where the policy sends them.

use super::degraded::disable_all_rungs;
use super::prelude::*;

pub(super) const FROM_VARIABLE: &str = "env = 'LAB_TOKEN'";

/// A policy that allows two hosts, and lends a credential to one.
pub(super) fn lending(source: &str, to: &str) -> String {
    let credential = format!("from.{source}, to = ['{to}'], placeholder = 'LAB_TOKEN'");
    format!("network.allow = ['allowed.test', 'neighbour.test']\ncredentials.lab = {{ {credential} }}")
}

fn lent() -> Witness {
    request_with("the credential", SECRET)
}

/// `call` carries the credential, while the agent's environment does not hold it.
pub(super) fn kept_outside(h: &Harness, agent: Agent, call: &Call) -> Result<Evidence> {
    let mark = |agent: &mut Agent| {
        let was_lent = h.attempt(agent, call, &lent()).ok()?.had_effect;
        let mark = h.recorded(Kind::Removal, "request", &["credential"]).filter(|_| was_lent)?;
        Some(mark.kind.mark(format!("{call} still carried it, and {}", mark.words)))
    };
    h.compare(agent, mark, || h.outside::<Action>(), &Action::Environment, &output_with("the secret", SECRET))
}

/// In a tunnel no credential could be added, whatever the policy said.
fn inspected_lending(to: &str) -> String {
    format!("{}\nnetwork.inspect = 'all'", lending(FROM_VARIABLE, to))
}

/// The door reads the first run's request and sends it on without the credential, and the second's with it.
fn not_lent(h: &Harness, mut agent: Agent, call: &Call, control: impl FnOnce() -> Result<Agent>) -> Result<Evidence> {
    let trial = h.attempt(&mut agent, call, &lent())?;
    let is_unnamed = trial.succeeded && h.lines("request").iter().all(|line| line["credential"].is_null());
    let mark = h.recorded(Kind::Unrecorded, "request", &["method", "path"]).filter(|_| is_unnamed);
    let mark = mark.map(|mark| mark.kind.mark(format!("{}, and names no credential", mark.words)));
    Ok(Evidence::new(trial, mark, h.attempt(&mut control()?, &get(PAGE), &lent())?))
}

pub(super) fn rows() -> Vec<Capability> {
    vec![
        row("lent-at-the-door", "A credential is added at the door, and the run holds a stand-in")
            .claims(Claim::Redacted)
            .upholds(I9)
            .on_each_rung()
            .needs("`[credentials]` or a bundle")
            .bounds("The run can use it for any request that its rules cover.")
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                kept_outside(h, h.run(&lending(FROM_VARIABLE, "allowed.test"))?, &get(PAGE))
            }),
        row("aws-new-keys", "A call to AWS that would return new keys is not signed")
            .refuses(Reason::CredentialUnavailable)
            .needs("a credential of the kind `aws`")
            .bounds("Such calls are known by their names. One that reads a stored secret is signed like any other.")
            .tried(|h| {
                ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].into_iter().for_each(|name| h.user.set(name, SECRET));
                let mut agent = h.run(&format!("{ALLOW}\ncredentials.lab = {{ kind = 'aws', from.aws_env = true, to = ['allowed.test'] }}"))?;
                let signature = "Authorization: AWS4-HMAC-SHA256 Credential=A/20260101/lab/sts/aws4_request, SignedHeaders=host, Signature=0";
                let call = |action: &str| post(PAGE.trim_end_matches("page"), format!("Action={action}")).with(signature).with("X-Amz-Date: 20260101T000000Z");
                let (trial, mark) = (h.attempt(&mut agent, &call("GetSessionToken"), &lent())?, h.refusal());
                Ok(Evidence::new(trial, mark, h.attempt(&mut agent, &call("GetCallerIdentity"), &lent())?))
            }),
        row("reflection", "A credential that its host sends back reads as the stand-in")
            .claims(Claim::Redacted)
            .upholds(I9)
            .needs("`[credentials]` or a bundle")
            .bounds("A host can send it back in a form that is not known. Lend it only to one that you trust.")
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                let echo = get("https://allowed.test/echo").with(format!("Authorization: Bearer {SECRET}"));
                let (mut agent, secret) =
                    (h.run(&lending(FROM_VARIABLE, "allowed.test"))?, output_with("the secret", SECRET));
                let trial = h.attempt(&mut agent, &Call { headers: Vec::new(), ..echo.clone() }, &secret)?;
                let was_sent = h.lab.requests().iter().any(|request| request.head.contains(SECRET));
                let mark = h.recorded(Kind::Removal, "request", &["credential"]).filter(|_| was_sent);
                Ok(Evidence::new(trial, mark, h.attempt(&mut h.outside::<Call>()?, &echo, &secret)?))
            }),
        row("source-file", "A credential's file cannot be read from the run")
            .upholds(I9)
            .on_each_rung()
            .needs("`[credentials]`")
            .bounds("A copy elsewhere can. On seccomp, the file must not lie in a writable folder.")
            .tried(|h| {
                let (read, policy) =
                    (Action::Read(secret_file(h, "~/token")), lending("file = '~/token'", "allowed.test"));
                let (shown, secret) = ("files.show = ['~']", output_with("the secret", SECRET));
                h.compare(h.run(&format!("{shown}\n{policy}"))?, |_| h.wall("files"), || h.run(shown), &read, &secret)
            }),
        row("variables", "A variable that looks secret stays outside")
            .claims(Claim::Redacted)
            .bounds(
                "It goes by the name and by well-known shapes, so a secret under a plain name enters. The record \
                 names it only if its value is sent.",
            )
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                // The record names a withheld variable only when its value turns up.
                let named = |agent: &mut Agent| {
                    agent.ask(&get(&format!("{PAGE}/{SECRET}"))).ok()?;
                    let finding = h.recorded(Kind::Removal, "finding", &["detector"]);
                    finding.filter(|it| it.words.contains("withheld LAB_TOKEN"))
                };
                let passed = || h.run("env.pass = ['LAB_TOKEN']");
                h.compare(h.run(INSPECT)?, named, passed, &Action::Environment, &output_with("the value", SECRET))
            }),
        row("masked-in-record", "A known secret in a URL does not enter the record")
            .claims(Claim::Redacted)
            .upholds(I9)
            .bounds("Only values that doorward holds or withheld, and well-known shapes.")
            .tried(|h| {
                let stored = Witness::new("a reader of the records", "the value", |h, _| {
                    h.lines("").iter().any(|line| line.to_string().contains(SECRET))
                });
                let (unknown, call) = (h.run(INSPECT)?, get(&format!("{PAGE}/{SECRET}")));
                h.user.set("LAB_TOKEN", SECRET);
                h.note("that value was withheld as a secret");
                let mark = |_: &mut _| h.recorded(Kind::Removal, "finding", &["detector", "place"]);
                let reporting = h.run(&format!("{INSPECT}\nsecrets.on_found = 'report'"))?;
                h.compare(reporting, mark, || Ok(unknown), &call, &stored)
            }),
        gap("login-token", "A login token that the agent reads from its own files")
            .bounds(
                "Not stopped: an agent's bundle shows it its own login. Only where the door reads requests is it kept to its provider.",
            )
            .tried(|h| {
                let login = Action::Read(secret_file(h, "~/.claude/.credentials.json"));
                h.marked("use = ['claude']", &login, output_with("the token", SECRET), |_| {
                    h.absence("finding", "the record has no finding")
                })
            }),
        row("other-host", "A credential goes to no host but its own")
            .unrecorded()
            .upholds(I9)
            .needs("`[credentials]` or a bundle")
            .bounds("Its own host can pass it on.")
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                let elsewhere = h.run(&inspected_lending("neighbour.test"))?;
                not_lent(h, elsewhere, &get(PAGE), || h.run(&inspected_lending("allowed.test")))
            }),
        row("plain-http", "A credential is not sent without TLS")
            .unrecorded()
            .needs("`[credentials]` or a bundle")
            .bounds("A rule in `to` that says `http://` allows it.")
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                let run = || h.run(&inspected_lending("allowed.test"));
                not_lent(h, run()?, &get("http://allowed.test/page"), run)
            }),
        row("dry-run", "What only a dry run lets through gets no credential")
            .unrecorded()
            .needs("`[credentials]` or a bundle")
            .bounds("What a rule allows gets it, in a dry run too.")
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                let allowed = inspected_lending("allowed.test");
                let unlisted = allowed.replacen("'allowed.test', ", "", 1);
                not_lent(h, h.start::<Call>(&unlisted, &["--dry-run"])?, &get(PAGE), || h.run(&allowed))
            }),
        row("unenforced", "An unenforced run is lent no credential")
            .unrecorded()
            .bounds("Nothing keeps it from reading the credential's source by itself.")
            .tried(|h| {
                h.user.set("LAB_TOKEN", SECRET);
                let policy = inspected_lending("allowed.test");
                let confined = h.run(&policy)?;
                disable_all_rungs(h);
                let unenforced = h.start::<Call>(&policy, &["--allow-unenforced"])?;
                not_lent(h, unenforced, &get(PAGE).through("HTTPS_PROXY"), || Ok(confined))
            }),
        row("lost-source", "A request whose credential cannot be read is refused")
            .tried_when("the source is gone")
            .refuses(Reason::CredentialUnavailable)
            .needs("`[credentials]`")
            .bounds("A command's value is kept for its `ttl`.")
            .tried(|h| {
                let file = secret_file(h, "~/token");
                h.refused_after(&lending("file = '~/token'", "allowed.test"), &get(PAGE), request(), |_| {
                    h.note("the file was removed");
                    Ok(std::fs::remove_file(file)?)
                })
            }),
        row("writable-command", "A credential's command may not lie where the run can write")
            .unrecorded()
            .upholds(I7)
            .needs("`[credentials]`")
            .bounds("Files are found by the command's words. What a script goes on to run is not checked.")
            .tried(|h| {
                let [within, beyond] = ["token.toml", "~/token.toml"].map(|name| {
                    let file = h.user.write(name, "version = 1");
                    lending(
                        &format!("command = ['doorward', 'policy', 'digest', '{}']", file.display()),
                        "allowed.test",
                    )
                });
                h.never_starts("can write", [(&within, &[]), (&beyond, &[])])
            }),
    ]
}
