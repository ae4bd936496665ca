//! Puts the trace in its place. It starts under a temporary name, which proves that it can be
//! written, and displaces an earlier trace only once the command is running.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FlockOperation, RenameFlags, flock, renameat_with};
use rustix::io::Errno;
use rustix::process::geteuid;
use tempfile::TempPath;

use crate::sys::user::Invoker;

/// A trace that does not have its name yet. Dropping it leaves the folder as it was.
pub struct Output {
    path: PathBuf,
    /// `None` when writing straight to a pipe or a device.
    temporary: Option<TempPath>,
}

impl Output {
    /// Makes the file, readable only by the user or by `owner`.
    pub fn create(path: &Path, owner: Option<&Invoker>) -> io::Result<(Self, File)> {
        let refuse = |why| Err(io::Error::other(why));
        match fs::metadata(path).map(|existing| existing.file_type()) {
            Ok(kind) if kind.is_char_device() || kind.is_fifo() => {
                // Links such as /dev/stdout are the system's. Another user's may lead to any device.
                let link = fs::symlink_metadata(path)?;
                let system = fs::metadata("/dev").map_or(0, |devices| devices.uid());
                let is_trusted = link.is_symlink() && [0, system, geteuid().as_raw()].contains(&link.uid());
                if link.is_symlink() && !is_trusted {
                    return refuse("it is another user's symbolic link, which rec does not follow");
                }
                let flags = if is_trusted { 0 } else { libc::O_NOFOLLOW };
                let file = File::options().write(true).custom_flags(flags).open(path)?;
                return Ok((Self { path: path.to_owned(), temporary: None }, file));
            }
            Ok(kind) if kind.is_dir() => return refuse("it is a folder"),
            Ok(kind) if !kind.is_file() => return refuse("it is not a regular file"),
            Ok(_) if path.is_symlink() => return refuse("it is a symbolic link, which rec does not follow"),
            Ok(_) if earlier(path).is_dir() => {
                return refuse("the earlier trace cannot be kept, as its .old is a folder");
            }
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ if path.as_os_str().as_encoded_bytes().ends_with(b"/") => return refuse("it names a folder"),
            _ => {}
        }
        let folder = path.parent().ok_or(ErrorKind::InvalidFilename)?;
        let create = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
        let (file, temporary) =
            tempfile::Builder::new().prefix(".rec-").make_in(folder, create)?.into_parts();
        // The lock tells other recorders that the trace is in use, where the file system has locks.
        let _ = flock(&file, FlockOperation::NonBlockingLockExclusive);
        if let Some(owner) = owner {
            // Some file systems have no owners to change.
            let _ = fchown(&file, Some(owner.uid), Some(owner.gid));
        }
        Ok((Self { path: path.to_owned(), temporary: Some(temporary) }, file))
    }

    /// Gives the trace its name. If another recorder is writing there, or the name cannot be had,
    /// it gets another, which is returned with the reason.
    pub fn place(self) -> (PathBuf, Option<io::Error>) {
        let Some(mut temporary) = self.temporary else { return (self.path, None) };
        temporary.disable_cleanup(true);
        let cleared = match File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(&self.path)
        {
            Ok(file) if flock(&file, FlockOperation::NonBlockingLockShared) == Err(Errno::WOULDBLOCK) => {
                Err(io::Error::other("another recorder is writing it"))
            }
            _ => fs::rename(&self.path, earlier(&self.path))
                .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) }),
        };
        let rename = |path: &Path| match renameat_with(CWD, &*temporary, CWD, path, RenameFlags::NOREPLACE) {
            // Network file systems lack the flag.
            Err(Errno::INVAL | Errno::NOSYS) => fs::rename(&temporary, path),
            renamed => Ok(renamed?),
        };
        let Err(error) = cleared.and_then(|()| rename(&self.path)) else { return (self.path, None) };
        let other = with_suffix(&self.path, &format!(".{}", std::process::id()));
        (if rename(&other).is_ok() { other } else { temporary.to_path_buf() }, Some(error))
    }
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn earlier(path: &Path) -> PathBuf {
    with_suffix(path, ".old")
}
