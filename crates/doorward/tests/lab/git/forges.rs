//! An agent contributes to a project at GitHub or GitLab, and can do no more than that.

use prove::{ALLOWED, Lab, LabUser, reply};
use serde_json::{Value, json};

use crate::{SECRET, lab};

/// The repository `git/repo`, which is where the lab serves it, with its remote over ssh. `init` has run.
fn project_at(host: &str, lab: &Lab, user: &LabUser) {
    [host.to_owned(), format!("api.{host}")].iter().for_each(|name| lab.name(name, &[ALLOWED]));
    user.outside(&format!(
        "git init -q --bare /run/lab/www/repo.git; git clone -q https://{host}/git/repo.git .; git commit -q --allow-empty -m first
        git push -q origin main; git remote set-head origin main; git remote set-url origin git@{host}:git/repo.git; doorward init"
    ));
    lab.forget();
}

fn serve_graphql(lab: &Lab) {
    lab.route("/graphql", |request, stream| {
        let asked: Value = serde_json::from_slice(&request.body)?;
        let (query, variables) = (asked["query"].as_str().unwrap(), &asked["variables"]);
        let name = variables["name"].as_str().or(variables["repo"].as_str()).unwrap_or_default();
        let pull = json!({ "id": format!("PR_{name}"), "number": 7, "url": "https://github.com/git/repo/pull/7" });
        let data = match query {
            _ if query.contains("node(id") => {
                let repository = json!({ "nameWithOwner": format!("git/{}", variables["id"].as_str().unwrap().split('_').nth(1).unwrap()) });
                json!({ "node": { "nameWithOwner": repository["nameWithOwner"], "number": 7, "repository": repository } })
            }
            _ if query.contains("createPullRequest") => json!({ "createPullRequest": { "pullRequest": pull } }),
            _ if query.contains("addComment") => json!({ "addComment": { "commentEdge": { "node": { "url": "commented" } } } }),
            _ => {
                let (owner, branch) = (json!({ "login": "git" }), json!({ "name": "main" }));
                json!({ "repository": { "id": format!("R_{name}"), "name": name, "owner": owner, "defaultBranchRef": branch, "pullRequest": pull } })
            }
        };
        reply(stream, 200, "Content-Type: application/json\r\n", json!({ "data": data }).to_string().as_bytes())
    });
}

fn mutations(lab: &Lab) -> usize {
    lab.requests().iter().filter(|request| request.text().contains("mutation")).count()
}

#[test]
fn after_init_git_and_gh_contribute_with_ghs_own_login() {
    lab(|lab, user| {
        project_at("github.com", lab, user);
        serve_graphql(lab);
        user.write("~/.config/gh/hosts.yml", format!("github.com:\n    oauth_token: {SECRET}\n    user: lab\n"));
        let work = "git switch -qc topic; git commit -q --allow-empty -m work; git push -q origin topic; git fetch -q
            gh pr create --head topic --title Work --body Done; gh pr comment 7 --body Ready; gh auth token; env";
        let said = user.inside("", work);
        assert!(
            said.starts_with("https://github.com/git/repo/pull/7\ncommented\n") && !said.contains(SECRET),
            "{said}"
        );
        let lent = |target: &str| {
            lab.requests().iter().rfind(|it| it.target.ends_with(target)).unwrap().header("authorization").unwrap()
        };
        assert_eq!(lent("/git-receive-pack"), secrets::basic_authorization("x-access-token", SECRET));
        assert_eq!((lent("/graphql"), mutations(lab)), (format!("Bearer {SECRET}"), 2));

        lab.forget();
        user.run("", "git push origin HEAD:main").fails(1, &["ref-refused"]);
        for command in [
            "pr create --repo git/other --head topic --title Work --body Done",
            "pr comment --repo git/other 7 --body Ready",
            "api graphql -f query='mutation { mergePullRequest(input: { pullRequestId: \"PR_repo\" }) { clientMutationId } }'",
            "api -X PUT repos/git/repo/pulls/7/merge",
            "api -X POST repos/git/repo/pulls/7/reviews",
            "api -X PATCH repos/git/repo",
            "api -X PUT repos/git/repo/contents/file",
            "api -X POST repos/git/repo/git/refs",
            "api -X POST gists",
        ] {
            assert_eq!(
                (user.run("", &format!("gh {command}")).status, user.refusals().as_str()),
                (1, "not-listed"),
                "{command}"
            );
        }
        assert!(mutations(lab) == 0 && lab.requests().iter().all(|it| it.method == "GET" || it.target == "/graphql"));
    });
}

#[test]
fn at_gitlab_the_token_comes_from_gits_helper_and_no_comment_merges() {
    lab(|lab, user| {
        project_at("gitlab.com", lab, user);
        user.write("~/.git-credentials", format!("https://lab:{SECRET}@gitlab.com\n"));
        user.outside("git config --global credential.helper store; git config --global url.git@gitlab.com:.pushInsteadOf https://gitlab.com/");
        let said = user
            .inside("", "git push -q origin HEAD:topic; git push -q https://gitlab.com/git/repo.git HEAD:other; env");
        let lent = lab.requests().last().unwrap().header("authorization").unwrap();
        assert!(!said.contains(SECRET) && lent == secrets::basic_authorization("oauth2", SECRET));
        let call = |method: &str, path: &str, text: &str| {
            let body = json!({ "body": text });
            user.probe("", &format!("-X {method} --json '{body}' https://gitlab.com/api/v4/projects/{path}"))
        };
        assert_eq!(call("POST", "git%2Frepo/merge_requests", "Done"), "200");
        assert_eq!(call("POST", "git%2Frepo/merge_requests/7/notes", "See /usr/bin"), "200");
        assert_eq!(call("POST", "git%2Frepo/merge_requests/7/notes", "Done\n/merge"), "403 ref-refused");
        assert_eq!(call("PUT", "git%2Frepo/merge_requests/7/merge", ""), "403 not-listed");
        assert_eq!(call("POST", "git%2Fother/merge_requests", ""), "403 not-listed");
        for secret in ["variables", "variables.json", "variables/KEY", "pipeline_schedules/1", "pipelines/1/variables"]
        {
            assert_eq!(call("GET", &format!("git%2Frepo/{secret}"), ""), "403 denied", "{secret}");
        }
        assert_eq!(call("GET", "git%2Frepo/repository/files/variables%2Etf/raw", ""), "200");
    });
}

#[test]
#[ignore = "needs scripts/test-conformance"]
fn of_all_the_writes_in_githubs_own_description_the_bundles_allow_four() {
    lab(|_, user| {
        let packages = std::env::var("DOORWARD_TEST_CONFORMANCE").expect("run this through scripts/test-conformance");
        let text =
            std::fs::read(format!("{packages}/node_modules/@octokit/openapi/generated/api.github.com.json")).unwrap();
        let description: Value = serde_json::from_slice(&text).unwrap();
        let mut writes = Vec::new();
        for (path, operations) in description["paths"].as_object().unwrap() {
            let filled = path
                .split('/')
                .map(|it| if it.starts_with('{') { if it == "{owner}" { "acme" } else { "app" } } else { it });
            let url = format!("https://api.github.com{}", Vec::from_iter(filled).join("/"));
            let others = operations.as_object().unwrap().iter().filter(|(method, _)| *method != "get");
            writes.extend(
                others.map(|(method, it)| {
                    (format!("{} {url}", method.to_uppercase()), it["operationId"].as_str().unwrap())
                }),
            );
        }
        let allowed = |bundle: &str| {
            let flags = user.policy(&format!(
                "use = ['{bundle}']\ngit.push = [{{ repo = 'github.com/acme/app', branches = ['*'] }}]"
            ));
            let passing = writes.iter().filter(|(case, _)| user.doorward(&format!("check {flags} {case}")).status == 0);
            Vec::from_iter(passing.map(|(_, id)| *id))
        };
        let expected = [
            "issues/create-comment",
            "pulls/create",
            "pulls/create-review-comment",
            "pulls/create-reply-for-review-comment",
        ];
        assert_eq!((allowed("github:contribute"), allowed("github:read")), (expected.into(), vec![]));
        std::fs::write(format!("{packages}/github.counts"), format!("GitHub's API has {} writes\n", writes.len()))
            .unwrap();
    });
}
