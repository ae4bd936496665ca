//! Keeps count of the threads that have an agent, and of their CPU time.

use callgrove_format::record::Task;
use rustc_hash::FxHashMap;

#[derive(Default)]
struct Thread {
    /// Its CPU clock in its last message.
    clock: u64,
    /// How much of that passed while recording.
    count: u64,
}

#[derive(Default)]
struct Process {
    threads: FxHashMap<u32, Thread>,
    /// The thread that last called `exec`. If that works it becomes the first, and keeps its clock.
    replacing: Option<u32>,
    name: Vec<u8>,
}

#[derive(Default)]
pub struct Census {
    processes: FxHashMap<u32, Process>,
    /// The sum of all counts, of threads that have ended too.
    pub total: u64,
}

impl Census {
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.processes.keys().copied()
    }

    /// Notes a thread's clock. What has passed on it counts unless the recording is `paused`.
    pub fn note(&mut self, task: Task, clock: u64, paused: bool) {
        let thread = self.processes.entry(task.pid).or_default().threads.entry(task.tid).or_default();
        let passed = clock.saturating_sub(std::mem::replace(&mut thread.clock, clock));
        if !paused {
            thread.count = thread.count.saturating_add(passed);
            self.total = self.total.saturating_add(passed);
        }
    }

    /// A process goes by the name of its first thread.
    pub fn set_name(&mut self, task: Task, name: &[u8]) {
        if task.pid == task.tid {
            self.processes.entry(task.pid).or_default().name = name.to_vec();
        }
    }

    pub fn name(&self, pid: u32) -> Vec<u8> {
        self.processes.get(&pid).map(|process| process.name.clone()).unwrap_or_default()
    }

    pub fn note_exec(&mut self, task: Task) {
        self.processes.entry(task.pid).or_default().replacing = Some(task.tid);
    }

    /// A process has become another program. Returns the threads that this ended, with their counts.
    pub fn replace(&mut self, pid: u32) -> Vec<(Task, u64)> {
        let Some(process) = self.processes.get_mut(&pid) else { return Vec::new() };
        let survivor = process.replacing.take().unwrap_or(pid);
        let clock = process.threads.get(&survivor).map_or(0, |thread| thread.clock);
        let first = (survivor == pid).then(|| process.threads.remove(&pid)).flatten();
        let ended = self.end_process(pid);
        self.processes
            .entry(pid)
            .or_default()
            .threads
            .insert(pid, first.unwrap_or(Thread { clock, count: 0 }));
        ended
    }

    /// Returns the thread's count.
    pub fn end_thread(&mut self, task: Task) -> Option<(Task, u64)> {
        Some((task, self.processes.get_mut(&task.pid)?.threads.remove(&task.tid)?.count))
    }

    /// Returns its threads, with their counts.
    pub fn end_process(&mut self, pid: u32) -> Vec<(Task, u64)> {
        let threads = self.processes.remove(&pid).into_iter().flat_map(|process| process.threads);
        threads.map(|(tid, thread)| (Task { pid, tid }, thread.count)).collect()
    }

    pub fn knows(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }
}
