//! Finds what the programs on `PATH` need of the user's files.

use std::collections::BTreeSet;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use config::files::entries_of;
use config::paths::{Resolved, resolve};
use config::{RunScope, variable};

/// No link here leads to the user's files, and there are too many to look at.
const SYSTEM_FOLDERS: &[&str] = &["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
const PROGRAM_FOLDERS: &[&str] = &["bin", "sbin", "condabin", "libexec", "shims"];
/// A folder that has one of these beside its `bin` is an installation, unless it is somebody's project.
const INSTALLATION_MARKS: &[&str] = &["pyvenv.cfg", "conda-meta", "pkg/tool", "tools/image", "release", "LICENSE"];
const PROJECT_MARKS: &[&str] = &[".git", ".env"];
/// What a program may need of a folder that holds other things too.
const LIBRARIES: &[&str] = &["lib", "lib64", "libexec"];
const BESIDE_LIBRARIES: &[&str] = &["boot", "conf", "include", "share"];
/// Many tools install programs here. Each is shown by itself, so that the run can add its own.
const OF_MANY_TOOLS: &[&str] = &[".local/bin", ".cargo/bin", "go/bin"];

/// Programs that choose among versions, each with where it keeps them. A final `/` stands for each entry by itself, so
/// that the run can install more.
const VERSION_MANAGERS: &[(&str, &str)] = &[
    ("rustup", "${RUSTUP_HOME:-~/.rustup}"),
    ("uv", "${XDG_DATA_HOME:-~/.local/share}/uv/python/"),
    ("uv", "$UV_PYTHON_INSTALL_DIR/"),
    ("mise", "${XDG_DATA_HOME:-~/.local/share}/mise/installs/"),
    ("node", "$NVM_DIR"),
    ("java", "$JAVA_HOME"),
    ("go", "$GOROOT"),
];

pub(crate) struct Installations<'a> {
    run_scope: &'a RunScope,
    is_visible: &'a dyn Fn(&Path) -> bool,
    /// The folders that hold all sorts of things, such as the homes and `~/.local`.
    general: Vec<PathBuf>,
    searched: BTreeSet<PathBuf>,
    found: Vec<PathBuf>,
}

impl<'a> Installations<'a> {
    /// The paths to show, which may have links in them. `closed` has the homes, and their like.
    pub(crate) fn find(
        run_scope: &'a RunScope,
        closed: &[PathBuf],
        is_visible: &'a dyn Fn(&Path) -> bool,
    ) -> Vec<PathBuf> {
        let shared = ["", ".local", ".local/share", ".config", ".cache"];
        let general = closed.iter().flat_map(|folder| shared.map(|name| folder.join(name))).collect();
        let mut this = Self { run_scope, is_visible, general, searched: BTreeSet::new(), found: Vec::new() };
        let path = variable("PATH").unwrap_or_default();
        let is_system = |folder: &PathBuf| SYSTEM_FOLDERS.iter().any(|system| folder == Path::new(system));
        for folder in std::env::split_paths(&path).filter(|folder| folder.is_absolute() && !is_system(folder)) {
            this.add_program_folder(&folder);
        }
        // Tools use the project's virtual environment without its being on `PATH`.
        let places = &run_scope.places;
        for folder in BTreeSet::from([&places.project, &places.working]) {
            [".venv", "venv"].iter().for_each(|name| this.add_interpreter_of(&folder.join(name).join("bin")));
        }
        for (program, written) in VERSION_MANAGERS {
            let Some(folder) = places.path(written).ok().filter(|folder| folder.is_dir()) else { continue };
            if config::paths::find_program(program, &path).is_none() || this.is_general(&resolve(&folder).target) {
                continue;
            }
            let versions = entries_of(&folder).filter(|entry| !entry.file_name().as_bytes().starts_with(b"."));
            let paths =
                if written.ends_with('/') { versions.map(|entry| entry.path()).collect() } else { vec![folder] };
            this.found.extend(paths.into_iter().filter(|path| !run_scope.can_write(path)));
        }
        this.found
    }

    fn is_general(&self, folder: &Path) -> bool {
        self.general.iter().any(|general| general.starts_with(folder))
    }

    fn is_shown(&self, path: &Path) -> bool {
        (self.is_visible)(path) || self.found.iter().any(|found| path.starts_with(found))
    }

    fn add_program_folder(&mut self, written: &Path) {
        let Resolved { target: folder, links } = resolve(written);
        if !folder.is_dir() || !self.searched.insert(written.into()) {
            return;
        }
        // A run may have put links there, to be shown what they lead to.
        if links.iter().chain([&folder]).any(|place| self.run_scope.holds(place)) {
            return self.add_interpreter_of(&folder);
        }
        let is_installed = !(self.is_visible)(&folder) && self.add_installation(&folder);
        let is_of_many =
            !is_installed && !(self.is_visible)(&folder) && OF_MANY_TOOLS.iter().any(|it| folder.ends_with(it));
        let holds_only_programs = is_installed
            || PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name))
            || self.is_version_folder(&folder);
        let is_general = self.is_general(&folder) || is_of_many || !(holds_only_programs || (self.is_visible)(&folder));
        self.found.extend((!is_general).then(|| written.to_owned()));
        if is_general && !is_of_many && !self.is_general(&folder) {
            self.found.extend(LIBRARIES.iter().map(|name| folder.join(name)));
        }
        if folder.with_file_name("pyvenv.cfg").exists() || folder.ends_with("node_modules/.bin") {
            return self.add_interpreter_of(&folder);
        }
        for entry in entries_of(&folder) {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            if is_link || is_general || (!is_installed && !(self.is_visible)(&folder)) {
                self.add_program(&entry.path());
            }
        }
    }

    /// `folder` holds programs. Returns whether the folder above it is theirs alone.
    fn add_installation(&mut self, folder: &Path) -> bool {
        let is_program_folder = PROGRAM_FOLDERS.iter().any(|name| folder.ends_with(name));
        if let Some(modules) = folder.ancestors().filter(|folder| folder.ends_with("node_modules")).last() {
            self.found.push(modules.into());
            return true;
        }
        let Some(prefix) = folder.parent().filter(|_| is_program_folder) else { return false };
        let has = |marks: &[&str]| marks.iter().any(|mark| prefix.join(mark).exists());
        // pyenv and its like are git repositories themselves.
        let manages_versions = prefix.join("shims").is_dir();
        let is_marked = has(INSTALLATION_MARKS) || (has(LIBRARIES) && self.is_version_folder(folder));
        if !self.is_general(prefix) && (manages_versions || (is_marked && !has(PROJECT_MARKS))) {
            self.found.push(prefix.into());
            return true;
        }
        let beside = if has(LIBRARIES) && !self.is_general(prefix) { BESIDE_LIBRARIES } else { &[] };
        self.found.extend(LIBRARIES.iter().chain(beside).map(|name| prefix.join(name)));
        false
    }

    fn add_program(&mut self, written: &Path) {
        let Resolved { target, links } = resolve(written);
        let is_executable = target.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
        let is_planted = links.iter().chain([&target]).any(|place| self.run_scope.holds(place));
        if !is_executable || is_planted || !self.searched.insert(target.clone()) {
            return;
        }
        let folder = target.parent().unwrap_or(&target);
        if !self.is_shown(&target) {
            if self.add_installation(folder) {
                self.add_interpreter_of(folder);
            } else if self.is_version_folder(folder) && folder.parent().is_some_and(|it| self.is_version_folder(it)) {
                self.found.push(folder.into());
            }
        }
        if !links.iter().chain([&target]).all(|place| self.is_shown(place)) {
            self.found.push(written.into());
        }
        if let Some(interpreter) = (!(self.is_visible)(&target)).then(|| interpreter_of(&target)).flatten() {
            self.add_program(&interpreter);
        }
    }

    /// Whether an installer made it, as it does `~/.local/share/TOOL/versions`. People keep their own files elsewhere.
    fn is_version_folder(&self, folder: &Path) -> bool {
        let below_home = self.run_scope.places.home.as_ref().and_then(|home| folder.strip_prefix(home).ok());
        let is_hidden =
            below_home.is_some_and(|it| it.as_os_str().as_bytes().starts_with(b".") && it.iter().count() > 1);
        // nvm keeps its versions in a repository of its own.
        let holders = folder.ancestors().take_while(|it| !self.is_general(it) && !it.ends_with("versions"));
        is_hidden && !self.is_general(folder) && !holders.into_iter().any(|it| it.join(".git").exists())
    }

    /// `folder` may be a virtual environment's, whose links anybody may have made. So only a real Python counts.
    fn add_interpreter_of(&mut self, folder: &Path) {
        let Resolved { target, links } = resolve(&folder.join("python"));
        let Some(prefix) = target.parent().filter(|folder| folder.ends_with("bin")).and_then(Path::parent) else {
            return;
        };
        let has_library = || entries_of(&prefix.join("lib")).any(|entry| entry.path().join("os.py").exists());
        if links.is_empty() || self.run_scope.holds(&target) || !target.is_file() || !has_library() {
            return;
        }
        self.add_installation(&prefix.join("bin"));
        self.found.push(folder.join("python"));
    }
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    std::fs::File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let word = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    Some(PathBuf::from(std::ffi::OsStr::from_bytes(word))).filter(|path| path.is_absolute())
}
