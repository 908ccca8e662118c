//! What passes between an agent's folder in the user's home and the run's. Shell scripts stand in for the agents.

use prove::{ALLOWED, Lab, LabUser, eventually, reply};
use serde_json::{Value, json};

use crate::{lab, on_each_rung};

const LOGIN: &str = "~/.claude/.credentials.json";

fn login(name: &str) -> String {
    json!({ "claudeAiOauth": { "accessToken": format!("{name}-access"), "refreshToken": format!("{name}-refresh") } })
        .to_string()
}

fn json_in(user: &LabUser, name: &str) -> Value {
    serde_json::from_str(&user.read(name).unwrap()).unwrap()
}

fn serve_tokens(lab: &Lab) {
    lab.name("platform.claude.com", &[ALLOWED]);
    lab.route("/v1/oauth/token", |_, out| {
        reply(out, 200, "", br#"{"access_token": "new-access", "refresh_token": "new-refresh", "expires_in": 60}"#)
    });
}

fn refresh(fields: &str) -> String {
    format!("curl -so /dev/null --json '{{{fields}}}' https://platform.claude.com/v1/oauth/token")
}

#[test]
fn an_agent_follows_the_users_settings_and_saves_its_own_for_the_project() {
    on_each_rung(|_, user| {
        user.write("~/dotfiles/codex/config.toml", "model = 'first'\nstyle = 'old'\nnotify = ['~/scripts/ring']\n");
        user.write("~/scripts/ring", "rung\n");
        user.write("~/dotfiles/codex/skills/one/SKILL.md", "skilled\n");
        user.outside("ln -s dotfiles/codex ~/.codex");
        let save = "cd ~/.codex; sed s/first/second/ config.toml > new; mv new config.toml; echo planted | tee AGENTS.md skills/one/SKILL.md";
        user.inside("--use codex", save);
        user.outside("sed -i s/old/new/ ~/.codex/config.toml");
        let read = "cat ~/.codex/skills/one/SKILL.md ~/scripts/ring; grep -o 'second\\|first\\|old\\|new' ~/.codex/config.toml";
        assert_eq!(user.inside("--use codex", read), "skilled\nrung\nsecond\nnew");
        assert!(
            user.read("~/.codex/config.toml").unwrap().contains("first") && user.read("~/.codex/AGENTS.md").is_none()
        );
        // Neither a run nor a child run without the bundle has the agent's folder.
        assert_eq!(user.inside("", read), "");
        assert_eq!(
            user.inside(
                "--use codex",
                "doorward run --without codex -- cat ~/.codex/AGENTS.md; cat ~/.codex/AGENTS.md"
            ),
            "planted"
        );
    });
}

#[test]
fn codex_does_without_its_background_server_where_tmp_is_closed() {
    on_each_rung(|_, user| {
        user.write("codex", "#!/bin/sh\ncat ~/.codex/config.toml");
        user.outside("chmod +x codex");
        let settings = || user.doorward("run -- ./codex").out;
        assert_eq!(settings().contains("daemon_auto_start = false"), user.rung == "seccomp");
        user.write("~/.codex/config.toml", "[features]\nhooks = true");
        let merged = settings();
        assert!(merged.contains("hooks = true") && merged.matches("features").count() == 1, "{merged}");
        assert_eq!(merged.contains("daemon_auto_start = false"), user.rung == "seccomp");
        user.write("~/.codex/config.toml", "features.daemon_auto_start = true");
        assert!(settings().contains("daemon_auto_start = true"));
    });
}

#[test]
fn each_agent_is_pointed_to_its_readme_and_keeps_the_users_instructions() {
    on_each_rung(|_, user| {
        user.write("~/.codex/AGENTS.md", "Be brief.\n");
        for (bundle, file) in [
            ("claude", ".claude/rules/doorward.md"),
            ("codex", ".codex/AGENTS.md"),
            ("gemini", ".gemini/GEMINI.md"),
            ("opencode", ".config/opencode/AGENTS.md"),
            ("copilot", ".copilot/copilot-instructions.md"),
        ] {
            let told = user.inside(&format!("--use {bundle}"), &format!("cat ~/{file}"));
            assert!(told.contains("`README.md`") && told.ends_with("Be brief.") == (bundle == "codex"), "{told}");
        }
        assert_eq!(user.outside("cd; ! grep -rl 'run inside' --exclude-dir doorward; cat .codex/*"), "Be brief.");
        // Codex reads only this one, if it exists.
        let first_line = "head -qn1 ~/.codex/AGENTS.override.md \"${DOORWARD_STATUS%/*}/README.md\"";
        assert_eq!(user.inside("--use codex", first_line), "# You are running inside doorward");
        user.write("~/.codex/AGENTS.override.md", "Be long.\n");
        assert!(user.inside("--use codex", first_line).starts_with("# You run inside doorward\n"));
    });
}

#[test]
fn a_refresh_of_the_users_login_reaches_the_user_and_other_runs_at_once() {
    on_each_rung(|lab, user| {
        serve_tokens(lab);
        user.write(LOGIN, login("old"));
        let mut first = user.shell("--use claude");
        user.project = user.write("~/second/file", "").parent().unwrap().into();
        let mut second = user.shell("--use claude");
        for other in [
            r#""grant_type": "refresh_token", "refresh_token": "another""#,
            r#""grant_type": "refresh_token", "refresh_token": "another", "refresh_token": "old-refresh""#,
            r#""grant_type": "authorization_code", "refresh_token": "old-refresh""#,
        ] {
            first.ask(&refresh(other));
            assert_eq!(user.read(LOGIN).unwrap(), login("old"), "{other}");
        }
        first.ask(&refresh(r#""grant_type": "refresh_token", "refresh_token": "old-refresh""#));
        user.outside(&format!("kill -9 {}", first.id()));
        let renewed = json_in(user, LOGIN)["claudeAiOauth"].take();
        assert!(renewed["refreshToken"] == "new-refresh" && renewed["expiresAt"].is_u64(), "{renewed}");
        eventually(|| second.ask(&format!("cat {LOGIN}")).contains("new-access"));
    });
}

#[test]
fn a_first_sign_in_is_adopted_and_another_login_only_on_a_yes() {
    lab(|lab, user| {
        serve_tokens(lab);
        let code = refresh(r#""grant_type": "authorization_code", "code": "typed""#);
        let sign_in = |name: &str| format!("{code}; cat {name} > {LOGIN}");
        ["new", "other", "third"].iter().for_each(|name| drop(user.write(name, login(name))));
        assert!(user.run("--use claude", &sign_in("new")).errors.contains("is saved in"));
        assert!(user.run("--use claude", &sign_in("other")).errors.contains("it stays in the run's home"));
        assert_eq!(json_in(user, LOGIN)["claudeAiOauth"]["accessToken"], "new-access");

        let mut terminal = user.terminal();
        terminal.send("doorward run --use claude -- sh -c 'cat third > $CLAUDE_CONFIG_DIR/.credentials.json'");
        terminal.until("[y/N]");
        terminal.send("y");
        terminal.until("is saved in");
        assert_eq!(json_in(user, LOGIN)["claudeAiOauth"]["accessToken"], "third-access");
    });
}

#[test]
fn the_browser_reaches_an_agents_sign_in_only_while_there_is_no_login() {
    on_each_rung(|_, user| {
        let serve = "echo signed-in | socat -u - TCP-LISTEN:1455,bind=127.0.0.1,reuseaddr &";
        for flags in ["--use codex", "--use opencode"] {
            let mut live = user.shell(flags);
            live.ask(serve);
            eventually(|| user.execute("socat -u TCP:127.0.0.1:1455 -").out == "signed-in");
            live.finish();
        }
        user.write("~/.codex/auth.json", r#"{"tokens": {"refresh_token": "dummy"}}"#);
        let _live = user.shell("--use codex");
        assert!(user.execute("socat -u TCP:127.0.0.1:1455 -").errors.contains("refused"));
    });
}

#[test]
fn a_stored_key_is_lent_at_the_door_and_no_stand_in_goes_back() {
    on_each_rung(|lab, user| {
        let key = "sk-dummy-0123456789abcdefghij";
        for (bundle, file, text, url, header) in [
            (
                "codex",
                "~/.codex/auth.json",
                json!({ "OPENAI_API_KEY": key }).to_string(),
                "api.openai.com/v1/models",
                "authorization",
            ),
            (
                "claude",
                "~/.claude.json",
                json!({ "primaryApiKey": key }).to_string(),
                "api.anthropic.com/v1/models",
                "x-api-key",
            ),
            (
                "gemini",
                "~/.gemini/.env",
                format!("GEMINI_API_KEY=\"{key}\"\n"),
                "generativelanguage.googleapis.com/v1/models",
                "x-goog-api-key",
            ),
        ] {
            lab.name(url.split('/').next().unwrap(), &[ALLOWED]);
            user.write(file, &text);
            let seen = user
                .inside(&format!("--use {bundle}"), &format!("env; grep -Rh sk- ~/.{bundle}/; curl -s https://{url}"));
            assert!(seen.contains("stand-in") && !seen.contains(key) && !seen.contains("API_KEY=sk"), "{seen}");
            assert!(lab.requests().pop().unwrap().header(header).unwrap().ends_with(key));
            assert_eq!(user.read(file).unwrap(), text);
        }
        user.outside("rm ~/.codex/auth.json");
        user.set("OPENAI_API_KEY", key);
        user.inside("--use codex", r#"echo "{\"OPENAI_API_KEY\": \"$OPENAI_API_KEY\"}" > ~/.codex/auth.json"#);
        assert!(user.read("~/.codex/auth.json").is_none());
    });
}

#[test]
fn only_this_projects_conversations_go_in_and_out_and_none_is_lost() {
    on_each_rung(|_, user| {
        let (project, start) =
            (user.project.display().to_string(), |folder: &str| json!({ "cwd": folder }).to_string() + "\n");
        let claude = format!("~/.claude/projects/{}", project.replace('/', "-"));
        user.write(&format!("{claude}/one.jsonl"), start(&project));
        user.write(&format!("{claude}/two.jsonl"), start(&project));
        user.write(&format!("{claude}/memory/MEMORY.md"), "remembered\n");
        user.write("~/.claude/projects/-other/one.jsonl", "dummy-private");
        user.write(
            "~/.claude.json",
            json!({ "projects": { "/other": { "history": "dummy-private" }, &project: { "mine": 1 } } }).to_string(),
        );
        user.write("~/.codex/sessions/2026/01/02/ours.jsonl", start(&project));
        user.write("~/.codex/sessions/2026/01/02/theirs.jsonl", start("/dummy-private"));
        user.write("~/.gemini/tmp/project/.project_root", "/other");
        user.write("~/.gemini/tmp/project/chats/one.jsonl", "dummy-private");
        let flags = "--use claude --use codex --use gemini";
        let script = format!(
            "grep -Rh 'dummy\\|remembered' ~/.claude/ ~/.codex/ ~/.gemini/; grep -c mine ~/.claude/.claude.json
             cd ~/.codex/sessions/2026/01/02; cp ours.jsonl new.jsonl; (cat ours.jsonl; yes | head -99) > theirs.jsonl
             mkdir -p ~/.gemini/tmp/own/chats; cd ~/.gemini/tmp/own; printf {project} > .project_root; echo chat > chats/new.jsonl
             cd {claude}; echo more >> one.jsonl; yes | head -99 > two.jsonl; echo planted | tee -a memory/MEMORY.md > memory/x.jsonl
             ln -s /etc/passwd link.jsonl; mkfifo pipe.jsonl"
        );
        assert_eq!(user.inside(flags, &script), "remembered\n1");
        assert_eq!(
            user.outside(&format!("cd {claude}; find . -type f -o -type l | sort | xargs; cat memory/*")),
            "./memory/MEMORY.md ./one.jsonl ./two.jsonl\nremembered"
        );
        assert_eq!(user.read(&format!("{claude}/one.jsonl")).unwrap(), start(&project) + "more\n");
        assert_eq!(user.read(&format!("{claude}/two.jsonl")).unwrap(), start(&project));
        assert_eq!(user.read("~/.codex/sessions/2026/01/02/new.jsonl").unwrap(), start(&project));
        assert_eq!(user.read("~/.codex/sessions/2026/01/02/theirs.jsonl").unwrap(), start("/dummy-private"));
        assert_eq!(user.read("~/.gemini/tmp/own/chats/new.jsonl").unwrap(), "chat\n");
    });
}
