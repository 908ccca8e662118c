//! An agent contributes to a project at GitHub or GitLab, and can do no more than that.

use prove::{ALLOWED, Lab, LabUser, reply};
use serde_json::{Value, json};

use crate::{SECRET, lab};

/// The repository `git/repo`, which is where the lab serves it, with its remote over ssh. `init` has run.
pub(super) fn project_at(host: &str, lab: &Lab, user: &LabUser) {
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
        assert_eq!(call("POST", "git%2Frepo/merge_requests/7/notes", "Done\n/merge"), "403 denied");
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
fn a_rule_beside_the_bundle_lets_no_quick_action_through_and_its_401_is_explained() {
    lab(|lab, user| {
        project_at("gitlab.com", lab, user);
        lab.route("/api/", |request, stream| {
            reply(stream, if request.header("private-token").is_some() { 200 } else { 401 }, "", b"")
        });
        user.set("GITLAB_TOKEN", SECRET);
        let call = |method: &str, path: &str, body: &str| {
            let url = format!("https://gitlab.com/api/v4/projects/git%2Frepo/merge_requests{path}");
            user.run(
                "--allow 'PUT gitlab.com/api/**'",
                &format!("curl -sw %{{http_code}} -X {method} --json '{body}' {url}"),
            )
        };
        let opened = call("POST", "", r#"{"title":"/health fails"}"#);
        assert!(opened.out == "200" && !opened.errors.contains("401"), "{}", opened.said());
        call("PUT", "/7", r#"{"description":"Done"}"#)
            .fails(0, &["answered 401 to a PUT without `gitlab:contribute/api-token`"]);
        call("PUT", "/7", r#"{"description":"/merge"}"#)
            .fails(0, &["(denied)", "the line that begins `/merge`", "backticks"]);
    });
}

#[test]
fn the_routes_that_answer_with_secrets_are_refused_to_readers_and_contributors() {
    let at_gitlab = "graphql graphql.json v4/hooks v4/groups/1/hooks/2/events v4/user/support_pin v4/packages/conan/v1/users/authenticate
        v4/projects/1/packages/conan/v2/users/authenticate.json v4/groups/1/variables v4/projects/a%2Fb/variables.json
        v4/projects/1/variables/KEY v4/projects/1/pipeline_schedules/1/ v4/projects/1/pipelines/1/variables";
    let at_github =
        "repos/a/b/secret-scanning/alerts orgs/a/secret-scanning/alerts/1 repos/a/b/hooks repositories/1/hooks/2";
    lab(|_, user| {
        for (forge, api, refused, allowed) in [
            ("gitlab", "gitlab.com/api", at_gitlab, "v4/projects/a%2Fhooks/repository/files/variables%2Etf/raw"),
            ("github", "api.github.com", at_github, "repos/a/hooks/contents/hooks"),
        ] {
            for bundle in ["read", "contribute"] {
                let check = |path| user.doorward(&format!("check --use {forge}:{bundle} GET https://{api}/{path}")).out;
                for path in refused.split_whitespace() {
                    assert!(check(path).starts_with("deny (denied)"), "{forge}:{bundle} {path}");
                }
                assert!(check(allowed).starts_with("allow"), "{forge}:{bundle}");
            }
        }
    });
}

#[test]
fn the_tokens_in_gitlabs_answers_are_masked() {
    lab(|lab, user| {
        lab.name("gitlab.com", &[ALLOWED]);
        let answer = r#"[{"runners_token":"one","invite_token":"two","url":"three","Authorization":"four"}]"#;
        lab.route("/api/", move |request, stream| {
            let kind = if request.target.ends_with("/raw") { "text/plain" } else { "application/json" };
            let status = if request.header("range").is_some() { 206 } else { 200 };
            reply(stream, status, &format!("Content-Type: {kind}\r\n"), answer.as_bytes())
        });
        let read = |user: &LabUser, path: &str| {
            user.inside("--use gitlab:read", &format!("curl -s --path-as-is https://gitlab.com/api/v4/{path}"))
        };
        assert_eq!(read(user, "projects/1"), answer);

        user.set("GITLAB_TOKEN", SECRET);
        let masked = answer.replace("one", "***").replace("two", "***");
        assert_eq!(read(user, "projects/git%2Frepo"), masked);
        for path in ["projects/git%2Frepo/hooks", "groups/1/hook%73.json", "projects//1/hooks/2"] {
            assert_eq!(read(user, path), masked.replace("three", "*****"), "{path}");
        }
        assert_eq!(read(user, "projects/1/repository/files/fixture/raw"), answer);

        let in_part = |path: &str| read(user, &format!("{path} --range 9-"));
        assert!(in_part("projects/1").contains("a part of a JSON text"), "{}", in_part("projects/1"));
        assert_eq!(in_part("projects/1/repository/files/fixture/raw"), answer);
    });
}

#[test]
fn lfs_works_at_gitlab_without_the_token_that_it_is_given() {
    const ISSUED: &str = "Basic bGFiOmlzc3VlZC1mb3ItbGZz";
    lab(|lab, user| {
        project_at("gitlab.com", lab, user);
        lab.route("/git/repo.git/info/lfs/objects/batch", |request, stream| {
            let mut batch: Value = serde_json::from_slice(&request.body)?;
            let href = "https://gitlab.com/git/repo.git/gitlab-lfs/objects/one";
            let action = json!({ "href": href, "header": { "Authorization": ISSUED } });
            batch["objects"][0]["actions"] = json!({ batch["operation"].as_str().unwrap(): action });
            reply(stream, 200, "Content-Type: application/vnd.git-lfs+json\r\n", batch.to_string().as_bytes())
        });
        lab.route("/git/repo.git/info/lfs/locks", |_, stream| reply(stream, 404, "", b""));
        lab.route("/git/repo.git/gitlab-lfs/", |_, stream| reply(stream, 200, "", b"large\n"));
        user.outside("git lfs install; git lfs track '*.bin'; echo large > a.bin; git add -A; git commit -qm lfs");
        user.set("GITLAB_TOKEN", SECRET);

        let said = user.inside(
            "",
            "set -e; export GIT_TRACE=1; git push -q origin HEAD:topic 2>&1
            git clone -q -b topic https://gitlab.com/git/repo.git /tmp/copy 2>&1; cat /tmp/copy/a.bin",
        );
        assert!(
            said.contains(&"*".repeat(ISSUED.len())) && !said.contains(ISSUED) && said.ends_with("large"),
            "{said}"
        );
        let transfers = lab.requests().into_iter().filter(|it| it.target.contains("gitlab-lfs"));
        let lent = Some(secrets::basic_authorization("oauth2", SECRET));
        assert_eq!(
            Vec::from_iter(transfers.map(|it| (it.method.clone(), it.header("authorization")))),
            [("PUT".into(), lent.clone()), ("GET".into(), lent)]
        );
    });
}
