//! The user's cache folder, and how files are put in it.

use std::path::{Path, PathBuf};
use std::{io, thread};

use crate::sys::user::Invoker;

/// Where the cache is, and whose.
#[derive(Clone)]
pub struct Cache {
    pub folder: Option<PathBuf>,
    pub owner: Option<Invoker>,
    pub store_size: u64,
}

impl Cache {
    pub fn new(owner: Option<Invoker>, store_size: u64) -> Self {
        let folder = callgrove_format::identity::cache_folder(owner.as_ref().map(|owner| owner.home.clone()));
        Self { folder, owner, store_size }
    }

    /// Does `work` on the cache's folder, with no more rights than its owner has.
    pub fn within<T: Send>(&self, work: impl FnOnce(&Path) -> io::Result<T> + Send) -> io::Result<T> {
        let folder = self.folder.as_deref().ok_or_else(|| io::Error::other("there is no home folder"))?;
        let Some(owner) = &self.owner else { return work(folder) };
        thread::scope(|scope| scope.spawn(|| owner.act_as().and_then(|()| work(folder))).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// Replaces a file of the cache at once, or not at all.
pub fn write_whole(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let mut file = private_file(folder)?;
    io::Write::write_all(&mut file, content)?;
    Ok(file.persist(folder.join(name)).map(drop)?)
}

/// Makes `folder` if need be, for its owner alone, and a temporary file in it.
pub fn private_file(folder: &Path) -> io::Result<tempfile::NamedTempFile> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    tempfile::NamedTempFile::new_in(folder)
}
