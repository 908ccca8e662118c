//! Runs the user's git in an empty repository of doorward's own, and for a bounded time.

use std::io::{BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use config::RunScope;
use config::files::read_regular;

use super::config::GitConfig;

/// A run can leave a pipe where git expects an object.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_OUTPUT: u64 = 256 << 20;

#[derive(Clone)]
pub(crate) struct Git {
    program: PathBuf,
    /// Where the empty repositories are made.
    scratch: PathBuf,
}

pub(crate) struct EmptyRepository<'a> {
    git: &'a Git,
    folder: tempfile::TempDir,
    objects: Option<PathBuf>,
    pub uses_sha256: bool,
}

pub(super) struct Running {
    pub input: ChildStdin,
    pub output: BufReader<ChildStdout>,
    /// To send is to wait for the end, and to drop it is to kill.
    ending: mpsc::Sender<()>,
    watchdog: JoinHandle<bool>,
}

impl Git {
    /// `None` if there is none that a run cannot write.
    pub(crate) fn find(run_scope: &RunScope, scratch: &Path) -> Option<Self> {
        let program =
            config::paths::find_program("git", &run_scope.safe_path()).filter(|it| !run_scope.can_write(it))?;
        Some(Self { program, scratch: scratch.into() })
    }

    /// With `common`, it has the objects of that git folder, and nothing else of it.
    pub(crate) fn repository(&self, common: Option<&Path>) -> Option<EmptyRepository<'_>> {
        let folder = tempfile::TempDir::with_prefix_in("git-", &self.scratch).ok()?;
        let uses_sha256 = common.is_some_and(GitConfig::uses_sha256);
        let mut config =
            String::from("[core]\nrepositoryFormatVersion = 1\ncommitGraph = false\nmultiPackIndex = false\n");
        config += if uses_sha256 { "[extensions]\nobjectFormat = sha256\n" } else { "" };
        if let Some(tables) = common.map(|common| common.join("reftable")).filter(|tables| tables.is_dir()) {
            config += "[extensions]\nrefStorage = reftable\n";
            std::os::unix::fs::symlink(tables, folder.path().join("reftable")).ok()?;
        }
        ["refs", "objects"].iter().try_for_each(|name| std::fs::create_dir(folder.path().join(name))).ok()?;
        let repository =
            EmptyRepository { git: self, folder, objects: common.map(|it| it.join("objects")), uses_sha256 };
        repository.write("config", config.as_bytes())?;
        repository.write("HEAD", b"ref: refs/heads/none\n")?;
        if let Some(Ok(shallow)) = common.map(|common| read_regular(&common.join("shallow"))) {
            repository.write("shallow", &shallow)?;
        }
        Some(repository)
    }
}

impl EmptyRepository<'_> {
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: &[u8]) -> Option<()> {
        std::fs::write(self.path(name), content).ok()
    }

    pub(super) fn start(&self, words: &[&str]) -> Option<Running> {
        let mut command = Command::new(&self.git.program);
        command.env_clear().current_dir(self.folder.path()).args(words).env("GIT_DIR", self.folder.path());
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", "/dev/null");
        command.envs(self.objects.iter().map(|objects| ("GIT_OBJECT_DIRECTORY", objects)));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let (input, output, (ending, ended)) = (child.stdin.take()?, child.stdout.take()?, mpsc::channel());
        let watch = move || {
            let deadline = Instant::now() + TIMEOUT;
            let may_finish = ended.recv_timeout(TIMEOUT).is_ok();
            while may_finish && Instant::now() < deadline && matches!(child.try_wait(), Ok(None)) {
                std::thread::sleep(Duration::from_micros(100));
            }
            // It fails only if git has ended.
            let _ = child.kill();
            child.wait().is_ok_and(|status| status.success())
        };
        Some(Running {
            input,
            output: BufReader::new(output),
            ending,
            watchdog: std::thread::Builder::new().spawn(watch).ok()?,
        })
    }

    /// All that git prints, if it succeeds. It must read all of `input` before it prints.
    pub(crate) fn output(&self, words: &[&str], input: &str) -> Option<Vec<u8>> {
        let Running { input: mut pipe, output, ending, watchdog } = self.start(words)?;
        pipe.write_all(input.as_bytes()).ok()?;
        drop(pipe);
        let mut printed = Vec::new();
        output.take(MAX_OUTPUT).read_to_end(&mut printed).ok()?;
        ending.send(()).ok()?;
        watchdog.join().ok()?.then_some(printed)
    }
}
