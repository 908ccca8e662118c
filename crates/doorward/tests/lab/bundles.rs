//! Bundles, `init`, and real package managers against registries in the lab.

use prove::LabUser;

use crate::lab;

/// Runs an install with just its bundle, and checks that the project ends as it would without doorward.
fn installs(user: &LabUser, bundle: &str, install: &str, expected: &str) {
    user.outside("git init -q; git add -A; git commit -qm start");
    user.run("", install).fails(if bundle == "cargo" { 101 } else { 1 }, &["refused"][..usize::from(bundle == "pypi")]);
    user.outside("git clean -qfdx");
    let done = user.run(&format!("--use {bundle}"), install);
    assert!(
        done.out.ends_with(expected) && done.errors.contains(&format!("the bundle `{bundle}` means allowed.test:443")),
        "{done:#?}"
    );
    assert_eq!(user.refusals(), "");
    let status = user.outside("git status --porcelain --ignored; git clean -qfdx");
    user.outside(install);
    assert_eq!(status, user.outside("git status --porcelain --ignored"));
    assert_eq!(user.run(&format!("--use {bundle}"), "true").errors, "", "the bundle is learned once");
}

#[test]
fn npm_installs_from_the_users_own_registry_and_cannot_publish() {
    lab(|lab, user| {
        user.write("~/package/package.json", r#"{"name": "@lab/answer", "version": "1.0.0"}"#);
        user.write("~/package/index.js", "module.exports = 42");
        user.outside("tar -C ~ -czf /run/lab/www/answer.tgz package");
        lab.route("/npm/@lab%2fanswer", |_, out| {
            let version = r#"{"name": "@lab/answer", "version": "1.0.0", "dist": {"tarball": "https://allowed.test/files/answer.tgz"}}"#;
            prove::reply(out, 200, "", format!(r#"{{"name": "@lab/answer", "versions": {{"1.0.0": {version}}}}}"#).as_bytes())
        });
        lab.route("/npm/-/npm/v1/security", |_, out| prove::reply(out, 200, "", b"{}"));
        user.write("~/.npmrc", "registry=https://allowed.test/npm/\nupdate-notifier=false\n");
        user.write("package.json", r#"{"dependencies": {"@lab/answer": "1.0.0"}}"#);
        installs(user, "npm", "npm install && node -p 'require(\"@lab/answer\")'", "42");

        user.outside("rm $DOORWARD_HOME/bundles/npm.toml; echo registry=https://denied.test/ > .npmrc");
        let verdicts =
            ["GET https://allowed.test/npm/x", "PUT https://allowed.test/npm/x", "GET https://denied.test/x"];
        assert_eq!(verdicts.map(|request| user.doorward(&format!("check --use npm {request}")).status), [0, 1, 1]);
    });
}

#[test]
fn pip_installs_from_the_users_own_index_and_its_file_host() {
    lab(|lab, user| {
        user.write("~/wheel/answer.py", "print(42)");
        user.write("~/wheel/answer-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1.0\n");
        user.write("~/wheel/answer-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n");
        user.outside("cd ~/wheel; touch answer-1.0.dist-info/RECORD; python3 -m zipfile -c /run/lab/www/answer-1.0-py3-none-any.whl *");
        let page = br#"<!DOCTYPE html><a href="https://neighbour.test/files/answer-1.0-py3-none-any.whl">answer</a>"#;
        lab.route("/simple/", |_, out| prove::reply(out, 200, "Content-Type: text/html\r\n", page));
        user.write("~/.config/pip/pip.conf", "[global]\nindex-url = https://allowed.test/simple\n");
        user.write("requirements.txt", "answer");
        assert_eq!((user.doorward("check --use pypi allowed.test").status, lab.connections()), (0, vec![]));
        installs(
            user,
            "pypi",
            "python3 -m pip install -q --target lib -r requirements.txt && python3 lib/answer.py",
            "42",
        );

        // Only an index in a private network can have its files in one.
        for (index, status) in [("allowed", 1), ("intranet", 0)] {
            user.write("~/.config/pip/pip.conf", format!("[global]\nindex-url = https://{index}.test/simple\n"));
            user.outside("rm $DOORWARD_HOME/bundles/pypi.toml; doorward run --use pypi true");
            assert_eq!(user.doorward("check --use pypi --resolved 10.0.0.1 neighbour.test").status, status);
        }
    });
}

#[test]
fn cargo_builds_from_the_users_own_registry_and_its_download_host() {
    lab(|_, user| {
        let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap().display();
        user.set("PATH", format!("{toolchain}:{}", user.env["PATH"]));
        user.write("~/answer-1.0.0/Cargo.toml", "package = { name = 'answer', version = '1.0.0', edition = '2021' }");
        user.write("~/answer-1.0.0/src/lib.rs", "pub const IT: u8 = 42;");
        user.write("/run/lab/www/index/config.json", r#"{"dl": "https://neighbour.test/files/{crate}.crate"}"#);
        user.outside(
            r#"cd /run/lab/www; tar -C ~ -czf answer.crate answer-1.0.0; mkdir -p index/an/sw
            printf '{"name":"answer","vers":"1.0.0","deps":[],"features":{},"cksum":"%.64s"}' "$(sha256sum answer.crate)" > index/an/sw/answer"#,
        );
        user.write(
            "~/.cargo/config.toml",
            "source.crates-io.replace-with = 'lab'\nsource.lab.registry = 'sparse+https://allowed.test/files/index/'",
        );
        user.write("Cargo.toml", "package = { name = 'asker', edition = '2021' }\ndependencies.answer = '1'");
        user.write("src/main.rs", r#"fn main() { println!("{}", answer::IT) }"#);
        installs(user, "cargo", "cargo run -q", "42");
    });
}

#[test]
fn a_registry_that_cannot_be_told_is_said_with_the_way_to_learn_it() {
    lab(|_, user| {
        user.outside("go env -w GOPROXY=off GOSUMDB=off");
        user.run("--use go", "true").fails(0, &["cannot tell", "--dry-run", "policy suggest"]);
        user.outside("go env -w GOPROXY=https://allowed.test/go,direct");
        user.write(
            "~/.m2/settings.xml",
            "<mirror><url>https://neighbour.test/m2</url></mirror><!-- <url>https://denied.test/</url> -->",
        );
        let verdicts = ["allowed", "neighbour", "denied"]
            .map(|host| user.doorward(&format!("check --use go --use maven https://{host}.test/")).status);
        assert_eq!(verdicts, [0, 0, 1]);
    });
}

#[test]
fn a_busy_registry_is_asked_again_and_one_without_the_page_is_not() {
    lab(|lab, user| {
        lab.route("/busy/", |_, out| prove::reply(out, 429, "", b""));
        lab.route("/bare/", |_, out| prove::reply(out, 404, "", b""));
        for (index, has_answered) in [("busy", false), ("bare", true)] {
            user.write("~/.config/pip/pip.conf", format!("[global]\nindex-url = https://allowed.test/{index}\n"));
            let done = user.run("--use pypi", "true");
            assert_eq!(done.errors.contains("did not answer"), !has_answered, "{done:?}");
            assert_eq!(user.own.join("bundles/pypi.toml").exists(), has_answered);
        }
    });
}

#[test]
fn every_built_in_bundle_loads_beside_every_other_and_means_what_it_says() {
    lab(|_, user| {
        let list = user.ok("bundles");
        let names = Vec::from_iter(list.lines().map(|line| line.split(' ').next().unwrap()));
        let without_tools = names.iter().filter(|name| !["npm", "pypi", "cargo", "go", "maven", "apt"].contains(name));
        user.ok(&format!("policy show {}", String::from_iter(without_tools.map(|name| format!("--use {name} ")))));
        for (bundle, request, status) in [
            ("claude", "POST https://api.anthropic.com/v1/messages", 0),
            ("claude", "POST https://api.openai.com/v1/responses", 1),
            ("github:read", "POST https://github.com/a/b.git/git-upload-pack", 0),
            ("github:read", "POST https://github.com/a/b.git/git-receive-pack", 1),
            ("github:read", "GRAPHQL-QUERY https://api.github.com/graphql", 0),
            ("github:read", "POST https://api.github.com/graphql", 1),
            ("github:write", "POST https://github.com/a/b.git/git-receive-pack", 0),
        ] {
            assert_eq!(user.doorward(&format!("check --use {bundle} {request}")).status, status, "{bundle} {request}");
        }
        user.write(
            "~/doorward/bundles/mine.toml",
            user.ok("bundles huggingface").replace("bundles.huggingface", "bundles.mine"),
        );
        assert!(
            user.ok("bundles").contains("\nmine ") && user.ok("check --use mine huggingface.co").starts_with("allow")
        );
    });
}

#[test]
fn a_bundle_allows_its_own_work_and_not_the_rest_of_the_account() {
    lab(|_, user| {
        for (bundle, host, allowed, refused) in [
            (
                "copilot",
                "api.business.githubcopilot.com",
                "POST /chat/completions, GET /models",
                "POST /mcp, POST /mcp/, POST /mcp/readonly, GET /models/../mcp, POST /agents/swe/v1/jobs/a/b",
            ),
            ("copilot", "api.github.com", "GET /copilot_internal/user", "GET /copilot_internal/v2/token"),
            ("copilot", "github.com", "POST /login/device/code", "POST /login/oauth/authorize"),
            (
                "anthropic",
                "api.anthropic.com",
                "POST /v1/messages, GET /v1/models",
                "GET /v1/files, POST /v1/messages/batches, POST /v1/sessions, POST /api/oauth/claude_cli/create_api_key",
            ),
            ("claude", "platform.claude.com", "POST /v1/oauth/token", "POST /api/organizations/a/files"),
            ("claude", "claude.ai", "", "POST /api/organizations/a/chat_conversations"),
            (
                "openai",
                "api.openai.com",
                "GET /v1/responses, POST /v1/chat/completions",
                "GET /v1/chat/completions, GET /v1/responses/resp_1, POST /v1/files, POST /v1/realtime/client_secrets",
            ),
            (
                "codex",
                "chatgpt.com",
                "POST /backend-api/codex/responses",
                "GET /backend-api/conversations, POST /backend-api/wham/tasks, POST /backend-api/ps/mcp",
            ),
            (
                "google-ai",
                "generativelanguage.googleapis.com",
                "POST /v1beta/models/a:streamGenerateContent",
                "POST /upload/v1beta/files, POST /v1alpha/auth_tokens, POST /v1beta/models/a:batchGenerateContent, \
                 POST /v1beta/interactions",
            ),
            (
                "gemini",
                "cloudcode-pa.googleapis.com",
                "POST /v1internal:streamGenerateContent",
                "POST /v1internal:setCodeAssistGlobalUserSetting",
            ),
            (
                "huggingface",
                "huggingface.co",
                "POST /api/models/a/b/paths-info/refs%2Fpr%2F1",
                "POST /api/models/a/paths-info/commit/main",
            ),
        ] {
            for (requests, verdict) in [(allowed, "allow"), (refused, "deny (not-listed)")] {
                for (method, path) in requests.split(", ").filter_map(|request| request.split_once(' ')) {
                    let said = user.doorward(&format!("check --use {bundle} {method} https://{host}{path}")).out;
                    assert!(said.starts_with(verdict), "{bundle} {method} {host}{path}: {said}");
                }
            }
        }
    });
}

#[test]
fn a_bundles_key_is_not_lent_to_a_request_that_could_write_or_make_another() {
    lab(|lab, user| {
        for (flags, variable, host, lent, bare) in [
            ("--use copilot --allow api.githubcopilot.com", "GH_TOKEN", "api.githubcopilot.com", "/models", "/mcp"),
            (
                "--use huggingface",
                "HF_TOKEN",
                "huggingface.co",
                "/a/b/resolve/main/c",
                "/api/models/a/b/xet-write-token/main",
            ),
        ] {
            lab.name(host, &[prove::ALLOWED]);
            user.set(variable, crate::SECRET);
            let carries = |path: &str| {
                user.probe(flags, &format!("https://{host}{path}"));
                let request = lab.requests().pop().filter(|request| request.target == path).unwrap();
                request.header("authorization").is_some_and(|value| value.contains(crate::SECRET))
            };
            assert_eq!([lent, bare].map(carries), [true, false], "{flags}");
        }
    });
}

#[test]
fn a_command_named_like_an_agent_gets_its_bundle_and_is_told_so() {
    lab(|_, user| {
        let key = format!("sk-{}-api03-{}", "ant", "dummy".repeat(9));
        user.set("ANTHROPIC_API_KEY", &key);
        user.outside("printf '#!/bin/sh\\necho $ANTHROPIC_API_KEY; touch ~/.claude/state' > /run/lab/bin/claude; chmod +x /run/lab/bin/claude");
        for flags in ["--without claude", &user.policy("")] {
            assert_eq!(
                (user.doorward(&format!("run {flags} claude")).out.as_str(), user.read("~/.claude/state")),
                ("", None)
            );
        }
        user.doorward(&format!("run {} claude", user.policy("version = 1"))).fails(1, &["`--use claude` adds it"]);
        let done = user.doorward("run claude");
        done.fails(0, &["using the bundle `claude`"]);
        assert!(
            done.out != key
                && done.out.len() == key.len()
                && done.out[..13] == key[..13]
                && user.inside("--use claude", "ls ~/.claude") == "rules\nstate",
            "{done:?}"
        );
    });
}
