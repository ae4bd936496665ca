//! Finds a module's files. A file is taken only on proof that it is the right one, never for its name.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use callgrove_format::identity::{Digest, Identity, Stamp, object_folder};
use object::Object;

use super::{Debuginfod, Elf, Module};
use crate::text::printable;

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Where to look for binaries and debug information.
#[derive(Clone, Default)]
pub struct Search {
    /// Cache folders that have an object store.
    pub caches: Vec<PathBuf>,
    /// A copy of the recorded machine's file system.
    pub sysroot: Option<PathBuf>,
    /// Folders that hold files by their names, by their whole paths, or in a `.build-id` tree.
    pub folders: Vec<PathBuf>,
    /// The last resort.
    pub debuginfod: Option<Arc<Debuginfod>>,
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

impl Search {
    /// Where the file that the recorded machine had at `path` may be.
    pub(crate) fn places(&self, path: &Path) -> Vec<PathBuf> {
        let rooted = self.sysroot.iter().chain(&self.folders).map(|root| under(root, path));
        let named = self.folders.iter().filter_map(|folder| Some(folder.join(path.file_name()?)));
        rooted.chain(named).chain([path.to_owned()]).collect()
    }

    fn by_build_id(&self, id: Option<&[u8]>, suffix: &str) -> Vec<PathBuf> {
        let Some((first, rest)) = id.and_then(<[u8]>::split_first) else { return Vec::new() };
        let name = format!(".build-id/{first:02x}/{}{suffix}", hex::encode(rest));
        let own = self.folders.iter().map(|folder| folder.join(&name));
        own.chain(self.places(&Path::new(SYSTEM_DEBUG_FOLDER).join(&name))).collect()
    }

    fn fetch(&self, module: &Module, id: Option<&[u8]>, kind: &str) -> Option<Elf> {
        self.debuginfod.as_ref()?.fetch(id?, kind, &module.name())
    }
}

/// Of the files that have the module's identity, the very one that was mapped if it has symbols; or
/// else the largest, since stripping leaves the build id as it was.
pub fn binary(module: &Module) -> Option<Elf> {
    let (build_id, stamp) = match &module.identity {
        _ if module.is_lost => return None,
        Identity::Unknown => return None,
        Identity::BuildId(id) => (Some(&id[..]), None),
        Identity::Stamp(stamp) => (None, Some(stamp)),
    };
    let (search, key) = (&module.search, build_id.or(module.digest.as_ref().map(|digest| &digest.0[..])));
    let folders = search.caches.iter().filter_map(|cache| fs::read_dir(object_folder(cache, key?)).ok());
    // A copy that is still being written has a temporary name.
    let stored = folders.flatten().flatten().filter(|copy| !copy.file_name().as_bytes().starts_with(b"."));
    let paths = stored
        .map(|copy| copy.path())
        .chain(search.places(as_path(&module.path)))
        // The second is how perf keeps its copies.
        .chain(["", "/elf"].into_iter().flat_map(|suffix| search.by_build_id(build_id, suffix)));
    // A debug file has the binary's build id too, but not its code.
    let mut candidates: Vec<_> = paths.filter_map(|path| Elf::open(&path)).filter(Elf::has_code).collect();
    let is_original = |(path, metadata): &(PathBuf, _)| {
        let names = [
            path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Stamp::of(metadata).copy_name(),
        ];
        module.original.is_some_and(|original| names.contains(&original.copy_name()))
    };
    let merit = |elf: &Elf| {
        (elf.origin.as_ref().is_some_and(is_original) && elf.has_section(".symtab"), elf.bytes().len())
    };
    candidates.sort_by_cached_key(|elf| std::cmp::Reverse(merit(elf)));
    let local = candidates.into_iter().find(|elf| match (stamp, module.digest) {
        (None, _) => elf.build_id() == build_id,
        (Some(stamp), Some(digest)) => {
            // The recorder files a copy under its digest only once it has the whole of it.
            let is_filed = |(path, _): &(PathBuf, _)| {
                search.caches.iter().any(|cache| path.parent() == Some(&object_folder(cache, &digest.0)))
            };
            elf.bytes().len() as u64 == stamp.size
                && (elf.origin.as_ref().is_some_and(is_filed) || Digest::of(elf.bytes()).ok() == Some(digest))
        }
        (Some(stamp), None) => elf.origin.as_ref().is_some_and(|(_, metadata)| Stamp::of(metadata) == *stamp),
    });
    local.or_else(|| search.fetch(module, build_id, "executable"))
}

/// The separate debug file, by build id or else by the binary's debug link.
pub fn debug_file(module: &Module) -> Option<Elf> {
    let (binary, search, path) = (module.binary()?, &module.search, as_path(&module.path));
    let (id, link) = (binary.build_id(), binary.parse()?.gnu_debuglink().ok().flatten());
    let folder = path.parent().unwrap_or(Path::new("/"));
    let folders = [folder.to_owned(), folder.join(".debug"), under(Path::new(SYSTEM_DEBUG_FOLDER), folder)];
    let linked = link
        .into_iter()
        .flat_map(|(name, _)| folders.iter().flat_map(|folder| search.places(&folder.join(as_path(name)))));
    let by_name = search.places(as_path(&[&module.path[..], b".debug"].concat()));
    let is_its_own = |debug: &Elf| match (id, debug.build_id()) {
        (Some(id), Some(other)) => id == other,
        _ => link.is_some_and(|(_, checksum)| crc32fast::hash(debug.bytes()) == checksum),
    };
    let mut stale = None;
    for (path, is_linked) in search
        .by_build_id(id, ".debug")
        .into_iter()
        .chain(by_name)
        .map(|path| (path, false))
        .chain(linked.map(|path| (path, true)))
    {
        match Elf::open(&path)
            .filter(|debug| debug.has_section(".debug_info") || debug.has_section(".symtab"))
        {
            Some(debug) if is_its_own(&debug) => return Some(debug),
            Some(_) if is_linked => stale = Some(path),
            _ => {}
        }
    }
    // No server has the vDSO, and one that has its own debug information needs none.
    let wanted = binary.origin.is_some() && !binary.has_section(".debug_info");
    let fetched = search.fetch(module, id.filter(|_| wanted), "debuginfo");
    if let (None, Some(path)) = (&fetched, stale) {
        module.note_missing(
            &format!("{} is of another build", printable(path.as_os_str().as_bytes())),
            "names and lines",
        );
    }
    fetched
}

/// The file into which `dwz` moved what several debug files share.
pub fn supplement(module: &Module, debug: &Elf) -> Option<Elf> {
    let (standard, search) = (debug.section(".debug_sup"), &module.search);
    let (name, id) =
        debug.parse()?.gnu_debugaltlink().ok().flatten().or_else(|| parse_sup(standard.as_ref()?))?;
    let is_it = |found: &Elf| match found.section(".debug_sup") {
        Some(section) => matches!(parse_sup(&section), Some((b"", checksum)) if checksum == id),
        None => found.build_id() == Some(id),
    };
    let real = debug.origin.as_ref().and_then(|(path, _)| fs::canonicalize(path).ok());
    let beside =
        [real.as_deref(), Some(as_path(&module.path))].map(|path| Some(path?.parent()?.join(as_path(name))));
    let paths = beside
        .into_iter()
        .flatten()
        .flat_map(|path| search.places(&path))
        .chain(search.by_build_id(Some(id), ".debug"));
    let local = paths.filter_map(|path| Elf::open(&path)).find(is_it);
    let found = local.or_else(|| search.fetch(module, Some(id), "debuginfo"));
    if found.is_none() {
        module.note_missing(&format!("{} is missing or of another build", printable(name)), "inlined frames");
    }
    found
}

/// DWARF 5's link to a supplement: its name, which is empty in the supplement itself, and its checksum.
fn parse_sup(section: &[u8]) -> Option<(&[u8], &[u8])> {
    use gimli::Reader;
    let mut input = gimli::EndianSlice::new(section.get(3..)?, gimli::LittleEndian);
    let name = input.read_null_terminated_slice().ok()?.slice();
    let length = input.read_uleb128().ok().filter(|&length| length > 0)?;
    Some((name, input.slice().get(..length as usize)?))
}

/// The files that may be the module's `.dwp` or, given a unit's folder and name, its `.dwo`.
/// Their units' ids are the proof, which the caller checks.
pub fn split_files(module: &Module, unit: Option<(&[u8], &[u8])>) -> impl Iterator<Item = Elf> + use<> {
    let paths = match unit {
        None => vec![as_path(&[&module.path[..], b".dwp"].concat()).to_owned()],
        Some((folder, name)) => {
            let beside = as_path(name).file_name().map(|name| as_path(&module.path).with_file_name(name));
            [as_path(folder).join(as_path(name))].into_iter().chain(beside).collect()
        }
    };
    let places: Vec<_> = paths.iter().flat_map(|path| module.search.places(path)).collect();
    places.into_iter().filter_map(|path| Elf::open(&path))
}
