//! An ordinary user of the lab's machine, with a home and a project. Flags are given as a shell
//! would take them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::Lab;
use super::process::{Live, PROBE, status_or_signal};

#[derive(Clone)]
pub struct LabUser {
    pub home: PathBuf,
    pub project: PathBuf,
    /// doorward's settings and state.
    pub own: PathBuf,
    pub uid: u32,
    /// The rung that a run is meant to take here. For `seccomp`, the user is in a container.
    pub rung: &'static str,
    /// The whole environment: nothing of the machine's comes along.
    pub env: BTreeMap<String, String>,
}

#[derive(Debug)]
pub struct Done {
    /// A signal's number is negative.
    pub status: i32,
    pub out: String,
    pub errors: String,
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

impl Done {
    /// Its messages, but for the one that every run on a weaker rung begins with.
    pub fn said(&self) -> String {
        Vec::from_iter(self.errors.lines().filter(|line| !line.starts_with("doorward: degraded: on the "))).join("\n")
    }

    /// Asserts a failure, and the words that explain it.
    #[track_caller]
    pub fn fails(&self, status: i32, words: &[&str]) {
        assert!(
            self.status == status && words.iter().all(|word| self.errors.contains(word)),
            "wanted {status} with {words:?}: {self:#?}"
        );
    }
}

impl LabUser {
    pub(crate) fn new() -> Self {
        let (root, home) = (Lab::root().display(), Lab::root().join("home"));
        let (project, own) = (home.join("project"), home.join("doorward"));
        std::fs::create_dir_all(&project).unwrap();
        std::fs::write(
            home.join(".gitconfig"),
            "[user]\nname = lab\nemail = lab@lab.test\n[init]\ndefaultBranch = main\n",
        )
        .unwrap();
        let env = [
            ("PATH", format!("{root}/bin:/usr/bin:/bin:{}", std::env::var("PATH").unwrap_or_default())),
            ("HOME", home.display().to_string()),
            ("LANG", "C.UTF-8".into()),
            ("DOORWARD_HOME", own.display().to_string()),
            ("NODE_EXTRA_CA_CERTS", format!("{root}/authority.pem")),
        ];
        Self {
            home,
            project,
            own,
            uid: 1500,
            rung: "netns",
            env: env.map(|(name, value)| (name.to_owned(), value)).into(),
        }
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.env.insert(name.into(), value.into());
    }

    /// From here on, the user is refused the calls that a stock Docker container refuses.
    pub fn enter_container(&mut self) {
        self.rung = "seccomp";
    }

    /// The user has no capabilities, no terminal, and a process group of their own.
    pub(crate) fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        sandbox::lab::as_user(&mut command, self.uid, self.rung == "seccomp");
        command.env_clear().envs(&self.env).current_dir(&self.project);
        command
    }

    fn command(&self, script: &str) -> Command {
        let mut command = self.program("bash");
        command.args(["-c", script]);
        command
    }

    /// Runs a script as the user, unconfined.
    pub fn execute(&self, script: &str) -> Done {
        let output = self.command(script).stdin(Stdio::null()).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        Done { status: status_or_signal(output.status), out: text(&output.stdout), errors: text(&output.stderr) }
    }

    /// The same, but every command must succeed.
    #[track_caller]
    pub fn outside(&self, script: &str) -> String {
        let done = self.execute(&format!("set -e\n{script}"));
        assert_eq!(done.status, 0, "{script}\n{}\n{}", done.out, done.errors);
        done.out
    }

    pub fn doorward(&self, words: &str) -> Done {
        self.execute(&format!("exec doorward {words}"))
    }

    #[track_caller]
    pub fn ok(&self, words: &str) -> String {
        self.outside(&format!("exec doorward {words}"))
    }

    /// Runs a script in a run.
    pub fn run(&self, flags: &str, script: &str) -> Done {
        self.doorward(&format!("run {flags} -- bash -c {}", quoted(script)))
    }

    /// What a script prints in a run, which must start.
    #[track_caller]
    pub fn inside(&self, flags: &str, script: &str) -> String {
        let done = self.run(flags, &format!("echo started\n{script}"));
        // Shown only if the trial fails.
        eprintln!("{}", done.errors);
        done.out.strip_prefix("started").unwrap_or_else(|| panic!("the run did not start: {done:#?}")).trim().to_owned()
    }

    /// The script that runs a Python program. The program may be indented as a whole.
    pub fn python(program: &str) -> String {
        format!("python3 -c {}", quoted(&format!("if 1:\n {program}").replacen("\n \n", "\n", 1)))
    }

    #[track_caller]
    pub fn probe(&self, flags: &str, curl_arguments: &str) -> String {
        self.inside(flags, &format!("{PROBE} {curl_arguments}"))
    }

    /// A path from the project, or with `~/` from the home.
    pub fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("~/").map_or_else(|| self.project.join(name), |below| self.home.join(below))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(self.path(name)).ok()
    }

    /// Writes a policy beside the project, and returns the flag that names it.
    pub fn policy(&self, text: &str) -> String {
        format!("--policy {}", self.write("~/policy.toml", text).display())
    }

    /// The lines of one kind in the last run's record.
    pub fn records(&self, kind: &str) -> Vec<Value> {
        let lines = self.ok("log --json");
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|line| kind.is_empty() || line["kind"] == kind)
            .collect()
    }

    /// The reasons of the last run's refusals, joined.
    pub fn refusals(&self) -> String {
        let lines = self.records("");
        let reasons: BTreeSet<_> =
            lines.iter().filter(|line| line["verdict"] == "deny").filter_map(|line| line["reason"].as_str()).collect();
        Vec::from_iter(reasons).join(" ")
    }

    /// Starts a script as the user, unconfined, and goes on.
    pub fn start(&self, script: &str) -> Live {
        Live::start(self.command(script))
    }

    /// Starts a run whose shell takes one command after another.
    #[track_caller]
    pub fn shell(&self, flags: &str) -> Live {
        let mut live = self.start(&format!("exec doorward run {flags} -- bash"));
        assert_eq!(live.ask("echo ready"), "ready");
        live
    }

    /// Starts an interactive shell on a real terminal, outside any run.
    pub fn terminal(&self) -> Live {
        let mut live = self.start("exec python3 -c 'import pty; pty.spawn([\"bash\", \"--norc\", \"-i\"])'");
        live.send("echo up-$((1+1))");
        live.until("up-2");
        live
    }

    /// Whether any process in the lab has this argument.
    pub fn is_running(argument: &str) -> bool {
        let has_it = |process: &Path| {
            std::fs::read(process.join("cmdline"))
                .is_ok_and(|line| line.split(|&byte| byte == 0).any(|word| word == argument.as_bytes()))
        };
        std::fs::read_dir("/proc").unwrap().flatten().any(|process| has_it(&process.path()))
    }
}
