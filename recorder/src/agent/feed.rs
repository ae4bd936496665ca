//! Turns the agents' messages into what the kernel would have reported.

use std::os::unix::ffi::OsStringExt;

use callgrove_format::arch::Arch;
use callgrove_format::calls::{Call, Deed};
use callgrove_format::kernel::{Abi, MappedFile, RawMapping, RawSample};
use callgrove_format::record::{GpuState, GpuWork, Task, TaskCount, Unentered};
use rustc_hash::FxHashMap;

use super::Duties;
use super::census::Census;
use super::obstacle::{self, Obstacle, gpu_failure};
use super::shared::{GPU_RECORD_WORDS, Message, gpu_news, kind};
use super::stacks::StackNumbers;
use crate::drain::Drain;
use crate::gpu::{Decoded, Decoder};
use crate::source::EventIndex;

/// How many programs with no profile are named at the end, and in the trace.
const NAMED: usize = 3;
const NOTED: usize = 20;

pub struct Feed {
    pub duties: Duties,
    stacks: StackNumbers,
    gpu: Decoder,
    /// Whether no other source tells of tasks and mappings.
    tracks: bool,
    pub census: Census,
    /// The programs that have been started, by the name that they were given.
    programs: FxHashMap<Vec<u8>, Option<Obstacle>>,
    unentered: Vec<Unentered>,
    /// How many of those are in the trace.
    noted: usize,
    has_entered: bool,
}

fn text(words: &[u64]) -> &[u8] {
    bytemuck::cast_slice::<u64, u8>(words).split(|&byte| byte == 0).next().unwrap_or_default()
}

/// `words` are the registers and the stack.
fn sample_of(task: Task, weight: u64, words: &[u64]) -> Option<RawSample<'_>> {
    let register_mask = Arch::HOST.perf_register_mask();
    let (registers, stack) = words.split_at_checked(register_mask.count_ones() as usize)?;
    Some(RawSample {
        task,
        period: Some(weight),
        abi: Abi::Native,
        registers,
        register_mask,
        stack,
        ..RawSample::default()
    })
}

fn note_once(list: &mut Vec<Unentered>, path: Vec<u8>, obstacle: Obstacle) {
    note_reason(list, path, obstacle.describe().to_owned());
}

fn note_reason(list: &mut Vec<Unentered>, path: Vec<u8>, reason: String) {
    if list.len() < NOTED && list.iter().all(|known| known.path != path) {
        list.push(Unentered { path, reason });
    }
}

impl Feed {
    pub fn new(duties: Duties, tracks: bool) -> Self {
        let (stacks, gpu, census, programs, unentered) = Default::default();
        Self { duties, stacks, gpu, tracks, census, programs, unentered, noted: 0, has_entered: false }
    }

    /// Notes that a program is being started, and says what will keep the agent out of it.
    pub fn launched(&mut self, program: &[u8]) -> Option<Obstacle> {
        *self.programs.entry(program.to_vec()).or_insert_with(|| {
            let (path, obstacle) = obstacle::find(program)?;
            note_once(&mut self.unentered, path.into_os_string().into_vec(), obstacle);
            Some(obstacle)
        })
    }

    /// A message that has the wrong shape is passed over.
    #[inline]
    pub fn take(&mut self, time: u64, message: &Message, drain: &mut Drain) {
        let task = Task { pid: message.pid, tid: message.tid };
        let deed = Deed::ALL.get(usize::from(message.kind.wrapping_sub(kind::ALLOCATE)));
        let (Some(&deed), &[key, address, amount]) = (deed, message.words) else {
            return self.take_other(time, task, message, drain);
        };
        let (key, event) = match deed {
            Deed::Create => (address, self.duties.threads),
            Deed::Read | Deed::Write => (key, self.duties.io),
            Deed::Issue => (key, self.duties.gpu),
            _ => (key, self.duties.heap.map(|(event, _)| event)),
        };
        let stack = if deed.has_stack() { self.stacks.of(task.pid, key) } else { 0 };
        event
            .into_iter()
            .for_each(|event| drain.call(event, &Call { time, task, deed, stack, address, amount }));
    }

    /// Stores a stack as a sample of an event.
    fn sample(&self, time: u64, cpu: u64, event: EventIndex, sample: Option<RawSample>, drain: &mut Drain) {
        if let Some(sample) = sample {
            if self.tracks {
                drain.look_up_strange_code(time, &sample);
            }
            drain.sample(time, cpu as usize, event, &sample);
        }
    }

    fn take_other(&mut self, time: u64, task: Task, message: &Message, drain: &mut Drain) {
        let paused = drain.is_paused();
        match (message.kind, message.words) {
            (kind::STACK, &[key, ref rest @ ..]) => {
                let Duties { heap, io, threads, gpu, .. } = self.duties;
                if let Some((event, number)) = heap
                    .map(|(event, _)| event)
                    .or(io)
                    .or(threads)
                    .or(gpu)
                    .zip(self.stacks.define(task.pid, key))
                {
                    self.sample(time, 0, event, sample_of(task, number, rest), drain);
                }
            }
            (kind::GPU_RECORD, words) if words.len() >= GPU_RECORD_WORDS => {
                let (record, name) = words.split_at(GPU_RECORD_WORDS);
                match self.gpu.decode(task.pid, bytemuck::cast_slice(record), text(name)) {
                    Decoded::Work(name, work) => {
                        name.into_iter().for_each(|name| drain.note(name));
                        // The program's clock may be in another time namespace.
                        let time = work.time.wrapping_add(time.wrapping_sub(message.time));
                        self.duties
                            .gpu
                            .into_iter()
                            .for_each(|event| drain.gpu_work(event, GpuWork { time, ..work }));
                    }
                    Decoded::Untimed => self.gpu_news(time, task, gpu_news::DROPPED, 1, drain),
                    Decoded::Other => {}
                }
            }
            (kind::GPU_NEWS, &[news, detail]) => self.gpu_news(time, task, news, detail, drain),
            (kind::OWN_ALLOCATOR | kind::CONFINED, _) => {
                let obstacle =
                    if message.kind == kind::CONFINED { Obstacle::Confined } else { Obstacle::OwnAllocator };
                note_once(&mut self.unentered, self.census.name(task.pid), obstacle);
            }
            (kind::PROGRAM | kind::THREAD, &[clock, first, second, bottom, top, parent]) => {
                let is_program = message.kind == kind::PROGRAM;
                let ended = match is_program {
                    true => self.census.replace(task.pid),
                    false if task.pid == task.tid => self.census.end_process(task.pid),
                    false => Vec::new(),
                };
                self.end(time, ended, drain);
                if self.tracks {
                    if !is_program {
                        drain.fork(time, task, Task { pid: parent as u32, tid: (parent >> 32) as u32 });
                    }
                    drain.name(time, task, text(&[first, second]), is_program);
                }
                self.census.set_name(task, text(&[first, second]));
                drain.tracker.set_home(task, bottom..top);
                self.has_entered = true;
                self.clock(task, clock, drain);
            }
            // The threads of a process that is ending run on for a moment.
            _ if !self.census.knows(task.pid) => {}
            (kind::TICK, &[clock, weight, cpu, ref rest @ ..]) => {
                self.clock(task, clock, drain);
                if let Some((event, _)) = self.duties.timers.filter(|_| !paused) {
                    self.sample(time, cpu, event, sample_of(task, weight, rest), drain);
                }
            }
            (kind::THREAD_END, &[clock]) => {
                self.clock(task, clock, drain);
                let ended = self.census.end_thread(task);
                self.end(time, ended, drain);
            }
            (kind::PROCESS_END, &[clock]) => {
                self.clock(task, clock, drain);
                let ended = self.census.end_process(task.pid);
                self.end(time, ended, drain);
            }
            (kind::LAUNCH, &[clock, reachable, ref path @ ..]) => {
                if clock != 0 {
                    self.clock(task, clock, drain);
                    self.census.note_exec(task);
                }
                match text(path) {
                    b"" if reachable == 0 => {
                        note_once(&mut self.unentered, b"a child process".to_vec(), Obstacle::Apart)
                    }
                    path if reachable == 0 => note_once(&mut self.unentered, path.to_vec(), Obstacle::Apart),
                    path => _ = self.launched(path),
                }
            }
            _ if !self.tracks => {}
            (kind::NAME, name) => drain.name(time, task, text(name), false),
            (kind::MAPPING, &[start, length, offset, inode, id_length, a, b, c, ref path @ ..]) => {
                let id = [a, b, c];
                let id = bytemuck::bytes_of(&id).get(..id_length as usize).filter(|id| !id.is_empty());
                let file = id.map_or(MappedFile::Inode(inode), MappedFile::BuildId);
                let path = text(path);
                drain
                    .mapping(time, &RawMapping { task, start, length, offset, file, executable: true, path });
            }
            (kind::EXECUTABLE, &[start, length]) if !drain.tracker.has_binary(task.pid, start, length) => {
                let file = MappedFile::Inode(0);
                drain.mapping(
                    time,
                    &RawMapping { task, start, length, offset: 0, file, executable: true, path: b"" },
                );
            }
            _ => {}
        }
    }

    fn gpu_news(&mut self, time: u64, task: Task, news: u64, detail: u64, drain: &mut Drain) {
        let pid = task.pid;
        match (news, self.duties.gpu) {
            (gpu_news::BEGAN, _) => {
                drain.ignore_waits(time, task);
                drain.note(GpuState { pid, flushed: false });
            }
            (gpu_news::FLUSHED, _) => drain.note(GpuState { pid, flushed: true }),
            (gpu_news::DROPPED, Some(event)) => drain.lost_samples(time, event, detail),
            _ => note_reason(&mut self.unentered, self.census.name(pid), gpu_failure(news, detail)),
        }
    }

    fn clock(&mut self, task: Task, clock: u64, drain: &mut Drain) {
        self.census.note(task, clock, drain.is_paused());
        drain.thread_clock(task, clock);
    }

    fn end(&self, time: u64, threads: impl IntoIterator<Item = (Task, u64)>, drain: &mut Drain) {
        for (task, count) in threads {
            self.duties
                .timers
                .into_iter()
                .for_each(|(event, _)| drain.note(TaskCount { time, task, event, count }));
            if self.tracks {
                drain.exit(time, task);
            }
        }
    }

    pub fn tidy(&mut self, now: u64, casualties: Vec<u32>, lost_messages: u64, drain: &mut Drain) {
        for pid in casualties {
            let ended = self.census.end_process(pid);
            self.end(now, ended, drain);
        }
        self.stacks.retain(|pid| self.census.knows(pid) || crate::target::is_alive(pid));
        if lost_messages > 0 && self.tracks {
            drain.lost_state(now, lost_messages);
        }
        self.unentered[self.noted..].iter().for_each(|unentered| drain.note(unentered.clone()));
        self.noted = self.unentered.len();
    }

    pub fn remarks(&self) -> Vec<String> {
        let named = self.unentered.iter().take(NAMED).map(|Unentered { path, reason }| {
            format!("the agent cannot record {:?}: {reason}", String::from_utf8_lossy(path))
        });
        let mut remarks: Vec<_> = named.collect();
        if self.unentered.len() > NAMED {
            remarks.push("nor of other programs, which `analyze --summary` names".to_owned());
        }
        if remarks.is_empty() && !self.has_entered {
            remarks.push("there is no profile, as the command did not load the agent; it needs LD_PRELOAD and /proc, or else perf events".to_owned());
        }
        remarks
    }
}
