//! Carries this project's conversations between the user's home and the run's. A file only ever grows, so neither side
//! can make the other lose one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use config::Places;
use rustix::fs::{FileType, Mode};

use crate::folder::{Folder, split, unless_missing};

const MAX_CONVERSATION: u64 = 512 << 20;
/// Gemini CLI names a project's folder as it likes, and says in this file whose it is.
const GEMINI_OWNER: &str = ".project_root";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    In,
    Out,
}

/// The folder of an agent's that holds its conversations.
pub(super) fn folder_of(agent: &str) -> Option<&'static str> {
    [("claude", "projects"), ("codex", "sessions"), ("gemini", "tmp")].iter().find(|it| it.0 == agent).map(|it| it.1)
}

/// Copies those that have changed `since`. `open_target` makes its folder, so it is called only if there is one.
pub(super) fn carry(
    agent: &str,
    places: &Places,
    (source, direction): (&Folder, Direction),
    open_target: impl Fn() -> io::Result<Folder>,
    since: SystemTime,
) -> io::Result<()> {
    let owner_in = |folder: &Folder, name: &Path| folder.read(&name.join(GEMINI_OWNER), 4096).ok();
    let is_ours = |owner: Vec<u8>| owner.trim_ascii() == places.working.as_os_str().as_encoded_bytes();
    let folders = match agent {
        "claude" => Vec::from_iter([&places.working, &places.project].map(|folder| with_dashes(folder))),
        "gemini" => {
            let names = source.entries()?.into_iter().map(|(name, _)| PathBuf::from(name));
            names.filter(|name| owner_in(source, name).is_some_and(is_ours)).map(|name| name.join("chats")).collect()
        }
        _ => vec![PathBuf::new()],
    };
    for top in std::collections::BTreeSet::from_iter(folders) {
        let Some(folder) = unless_missing(source.at(&top))? else { continue };
        folder.visit(&top, 4, &mut |folder, name, path| {
            // An agent obeys its memory in later conversations, so that goes in and never out.
            let is_memory = path.iter().any(|part| part.to_string_lossy().contains("memory"));
            let is_transcript =
                !is_memory && path.extension().is_some_and(|it| it == "jsonl" || (agent == "gemini" && it == "json"));
            let is_new = |stat: rustix::fs::Stat| {
                let since = since.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
                crate::folder::kind_of(&stat) == FileType::RegularFile && stat.st_ctime as u64 + 1 >= since
            };
            if !(is_transcript || (agent == "claude" && direction == Direction::In))
                || !folder.stat(name)?.is_some_and(is_new)
            {
                return Ok(());
            }
            let file = folder.file(name)?;
            let belongs = working_folder_of(&file).map_or(agent != "codex", |it| it.starts_with(&places.project));
            if is_transcript && !belongs {
                return Ok(());
            }
            let target = open_target()?;
            if let Some(project) = top.parent().filter(|_| agent == "gemini") {
                match owner_in(&target, project) {
                    Some(owner) if !is_ours(owner.clone()) => return Ok(()),
                    None if target.stat_at(project)?.is_some() => return Ok(()),
                    Some(_) => {}
                    None => make(&target, project)?
                        .write(GEMINI_OWNER.as_ref(), places.working.as_os_str().as_encoded_bytes())?,
                }
            }
            extend(file, &target, path)
        })?;
    }
    Ok(())
}

fn make(root: &Folder, path: &Path) -> io::Result<Folder> {
    root.make_at(path, Mode::RWXU, |_, _| Err(io::ErrorKind::NotADirectory.into()))
}

fn with_dashes(folder: &Path) -> PathBuf {
    let units = folder.to_string_lossy().encode_utf16().collect::<Vec<_>>();
    let plain = |unit: &u16| char::from_u32((*unit).into()).filter(char::is_ascii_alphanumeric).unwrap_or('-');
    String::from_iter(units.iter().map(plain)).into()
}

/// What the start of a transcript says of where it was held.
fn working_folder_of(file: &File) -> Option<PathBuf> {
    let mut start = Vec::new();
    io::Read::read_to_end(&mut io::Read::take(file, 16 * 1024), &mut start).ok()?;
    let start = String::from_utf8_lossy(&start);
    serde_json::Deserializer::from_str(start.split_once("\"cwd\":")?.1).into_iter::<PathBuf>().next()?.ok()
}

/// Copies `file` to `path`, unless something is there that it does not begin with.
fn extend(mut file: File, root: &Folder, path: &Path) -> io::Result<()> {
    let found = file.metadata()?;
    let is_sparse = found.len() > (1 << 20) && found.blocks() == 0;
    if found.len() > MAX_CONVERSATION || is_sparse {
        return Ok(());
    }
    if root.stat_at(path)?.is_some() {
        let Ok(old) = root.file_at(path) else { return Ok(()) };
        file.rewind()?;
        if old.metadata()?.len() >= found.len() || !begins_with(&file, &old)? {
            return Ok(());
        }
    }
    let (parent, name) = split(path)?;
    file.rewind()?;
    make(root, parent)?.replace(name, Mode::RUSR | Mode::WUSR, |copy| {
        io::copy(&mut io::Read::take(&file, found.len()), copy)?;
        // Agents order their conversations by it.
        copy.set_modified(found.modified()?)
    })
}

fn begins_with(mut file: &File, start: &File) -> io::Result<bool> {
    let mut start = BufReader::with_capacity(64 * 1024, start);
    while let piece @ [_, ..] = start.fill_buf()? {
        let mut same = vec![0; piece.len()];
        if io::Read::read_exact(&mut file, &mut same).is_err() || same != piece {
            return Ok(false);
        }
        start.consume(same.len());
    }
    Ok(true)
}
