//! The real agents on a terminal, as a person drives them. tmux shows what is on the screen.

use std::time::{Duration, Instant};

use prove::{Lab, LabUser, reply};

use super::{anthropic_model, google_model, openai_model, prepare};
use crate::on_each_rung;

/// Text on the screen, and the keys that answer it.
type Answers = &'static [(&'static str, &'static str)];

struct Agent {
    command: &'static str,
    resume: &'static str,
    questions: Answers,
    ready: &'static str,
    /// What is typed to change the model, the menu's questions, and what the screen shows from then on.
    change_model: (&'static str, Answers, &'static str),
    exit: &'static str,
    /// Where the user's home may differ afterwards.
    conversations: &'static str,
}

struct Screen<'a>(&'a LabUser);

impl Screen<'_> {
    fn tmux(&self, words: &str) -> String {
        self.0.outside(&format!("tmux -u -S ~/../tmux {words}"))
    }

    fn enter(&self, line: &str) {
        self.tmux(&format!("send-keys -l '{line}'"));
        // Keys that come at once are taken for a paste.
        std::thread::sleep(Duration::from_secs(1));
        self.tmux("send-keys Enter");
    }

    /// Answers each question that comes before `wanted`.
    #[track_caller]
    fn until(&self, wanted: &str, questions: Answers) {
        let (began, mut last, mut answered) = (Instant::now(), String::new(), Vec::new());
        loop {
            std::thread::sleep(Duration::from_millis(700));
            let shown = self.tmux("capture-pane -p");
            // A question may stay on the screen.
            answered.retain(|question| shown.contains(question));
            let open = Vec::from_iter(questions.iter().filter(|it| shown.contains(it.0) && !answered.contains(&it.0)));
            match open.first() {
                Some((question, keys)) if last.contains(question) => {
                    keys.split(' ').for_each(|key| drop(self.tmux(&format!("send-keys {key}; sleep 0.5"))));
                    answered.extend(open.iter().map(|it| it.0));
                    last.clear();
                }
                None if shown.contains(wanted) && last.contains(wanted) => return,
                _ => last.clone_from(&shown),
            }
            assert!(began.elapsed() < Duration::from_secs(120), "waited for {wanted:?}, and saw:\n{shown}");
        }
    }

    fn start(&self, agent: &Agent, command: &str) {
        self.enter(&format!("clear; {command}; echo ended with $?"));
        self.until(agent.ready, agent.questions);
    }

    fn exit(&self, agent: &Agent) {
        self.enter(agent.exit);
        self.until("ended with 0", &[("Apply the held changes", "n Enter")]);
    }
}

impl Drop for Screen<'_> {
    fn drop(&mut self) {
        self.0.execute("tmux -S ~/../tmux kill-server");
    }
}

/// First start, trust, a task, a change of model, exit and resume: from an empty home, and then from a used one.
fn drive(lab: &Lab, user: &mut LabUser, agent: &Agent) {
    user.set("LANG", "C.UTF-8");
    let screen = Screen(user);
    screen.tmux("-f /dev/null new-session -d -x 120 -y 50 'bash --norc'");
    let files = format!(
        "cd ~; find . -type f | grep -Ev '^./(work|first|second|other)/|/doorward/|{}' | sort | xargs -rd '\\n' sha256sum",
        agent.conversations
    );
    for project in ["first", "second"] {
        user.outside(&format!("git init -q ~/{project}"));
        if project == "second" {
            screen.start(agent, &format!("git init -q ~/other; cd ~/other; {}", agent.command));
            screen.exit(agent);
        }
        let (before, asked) = (user.outside(&files), lab.requests().len());
        screen.start(agent, &format!("cd ~/{project}; doorward run -- {}", agent.command));
        screen.enter("Do the task.");
        screen.until("all finished", agent.questions);
        let outputs = lab.requests().into_iter().filter_map(|it| Some(it.text().split_once("_output\"")?.1.to_owned()));
        let told = outputs.map(|output| format!("{output:.600}")).next_back();
        assert!(user.path(&format!("~/{project}/result")).exists(), "{told:?}\n{}", screen.tmux("capture-pane -p"));
        assert!(lab.requests()[asked..].iter().any(|request| request.text().contains("You run inside doorward")));
        let (typed, menu, model) = agent.change_model;
        screen.enter(typed);
        screen.until(model, menu);
        screen.exit(agent);

        screen.start(agent, &format!("doorward run -- {}", agent.resume));
        screen.until("all finished", &[]);
        screen.exit(agent);
        // A conversation may resume with the model that it had, so a new one shows which was kept.
        screen.start(agent, &format!("doorward run -- {}", agent.command));
        screen.until(model, &[]);
        screen.exit(agent);
        assert_eq!(user.outside(&files), before);
    }
}

fn prepare_anthropic(lab: &Lab, user: &mut LabUser) {
    prepare(lab, user, &["api.anthropic.com", "platform.claude.com"]);
    lab.route("/v1/messages", anthropic_model);
    ["/api/hello", "/v1/oauth/hello"].iter().for_each(|path| lab.route(path, |_, out| reply(out, 200, "", b"{}")));
    user.set("ANTHROPIC_API_KEY", format!("sk-{}-api03-{}", "ant", "dummy".repeat(19)));
}

#[test]
#[ignore = "needs the real agents"]
fn claude_code_on_a_terminal() {
    on_each_rung(|lab, user| {
        prepare_anthropic(lab, user);
        let questions = &[
            ("Choose the text style", "Enter"),
            ("use this API key", "Up Enter"),
            ("Press Enter to continue", "Enter"),
            ("❯ No, exit", "Down Enter"),
            ("trust this folder", "Enter"),
            ("Do you want to proceed", "Enter"),
        ];
        let (command, resume, ready, exit) =
            ("claude --permission-mode manual", "claude --continue", "API Usage Billing", "/exit");
        let change_model = ("/model haiku", &[("Switch model?", "Enter")][..], "Haiku");
        let conversations = ".claude/projects/";
        drive(lab, user, &Agent { command, resume, questions, ready, change_model, exit, conversations });
    });
}

#[test]
#[ignore = "needs the real agents"]
fn codex_on_a_terminal() {
    on_each_rung(|lab, user| {
        prepare(lab, user, &["api.openai.com"]);
        lab.route("/v1/", openai_model);
        user.set("OPENAI_API_KEY", format!("sk-{}-{}", "proj", "dummy".repeat(20)));
        // Its own sandbox needs namespaces.
        let (command, resume) = match user.rung {
            "netns" => ("codex", "codex resume --last"),
            _ => ("codex -s danger-full-access", "codex resume --last -s danger-full-access"),
        };
        let questions = &[
            ("Sign in with ChatGPT", "3"),
            ("Paste or type your API key", "Enter"),
            ("Use an OpenAI API key", "Enter"),
            ("Trust this folder?", "Enter"),
        ];
        let change_model = ("/model", &[("Select Model", "Down Enter"), ("Select Reasoning", "1")][..], " low");
        // It offers its prompt before it asks for trust, and names its model only after.
        let (ready, exit, conversations) = ("GPT-", "/quit", ".codex/sessions/");
        drive(lab, user, &Agent { command, resume, questions, ready, change_model, exit, conversations });
    });
}

#[test]
#[ignore = "needs the real agents"]
fn gemini_on_a_terminal() {
    on_each_rung(|lab, user| {
        prepare(lab, user, &["generativelanguage.googleapis.com"]);
        lab.route("/v1beta/", google_model);
        user.set("GEMINI_API_KEY", format!("AI{}{}", "za", "dummy".repeat(7)));
        let questions = &[
            ("Do you trust", "Enter"),
            ("How would you like to authenticate", "Enter"),
            ("Enter Gemini API Key", "Enter"),
            ("Allow once", "Enter"),
        ];
        let (command, resume, ready, exit) = ("gemini", "gemini --resume", "Type your message", "/quit");
        let change_model = ("/model set gemini-2.5-flash --persist", &[][..], "gemini-2.5-flash");
        let conversations = ".gemini/tmp/";
        drive(lab, user, &Agent { command, resume, questions, ready, change_model, exit, conversations });
    });
}

#[test]
#[ignore = "needs the real agents"]
fn opencode_on_a_terminal() {
    on_each_rung(|lab, user| {
        prepare_anthropic(lab, user);
        let (command, resume, ready, exit) = ("opencode", "opencode --continue", "commands", "/exit");
        let change_model =
            ("/models", &[("Select model", "h a i k u Space Enter"), ("Select variant", "Enter")][..], "Haiku");
        let questions = &[("Allow once", "Enter")];
        drive(lab, user, &Agent { command, resume, questions, ready, change_model, exit, conversations: "^$" });
    });
}
