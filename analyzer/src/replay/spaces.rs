//! Every process's address space through time: fork, exec, and mappings over mappings.
//!
//! Nothing is copied on a fork or a change. A space has only its own mappings, each with its time,
//! and refers to its parent as that was at the fork.

use std::ops::Range;

use callgrove_format::address::FileOffset;

use super::history::History;
use super::layers::Layers;
use crate::cct::JitId;
use crate::ids::{Id, id};
use crate::module::ModuleId;

id! {
    /// The life of one process between two `exec`s.
    SpaceId
}

/// A space with its first so many mappings and JIT symbols. Two samples with the same version have the same code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    space: SpaceId,
    mappings: u32,
    symbols: u32,
}

/// What an address held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Module(ModuleId, FileOffset),
    /// A JIT compiler's function, and its length.
    Jit(JitId, u64),
    Anonymous,
}

#[derive(Default)]
struct Space {
    /// The parent, and the time of the fork.
    parent: Option<(SpaceId, u64)>,
    /// Each has what its first byte holds.
    mappings: Layers<Content>,
    symbols: Layers<Content>,
}

#[derive(Default)]
pub struct Spaces {
    spaces: Vec<Space>,
    by_pid: History<SpaceId>,
}

impl Spaces {
    /// Starts a process afresh, or as a copy of `parent`.
    pub fn begin(&mut self, pid: u32, time: u64, parent: Option<u32>) -> SpaceId {
        let space = SpaceId::at(self.spaces.len());
        let parent = parent.and_then(|parent| Some((self.by_pid.at(parent, time)?, time)));
        self.spaces.push(Space { parent, ..Space::default() });
        self.by_pid.begin(pid, time, space);
        space
    }

    /// Mappings must come in the order of time, and so must JIT symbols.
    pub fn map(&mut self, pid: u32, time: u64, range: Range<u64>, content: Content) {
        let space = self.by_pid.at(pid, time).unwrap_or_else(|| self.begin(pid, time, None));
        let Space { mappings, symbols, .. } = &mut self.spaces[space.index()];
        if let Content::Jit(..) = content { symbols } else { mappings }.lay(time, range, content);
    }

    /// `None` if the process had no code then. A child that has mapped nothing has its parent's version.
    pub fn version(&self, pid: u32, time: u64) -> Option<Version> {
        self.version_of((self.by_pid.at(pid, time)?, time))
    }

    fn version_of(&self, start: (SpaceId, u64)) -> Option<Version> {
        std::iter::successors(Some(start), |(id, _)| self.spaces[id.index()].parent).find_map(|(id, time)| {
            let space = &self.spaces[id.index()];
            let version = Version {
                space: id,
                mappings: space.mappings.count_at(time),
                symbols: space.symbols.count_at(time),
            };
            (version.mappings > 0 || !space.symbols.is_empty()).then_some(version)
        })
    }

    pub fn find(&self, version: Version, address: u64) -> Option<Content> {
        let versions = || {
            std::iter::successors(Some(version), |version| {
                self.version_of(self.spaces[version.space.index()].parent?)
            })
        };
        let lineage = || versions().map(|version| (&self.spaces[version.space.index()], version));
        match lineage().find_map(|(space, version)| space.mappings.around(version.mappings, address)[0])? {
            (Content::Module(module, start), offset) => {
                Some(Content::Module(module, FileOffset(start.0.wrapping_add(offset))))
            }
            // A name may be written well after its code has first run.
            (unnamed, _) => {
                let symbol = |side: usize| {
                    lineage()
                        .find_map(|(space, version)| space.symbols.around(version.symbols, address)[side])
                };
                Some(symbol(0).or_else(|| symbol(1)).map_or(unnamed, |(named, _)| named))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn module(index: usize, offset: u64) -> Content {
        Content::Module(ModuleId::at(index), FileOffset(offset))
    }

    fn at(spaces: &Spaces, pid: u32, time: u64, address: u64) -> Option<Content> {
        spaces.find(spaces.version(pid, time)?, address)
    }

    #[test]
    fn a_mapping_replaces_only_what_it_covers_and_only_from_its_time() {
        let mut spaces = Spaces::default();
        spaces.map(1, 10, 100..200, module(0, 0));
        spaces.map(1, 20, 120..140, module(1, 5));
        assert_eq!(at(&spaces, 1, 9, 130), None);
        assert_eq!(at(&spaces, 1, 19, 130), Some(module(0, 30)));
        assert_eq!(
            [119, 130, 140, 200].map(|address| at(&spaces, 1, 20, address)),
            [Some(module(0, 19)), Some(module(1, 15)), Some(module(0, 40)), None]
        );
    }

    #[test]
    fn generated_code_has_the_name_of_its_time_or_else_the_first_that_it_gets() {
        let (mut spaces, named) = (Spaces::default(), |index| Content::Jit(JitId::at(index), 10));
        spaces.map(1, 10, 100..200, Content::Anonymous);
        spaces.map(1, 20, 100..110, named(0));
        spaces.map(1, 30, 100..110, named(1));
        assert_eq!(
            [15, 25, 35].map(|time| at(&spaces, 1, time, 105)),
            [0, 0, 1].map(|index| Some(named(index)))
        );
        assert_eq!(at(&spaces, 1, 35, 110), Some(Content::Anonymous));
    }

    #[test]
    fn a_child_has_its_parents_code_as_of_the_fork_until_it_calls_exec() {
        let mut spaces = Spaces::default();
        spaces.map(1, 10, 100..200, module(0, 0));
        spaces.begin(2, 20, Some(1));
        spaces.map(1, 30, 100..200, module(1, 0));
        spaces.map(2, 35, 300..400, Content::Anonymous);
        spaces.begin(2, 50, None);
        assert_eq!(
            [25, 40, 50].map(|time| at(&spaces, 2, time, 100)),
            [Some(module(0, 0)), Some(module(0, 0)), None]
        );
    }
}
