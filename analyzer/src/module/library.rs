//! The binaries of all inputs, so that a thousand ranks read theirs once.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use callgrove_format::arch::Arch;
use callgrove_format::identity::{Digest, Identity, Stamp};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Module, Search};

/// A binary, as an input describes it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Binary {
    /// The path that the process saw.
    pub path: Vec<u8>,
    pub identity: Identity,
    /// Known for most binaries that have no build id.
    pub digest: Option<Digest>,
    /// Known for most binaries that have one.
    pub original: Option<Stamp>,
    pub arch: Arch,
    /// Whether a pack was made without it, so that its sites there have other names than it would give.
    pub is_lost: bool,
}

impl Binary {
    /// What stays the same from one machine to the next.
    pub fn essence(&self) -> Self {
        let portable = |stamp| Stamp { inode: 0, ..stamp };
        let identity = match self.identity {
            Identity::Stamp(stamp) if self.digest.is_some() => {
                Identity::Stamp(Stamp { modified: 0, ..portable(stamp) })
            }
            _ => self.identity.clone(),
        };
        Self { identity, original: self.original.map(portable), ..self.clone() }
    }
}

/// The places to look in that one input adds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Nearby {
    pub cache: Option<PathBuf>,
    pub folders: Vec<PathBuf>,
}

/// Hands out one module for each binary.
#[derive(Default)]
pub struct Library {
    /// Where binaries and debug information are.
    pub search: Search,
    known: Mutex<FxHashMap<(Binary, Nearby), Arc<Module>>>,
}

impl Library {
    /// An empty one.
    pub fn new(search: Search) -> Self {
        Self { search, known: Mutex::default() }
    }

    pub(crate) fn file(&self, binary: Binary, nearby: &Nearby) -> Arc<Module> {
        self.module(binary, None, nearby)
    }

    /// A module whose sites a pack has named. It is looked for only to show its instructions.
    pub(crate) fn packed(&self, binary: Binary) -> Arc<Module> {
        Arc::new(Module { is_packed: true, ..Module::new(binary, None, Arc::new(self.search.clone())) })
    }

    /// A module whose bytes came with the input.
    pub(crate) fn embedded(&self, name: &str, image: Option<&[u8]>, arch: Arch) -> Arc<Module> {
        let (path, digest) = (name.into(), image.and_then(|image| Digest::of(image).ok()));
        let binary =
            Binary { path, identity: Identity::Unknown, digest, original: None, arch, is_lost: false };
        self.module(binary, image, &Nearby::default())
    }

    fn module(&self, binary: Binary, image: Option<&[u8]>, nearby: &Nearby) -> Arc<Module> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let module = known.entry((binary.essence(), nearby.clone())).or_insert_with(|| {
            let mut search = self.search.clone();
            search.caches.extend(nearby.cache.clone().filter(|cache| !self.search.caches.contains(cache)));
            search.folders.extend_from_slice(&nearby.folders);
            Arc::new(Module::new(binary, image.map(Vec::from), Arc::new(search)))
        });
        module.clone()
    }
}
