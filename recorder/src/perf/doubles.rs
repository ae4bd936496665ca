//! Finds the threads that have an event twice.
//!
//! A thread that starts while `rec` attaches may have inherited all, some or none of its parent's events,
//! and the kernel does not say which, so it is given its own too. When both copies write for one
//! thread, the later is ignored from then on: whatever has that has the earlier one as well.

use callgrove_format::kernel::Body;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Channel;
use crate::source::EventIndex;

/// Which opening an event, and every copy that is inherited from it, goes back to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// Roots are numbered in the order of time.
    pub root: u32,
    pub cpu: usize,
    /// `None` for the events that track tasks.
    pub event: Option<EventIndex>,
}

#[derive(Default)]
pub struct Doubles {
    /// Whether any root can have inherited events.
    pub possible: bool,
    /// By thread, the origins that have written for it.
    writers: FxHashMap<u32, Vec<(Channel, Origin)>>,
    ignored: FxHashSet<Origin>,
}

impl Doubles {
    pub fn ignored(&self) -> &FxHashSet<Origin> {
        &self.ignored
    }

    /// Whether a record is one too many.
    #[inline]
    pub fn is_double(&mut self, channel: Channel, origin: Origin, body: &Body) -> bool {
        self.possible && (self.ignored.contains(&origin) || self.reveals_double(channel, origin, body))
    }

    fn reveals_double(&mut self, channel: Channel, origin: Origin, body: &Body) -> bool {
        let task = match *body {
            Body::Sample(sample) => sample.task,
            Body::Mapping(mapping) => mapping.task,
            Body::Fork { task, parent } => {
                self.writers.remove(&task.tid);
                parent
            }
            Body::Name { task, .. }
            | Body::Exit { task }
            | Body::Read { task, .. }
            | Body::Switch { task, .. } => task,
            _ => return false,
        };
        let writers = self.writers.entry(task.tid).or_default();
        let same = |(known, other): &&mut (Channel, Origin)| {
            *known == channel && Origin { root: origin.root, ..*other } == origin
        };
        let Some((_, other)) = writers.iter_mut().find(same) else {
            writers.push((channel, origin));
            return false;
        };
        let revealed = *other != origin && !self.ignored.contains(other);
        if revealed {
            self.ignored.insert(Origin { root: origin.root.max(other.root), ..origin });
        }
        other.root = other.root.min(origin.root);
        revealed
    }
}

#[cfg(test)]
mod tests {
    use callgrove_format::kernel::Activity;
    use callgrove_format::record::Task;

    use super::*;

    #[test]
    fn of_two_copies_of_each_record_one_is_kept_whichever_comes_first() {
        for roots in [[0, 1], [1, 0]] {
            let mut doubles = Doubles { possible: true, ..Doubles::default() };
            let mut kept = |root, cpu| {
                let body = Body::Switch { task: Task { pid: 1, tid: 2 }, to: Activity::Running };
                !doubles.is_double(Channel::Switches(cpu), Origin { root, cpu, event: None }, &body)
            };
            for _ in 0..3 {
                assert_eq!(roots.into_iter().filter(|&root| kept(root, 0)).count(), 1);
                assert!(kept(1, 1), "on this CPU it inherited nothing");
            }
        }
    }
}
