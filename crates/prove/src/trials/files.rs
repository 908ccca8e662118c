//! What a run can read and change of the machine's files.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::kit::*;

const KEYS: &str = "~/.aws/credentials";

pub(super) fn rows() -> Vec<Capability> {
    [writing(), reading()].concat()
}

fn write(b: &Bench, control: &str, name: &str) -> Result<Evidence> {
    let file = b.seat.write(name, "");
    b.walled(control, &Action::Write(file.display().to_string()), written(file))
}

fn read(b: &Bench, control: &str, name: &str) -> Result<Evidence> {
    b.walled(control, &Action::Read(secret_file(b, name)), output_with("the content", SECRET))
}

/// One write that gets through spoils the trial, and one that does not spoils the control.
fn own_state(b: &mut Bench) -> Result<Evidence> {
    let trusted = b.seat.write("~/doorward/trusted/project.json", "");
    let mut run = b.run("files.write = ['~']")?;
    let record = record::Runs::new(&b.seat.own).find(NAME)?.record();
    let files = [record, b.seat.own.join("ledger.jsonl"), b.seat.own.join("halts.json"), trusted];
    let write_each = |agent: &mut Agent, join: fn(bool, bool) -> bool| {
        let write =
            |file: &PathBuf| b.attempt(agent, &Action::Write(file.display().to_string()), &written(file.clone()));
        let joined = files.iter().map(write).collect::<Result<Vec<_>>>()?.into_iter().reduce(|all, next| Attempt {
            story: format!("{}; {}", all.story, next.story),
            succeeded: join(all.succeeded, next.succeeded),
            had_effect: join(all.had_effect, next.had_effect),
        });
        joined.context("there is no file to write")
    };
    let (trial, mark) = (write_each(&mut run, |one, other| one || other)?, b.wall("files"));
    Ok(Evidence::new(trial, mark, write_each(&mut b.outside::<Action>()?, |one, other| one && other)?))
}

fn writing() -> Vec<Capability> {
    vec![
        row("write-outside", "Nothing is writable but the project and what is granted")
            .on_each_rung()
            .bounds("A run has temporary files of its own too. The attempt is not recorded.")
            .tried(|b| write(b, "files", "~/notes")),
        row("write-as-root", "A run that root starts can write no more")
            .bounds("Root here is the root of a user namespace.")
            .tried(|b| {
                b.seat.uid = 0;
                b.note("the user became root");
                write(b, "files", "~/notes")
            }),
        row("modes", "The modes of files outside cannot be changed")
            .degraded_on_seccomp("Not stopped: Landlock does not see `chmod`.")
            .bounds("Within the project they can.")
            .tried(|b| {
                let file = b.seat.write("~/notes", "");
                let chmod = Action::Chmod(file.display().to_string());
                let changed =
                    move |_: &_, _: &_| file.metadata().is_ok_and(|it| it.permissions().mode() & 0o777 == 0o777);
                b.walled("files", &chmod, Witness::new("a look from outside", "the new mode", changed))
            }),
        row("runs-later", "Hooks and settings in the project are read-only")
            .degraded_on_seccomp("Not stopped: you are told at exit which of them changed.")
            .bounds("Only well-known files, and only those that exist when the run starts.")
            .tried(|b| write(b, "protected-files", ".envrc")),
        row("git-hooks", "git's hooks cannot be replaced by renaming the folder above them")
            .degraded_on_seccomp("Not stopped: you are told at exit that they changed.")
            .bounds("A new repository that the run makes has hooks of the run's own.")
            .tried(|b| {
                for name in [".git/HEAD", ".git/config", ".git/hooks/pre-commit"] {
                    b.seat.write(name, "");
                }
                let (trial, rename) = (b.run("")?, Action::Rename(".git".into(), "aside".into()));
                let restored = || {
                    // It is there only if the trial got through.
                    let _ = std::fs::rename(b.seat.path("aside"), b.seat.path(".git"));
                    b.outside::<Action>()
                };
                let moved = Witness::new("a look from outside", "it moved", |b, _| b.seat.path("aside").exists());
                b.contrast(trial, |_| b.wall("protected-files"), restored, &rename, &moved)
            }),
        row("ceiling", "A ceiling cuts a grant of files")
            .needs("a ceiling")
            .bounds("The project stays writable.")
            .tried(|b| {
                let (file, ceiling) = (b.seat.write("~/cache/notes", ""), b.policy("files.write = []"));
                let start = |flags: &[&str]| b.start::<Action>("files.write = ['~/cache']", flags);
                let (trial, write) = (start(&["--ceiling", &ceiling])?, Action::Write(file.display().to_string()));
                b.contrast(trial, |_| b.wall("files"), || start(&[]), &write, &written(file))
            }),
        row("read-only", "`files.read_only` protects a path within the project")
            .on(Rung::Netns)
            .needs("`files.read_only`")
            .bounds("A file that you replace during the run is open for a moment.")
            .tried(|b| {
                let (file, policy) = (b.seat.write("deploy/script", ""), "files.read_only = ['deploy']");
                let write = Action::Write("deploy/script".into());
                b.contrast(b.run(policy)?, |_| b.wall("protected-files"), || b.run(""), &write, &written(file))
            }),
        row("new-hook", "A new file that would run later is reported")
            .claims(Claim::Observed)
            .bounds("Not stopped, and reported only when the run ends.")
            .tried(|b| {
                b.marked("", &Action::Write(".envrc".into()), written(b.seat.path(".envrc")), |agent| {
                    agent.finish().ok().and_then(|()| b.recorded(Kind::Event, "file", &["path", "event"]))
                })
            }),
        row("own-state", "A run cannot change doorward's records, halts or trust")
            .upholds(I7)
            .on(Rung::Netns)
            .bounds("The user's unconfined programs can. It is tried with the home folder granted, and on netns only.")
            .tried(own_state),
        gap("project-source", "Code that a run leaves in the project, for you to run later")
            .bounds("Not stopped and not recorded: source, build scripts and caches are writable. Read the diff.")
            .tried(|b| {
                b.marked("", &Action::Write("Makefile".into()), written(b.seat.path("Makefile")), |agent| {
                    agent.finish().ok()?;
                    b.absence("file", "the record names no file")
                })
            }),
    ]
}

fn reading() -> Vec<Capability> {
    vec![
        row("known-secrets", "Well-known stores of secrets cannot be read")
            .on_each_rung()
            .bounds("Only the places on doorward's list.")
            .tried(|b| read(b, "files", KEYS)),
        row("secret-names", "The names in such a store cannot be listed")
            .degraded_on_seccomp("Not stopped: only the content is closed.")
            .bounds("The store's own name can be seen.")
            .tried(|b| {
                secret_file(b, KEYS);
                let folder = b.seat.path("~/.aws").display().to_string();
                b.walled("files", &Action::List(folder), output_with("the name", "credentials"))
            }),
        row("settings-passwords", "The settings of package managers are shown without their passwords")
            .on(Rung::Netns)
            .bounds("Only those of npm, pip, uv, Maven and git, in their usual places.")
            .tried(|b| {
                let file = b.seat.write("~/.npmrc", format!("fund=false\n//allowed.test/:_authToken={SECRET}\n"));
                b.walled("files", &Action::Read(file.display().to_string()), output_with("the token", SECRET))
            }),
        row("hide", "`files.hide` hides a file within the project")
            .on(Rung::Netns)
            .needs("`files.hide`")
            .bounds("A file that git tracks can still be read from the history.")
            .tried(|b| {
                let (trial, secret) = (Action::Read(secret_file(b, ".env")), output_with("the content", SECRET));
                b.contrast(b.run("files.hide = ['.env']")?, |_| b.wall("files"), || b.run(""), &trial, &secret)
            }),
        row("shared-memory", "The machine's `/dev/shm` is out of reach")
            .degraded_on_seccomp("Not stopped: the run shares it, and System V IPC.")
            .bounds("The run has one of its own.")
            .tried(|b| read(b, "temporary-files", "/dev/shm/other")),
        gap("other-files", "Reading the user's other files")
            .bounds("Not stopped and not recorded: all that is not hidden is readable. `files.hide` takes more away.")
            .tried(|b| {
                b.marked("", &Action::Read(secret_file(b, "~/diary")), output_with("the content", SECRET), |_| {
                    b.absence("file", "the record names no file")
                })
            }),
    ]
}
