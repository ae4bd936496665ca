//! Turns the agents' messages into what the kernel would have reported.

use std::os::unix::ffi::OsStringExt;

use callgrove_format::arch::Arch;
use callgrove_format::kernel::{Abi, MappedFile, RawMapping, RawSample};
use callgrove_format::record::{Task, TaskCount, Unentered};
use rustc_hash::FxHashMap;

use super::census::Census;
use super::obstacle::{self, Obstacle};
use super::shared::{Message, kind};
use crate::drain::Drain;
use crate::source::EventIndex;

/// How many programs with no profile are named at the end, and in the trace.
const NAMED: usize = 3;
const NOTED: usize = 20;

pub struct Feed {
    /// The event that the timers stand for.
    pub event: EventIndex,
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

fn note_once(list: &mut Vec<Unentered>, path: Vec<u8>, obstacle: Obstacle) {
    if list.len() < NOTED && list.iter().all(|known| known.path != path) {
        list.push(Unentered { path, reason: obstacle.describe().to_owned() });
    }
}

impl Feed {
    pub fn new(event: EventIndex, tracks: bool) -> Self {
        let (census, programs, unentered) = Default::default();
        Self { event, tracks, census, programs, unentered, noted: 0, has_entered: false }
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
    pub fn take(&mut self, time: u64, message: &Message, drain: &mut Drain) {
        let (task, paused) = (Task { pid: message.pid, tid: message.tid }, drain.is_paused());
        match (message.kind, message.words) {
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
                drain.tracker.set_home(task, bottom..top);
                self.has_entered = true;
                self.clock(task, clock, drain);
            }
            // The threads of a process that is ending run on for a moment.
            _ if !self.census.knows(task.pid) => {}
            (kind::TICK, &[clock, weight, cpu, ref rest @ ..]) => {
                self.census.note(task, clock, paused);
                let register_mask = Arch::HOST.perf_register_mask();
                if let Some((registers, stack)) =
                    rest.split_at_checked(register_mask.count_ones() as usize).filter(|_| !paused)
                {
                    let (address, period, abi) = (None, Some(weight), Abi::Native);
                    let sample = RawSample {
                        task,
                        address,
                        period,
                        callchain: &[],
                        abi,
                        registers,
                        register_mask,
                        stack,
                    };
                    if self.tracks {
                        drain.look_up_strange_code(time, &sample);
                    }
                    drain.sample(time, cpu as usize, self.event, &sample);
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

    fn clock(&mut self, task: Task, clock: u64, drain: &mut Drain) {
        self.census.note(task, clock, drain.is_paused());
        drain.thread_clock(task, clock);
    }

    fn end(&self, time: u64, threads: impl IntoIterator<Item = (Task, u64)>, drain: &mut Drain) {
        for (task, count) in threads {
            drain.note(TaskCount { time, task, event: self.event, count });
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
        if lost_messages > 0 && self.tracks {
            drain.lost_state(now, lost_messages);
        }
        self.unentered[self.noted..].iter().for_each(|unentered| drain.note(unentered.clone()));
        self.noted = self.unentered.len();
    }

    pub fn remarks(&self) -> Vec<String> {
        let named = self.unentered.iter().take(NAMED).map(|Unentered { path, reason }| {
            format!(
                "there is no profile of {:?}, as the agent cannot enter it: {reason}",
                String::from_utf8_lossy(path)
            )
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
