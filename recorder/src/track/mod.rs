//! Follows the recorded processes: their threads, and which addresses are code or stack.

mod binaries;
mod code;
mod maps;
mod notes;
mod scrub;
mod stacks;

use std::ops::Range;
use std::rc::Rc;

pub use binaries::{Binaries, Found, Wanted, open_jitdump};
use callgrove_format::address::{Address, FileOffset};
use callgrove_format::identity::Identity;
use callgrove_format::kernel::RawMapping;
use callgrove_format::record::{Backing, Mapping, Task};
use callgrove_format::regions::Regions;
use callgrove_format::stack::MAX_WORDS;
use code::CodeMap;
pub use maps::parse_maps;
use rustc_hash::FxHashMap;
pub use scrub::Filter;
use stacks::Stacks;
pub use stacks::{Extent, StackCopy};

use crate::target;

/// The nanoseconds between reads of a process's mappings start at this, and double up to so many times.
const RESCAN_PAUSE: u64 = 10_000_000;
const RESCAN_DOUBLINGS: u32 = 7;
/// How many words are read of a blocked thread's stack whose top is not known.
const UNKNOWN_STACK_WORDS: usize = 8192;

#[derive(Default)]
struct Process {
    parent: u32,
    /// Both are shared with the parent until one of the two changes them.
    code: Rc<CodeMap>,
    data: Rc<Regions<()>>,
    threads: FxHashMap<u32, Stacks>,
    /// The time of its fork, or of its last `exec`.
    started: u64,
    jit: Jit,
    /// When its mappings may next be read for a sample in unknown memory, and how often they have been.
    rescans: (u64, u32),
}

impl Process {
    fn is_in_go(&self, pc: u64) -> bool {
        self.code.find(pc).and_then(|(_, binary)| binary).is_some_and(|binary| binary.is_go)
    }

    fn stack_around(&self, tid: u32, sp: u64) -> Option<Range<u64>> {
        let home = self.threads.get(&tid).map(|stacks| stacks.home.clone()).filter(|home| home.contains(&sp));
        home.or_else(|| self.data.find(sp).map(|(range, ())| range))
    }
}

/// Whether a stack has passed through anonymous code, and whether its names are being collected.
#[derive(Default)]
struct Jit {
    met: bool,
    watched: bool,
}

/// The processes that are alive.
pub struct Tracker {
    processes: FxHashMap<u32, Process>,
    pub binaries: Binaries,
    /// Numbers the states of code maps, so that no two share one.
    versions: u64,
    /// Whether the mappings of data are stored too, as samples have data addresses.
    pub stores_data: bool,
}

impl Tracker {
    pub fn new(binaries: Binaries) -> Self {
        Self { processes: FxHashMap::default(), binaries, versions: 0, stores_data: false }
    }

    pub fn knows(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.keys().copied().collect()
    }

    pub fn fork(&mut self, time: u64, task: Task, parent: Task) {
        if task.pid != parent.pid {
            let from = self.processes.get(&parent.pid);
            let (code, data) = from.map(|from| (from.code.clone(), from.data.clone())).unwrap_or_default();
            self.processes.insert(
                task.pid,
                Process { parent: parent.pid, code, data, started: time, ..Process::default() },
            );
        }
        self.processes.entry(task.pid).or_default().threads.insert(task.tid, Stacks::default());
    }

    pub fn exec(&mut self, time: u64, task: Task) {
        let process = self.processes.entry(task.pid).or_default();
        *process = Process { parent: process.parent, started: time, ..Process::default() };
        process.threads.insert(task.tid, Stacks::default());
    }

    pub fn exit(&mut self, task: Task) {
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.threads.remove(&task.tid);
            if process.threads.is_empty() {
                self.processes.remove(&task.pid);
            }
        }
    }

    /// Notes a mapping, and returns the record to store if it brings new code, or data that matters.
    pub fn map(&mut self, time: u64, raw: &RawMapping) -> Option<Mapping> {
        let process = self.processes.entry(raw.task.pid).or_default();
        let range = raw.start..raw.start.checked_add(raw.length)?;
        // A stack can be executable, but to call it code would keep every pointer into it.
        let is_stack = raw.path == b"[stack]";
        if !raw.executable || is_stack {
            if process.code.has_binary_in(&range) {
                self.versions += 1;
                Rc::make_mut(&mut process.code).remove(range.clone(), self.versions);
            }
            let range = if is_stack { range } else { without_neighbour(&process.data, range) };
            Rc::make_mut(&mut process.data).insert(range.clone(), ());
            return self.stores_data.then(|| {
                let backing = match raw.path {
                    b"" | b"//anon" => Backing::Anonymous,
                    path => Backing::File { path: path.to_vec(), identity: Identity::Unknown },
                };
                let (start, length, offset) =
                    (Address(range.start), range.end - range.start, FileOffset(raw.offset));
                Mapping { time, pid: raw.task.pid, start, length, offset, executable: false, backing }
            });
        }
        let (backing, binary) = self.binaries.identify(time, raw, process.parent);
        if backing == Backing::Anonymous {
            Rc::make_mut(&mut process.data).insert(range.clone(), ());
            if process.code.is_all_anonymous(&range) {
                return None;
            }
        }
        self.versions += 1;
        Rc::make_mut(&mut process.code).insert(range, binary, self.versions);
        let (start, offset) = (Address(raw.start), FileOffset(raw.offset));
        Some(Mapping {
            time,
            pid: raw.task.pid,
            start,
            length: raw.length,
            offset,
            executable: true,
            backing,
        })
    }

    /// Reads a process's threads and mappings from `/proc`, for when records of them were lost.
    pub fn rescan(&mut self, time: u64, pid: u32) -> Vec<Mapping> {
        let threads = &mut self.processes.entry(pid).or_default().threads;
        target::threads(pid).for_each(|task| _ = threads.entry(task.tid).or_default());
        parse_maps(&target::maps(pid), pid).filter_map(|raw| self.map(time, &raw)).collect()
    }

    /// Whether a sample is in unknown code or on an unknown stack, and it is time to look again.
    pub fn should_rescan(&mut self, time: u64, task: Task, pc: u64, sp: u64) -> bool {
        let Some(process) = self.processes.get_mut(&task.pid) else { return false };
        let (next, count) = process.rescans;
        let due =
            time >= next && (process.code.find(pc).is_none() || process.stack_around(task.tid, sp).is_none());
        if due {
            process.rescans = (time + (RESCAN_PAUSE << count.min(RESCAN_DOUBLINGS)), count + 1);
        }
        due
    }

    /// Notes the stack that a thread began on.
    pub fn set_home(&mut self, task: Task, stack: Range<u64>) {
        self.processes.entry(task.pid).or_default().threads.entry(task.tid).or_default().home = stack;
    }

    /// Whether a binary's code lies in a range.
    pub fn has_binary(&self, pid: u32, start: u64, length: u64) -> bool {
        self.processes
            .get(&pid)
            .is_some_and(|process| process.code.has_binary_in(&(start..start.saturating_add(length))))
    }

    /// How many words to read of a blocked thread's stack.
    pub fn stack_words(&self, task: Task, pc: u64, sp: u64) -> usize {
        // A goroutine's stack is a small part of its mapping.
        let process = self.processes.get(&task.pid).filter(|process| !process.is_in_go(pc));
        let stack = process.and_then(|process| process.stack_around(task.tid, sp));
        stack.map_or(UNKNOWN_STACK_WORDS, |stack| ((stack.end - sp) as usize / 8).min(MAX_WORDS))
    }

    /// Says how far the stack of a sample goes, and gives the scrubber for it.
    pub fn survey(&mut self, task: Task, copy: &StackCopy) -> (Extent, Filter<'_>) {
        let process = self.processes.entry(task.pid).or_default();
        let in_go = self.binaries.has_go && process.is_in_go(copy.pc);
        let Process { code, data, threads, jit, .. } = process;
        let stacks = threads.entry(task.tid).or_default();
        // An executable stack has passed for generated code until now.
        if code.may_contain(copy.sp)
            && let Some((_, None)) = code.find(copy.sp)
            && let Some((stack, ())) = data.find(copy.sp)
        {
            self.versions += 1;
            Rc::make_mut(code).remove(stack, self.versions);
        }
        let extent = stacks.survey(copy, in_go, |address| data.find(address).map(|(range, ())| range));
        let own = copy.sp..stacks.top().unwrap_or(u64::MAX);
        (extent, Filter::new(code, own, stacks.others(), &mut self.binaries.wanted, &mut jit.met))
    }

    /// The scrubber for a read of `own`, or `None` if the thread has ended.
    pub fn filter(&mut self, task: Task, own: Range<u64>, other: Range<u64>) -> Option<Filter<'_>> {
        let process =
            self.processes.get_mut(&task.pid).filter(|process| process.threads.contains_key(&task.tid))?;
        Some(Filter::new(&process.code, own, [other, 0..0], &mut self.binaries.wanted, &mut process.jit.met))
    }

    /// When a process began, the first time that this is asked after it has run generated code.
    pub fn newly_jitting(&mut self, pid: u32) -> Option<u64> {
        let process =
            self.processes.get_mut(&pid).filter(|process| process.jit.met && !process.jit.watched)?;
        process.jit.watched = true;
        Some(process.started)
    }
}

/// A thread's stack is reserved whole, and then opened up above its guard. Before Linux 6.7 that
/// merges it with any data above it, which is no part of the stack.
fn without_neighbour(data: &Regions<()>, range: Range<u64>) -> Range<u64> {
    const LARGEST_GUARD: u64 = 1 << 20;
    let reserved = data.find(range.start).map(|(reserved, ())| reserved);
    let guarded = reserved.filter(|reserved| (1..=LARGEST_GUARD).contains(&(range.start - reserved.start)));
    let merged = guarded.filter(|reserved| {
        data.find(range.end - 1)
            .is_some_and(|(above, ())| above.start >= reserved.end && above.end == range.end)
    });
    range.start..merged.map_or(range.end, |reserved| reserved.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_that_merges_with_an_array_keeps_its_own_top() {
        let mut data = Regions::default();
        data.insert(0x90_0000..0xf00_0000, ());
        data.insert(0x10_0000..0x90_0000, ());
        assert_eq!(without_neighbour(&data, 0x10_1000..0xf00_0000), 0x10_1000..0x90_0000);
        assert_eq!(without_neighbour(&data, 0x10_0000..0xf00_0000), 0x10_0000..0xf00_0000);
    }
}
