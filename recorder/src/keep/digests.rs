//! The digests of binaries with no build id. Reading a large one costs more than a short recording does, so its
//! digest is remembered for as long as the file is untouched.

use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use callgrove_format::identity::Digest;

use super::{Cache, write_whole};

const LARGE: u64 = 8 << 20;
/// File systems round times by up to this many seconds, so a younger file could change and keep its time.
const SETTLED: i64 = 3;

/// There is one note for each `path`, so rebuilding does not make them more.
pub fn of(cache: &Cache, path: &[u8], mut file: &File) -> Option<Digest> {
    let (facts, now) = (file.metadata().ok()?, UNIX_EPOCH.elapsed().ok()?.as_secs() as i64);
    let mut read = || file.rewind().and_then(|()| Digest::of(file)).ok();
    if facts.size() < LARGE || now - facts.ctime() < SETTLED || cache.store_size == 0 {
        return read();
    }
    // Unlike the time of modification, that of the last change cannot be set.
    let version = format!(
        "{} {} {} {}.{}\n",
        facts.dev(),
        facts.ino(),
        facts.size(),
        facts.ctime(),
        facts.ctime_nsec()
    );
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
