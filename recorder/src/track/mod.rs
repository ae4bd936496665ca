//! Follows the recorded processes: their threads, and which addresses are code or stack.

mod binaries;
mod code;
mod maps;
mod regions;
mod scrub;

use std::fs;
use std::rc::Rc;

pub use binaries::{Binaries, Found, Wanted};
use callgrove_format::address::{Address, FileOffset};
use callgrove_format::kernel::RawMapping;
use callgrove_format::record::{Backing, Mapping, Task};
use code::CodeMap;
pub use maps::parse_maps;
use regions::Regions;
use rustc_hash::FxHashMap;
pub use scrub::Filter;
use scrub::Stacks;

#[derive(Default)]
struct Process {
    parent: u32,
    /// Both are shared with the parent until one of the two changes them.
    code: Rc<CodeMap>,
    data: Rc<Regions<()>>,
    /// The top of the stack that the kernel made.
    main_stack: Option<u64>,
    threads: FxHashMap<u32, Stacks>,
}

/// The processes that are alive.
pub struct Tracker {
    processes: FxHashMap<u32, Process>,
    pub binaries: Binaries,
    /// Numbers the states of code maps and stack lists, so that no two share one.
    versions: u64,
}

impl Tracker {
    pub fn new(binaries: Binaries) -> Self {
        Self { processes: FxHashMap::default(), binaries, versions: 0 }
    }

    pub fn knows(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn pids(&self) -> Vec<u32> {
        self.processes.keys().copied().collect()
    }

    pub fn fork(&mut self, task: Task, parent: Task) {
        if task.pid != parent.pid {
            let from = self.processes.get(&parent.pid);
            let copy = |from: &Process| (from.code.clone(), from.data.clone(), from.main_stack);
            let (code, data, main_stack) = from.map(copy).unwrap_or_default();
            let threads = FxHashMap::default();
            self.processes.insert(task.pid, Process { parent: parent.pid, code, data, main_stack, threads });
        }
        self.processes.entry(task.pid).or_default().threads.insert(task.tid, Stacks::default());
    }

    pub fn exec(&mut self, task: Task) {
        let process = self.processes.entry(task.pid).or_default();
        *process = Process { parent: process.parent, ..Process::default() };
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

    /// Notes a mapping, and returns the record to store if it brings new code.
    pub fn map(&mut self, time: u64, raw: &RawMapping) -> Option<Mapping> {
        let process = self.processes.entry(raw.task.pid).or_default();
        let range = raw.start..raw.start.checked_add(raw.length)?;
        if raw.path == b"[stack]" {
            process.main_stack = Some(range.end);
        }
        // A stack can be executable, but to call it code would keep every pointer into it.
        let is_stack = raw.path == b"[stack]";
        if !raw.executable || is_stack {
            if process.code.has_binary_in(&range) {
                self.versions += 1;
                Rc::make_mut(&mut process.code).remove(range.clone(), self.versions);
            }
            Rc::make_mut(&mut process.data).insert(range, ());
            return None;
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
        let tids = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let threads =
            tids.filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, Stacks::default())));
        self.processes.entry(pid).or_default().threads.extend(threads);
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        parse_maps(&maps, pid).filter_map(|raw| self.map(time, &raw)).collect()
    }

    /// The scrubber for a sample of `task` whose stack pointer is `sp`.
    pub fn filter(&mut self, task: Task, sp: u64) -> Filter<'_> {
        let process = self.processes.entry(task.pid).or_default();
        let stacks = process.threads.entry(task.tid).or_default();
        let region = |address| process.data.find(address).map(|(range, ())| range);
        let home = process.main_stack.filter(|_| task.tid == task.pid && stacks.is_empty());
        for stack in home.map(|top| top - 1).into_iter().chain([sp]) {
            stacks.enter(region(stack), &mut self.versions);
        }
        Filter::new(&process.code, stacks, sp, &mut self.binaries.wanted)
    }
}
