//! Reads each `exec` of a run while its caller waits.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, Access, AtFlags, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::call::{Call, Result};
use super::filter::{self, Exec};
use crate::programs::Launched;
use crate::sys::SeccompListener;
use crate::{Launch, Process, ProgramObserver, ProgramStart};

const PAGE: u64 = 4096;

pub(crate) struct Programs {
    observer: Option<Arc<dyn ProgramObserver>>,
    launcher: Launcher,
}

/// The process that becomes the command hides its memory, so the supervisor says what it starts.
enum Launcher {
    Waiting(Option<Launched>),
    /// Its search of `PATH` may take more calls.
    Reported(u32),
    Done,
}

/// In the command's process: the file that `exec` will find.
pub(super) fn find(launch: &Launch) -> Option<PathBuf> {
    let name = Path::new(launch.command.first()?);
    let path = launch.environment.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.as_os_str());
    let folders = if name.as_os_str().as_bytes().contains(&b'/') { "" } else { "/bin:/usr/bin" };
    let folders = std::env::split_paths(path.filter(|_| !folders.is_empty()).unwrap_or(folders.as_ref()));
    folders.map(|folder| folder.join(name)).find(|file| fs::access(file, Access::EXEC_OK).is_ok() && !file.is_dir())
}

impl Programs {
    pub(crate) fn new(observer: Option<Arc<dyn ProgramObserver>>, first: Option<Launched>) -> Self {
        Self { observer, launcher: Launcher::Waiting(first) }
    }

    /// For a filter that hands over nothing else.
    pub(super) fn serve_alone(mut self, listener: SeccompListener) -> io::Result<()> {
        Call::serve_each(listener, move |call| self.serve(call).into_iter().for_each(Call::leave_unchecked))
    }

    /// Gives back a call that is no `exec`.
    pub(super) fn serve(&mut self, call: Call) -> Option<Call> {
        let Some(exec) = filter::exec_of(call.convention(), call.number()) else { return Some(call) };
        let (program, (arguments, is_cut), folder) = match (read(&call, exec), &mut self.launcher) {
            // The kernel would say the same, but not if the run made the file meanwhile.
            (Ok(None), _) => return refuse(call, Errno::NOENT),
            (Err(errno @ (Errno::FAULT | Errno::NAMETOOLONG | Errno::BADF)), _) => return refuse(call, errno),
            (Ok(Some(read)), launcher) => {
                *launcher = Launcher::Done;
                read
            }
            (Err(_), Launcher::Waiting(first)) => {
                let first = first.take();
                self.launcher = Launcher::Reported(call.thread());
                let Some(Launched { program, arguments, folder }) = first else { return pass(call) };
                (within(&folder, &program), (arguments, false), folder)
            }
            (Err(_), Launcher::Reported(launcher)) if *launcher == call.thread() => return pass(call),
            (Err(_), _) => ("?".into(), (Vec::new(), true), PathBuf::new()),
        };
        let Some(observer) = &self.observer else { return pass(call) };
        // Then it was killed, or the supervisor has no descriptor left.
        let unknown = Process { id: call.thread() as i32, parent: 0, group: 0, began: 0 };
        let process = Process::with_thread(call.thread() as i32).unwrap_or(unknown);
        let [program, folder] = [program, folder].map(|path| path.to_string_lossy().into_owned());
        let mut call = Some(call);
        let start = ProgramStart { program, arguments, is_cut, folder, process };
        observer.starting(start, &mut || call.take().into_iter().for_each(Call::leave_unchecked));
        pass(call?)
    }
}

fn pass(call: Call) -> Option<Call> {
    call.leave_unchecked();
    None
}

fn refuse(call: Call, errno: Errno) -> Option<Call> {
    call.answer(Err(errno));
    None
}

fn within(folder: &Path, path: &Path) -> PathBuf {
    folder.join(path).components().collect()
}

/// The arguments, and whether there are more.
type Arguments = (Vec<String>, bool);

/// The program, its arguments and the working folder. `None` if there is no such file.
fn read(call: &Call, exec: Exec) -> Result<Option<(PathBuf, Arguments, PathBuf)>> {
    let (mut memory, first) = (Memory { call, pages: Vec::new() }, usize::from(exec.takes_folder));
    let pointer = |place| call.wide_argument(place) & (u64::MAX >> (64 - 8 * exec.pointer_size));
    let (path, is_whole) = memory.text(pointer(first), libc::PATH_MAX as usize)?;
    let path = is_whole.then(|| Path::new(OsStr::from_bytes(&path))).ok_or(Errno::NAMETOOLONG)?;
    let folder = std::fs::read_link(call.in_proc("cwd")).unwrap_or_default();
    let program = match exec.takes_folder && call.argument(0) != libc::AT_FDCWD && path.is_relative() {
        true => {
            within(&std::fs::read_link(call.in_proc(&format!("fd/{}", call.argument(0)))).unwrap_or("?".into()), path)
        }
        // A shell or the C library tries each folder of `PATH`.
        false if path.is_absolute() && is_missing(&call.in_proc("root"), path) => return Ok(None),
        false => within(&folder, path),
    };
    Ok(Some((program, memory.arguments(pointer(first + 1), exec.pointer_size)?, folder)))
}

/// In doubt, no: a link such as `/proc/self` means something else to the caller.
fn is_missing(root: &Path, path: &Path) -> bool {
    let seen_from_here = || root.join(path.strip_prefix("/").unwrap_or(path));
    let confirm = || {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let (root, parent) = (fs::open(root, flags, Mode::empty()).ok()?, path.parent()?);
        let open = |more| fs::openat2(&root, parent, flags, Mode::empty(), ResolveFlags::IN_ROOT | more);
        let found = match open(ResolveFlags::empty()) {
            Ok(parent) => fs::statat(parent, path.file_name()?, AtFlags::SYMLINK_NOFOLLOW).err(),
            Err(_) => open(ResolveFlags::NO_SYMLINKS).err(),
        };
        Some(found == Some(Errno::NOENT))
    };
    fs::lstat(seen_from_here()).is_err() && confirm() == Some(true)
}

/// The caller's memory. Arguments mostly lie side by side, so the last pages are kept.
struct Memory<'a> {
    call: &'a Call,
    pages: Vec<(u64, Vec<u8>)>,
}

impl Memory<'_> {
    /// From `address` to the end of its page.
    fn at(&mut self, address: u64) -> Result<&[u8]> {
        let start = address / PAGE * PAGE;
        let place = match self.pages.iter().position(|(known, _)| *known == start) {
            Some(place) => place,
            None => {
                let mut page = vec![0; PAGE as usize];
                self.call.read_at(start, &mut page)?;
                self.pages.truncate(8);
                self.pages.insert(0, (start, page));
                0
            }
        };
        Ok(&self.pages[place].1[(address - start) as usize..])
    }

    /// At most `limit` bytes, and whether that is all.
    fn text(&mut self, address: u64, limit: usize) -> Result<(Vec<u8>, bool)> {
        let mut text = Vec::new();
        while text.len() < limit {
            let rest = self.at(address.wrapping_add(text.len() as u64))?;
            let end = rest.iter().position(|&byte| byte == 0);
            text.extend(&rest[..end.unwrap_or(rest.len())]);
            if end.is_some() && text.len() < limit {
                return Ok((text, true));
            }
        }
        text.truncate(limit);
        Ok((text, false))
    }

    fn arguments(&mut self, mut list: u64, pointer_size: usize) -> Result<Arguments> {
        let (mut arguments, mut room) = (Vec::new(), ProgramStart::MAX_ARGUMENTS);
        while list != 0 {
            let mut pointer = [0; 8];
            for byte in &mut pointer[..pointer_size] {
                (*byte, list) = (self.at(list)?[0], list.wrapping_add(1));
            }
            if pointer == [0; 8] {
                break;
            }
            let (text, is_whole) = self.text(u64::from_le_bytes(pointer), room)?;
            room = room.saturating_sub(text.len() + 1);
            arguments.push(String::from_utf8_lossy(&text).into_owned());
            if !is_whole {
                return Ok((arguments, true));
            }
        }
        Ok((arguments, false))
    }
}
