//! Pushes are judged by repository and ref, and their objects are scanned.

use std::sync::{Arc, Mutex};

use prove::{ALLOWED, Lab, LabUser, reply};
use serde_json::{Value, json};

use super::{REMOTE, branches, clone};
use crate::manual::question;
use crate::{ALLOW, SECRET, lab};

const AGENTS: &str = "git.push = [{ repo = 'allowed.test/git/repo', branches = ['agent/*'] }]";
const SERVER: &str = "git -C /run/lab/www/repo.git";

fn pushes(user: &LabUser) -> Vec<String> {
    let shown = |line: &Value| {
        let names = line["refs"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
        let outcome = line["reason"].as_str().or(line["verdict"].as_str()).unwrap();
        format!("{outcome} {}", Vec::from_iter(names).join(" "))
    };
    user.records("push").iter().map(shown).collect()
}

fn reached_the_server(lab: &Lab) -> bool {
    lab.requests().iter().any(|request| request.method == "POST" && request.body.len() > 4)
}

#[test]
fn a_push_with_any_ref_that_is_not_allowed_is_refused_whole_and_git_says_why() {
    lab(|lab, user| {
        clone(user);
        user.outside("git push -q origin main:agent/old; git commit -q --allow-empty -m second");
        for beside in ["", ALLOW] {
            let flags = format!("{} {beside}", user.policy(AGENTS));
            for refs in
                ["main", "HEAD:agent/new main", ":agent/old", "HEAD:refs/tags/agent/v1", "HEAD:refs/notes/agent/a"]
            {
                lab.forget();
                let refused = user.run(&flags, &format!("git push origin {refs}"));
                refused.fails(1, &["[remote rejected]", "ref-refused", "git.push"]);
                assert!(!reached_the_server(lab) && pushes(user)[0].starts_with("ref-refused "), "{refs}");
            }
        }
        assert_eq!(branches(user), "agent/old main");
        let wide =
            "git.push = [{ repo = 'allowed.test/git/*', branches = ['*', '!main'], tags = ['v*'], delete = true }]";
        user.inside(
            &user.policy(wide),
            "git push -q origin HEAD:topic/new :agent/old HEAD:refs/tags/v1; ! git push -q origin main",
        );
        assert_eq!(
            pushes(user),
            ["allow refs/heads/agent/old refs/heads/topic/new refs/tags/v1", "ref-refused refs/heads/main"]
        );
        let (line, head) = (&user.records("push")[0], user.outside("git rev-parse HEAD"));
        assert_eq!((&line["repo"], &line["refs"][1]["new"]), (&json!("allowed.test/git/repo"), &json!(head)));
        assert_eq!(branches(user), "main topic/new");
        assert!(user.ok("log").contains("refs/heads/topic/new"));
    });
}

#[test]
fn every_spelling_of_a_repository_is_bounded() {
    lab(|lab, user| {
        clone(user);
        user.outside("git init -q --bare /run/lab/www/other.git; git commit -q --allow-empty -m second");
        let flags = format!("{} {ALLOW} --allow neighbour.test", user.policy(AGENTS));
        for path in ["repo", "repo.git/", "%72epo.git", "repo.git/.git", "/repo.git", "REPO.git", "other.git"] {
            lab.forget();
            let url = format!("https://ALLOWED.test:443/git/{path}");
            let push = format!("{}0000", packet(&format!("{0} {0} refs/heads/main", "0".repeat(40))));
            let said = user.probe(&flags, &format!("--path-as-is -d '{push}' {url}/git-receive-pack"));
            assert!(said == "403 ref-refused" && !reached_the_server(lab), "{path}: {said}");
        }
        for url in [
            "https://allowed.test/git/other.git",
            "https://neighbour.test/git/repo.git",
            "http://allowed.test/git/other",
        ] {
            user.run(&flags, &format!("git push {url} HEAD:agent/a")).fails(1, &["ref-refused"]);
        }
        user.inside(&user.policy(AGENTS), "git push -q https://allowed.test/git/repo HEAD:agent/a");
        assert_eq!(branches(user), "agent/a main");
    });
}

fn packet(line: &str) -> String {
    format!("{:04x}{line}", line.len() + 4)
}

#[test]
fn large_shallow_signed_and_sha256_pushes_and_options_are_read() {
    lab(|_, user| {
        clone(user);
        user.outside(&format!(
            "{SERVER} config receive.advertisePushOptions true; {SERVER} config receive.certNonceSeed seed
            git commit -q --allow-empty -m second; git push -q
            git init -q --bare --object-format=sha256 /run/lab/www/long.git"
        ));
        let flags = user.policy("git.push = [{ repo = 'allowed.test/git/*', branches = ['agent/*'] }]");
        let key = "-c gpg.format=ssh -c user.signingKey=/tmp/key";
        for (prepare, push) in [
            ("head -c 3000000 /dev/urandom > big; git add big; git commit -qm big".into(), "git push origin".into()),
            (format!("git clone -q --depth 1 {REMOTE} /tmp/copy; cd /tmp/copy"), "git push origin".into()),
            ("ssh-keygen -q -t ed25519 -N '' -f /tmp/key".into(), format!("git {key} push --signed -o ci.skip origin")),
            (
                "git init -q --object-format=sha256 /tmp/long; cd /tmp/long".into(),
                "git push https://allowed.test/git/long.git".into(),
            ),
        ] {
            let script = format!(
                "{prepare}; git commit -q --allow-empty -m $RANDOM; ! {push} HEAD:main 2>&1; {push} HEAD:refs/heads/agent/$RANDOM"
            );
            let said = user.inside(&flags, &script.replace("HEAD:main", "-f HEAD:refs/heads/main"));
            assert!(
                said.contains("[remote rejected] HEAD -> main (") && said.contains("ref-refused"),
                "{push}: {said}"
            );
            assert_eq!(
                Vec::from_iter(pushes(user).iter().map(|it| it.split(' ').next().unwrap())),
                ["ref-refused", "allow"]
            );
        }
        let merging = "git push -o merge_request.auto_merge origin HEAD:agent/merge";
        user.run(&flags, merging).fails(1, &["would change more than its refs"]);
    });
}

#[test]
fn a_compressed_push_is_judged_as_the_server_reads_it() {
    lab(|_, user| {
        clone(user);
        let flags = user.policy(AGENTS);
        let push = |name: &str| {
            let command = packet(&format!(
                "{} {} refs/heads/{name}\0report-status",
                "0".repeat(40),
                user.outside("git rev-parse HEAD")
            ));
            user.write("commands", command + "0000");
            let headers = "-H 'Content-Encoding: gzip' -H 'Content-Type: application/x-git-receive-pack-request'";
            let body = "(cat commands; git pack-objects -q --stdout < /dev/null) | gzip";
            user.inside(&flags, &format!("{body} | curl -s {headers} --data-binary @- {REMOTE}/git-receive-pack"))
        };
        assert!(push("other").contains("ng refs/heads/other") && user.refusals() == "ref-refused");
        assert!(push("agent/a").contains("ok refs/heads/agent/a"));
        assert_eq!(branches(user), "agent/a main");
    });
}

#[test]
fn an_agents_login_is_not_pushed() {
    lab(|_, user| {
        clone(user);
        user.write("~/.claude/.credentials.json", format!(r#"{{"claudeAiOauth": {{"refreshToken": "{SECRET}"}}}}"#));
        let flags = format!("--use claude {}", user.policy(AGENTS));
        let push = |change| format!("{change}; git add -A; git commit -qm change; git push -q origin HEAD:agent/a");
        user.inside(&flags, &push("echo plain > new"));
        user.run(&flags, &push("cp $CLAUDE_CONFIG_DIR/.credentials.json new")).fails(1, &["secret-found", "login"]);
    });
}

#[test]
fn the_password_in_a_remotes_url_reaches_that_remote_and_no_conversation() {
    lab(|lab, user| {
        lab.name("api.anthropic.com", &[ALLOWED]);
        clone(user);
        let url = user.outside("git remote get-url origin").replace("://", &format!("://me:{SECRET}@"));
        user.outside(&format!("git remote set-url origin {url}"));
        let flags = format!("--use anthropic {}", user.policy(AGENTS));
        let with_login = format!("curl -fso /dev/null '{url}/info/refs?service=git-upload-pack'");
        user.inside(&flags, &format!("git fetch -q && {with_login}"));
        assert!(lab.requests().pop().unwrap().header("authorization").is_some() && user.records("finding").is_empty());

        let tell = "git remote -v | jq -Rs '{model: \"m\", system: .}' | curl -s --json @- https://api.anthropic.com/v1/messages";
        let (token, words, team) = ("0a1b2c3d4e5f60718293a4b5c6d7", "correct-horse-battery", "ContosoEngineeringTeam2");
        user.outside(&format!("git remote add one https://{token}:x-oauth-basic@one.test/repo"));
        user.outside(&format!("git remote add two https://me:{words}@two.test/repo"));
        user.outside(&format!("git remote add three https://{team}@three.test/{team}/repo"));
        user.inside(&flags, tell);
        let told = lab.requests().pop().unwrap().text();
        assert_eq!([SECRET, token, words, team].map(|it| told.contains(it)), [false, false, false, true], "{told}");
    });
}

#[test]
fn a_secret_in_an_object_or_a_delta_never_reaches_the_server_but_a_fixtures_key_does() {
    lab(|lab, user| {
        clone(user);
        user.set("DEPLOY_TOKEN", SECRET);
        user.outside("(seq 3000; echo token=dummy-0000) > list; git add list; git commit -qm list; git push -q");
        let flags = user.policy(AGENTS);
        for change in [
            "echo $DEPLOY_TOKEN > new",
            "sed -i s/dummy-0000/$DEPLOY_TOKEN/ list",
            "head -c 2990000 /dev/urandom > a; (head -c 3000000 /dev/urandom; echo $DEPLOY_TOKEN) > z",
            // With the pack's own bytes, the secret lies before the bound below, and the pack's end after it.
            "head -c 2990000 /dev/urandom > a; (head -c 3000000 /dev/urandom; echo $DEPLOY_TOKEN) > y
            head -c 100000 /dev/urandom > z",
            "git commit -q --allow-empty -m $DEPLOY_TOKEN",
        ] {
            user.outside(&format!(
                "git reset -q --hard origin/main; {change}; git add -A; git commit -q --allow-empty -m change"
            ));
            lab.forget();
            user.run(&flags, "git push origin HEAD:agent/a").fails(1, &["[remote rejected]", "secret-found"]);
            assert_eq!(
                (pushes(user), branches(user)),
                (vec!["secret-found refs/heads/agent/a".into()], "main".into()),
                "{change}"
            );
            assert!(
                lab.requests().iter().all(|request| request.body.len() < 6_000_000)
                    && user.records("unscanned").is_empty()
            );
        }
        user.outside("git reset -q --hard origin/main; echo ghp_a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8 > fixture; git add -A; git commit -qm test");
        user.inside(&flags, "git push -q origin HEAD:agent/a");
        assert_eq!(branches(user), "agent/a main");
    });
}

#[test]
fn a_person_who_is_asked_sees_the_repository_and_the_refs() {
    lab(|_, user| {
        clone(user);
        let flags = user.policy(&AGENTS.replace("] }", "], ask = true }"));
        for (answer, status, there) in [("reject", 1, "main"), ("approve", 0, "agent/a main")] {
            let mut push = user.start(&format!("exec doorward run {flags} -- git push -q origin HEAD:agent/a"));
            let id = question(user);
            assert!(user.ok("approvals").contains("push allowed.test/git/repo refs/heads/agent/a"));
            user.ok(&format!("{answer} {id}"));
            assert_eq!((push.finish(), branches(user).as_str()), (status, there));
        }
        assert!(user.records("push")[0]["approval"].is_string());
    });
}

/// Keeps one object.
fn serve_lfs(lab: &Lab) {
    let object = Arc::new(Mutex::new(Vec::new()));
    lab.route("/git/repo.git/info/lfs/", move |request, stream| match (&*request.method, request.target.ends_with("/batch")) {
        (_, true) => {
            let mut batch: Value = serde_json::from_slice(&request.body)?;
            let action = json!({ batch["operation"].as_str().unwrap(): { "href": format!("{REMOTE}/info/lfs/objects/one") } });
            batch["objects"][0]["actions"] = action;
            let answer = json!({ "objects": batch["objects"] }).to_string();
            reply(stream, 200, "Content-Type: application/vnd.git-lfs+json\r\n", answer.as_bytes())
        }
        ("PUT", _) => {
            *object.lock().unwrap() = request.body.clone();
            reply(stream, 200, "", b"")
        }
        ("GET", _) => reply(stream, 200, "", &object.lock().unwrap()),
        _ => reply(stream, 404, "", b""),
    });
}

#[test]
fn lfs_uploads_only_where_the_run_may_push() {
    lab(|lab, user| {
        clone(user);
        serve_lfs(lab);
        user.outside("git lfs install; git lfs track '*.bin'; echo large > a.bin; git add -A; git commit -qm lfs");
        let fetching = "git.fetch = ['allowed.test/git/repo']\ngit.push = []";
        user.run(&format!("{} {ALLOW}", user.policy(fetching)), "git lfs push origin main").fails(2, &[]);
        assert!(user.refusals() == "ref-refused" && lab.requests().iter().all(|request| request.method != "PUT"));
        user.inside(&user.policy(AGENTS), "git push -q origin HEAD:agent/a");
        let clone = format!("git clone -q -b agent/a {REMOTE} /tmp/copy; cat /tmp/copy/a.bin");
        assert_eq!(user.inside(&user.policy(fetching), &clone), "large");
    });
}

#[test]
fn check_diff_suggest_and_replay_know_the_rules() {
    lab(|_, user| {
        clone(user);
        let flags = user.policy(AGENTS);
        user.ok(&format!("check {flags} push allowed.test/git/repo agent/a"));
        for case in ["allowed.test/git/repo main", "allowed.test/git/repo :agent/a", "allowed.test/git/other agent/a"] {
            let done = user.doorward(&format!("check {flags} push {case}"));
            assert!(done.status == 1 && done.out.contains("ref-refused"), "{case}: {}", done.out);
        }
        user.ok(&format!("check {flags} push allowed.test/git/repo +HEAD:agent/a"));
        assert!(
            user.doorward(&format!("check {flags} push allowed.test/git/repo +main"))
                .out
                .contains("allow refs/heads/main")
        );
        let all = "{ repo = 'allowed.test/git/repo', branches = ['*'] }";
        user.write("~/all.toml", format!("git.push = [{all}]"));
        user.write(
            "~/asks.toml",
            format!("git.push = [{all}, {{ repo = 'allowed.test/git/repo', branches = ['main'], ask = true }}]"),
        );
        let status =
            |branch| user.doorward(&format!("check --policy ~/asks.toml push allowed.test/git/repo {branch}")).status;
        assert_eq!((status("topic"), status("main")), (0, 3));
        assert!(user.doorward("policy diff ~/asks.toml ~/all.toml").out.contains("no longer asks"));
        user.write("~/wider.toml", AGENTS.replace("agent/*", "*"));
        let wider = user.doorward("policy diff ~/policy.toml ~/wider.toml").out;
        assert!(wider.contains("wider") && wider.contains("git.push"), "{wider}");
        assert!(user.doorward("policy diff ~/wider.toml ~/policy.toml").out.contains("narrower"));
        user.run(&flags, "git push origin HEAD:topic").fails(1, &["ref-refused"]);
        let suggested = user.ok("policy suggest last");
        assert!(suggested.contains("[git]") && suggested.contains("\"topic\""), "{suggested}");
        let replayed = user.doorward("policy replay last --policy ~/wider.toml").out;
        assert!(replayed.contains("push allowed.test/git/repo refs/heads/topic"), "{replayed}");
    });
}
