//! The object store: one copy of each binary that a stack passed through, so a trace outlives a rebuild.
//!
//! A copy appears under its name only when it is whole, so recorders need no lock between them.
//! Its modification time says when a recording last used it, and the oldest make room.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::Path;
use std::time::SystemTime;

use callgrove_format::identity::{Identity, Stamp, object_folder, store_folder};
use callgrove_format::record::{Content, Original, Record};
use rustc_hash::FxHashSet;

use super::digests;
use crate::cache::{Cache, private_file};
use crate::track::Found;

/// The recorded program may need the disk more than we do.
const LEFT_FREE: u64 = 256 << 20;

pub struct Store<'a> {
    cache: &'a Cache,
    done: FxHashSet<(Vec<u8>, Stamp)>,
    failure: Option<io::Error>,
}

impl<'a> Store<'a> {
    pub fn new(cache: &'a Cache) -> Self {
        Self { cache, done: FxHashSet::default(), failure: None }
    }

    /// Stores a binary. The record says which file it was, or gives the digest of one with no build id.
    pub fn keep(&mut self, mut found: Found) -> Option<Record> {
        let (file, stamp) = (found.open()?, found.stamp);
        if !self.done.insert((found.mapped_as.clone(), stamp)) {
            return None;
        }
        let (id, record) = match found.identity {
            Identity::BuildId(id) => {
                (id.clone(), Original { path: found.mapped_as, build_id: id, stamp }.into())
            }
            _ => {
                let digest =
                    digests::of(self.cache, &found.mapped_as, &file).filter(|_| unchanged(&file, stamp))?;
                (digest.0.to_vec(), Content { stamp, digest }.into())
            }
        };
        let limit = self.cache.store_size;
        if limit > 0
            && let Err(error) = self.cache.within(|cache| copy_in(cache, limit, &id, file, stamp))
        {
            self.failure.get_or_insert(error);
        }
        Some(record)
    }

    pub fn warning(self) -> Option<String> {
        let (error, place) = (self.failure?, self.cache.folder.as_deref().unwrap_or(Path::new("the cache")));
        Some(format!(
            "cannot keep a copy of a binary in {}: {error}. Analyze before you rebuild, or point XDG_CACHE_HOME elsewhere",
            place.display()
        ))
    }
}

fn unchanged(file: &File, stamp: Stamp) -> bool {
    file.metadata().is_ok_and(|now| Stamp::of(&now) == stamp)
}

fn copy_in(cache: &Path, limit: u64, id: &[u8], mut file: File, stamp: Stamp) -> io::Result<()> {
    let folder = object_folder(cache, id);
    let path = folder.join(stamp.copy_name());
    if let Ok(stored) = File::open(&path)
        && stored.metadata()?.len() == stamp.size
    {
        // A cache that has become read-only still has the copy.
        let _ = stored.set_modified(SystemTime::now());
        return Ok(());
    }
    let room =
        limit.checked_sub(stamp.size).ok_or_else(|| io::Error::other("it is larger than --store-size"))?;
    shrink(&store_folder(cache), room);
    let mut copy = private_file(&folder)?;
    let disk = rustix::fs::fstatvfs(&copy)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) < stamp.size + LEFT_FREE {
        return Err(io::Error::other("the disk is nearly full"));
    }
    file.rewind()?;
    // This is `copy_file_range`, which shares the blocks where the file system can.
    io::copy(&mut file, copy.as_file_mut())?;
    if !unchanged(&file, stamp) {
        return Err(io::Error::other("it changed while it was being copied"));
    }
    copy.persist(path)?;
    Ok(())
}

/// Removes the least recently used copies until the rest take at most `room` bytes.
fn shrink(store: &Path, room: u64) {
    let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut copies: Vec<_> = entries(store)
        .flat_map(|folder| entries(&folder.path()))
        .filter_map(|copy| {
            let metadata = copy.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), copy.path()))
        })
        .collect();
    copies.sort_unstable();
    let mut total = 0;
    for (_, size, path) in copies.iter().rev() {
        total += size;
        if total > room && fs::remove_file(path).is_ok() {
            // This fails, as it should, while the folder holds another copy.
            let _ = path.parent().map(fs::remove_dir);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_least_recently_used_copy_makes_room() {
        let cache = tempfile::tempdir().unwrap();
        let stored = |id: u8| object_folder(cache.path(), &[id]).join("100-0");
        let keep = |id: u8| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&[id; 100]).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
            let stamp = Stamp::of(&file.metadata().unwrap());
            copy_in(cache.path(), 250, &[id], file, stamp).unwrap();
        };
        for id in [1, 2] {
            keep(id);
            let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(id.into());
            File::open(stored(id)).unwrap().set_modified(long_ago).unwrap();
        }
        keep(1);
        keep(3);
        assert_eq!(
            [1, 2, 3].map(|id| fs::read(stored(id)).ok()),
            [Some(vec![1; 100]), None, Some(vec![3; 100])]
        );
    }
}
