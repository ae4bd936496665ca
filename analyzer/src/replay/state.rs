//! Reads the state chunks: who ran, with what code, and what the counters saw.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use callgrove_format::chunk::{Chunk, Damage, Kind, TraceFile};
use callgrove_format::identity::{Digest, Identity, Stamp};
use callgrove_format::record::{
    Backing, End, Event, GpuWork, JitSymbol, KernelSymbol, Mapping, Method, OffCpu, Original, Pause, Rank,
    Record, Run, Share, System, Task, Trigger, Unentered, Unit, Waited,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::history::History;
use super::memory::{Change, What};
use super::spaces::{Content, Spaces};
use crate::cct::{JitId, Thread, ThreadId};
use crate::ids::{Id, Interner};
use crate::module::{Binary, Library, Module, ModuleId, Nearby};
use crate::text::printable;

/// What the counters and the kernel said about one event. Each list begins its entries with their time.
#[derive(Clone, Default)]
pub struct Counts {
    pub totals: Vec<(u64, u64)>,
    /// The final counts of threads, one for each CPU that they ran on.
    pub ended: Vec<(u64, ThreadId, u64)>,
    pub lost: Vec<(u64, u64)>,
    pub throttled: u64,
    pub method: Method,
    pub share: Option<Share>,
}

impl Counts {
    /// The last total.
    pub fn total(&self) -> Option<(u64, u64)> {
        self.totals.last().copied()
    }
}

/// What the GPUs did.
#[derive(Default)]
pub struct Gpu {
    pub work: Vec<GpuWork>,
    pub names: FxHashMap<u32, Vec<u8>>,
    /// For each process that has used one, whether all its work was reported.
    pub flushed: FxHashMap<u32, bool>,
}

impl Gpu {
    pub fn is_flushed(&self, pid: u32) -> bool {
        self.flushed.get(&pid) == Some(&true)
    }
}

pub struct State {
    pub run: Run,
    pub end: Option<End>,
    pub system: Option<System>,
    pub rank: Option<Rank>,
    pub last_time: u64,
    pub spaces: Spaces,
    pub threads: Vec<Thread>,
    /// By thread, the one that started it, unless it has become another program.
    pub parents: Vec<Option<ThreadId>>,
    /// What happened to each process's memory, in the order of time.
    pub changes: Vec<Change>,
    /// Whether samples have data addresses.
    pub has_data_mappings: bool,
    pub by_tid: History<ThreadId>,
    pub counts: Vec<Counts>,
    /// By thread, as far as any has them.
    pub waits: Vec<(Vec<Waited>, Vec<OffCpu>)>,
    pauses: Vec<Pause>,
    pub gpu: Gpu,
    pub unentered: Vec<Unentered>,
    pub kernel_symbols: Vec<KernelSymbol>,
    pub jit_names: Interner<JitId, Vec<u8>>,
    /// The processes whose stacks the recorder was not allowed to read.
    pub unreadable: FxHashSet<u32>,
    pub lost_mappings: u64,
    pub has_later_kinds: bool,
    /// One for each binary. A stamp stands for one file, whatever paths it was mapped by.
    binaries: Interner<ModuleId, Backing>,
    paths: Vec<Vec<u8>>,
    digests: FxHashMap<Stamp, Digest>,
    originals: FxHashMap<(Vec<u8>, Identity), Stamp>,
    vdso: Option<Vec<u8>>,
    agent: Option<Vec<u8>>,
    /// They come from another thread than the mappings, and in no order.
    unplaced: Vec<JitSymbol>,
}

impl State {
    /// `None` if every copy of the run's record is damaged.
    pub fn read(trace: &TraceFile, damage: &mut Vec<Damage>) -> Option<Self> {
        let chunks = || trace.chunks().iter().filter(|chunk| chunk.kind() == Kind::STATE);
        let mut state = Self::new(chunks().find_map(|chunk| {
            let mut found = None;
            let _ = read_chunk(trace, chunk, |record| {
                if let Some(Record::Run(run)) = record {
                    found = Some(run);
                }
            });
            found.filter(|run| !run.events.is_empty())
        })?);
        state.has_later_kinds = trace.chunks().iter().any(|chunk| !chunk.kind().is_known());
        for chunk in chunks() {
            let take = |record| match record {
                Some(record) => state.apply(record),
                None => state.has_later_kinds = true,
            };
            damage.extend(read_chunk(trace, chunk, take).err());
        }
        Some(state.ordered())
    }

    /// The state that these records make, which must be in the order of time.
    pub fn of(run: Run, records: impl IntoIterator<Item = Record>) -> Self {
        let mut state = Self::new(run);
        records.into_iter().for_each(|record| state.apply(record));
        state.ordered()
    }

    fn ordered(mut self) -> Self {
        self.changes.sort_by_key(|change| change.time);
        self.kernel_symbols.sort_by_key(|symbol| symbol.start);
        self.unplaced.sort_by_key(|symbol| symbol.time);
        for JitSymbol { time, pid, start, length, name } in std::mem::take(&mut self.unplaced) {
            let content = Content::Jit(self.jit_names.intern(name), length);
            self.spaces.map(pid, time, start.0..start.0.saturating_add(length), content);
        }
        self
    }

    fn new(run: Run) -> Self {
        Self {
            end: None,
            system: None,
            rank: None,
            last_time: run.start,
            spaces: Spaces::default(),
            threads: Vec::new(),
            parents: Vec::new(),
            changes: Vec::new(),
            has_data_mappings: false,
            by_tid: History::default(),
            counts: vec![Counts::default(); run.events.len()],
            kernel_symbols: Vec::new(),
            jit_names: Interner::default(),
            unreadable: FxHashSet::default(),
            unplaced: Vec::new(),
            lost_mappings: 0,
            has_later_kinds: false,
            binaries: Interner::default(),
            paths: Vec::new(),
            digests: FxHashMap::default(),
            originals: FxHashMap::default(),
            vdso: None,
            agent: None,
            waits: Vec::new(),
            pauses: Vec::new(),
            gpu: Gpu::default(),
            unentered: Vec::new(),
            run,
        }
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Run(_) => {}
            Record::Rank(rank) => self.rank = Some(rank),
            Record::Exit(exit) => {
                self.changes.push(Change { time: exit.time, pid: exit.task.pid, what: What::ThreadEnded });
                let thread = self.thread(exit.task, exit.time);
                let life = &mut self.threads[thread.index()].life;
                life.end = exit.time.saturating_sub(self.run.start).max(life.start);
            }
            Record::End(end) => (self.last_time, self.end) = (end.time, Some(end)),
            Record::Fork(fork) => {
                let parent = self.by_tid.at(fork.parent.tid, fork.time);
                let names = parent.map(|parent| self.threads[parent.index()].clone());
                let thread = self.begin_thread(fork.task, fork.time, names.unwrap_or_default());
                self.parents[thread.index()] = parent;
                if fork.task.pid == fork.parent.pid {
                    self.changes.push(Change {
                        time: fork.time,
                        pid: fork.task.pid,
                        what: What::ThreadBegan,
                    });
                } else {
                    self.begin_process(fork.task.pid, fork.time, Some(fork.parent.pid));
                }
            }
            Record::Name(name) => {
                let mut thread = self.thread(name.task, name.time);
                // Another thread that calls `exec` takes on the id of the first, which has ended.
                if name.exec && self.threads[thread.index()].life.end != u64::MAX {
                    thread = self.begin_thread(name.task, name.time, Thread::default());
                }
                let (thread, parent) = (&mut self.threads[thread.index()], &mut self.parents[thread.index()]);
                thread.name = printable(&name.name);
                if name.exec {
                    (thread.process, *parent) = (thread.name.clone(), None);
                    self.begin_process(name.task.pid, name.time, None);
                }
            }
            Record::Mapping(mapping) => self.map(mapping),
            Record::Lost(lost) => {
                match lost.event.and_then(|event| self.counts.get_mut(usize::from(event))) {
                    Some(counts) => counts.lost.push((lost.time, lost.count)),
                    None => self.lost_mappings = self.lost_mappings.saturating_add(lost.count),
                }
            }
            Record::Throttled(throttled) => {
                if let Some(counts) = self.counts.get_mut(usize::from(throttled.event)) {
                    counts.throttled = counts.throttled.saturating_add(throttled.duration);
                }
            }
            Record::TaskCount(ended) => {
                let thread = self.thread(ended.task, ended.time);
                if let Some(counts) = self.counts.get_mut(usize::from(ended.event)) {
                    counts.ended.push((ended.time, thread, ended.count));
                }
            }
            Record::Total(total) => {
                self.last_time = self.last_time.max(total.time);
                if let Some(counts) = self.counts.get_mut(usize::from(total.event)) {
                    counts.totals.push((total.time, total.count));
                }
            }
            Record::System(system) => self.system = Some(system),
            Record::Method(method) => self
                .counts
                .get_mut(usize::from(method.event))
                .into_iter()
                .for_each(|counts| counts.method = method),
            Record::Share(share) => self
                .counts
                .get_mut(usize::from(share.event))
                .into_iter()
                .for_each(|counts| counts.share = Some(share)),
            Record::Pause(pause) => self.pauses.push(pause),
            Record::Waited(wait) => self.waits_of(wait.task, wait.time).0.push(wait),
            Record::OffCpu(sums) => self.waits_of(sums.task, sums.time).1.push(sums),
            Record::GpuName(name) => _ = self.gpu.names.insert(name.number, name.name),
            Record::GpuWork(work) => self.gpu.work.push(work),
            Record::GpuState(state) => _ = self.gpu.flushed.insert(state.pid, state.flushed),
            Record::Unentered(program) => self.unentered.push(program),
            Record::AgentImage(agent) => self.agent = Some(agent.image),
            Record::Vdso(vdso) => self.vdso = Some(vdso.image),
            Record::KernelSymbol(symbol) => self.kernel_symbols.push(symbol),
            Record::JitSymbol(symbol) => self.unplaced.push(symbol),
            Record::ReadRefused(refused) => _ = self.unreadable.insert(refused.task.pid),
            Record::Original(Original { path, build_id, stamp }) => {
                self.originals.entry((path, Identity::BuildId(build_id))).or_insert(stamp);
            }
            Record::Content(content) => _ = self.digests.insert(content.stamp, content.digest),
        }
    }

    fn begin_process(&mut self, pid: u32, time: u64, parent: Option<u32>) {
        self.spaces.begin(pid, time, parent);
        self.changes.push(Change { time, pid, what: What::Began(parent) });
    }

    fn begin_thread(&mut self, task: Task, time: u64, names: Thread) -> ThreadId {
        let thread = ThreadId::at(self.threads.len());
        self.threads.push(Thread {
            pid: task.pid,
            tid: task.tid,
            life: time.saturating_sub(self.run.start)..u64::MAX,
            ..names
        });
        self.parents.push(None);
        self.by_tid.begin(task.tid, time, thread);
        thread
    }

    fn thread(&mut self, task: Task, time: u64) -> ThreadId {
        self.by_tid.at(task.tid, time).unwrap_or_else(|| self.begin_thread(task, time, Thread::default()))
    }

    fn waits_of(&mut self, task: Task, time: u64) -> &mut (Vec<Waited>, Vec<OffCpu>) {
        self.last_time = self.last_time.max(time);
        let thread = self.thread(task, time).index();
        self.waits.resize_with(self.waits.len().max(thread + 1), Default::default);
        &mut self.waits[thread]
    }

    /// The times for which recording was paused.
    pub fn paused(&self) -> impl Iterator<Item = Range<u64>> {
        let ends = self.pauses.iter().skip(1).map(|pause| pause.time).chain([self.last_time]);
        self.pauses
            .iter()
            .zip(ends)
            .filter(|(pause, _)| pause.paused)
            .map(|(pause, end)| pause.time..end.max(pause.time))
    }

    /// The first event with a period in nanoseconds that samples running threads.
    pub fn clock_event(&self) -> Option<usize> {
        let is_clock = |(event, counts): (&Event, &Counts)| {
            event.unit == Unit::Nanoseconds
                && !matches!(counts.method.trigger, Trigger::Blocking | Trigger::Issue)
        };
        self.run.events.iter().zip(&self.counts).position(is_clock)
    }

    fn map(&mut self, mapping: Mapping) {
        let Some(end) = mapping.start.0.checked_add(mapping.length) else { return };
        let (time, pid) = (mapping.time, mapping.pid);
        let change = |what| Change { time, pid, what };
        if !mapping.executable {
            let path = if let Backing::File { path, .. } = mapping.backing { path } else { Vec::new() };
            self.has_data_mappings = true;
            return self.changes.push(change(What::Data(mapping.start.0..end, path)));
        }
        let content = match mapping.backing {
            Backing::Anonymous => Content::Anonymous,
            mut backing => {
                let path = match &mut backing {
                    Backing::File { path, identity: Identity::Stamp(_) } => std::mem::take(path),
                    Backing::File { path, .. } => path.clone(),
                    _ => Vec::new(),
                };
                let module = self.binaries.intern(backing);
                if module.index() == self.paths.len() {
                    self.paths.push(path);
                }
                self.changes.push(change(What::Code(mapping.start.0..end, module, mapping.offset)));
                Content::Module(module, mapping.offset)
            }
        };
        self.spaces.map(mapping.pid, mapping.time, mapping.start.0..end, content);
    }

    /// The binaries, by [`ModuleId`]. They may also be in `folders`, and in the recorder's cache, which need not be ours.
    pub fn modules(&self, library: &Library, folders: Vec<PathBuf>) -> Vec<Arc<Module>> {
        let cache = (!self.run.cache.is_empty()).then(|| OsStr::from_bytes(&self.run.cache).into());
        let (nearby, arch) = (Nearby { cache, folders }, self.run.arch);
        let module = |((_, backing), path): ((ModuleId, &Backing), &Vec<u8>)| match backing {
            Backing::File { identity, .. } => {
                let digest = if let Identity::Stamp(stamp) = identity {
                    self.digests.get(stamp).copied()
                } else {
                    None
                };
                let (path, identity) = (path.clone(), identity.clone());
                let original = self.originals.get(&(path.clone(), identity.clone())).copied();
                library.file(Binary { path, identity, digest, original, arch, is_lost: false }, &nearby)
            }
            Backing::Agent => library.embedded(Module::AGENT, self.agent.as_deref(), arch),
            _ => library.embedded("[vdso]", self.vdso.as_deref(), arch),
        };
        self.binaries.iter().zip(&self.paths).map(module).collect()
    }
}

fn read_chunk(trace: &TraceFile, chunk: &Chunk, mut take: impl FnMut(Option<Record>)) -> Result<(), Damage> {
    super::with_payload(trace, chunk, |mut rest| {
        while !rest.is_empty() {
            take(Record::decode(&mut rest)?);
        }
        Ok(())
    })
}
