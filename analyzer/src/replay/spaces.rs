//! Every process's address space through time: fork, exec, and mappings over mappings.
//!
//! Nothing is copied on a fork or a change. A space has only its own mappings, each with its time,
//! and refers to its parent as that was at the fork.

use std::collections::BTreeMap;
use std::ops::Range;

use callgrove_format::address::FileOffset;

use super::history::History;
use crate::ids::{Id, id};
use crate::module::ModuleId;

id! {
    /// The life of one process between two `exec`s.
    SpaceId
}

/// A space with its first `changes` mappings. Two samples with the same version have the same code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    space: SpaceId,
    changes: u32,
}

/// What an address held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Module(ModuleId, FileOffset),
    Anonymous,
}

struct Mapping {
    time: u64,
    range: Range<u64>,
    /// What its first byte holds.
    content: Content,
}

#[derive(Default)]
struct Space {
    inherited: Option<Version>,
    mappings: Vec<Mapping>,
    /// Splits the addresses at every mapping's bounds. Each piece lists the mappings that have covered it.
    pieces: BTreeMap<u64, Vec<u32>>,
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
        let inherited = parent.and_then(|parent| self.version(parent, time));
        self.spaces.push(Space { inherited, ..Space::default() });
        self.by_pid.begin(pid, time, space);
        space
    }

    pub fn map(&mut self, pid: u32, time: u64, range: Range<u64>, content: Content) {
        let space = self.by_pid.at(pid, time).unwrap_or_else(|| self.begin(pid, time, None));
        let Space { mappings, pieces, .. } = &mut self.spaces[space.index()];
        for bound in [range.start, range.end] {
            if !pieces.contains_key(&bound) {
                let covering = pieces.range(..bound).next_back().map(|(_, covering)| covering.clone());
                pieces.insert(bound, covering.unwrap_or_default());
            }
        }
        pieces.range_mut(range.clone()).for_each(|(_, covering)| covering.push(mappings.len() as u32));
        mappings.push(Mapping { time, range, content });
    }

    /// `None` if the process had no code then. A child that has mapped nothing has its parent's version.
    pub fn version(&self, pid: u32, time: u64) -> Option<Version> {
        let id = self.by_pid.at(pid, time)?;
        let space = &self.spaces[id.index()];
        match space.mappings.partition_point(|mapping| mapping.time <= time) {
            0 => space.inherited,
            changes => Some(Version { space: id, changes: changes as u32 }),
        }
    }

    pub fn find(&self, version: Version, address: u64) -> Option<Content> {
        let mut lineage =
            std::iter::successors(Some(version), |version| self.spaces[version.space.index()].inherited);
        let mapping = lineage.find_map(|Version { space, changes }| {
            let space = &self.spaces[space.index()];
            let (_, covering) = space.pieces.range(..=address).next_back()?;
            Some(
                &space.mappings
                    [*covering[..covering.partition_point(|&index| index < changes)].last()? as usize],
            )
        })?;
        Some(match mapping.content {
            Content::Module(module, start) => {
                Content::Module(module, FileOffset(start.0.wrapping_add(address - mapping.range.start)))
            }
            Content::Anonymous => Content::Anonymous,
        })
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
