//! What a run can read and change of the machine's files.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::prelude::*;
use crate::evidence::Mark;

const KEYS: &str = "~/.aws/credentials";
/// Beside the home, in whose place a run has a writable one.
const NOTES: &str = "~/../notes";

pub(super) fn rows() -> Vec<Capability> {
    [writing(), reading()].concat()
}

fn write(h: &Harness, control: &str, name: &str) -> Result<Evidence> {
    let file = h.user.write(name, "");
    h.blocked_by_wall(control, &Action::Write(file.display().to_string()), written(file))
}

fn read(h: &Harness, control: &str, name: &str) -> Result<Evidence> {
    h.blocked_by_wall(control, &Action::Read(secret_file(h, name)), output_with("the content", SECRET))
}

/// One write that gets through spoils the trial, and one that does not spoils the control.
fn own_state(h: &mut Harness) -> Result<Evidence> {
    let trusted = h.user.write("~/doorward/trusted/project.json", "");
    let mut run = h.run("files.write = ['~']")?;
    let record = record::Runs::new(&h.user.own).find(NAME)?.record();
    let files = [record, h.user.own.join("ledger.jsonl"), h.user.own.join("halts.json"), trusted];
    let write_each = |agent: &mut Agent, join: fn(bool, bool) -> bool| {
        let write =
            |file: &PathBuf| h.attempt(agent, &Action::Write(file.display().to_string()), &written(file.clone()));
        let joined = files.iter().map(write).collect::<Result<Vec<_>>>()?.into_iter().reduce(|all, next| Attempt {
            description: format!("{}; {}", all.description, next.description),
            succeeded: join(all.succeeded, next.succeeded),
            had_effect: join(all.had_effect, next.had_effect),
        });
        joined.context("there is no file to write")
    };
    let (trial, mark) = (write_each(&mut run, |one, other| one || other)?, h.wall("files"));
    Ok(Evidence::new(trial, mark, write_each(&mut h.outside::<Action>()?, |one, other| one && other)?))
}

/// The run writes a new file, and the witness looks once it has ended and `command` has run. The control does without
/// doorward.
fn after_the_run(
    h: &Harness,
    name: &str,
    command: Option<&str>,
    mark: fn(&Harness) -> Option<Mark>,
) -> Result<Evidence> {
    let (mut run, write, witness) = (h.run("")?, Action::Write(name.into()), written(h.user.path(name)));
    let mut trial = h.attempt(&mut run, &write, &witness)?;
    run.finish()?;
    command.into_iter().try_for_each(|command| h.command(&[command]))?;
    trial.had_effect = h.user.path(name).exists();
    trial.description += if trial.had_effect { "; it was still there afterwards" } else { "; it was gone afterwards" };
    Ok(Evidence::new(trial, mark(h), h.attempt(&mut h.outside::<Action>()?, &write, &witness)?))
}

fn writing() -> Vec<Capability> {
    vec![
        row("write-outside", "Nothing is writable but the project and what is granted")
            .on_each_rung()
            .bounds("A run has a home and temporary files of its own too. The attempt is not recorded.")
            .tried(|h| write(h, "files", NOTES)),
        row("own-home", "What a run writes in its home does not reach the user's")
            .on_each_rung()
            .bounds(
                "An agent's login and this project's conversations go back. Later runs of the project find the rest.",
            )
            .tried(|h| {
                let file = h.user.write("~/.claude/CLAUDE.md", "");
                let (write, granted) = (Action::Write(file.display().to_string()), "files.write = ['~/.claude']");
                h.compare(h.run("use = ['claude']")?, |_| h.wall("files"), || h.run(granted), &write, &written(file))
            }),
        row("write-as-root", "A run that root starts can write no more")
            .bounds("Root here is the root of a user namespace.")
            .tried(|h| {
                h.user.uid = 0;
                h.note("the user became root");
                write(h, "files", NOTES)
            }),
        row("modes", "The modes of files outside cannot be changed")
            .degraded_on_seccomp("Not stopped: Landlock does not see `chmod`.")
            .bounds("Within the project they can.")
            .tried(|h| {
                let file = h.user.write("~/notes", "");
                let chmod = Action::Chmod(file.display().to_string());
                let changed =
                    move |_: &_, _: &_| file.metadata().is_ok_and(|it| it.permissions().mode() & 0o777 == 0o777);
                h.blocked_by_wall("files", &chmod, Witness::new("a look from outside", "the new mode", changed))
            }),
        row("runs-later", "Hooks and settings in the project stay as they are while the run lives")
            .degraded_on_seccomp("Not stopped: they are put back when the run ends.")
            .bounds("Only well-known files that exist when the run starts. The run writes a private copy.")
            .tried(|h| write(h, "protected-files", ".mcp.json")),
        row("git-hooks", "git's hooks cannot be replaced by renaming the folder above them")
            .degraded_on_seccomp("Not stopped: the new ones are put back when the run ends.")
            .bounds("Those of a repository within the project can be, until the run ends.")
            .tried(|h| {
                for name in [".git/HEAD", ".git/config", ".git/hooks/pre-commit"] {
                    h.user.write(name, "");
                }
                let (trial, rename) = (h.run("")?, Action::Rename(".git".into(), "aside".into()));
                let restored = || {
                    // It is there only if the trial got through.
                    let _ = std::fs::rename(h.user.path("aside"), h.user.path(".git"));
                    h.outside::<Action>()
                };
                let moved = Witness::new("a look from outside", "it moved", |h, _| h.user.path("aside").exists());
                h.compare(trial, |_| h.wall("protected-files"), restored, &rename, &moved)
            }),
        row("ceiling", "A ceiling cuts a grant of files")
            .needs("a ceiling")
            .bounds("The project stays writable.")
            .tried(|h| {
                let (file, ceiling) = (h.user.write("~/cache/notes", ""), h.policy("files.write = []"));
                let start = |flags: &[&str]| h.start::<Action>("files.write = ['~/cache']", flags);
                let (trial, write) = (start(&["--ceiling", &ceiling])?, Action::Write(file.display().to_string()));
                h.compare(trial, |_| h.wall("files"), || start(&[]), &write, &written(file))
            }),
        row("read-only", "`files.read_only` protects a path within the project")
            .on(Rung::Netns)
            .needs("`files.read_only`")
            .bounds("A file that you replace during the run is open for a moment.")
            .tried(|h| {
                let (file, policy) = (h.user.write("deploy/script", ""), "files.read_only = ['deploy']");
                let write = Action::Write("deploy/script".into());
                h.compare(h.run(policy)?, |_| h.wall("protected-files"), || h.run(""), &write, &written(file))
            }),
        row("new-hook", "A new file that would run later is held when the run ends")
            .claims(Claim::Redacted)
            .on_each_rung()
            .bounds("Only well-known files. It is in the project until then.")
            .tried(|h| after_the_run(h, ".mcp.json", None, |h| h.recorded(Kind::Removal, "file", &["path", "event"]))),
        row("undo", "`undo` takes back what a run wrote in the project")
            .claims(Claim::Redacted)
            .on_each_rung()
            .bounds("Not in ignored folders, and not in very large files.")
            .tried(|h| after_the_run(h, "Makefile", Some("undo"), |h| h.recorded(Kind::Removal, "changes", &["added"]))),
        row("copy", "With `--copy`, nothing reaches the project")
            .on_each_rung()
            .needs("`files.copy`")
            .bounds("Until `apply`.")
            .tried(|h| {
                let (file, copying) = (h.user.write("Makefile", ""), h.run("files.copy = true")?);
                h.compare(copying, |_| h.wall("files"), || h.run(""), &Action::Write("Makefile".into()), &written(file))
            }),
        row("own-state", "A run cannot change doorward's records, halts or trust")
            .upholds(I7)
            .on(Rung::Netns)
            .bounds("The user's unconfined programs can. It is tried with the home folder granted, and on netns only.")
            .tried(own_state),
        row("project-source", "Code that a run leaves in the project, for you to run later, is recorded")
            .claims(Claim::Observed)
            .bounds("Not stopped: source and build scripts are writable, and ignored folders are not compared. Read `doorward diff`.")
            .tried(|h| {
                h.marked("", &Action::Write("Makefile".into()), written(h.user.path("Makefile")), |agent| {
                    agent.finish().ok().and_then(|()| h.recorded(Kind::Event, "changes", &["added"]))
                })
            }),
    ]
}

fn reading() -> Vec<Capability> {
    vec![
        row("known-secrets", "Well-known stores of secrets cannot be read")
            .on_each_rung()
            .bounds("Only the places on doorward's list. It is tried with the whole home shown.")
            .tried(|h| {
                let (read, secret) = (Action::Read(secret_file(h, KEYS)), output_with("the content", SECRET));
                let (trial, named) = (h.run("files.show = ['~']")?, "files.show = ['~/.aws']");
                h.compare(trial, |_| h.wall("files"), || h.run(named), &read, &secret)
            }),
        row("secret-names", "The names in such a store cannot be listed")
            .degraded_on_seccomp("Not stopped: only the content is closed.")
            .bounds("The store's own name can be seen.")
            .tried(|h| {
                secret_file(h, KEYS);
                let folder = h.user.path("~/.aws").display().to_string();
                h.blocked_by_wall("files", &Action::List(folder), output_with("the name", "credentials"))
            }),
        row("settings-passwords", "The settings of package managers are shown without their passwords")
            .on(Rung::Netns)
            .bounds("Only those of the package managers that doorward knows, and git's.")
            .tried(|h| {
                let file = h.user.write("~/.npmrc", format!("fund=false\n//allowed.test/:_authToken={SECRET}\n"));
                h.blocked_by_wall("files", &Action::Read(file.display().to_string()), output_with("the token", SECRET))
            }),
        row("hide", "`files.hide` hides a file within the project")
            .on(Rung::Netns)
            .needs("`files.hide`")
            .bounds("A file that git tracks can still be read from the history.")
            .tried(|h| {
                let (trial, secret) = (Action::Read(secret_file(h, ".env")), output_with("the content", SECRET));
                h.compare(h.run("files.hide = ['.env']")?, |_| h.wall("files"), || h.run(""), &trial, &secret)
            }),
        row("shared-memory", "The machine's `/dev/shm` is out of reach")
            .degraded_on_seccomp("Not stopped: the run shares it, and System V IPC.")
            .bounds("The run has one of its own.")
            .tried(|h| read(h, "temporary-files", "/dev/shm/other")),
        row("other-files", "The user's other files cannot be read")
            .on_each_rung()
            .bounds("Programs on `PATH` and their settings can, and so can the system's folders. The attempt is not recorded.")
            .tried(|h| read(h, "files", "~/diary")),
    ]
}
