//! The digests of binaries with no build id. Reading a large one costs more than a short recording does, so its
//! digest is remembered for as long as the file is untouched.

use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use callgrove_format::identity::Digest;
use rustix::fs::{AtFlags, StatxFlags, statx};

use crate::cache::{Cache, write_whole};

const LARGE: u64 = 8 << 20;
/// File systems round times by up to this many seconds, so a younger file could change and keep its time.
const SETTLED: i64 = 3;

/// There is one note for each `path`, so rebuilding does not make them more.
pub fn of(cache: &Cache, path: &[u8], file: &File) -> Option<Digest> {
    as_of(UNIX_EPOCH.elapsed().ok()?.as_secs() as i64, cache, path, file)
}

fn as_of(now: i64, cache: &Cache, path: &[u8], file: &File) -> Option<Digest> {
    let facts = file.metadata().ok()?;
    let read = || {
        let mut file = file;
        file.rewind().and_then(|()| Digest::of(file)).ok()
    };
    if facts.size() < LARGE || now - facts.ctime() < SETTLED || cache.store_size == 0 {
        return read();
    }
    // The files of an image have whole seconds, which may be the same for every build. Another build is another mount.
    let fraction =
        if facts.ctime_nsec() == 0 { mount_of(file) } else { Some(facts.ctime_nsec().to_string()) };
    let Some(fraction) = fraction else { return read() };
    // Unlike the time of modification, that of the last change cannot be set.
    let version = format!("{} {} {} {} {fraction}\n", facts.dev(), facts.ino(), facts.size(), facts.ctime());
    let name = hex::encode(Digest::of(path).ok()?.0);
    let note = cache.within(|folder| fs::read(folder.join("digests").join(&name))).unwrap_or_default();
    if let Some(known) = note.strip_prefix(version.as_bytes()).and_then(|digest| digest.try_into().ok()) {
        return Some(Digest(known));
    }
    let digest = read()?;
    let _ = cache.within(|folder| {
        write_whole(&folder.join("digests"), &name, &[version.as_bytes(), &digest.0].concat())
    });
    Some(digest)
}

/// Tells the file's mount from every other, past or future. Linux has such a number from 6.8.
fn mount_of(file: &File) -> Option<String> {
    const MNT_ID_UNIQUE: StatxFlags = StatxFlags::from_bits_retain(0x4000);
    let facts = statx(file, "", AtFlags::EMPTY_PATH, MNT_ID_UNIQUE).ok()?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    (facts.stx_mask & MNT_ID_UNIQUE.bits() != 0).then(|| format!("{} {}", boot.trim(), facts.stx_mnt_id))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_file_that_is_rewritten_with_its_old_size_and_time_gets_a_new_digest() {
        let (folder, file) = (tempfile::tempdir().unwrap(), tempfile::tempfile().unwrap());
        let cache = Cache { folder: Some(folder.path().into()), owner: None, store_size: 1 };
        let changed = || file.metadata().map(|facts| (facts.ctime(), facts.ctime_nsec())).unwrap();
        for byte in [1, 2] {
            let (content, before) = (vec![byte; LARGE as usize], changed());
            while changed() == before {
                file.write_all_at(&content, 0).unwrap();
                file.set_modified(UNIX_EPOCH).unwrap();
            }
            let twice = [(); 2].map(|()| as_of(changed().0 + SETTLED, &cache, b"app", &file));
            assert_eq!(twice, [Digest::of(&content[..]).ok(); 2]);
        }
    }
}
