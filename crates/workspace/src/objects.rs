//! The store of contents. Each is kept once, under its SHA-256, for all projects.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use config::files::{entries_of, make_private_folder};
use policy::UserError;
use ring::digest::{Context, SHA256};

use crate::locks;

pub(crate) type Hash = [u8; 32];

/// The variable that bounds the store, such as `20 GiB`.
pub(crate) const LIMIT: &str = "DOORWARD_SNAPSHOT_LIMIT";
const DEFAULT_LIMIT: u64 = 10 << 30;
/// A file up to this size is read whole, and may use the last tenth of the room.
const SMALL: u64 = 1 << 20;
const BLOCK: u64 = 4096;

pub(crate) struct Objects {
    folder: PathBuf,
    pub limit: u64,
    /// How much could be added when it was first asked.
    room: OnceLock<u64>,
    added: AtomicU64,
    /// Shared, so that nothing is collected before a run's entry names it.
    _lock: File,
}

pub(crate) fn hash_of(bytes: &[u8]) -> Hash {
    let mut context = Context::new(&SHA256);
    context.update(bytes);
    finish(context)
}

fn finish(context: Context) -> Hash {
    let mut hash = Hash::default();
    hash.copy_from_slice(context.finish().as_ref());
    hash
}

fn hash_file(mut file: &File, limit: u64) -> io::Result<(Hash, u64)> {
    let (mut context, mut piece, mut size) = (Context::new(&SHA256), vec![0; 256 * 1024], 0);
    file.rewind()?;
    let mut source = file.take(limit);
    while let length @ 1.. = source.read(&mut piece)? {
        context.update(&piece[..length]);
        size += length as u64;
    }
    Ok((finish(context), size))
}

/// What can be written on the disk of `folder` before it is nearly full.
pub(crate) fn spare_room(folder: &Path) -> u64 {
    rustix::fs::statvfs(folder).map_or(0, |disk| {
        let reserve = (disk.f_blocks.saturating_mul(disk.f_frsize) / 10).min(1 << 30);
        disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(reserve)
    })
}

impl Objects {
    pub(crate) fn limit() -> Result<u64, UserError> {
        let in_context = |error: UserError| UserError { what: format!("{LIMIT}: {}", error.what), ..error };
        config::text_variable(LIMIT)
            .map_or(Ok(DEFAULT_LIMIT), |text| policy::Size::parse(&text).map(|it| it.0).map_err(in_context))
    }

    /// `changes` is their folder in the state folder.
    pub(crate) fn open(changes: &Path) -> io::Result<Self> {
        Self::with(changes, locks::shared(&changes.join("objects.lock"))?)
    }

    /// `None` while anybody else has it open.
    pub(crate) fn open_alone(changes: &Path) -> io::Result<Option<Self>> {
        locks::if_free(&changes.join("objects.lock"))?.map(|lock| Self::with(changes, lock)).transpose()
    }

    fn with(changes: &Path, lock: File) -> io::Result<Self> {
        let limit = Self::limit().map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self { folder: changes.join("objects"), limit, room: OnceLock::new(), added: 0.into(), _lock: lock })
    }

    fn path(&self, hash: &Hash) -> PathBuf {
        self.folder.join(hex::encode(&hash[..1])).join(hex::encode(&hash[1..]))
    }

    /// Each writer adds a line, so that none can lose another's.
    pub(crate) fn size_in(changes: &Path) -> u64 {
        fs::read_to_string(changes.join("objects/size"))
            .unwrap_or_default()
            .lines()
            .filter_map(|it| it.parse::<u64>().ok())
            .sum()
    }

    pub(crate) fn has_room_for(&self, size: u64) -> bool {
        let changes = self.folder.parent().unwrap_or(&self.folder);
        let room =
            *self.room.get_or_init(|| self.limit.saturating_sub(Self::size_in(changes)).min(spare_room(changes)));
        self.added.load(Relaxed).saturating_add(size) <= if size > SMALL { room / 10 * 9 } else { room }
    }

    fn has(&self, hash: &Hash, size: u64) -> bool {
        self.path(hash).metadata().is_ok_and(|found| found.len() == size)
    }

    fn draft(&self) -> io::Result<tempfile::NamedTempFile> {
        let make = || tempfile::NamedTempFile::new_in(&self.folder);
        make().or_else(|_| make_private_folder(&self.folder).and_then(|()| make()))
    }

    fn keep(&self, draft: tempfile::NamedTempFile, hash: &Hash, size: u64) -> io::Result<()> {
        let path = self.path(hash);
        if let Err(failed) = draft.persist(&path) {
            make_private_folder(path.parent().unwrap_or(&path))?;
            failed.file.persist(&path)?;
        }
        self.added.fetch_add(size.next_multiple_of(BLOCK), Relaxed);
        Ok(())
    }

    /// Whatever room is left.
    pub(crate) fn put(&self, bytes: &[u8]) -> io::Result<Hash> {
        let hash = hash_of(bytes);
        if !self.has(&hash, bytes.len() as u64) {
            let mut draft = self.draft()?;
            draft.write_all(bytes)?;
            self.keep(draft, &hash, bytes.len() as u64)?;
        }
        Ok(hash)
    }

    /// Keeps the first `size` bytes of a file. `None` if there is no room for them.
    pub(crate) fn put_file(&self, mut file: &File, size: u64) -> io::Result<Option<(Hash, u64)>> {
        let mut bytes = Vec::with_capacity(if size <= SMALL { size as usize } else { 0 });
        let (hash, size) = match size <= SMALL {
            true => file.take(size).read_to_end(&mut bytes).map(|size| (hash_of(&bytes), size as u64))?,
            false => hash_file(file, size)?,
        };
        if self.has(&hash, size) {
            return Ok(Some((hash, size)));
        }
        if !self.has_room_for(size) {
            return Ok(None);
        }
        let mut draft = self.draft()?;
        if bytes.len() as u64 == size {
            draft.write_all(&bytes)?;
            return self.keep(draft, &hash, size).map(|()| Some((hash, size)));
        }
        // The system clones it where it can. It may have changed since it was read, so the copy's own hash counts.
        file.rewind()?;
        io::copy(&mut file.take(size), draft.as_file_mut())?;
        let (hash, size) = hash_file(draft.as_file(), size)?;
        self.keep(draft, &hash, size).map(|()| Some((hash, size)))
    }

    fn damaged(&self, hash: &Hash, why: &dyn std::fmt::Display) -> io::Error {
        io::Error::other(format!("the snapshot's file {} {why}", self.path(hash).display()))
    }

    /// Fails unless it is what was kept.
    pub(crate) fn file(&self, hash: &Hash) -> io::Result<File> {
        let mut file =
            File::open(self.path(hash)).map_err(|error| self.damaged(hash, &format!("cannot be read: {error}")))?;
        if hash_file(&file, u64::MAX)?.0 != *hash {
            return Err(self.damaged(hash, &"is damaged"));
        }
        file.rewind().map(|()| file)
    }

    pub(crate) fn read(&self, hash: &Hash) -> io::Result<Vec<u8>> {
        let bytes =
            fs::read(self.path(hash)).map_err(|error| self.damaged(hash, &format!("cannot be read: {error}")))?;
        if hash_of(&bytes) == *hash { Ok(bytes) } else { Err(self.damaged(hash, &"is damaged")) }
    }

    /// Call it before a file is replaced of which the store has the only other version.
    pub(crate) fn sync(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&self._lock)?;
        #[cfg(not(target_os = "linux"))]
        rustix::fs::sync();
        Ok(())
    }

    /// Removes all others, and the drafts of writers that were killed. The store must be open alone.
    pub(crate) fn keep_only(&self, wanted: &HashSet<Hash>) -> io::Result<()> {
        let mut size = 0;
        for entry in entries_of(&self.folder) {
            if !entry.file_type()?.is_dir() {
                fs::remove_file(entry.path())?;
            }
            for file in entries_of(&entry.path()) {
                let (mut hash, name) = (Hash::default(), [entry.file_name(), file.file_name()].join("".as_ref()));
                match hex::decode_to_slice(name.as_encoded_bytes(), &mut hash).is_ok() && wanted.contains(&hash) {
                    true => size += file.metadata()?.len().next_multiple_of(BLOCK),
                    false => fs::remove_file(file.path())?,
                }
            }
        }
        self.added.store(size, Relaxed);
        Ok(())
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        if let added @ 1.. = self.added.load(Relaxed) {
            // A count that is lost is made good by the next collection.
            let _ = (File::options().append(true).create(true).open(self.folder.join("size")))
                .and_then(|mut file| file.write_all(format!("{added}\n").as_bytes()));
        }
    }
}
