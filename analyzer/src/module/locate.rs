//! Finds a module's files. A file is taken only on proof that it is the right one, never for its name.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use callgrove_format::identity::{Digest, Identity, Stamp, object_folder};
use object::Object;

use super::{Elf, Module};

const SYSTEM_DEBUG_FOLDER: &str = "/usr/lib/debug";

/// Where to look for binaries and debug information.
#[derive(Clone, Debug, Default)]
pub struct Search {
    /// Cache folders that have an object store.
    pub caches: Vec<PathBuf>,
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// Of the files that are the module, the largest, since stripping leaves the build id as it was.
pub fn binary(module: &Module) -> Option<Elf> {
    let id = match &module.identity {
        Identity::Unknown => return None,
        Identity::BuildId(id) => Some(&id[..]),
        Identity::Stamp(_) => module.digest.as_ref().map(|digest| &digest.0[..]),
    };
    let folders =
        module.search.caches.iter().filter_map(|cache| fs::read_dir(object_folder(cache, id?)).ok());
    // A copy that is still being written has a temporary name.
    let stored = folders.flatten().flatten().filter(|copy| !copy.file_name().as_bytes().starts_with(b"."));
    let paths = stored.map(|copy| copy.path()).chain([as_path(&module.path).to_owned()]);
    let mut candidates: Vec<_> = paths.filter_map(|path| Elf::open(&path)).collect();
    candidates.sort_by_key(|elf| std::cmp::Reverse(elf.bytes().len()));
    candidates.into_iter().find(|elf| match &module.identity {
        Identity::Stamp(stamp) => match module.digest {
            Some(digest) => {
                elf.bytes().len() as u64 == stamp.size && Digest::of(elf.bytes()).ok() == Some(digest)
            }
            None => elf.origin.as_ref().is_some_and(|(_, metadata)| Stamp::of(metadata) == *stamp),
        },
        _ => elf.build_id() == id,
    })
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(Path::new(SYSTEM_DEBUG_FOLDER).join(format!(".build-id/{first:02x}/{}.debug", hex::encode(rest))))
}

/// The separate debug file, by build id or else by the binary's debug link.
pub fn debug_file(module: &Module) -> Option<Elf> {
    let binary = module.binary()?;
    let (id, link) = (binary.build_id(), binary.parse()?.gnu_debuglink().ok().flatten());
    let folder = as_path(&module.path).parent().unwrap_or(Path::new("/"));
    let mirrored = Path::new(SYSTEM_DEBUG_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
    let linked = link.into_iter().flat_map(|(name, _)| {
        [folder.to_owned(), folder.join(".debug"), mirrored.clone()].map(|folder| folder.join(as_path(name)))
    });
    let mut candidates =
        id.and_then(by_build_id).into_iter().chain(linked).filter_map(|path| Elf::open(&path));
    candidates.find(|debug| {
        let same = match (id, debug.build_id()) {
            (Some(id), Some(other)) => id == other,
            _ => link.is_some_and(|(_, checksum)| crc32fast::hash(debug.bytes()) == checksum),
        };
        same && (debug.has_section(".debug_info") || debug.has_section(".symtab"))
    })
}

/// The file into which `dwz` moved what several debug files share.
pub fn supplement(module: &Module, debug: &Elf) -> Option<Elf> {
    let (name, id) = debug.parse()?.gnu_debugaltlink().ok()??;
    let real = debug.origin.as_ref().and_then(|(path, _)| fs::canonicalize(path).ok());
    let beside =
        [real.as_deref(), Some(as_path(&module.path))].map(|path| Some(path?.parent()?.join(as_path(name))));
    let paths = beside.into_iter().chain([by_build_id(id)]).flatten();
    paths.filter_map(|path| Elf::open(&path)).find(|found| found.build_id() == Some(id))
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
    paths.into_iter().filter_map(|path| Elf::open(&path))
}
