//! Finds and reads the source files that debug information names.

use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use callgrove_format::identity::Stamp;
use rustc_hash::FxHashMap;

use crate::text::printable;

const LARGEST: u64 = 64 << 20;
const TAB: usize = 4;

/// A source file, fit to show.
#[derive(Debug, Default)]
pub struct SourceFile {
    /// Where it was found.
    pub path: PathBuf,
    /// Its lines.
    pub lines: Vec<String>,
    /// When it last changed, in nanoseconds since 1970.
    pub modified: u64,
}

/// Where to look, and what has been read.
#[derive(Debug, Default)]
pub struct Sources {
    /// A path that begins with the first of a pair may be found under the second.
    remaps: Vec<(PathBuf, PathBuf)>,
    known: RefCell<FxHashMap<String, Result<Arc<SourceFile>, String>>>,
}

impl Sources {
    /// The remaps are tried in order, and then the path as it is.
    pub fn new(remaps: Vec<(PathBuf, PathBuf)>) -> Self {
        Self { remaps, known: RefCell::default() }
    }

    /// Has `text` stand for the file at `path`.
    #[cfg(test)]
    pub fn with(self, path: &str, text: &str, modified: u64) -> Self {
        let file = SourceFile { path: path.into(), lines: lines(text.as_bytes()), modified };
        self.known.borrow_mut().insert(path.to_owned(), Ok(Arc::new(file)));
        self
    }

    /// The file that had this path at build time, or why it cannot be read.
    pub fn read(&self, path: &str) -> Result<Arc<SourceFile>, String> {
        let find = || {
            let remapped = self
                .remaps
                .iter()
                .filter_map(|(old, new)| Some(new.join(Path::new(path).strip_prefix(old).ok()?)));
            read(remapped.chain([path.into()]).find(|path| path.is_file()).ok_or("was not found")?)
        };
        self.known.borrow_mut().entry(path.to_owned()).or_insert_with(find).clone()
    }
}

fn read(path: PathBuf) -> Result<Arc<SourceFile>, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).map_err(unreadable)?;
    let (stamp, mut bytes) = (Stamp::of(&file.metadata().map_err(unreadable)?), Vec::new());
    if stamp.size > LARGEST {
        return Err(format!("is larger than {}", bytesize::ByteSize(LARGEST)));
    }
    file.take(LARGEST).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(Arc::new(SourceFile { path, lines: lines(&bytes), modified: stamp.modified as u64 }))
}

fn lines(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    let shown = |line: &str| {
        let mut shown = String::new();
        for (at, piece) in line.split('\t').enumerate() {
            let indent = if at == 0 { 0 } else { TAB - shown.chars().count() % TAB };
            shown.extend([" ".repeat(indent), printable(piece.as_bytes())]);
        }
        shown
    };
    text.strip_prefix('\u{feff}').unwrap_or(&text).lines().map(shown).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved_and_obeys_nothing() {
        assert_eq!(lines("\u{feff}a\tb\r\n\r\n\x1b[2J\n".as_bytes()), ["a   b", "", "\\u{1b}[2J"]);
    }

    #[test]
    fn a_remap_replaces_whole_components() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.c"), "found").unwrap();
        let sources = Sources::new(vec![("/build/src".into(), folder.path().into())]);
        assert_eq!(sources.read("/build/src/a.c").unwrap().lines, ["found"]);
        assert!(sources.read("/build/srca.c").is_err());
    }
}
