//! What makes two files the same binary, and where the object store keeps its copy of one.

use std::env;
use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

/// How a mapped file is recognised later.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode, Serialize, Deserialize)]
pub enum Identity {
    /// The file was gone or replaced before the recorder could look at it. No file may stand for it.
    Unknown,
    /// The ELF build id.
    BuildId(Vec<u8>),
    /// The file has no build id. A [`Content`](crate::record::Content) record may add its digest.
    Stamp(Stamp),
}

/// One version of one file on the recorded machine: any write to the file changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode, Serialize, Deserialize)]
pub struct Stamp {
    /// The inode number.
    pub inode: u64,
    /// The length in bytes.
    pub size: u64,
    /// When the content last changed, in nanoseconds since 1970.
    pub modified: i64,
}

impl Stamp {
    /// The stamp that a file has now.
    pub fn of(file: &Metadata) -> Self {
        let modified = file.mtime().wrapping_mul(1_000_000_000).wrapping_add(file.mtime_nsec());
        Self { inode: file.ino(), size: file.size(), modified }
    }

    /// The name of the file's copy in its [`object_folder`].
    pub fn copy_name(self) -> String {
        format!("{}-{}", self.size, self.modified)
    }
}

/// The XXH3-128 hash of a whole file, most significant byte first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode, Serialize, Deserialize)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    /// Hashes all that `content` yields.
    pub fn of(mut content: impl Read) -> io::Result<Self> {
        let mut hasher = Xxh3::new();
        io::copy(&mut content, &mut hasher)?;
        Ok(Self(hasher.digest128().to_be_bytes()))
    }
}

/// Callgrove's cache folder: under `XDG_CACHE_HOME`, or else in `home`, which defaults to the user's.
pub fn cache_folder(home: Option<PathBuf>) -> Option<PathBuf> {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(home.or_else(env::home_dir)?.join(".cache")))?.join("callgrove"))
}

/// The object store within a cache folder.
pub fn store_folder(cache: &Path) -> PathBuf {
    cache.join("objects")
}

/// The folder that holds the stored copies of the binary with this build id or digest.
/// Stripping keeps the build id, so there can be several; see [`Stamp::copy_name`].
pub fn object_folder(cache: &Path, id: &[u8]) -> PathBuf {
    store_folder(cache).join(hex::encode(id))
}
