//! The recorder's side of the agent: offers it to the command, and takes what it sends.

mod census;
mod feed;
mod library;
mod obstacle;
#[allow(dead_code, reason = "the agent uses the other half")]
#[path = "../../agent/shared.rs"]
mod shared;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use feed::Feed;
use library::Library;
pub use library::{IMAGE, is_agent};
use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
pub use shared::{SIGNAL as WAKE_SIGNAL, STACK_WORDS};
use shared::{Settings, Shared};

use crate::drain::Drain;
use crate::keep::Cache;
use crate::machine::{Clock, Machine};
use crate::source::{EventIndex, Reading};

/// The timers that sample CPU time.
#[derive(Clone, Copy, Debug)]
pub struct Timers {
    /// The event that they stand for.
    pub event: EventIndex,
    /// The nanoseconds of a thread's CPU time between samples.
    pub period: u64,
}

/// The memory that agents write to.
struct Memory {
    file: File,
    token: String,
    shared: Shared,
    _map: MmapRaw,
}

impl Memory {
    fn new(settings: Settings) -> std::io::Result<Self> {
        let token = format!("{:016x}", fastrand::u64(..));
        let file = File::from(memfd_create(
            format!("callgrove-{token}"),
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        file.set_len(settings.size() as u64)?;
        // A program that cut the file short would otherwise end the recorder with SIGBUS.
        fcntl_add_seals(&file, SealFlags::SHRINK)?;
        let map = MmapRaw::map_raw(&file)?;
        // SAFETY: the mapping has the size that the settings give, begins with them, and lives as long as the view.
        let shared = unsafe {
            map.as_mut_ptr().cast::<Settings>().write(settings);
            Shared::new(map.as_mut_ptr(), &settings)
        };
        Ok(Self { file, token, shared, _map: map })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.shared.header().closed.store(true, Relaxed);
    }
}

/// The agents of one run.
pub struct Agent {
    memory: Memory,
    library: Library,
    clock: Clock,
    /// By ring, how far it had been written when the round began.
    heads: Vec<u64>,
    /// The rings that have messages, with the time of the oldest.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    feed: Feed,
}

impl Agent {
    /// With `tracks`, no other source tells of tasks and mappings.
    pub(crate) fn new(machine: &Machine, cache: &Cache, timers: Timers, tracks: bool) -> Result<Self> {
        let small_rings = (2 * machine.cpus.len() as u32).max(8);
        let settings = Settings { recorder: std::process::id(), small_rings, timer_period: timers.period };
        let memory = Memory::new(settings).context("cannot make memory to share with the agent")?;
        let library = Library::place(cache).context("cannot unpack the agent")?;
        let (heads, feed) = (vec![0; memory.shared.rings()], Feed::new(timers.event, tracks));
        Ok(Self { memory, library, clock: machine.clock, heads, queue: BinaryHeap::new(), feed })
    }

    /// Has `command` preload the agent. One that cannot take it may still start programs that can.
    pub(crate) fn offer(&mut self, command: &mut Command) {
        if self
            .feed
            .launched(command.get_program().as_bytes())
            .is_some_and(|obstacle| obstacle.minds_preloading())
        {
            return;
        }
        let mut preload = OsString::from(self.library.path());
        for other in std::env::var_os("LD_PRELOAD")
            .iter()
            .flat_map(|list| list.as_bytes().split(|byte| b": ".contains(byte)))
        {
            if !other.is_empty() && !is_agent(other) {
                preload.extend([":".as_ref(), OsStr::from_bytes(other)]);
            }
        }
        let Memory { file, token, .. } = &self.memory;
        command
            .env("LD_PRELOAD", preload)
            .env(shared::VARIABLE, format!("{}/fd/{}:{token}", std::process::id(), file.as_raw_fd()));
    }

    /// Makes the messages written so far visible.
    pub(crate) fn begin_round(&mut self) {
        self.memory.shared.header().woken.store(false, Relaxed);
        self.queue.clear();
        for index in 0..self.heads.len() {
            self.heads[index] = self.memory.shared.ring(index).head();
            self.enqueue(index);
        }
    }

    fn enqueue(&mut self, index: usize) {
        // SAFETY: we are the one consumer, and keep only the time.
        let oldest = unsafe { self.memory.shared.ring(index).peek(self.heads[index]) };
        self.queue.extend(oldest.map(|message| Reverse((self.clock.of_namespace(message.time), index))));
    }

    /// Hands over the messages up to the time `until`, which had passed when the round began, and counts them.
    #[inline]
    pub(crate) fn drain(&mut self, until: u64, drain: &mut Drain) -> usize {
        let mut taken = 0;
        while let Some(&Reverse((time, index))) =
            self.queue.peek().filter(|Reverse((time, _))| *time <= until)
        {
            self.queue.pop();
            let ring = self.memory.shared.ring(index);
            // SAFETY: we are the one consumer, and are done with the message before the ring advances.
            if let Some(message) = unsafe { ring.peek(self.heads[index]) } {
                self.feed.take(time, &message, drain);
                ring.advance(message.words.len());
            }
            self.enqueue(index);
            taken += 1;
        }
        taken
    }

    /// The processes that have been killed, and so never said that they ended. Ask before a round.
    pub(crate) fn casualties(&self) -> Vec<u32> {
        self.feed.census.pids().filter(|&pid| !crate::target::is_alive(pid)).collect()
    }

    /// Makes up for what the agents could not say. Call it after a round.
    pub(crate) fn tidy(&mut self, now: u64, casualties: Vec<u32>, drain: &mut Drain) {
        let shared = &self.memory.shared;
        (0..shared.rings())
            .for_each(|index| shared.ring(index).reclaim(|tid| !Path::new(&format!("/proc/{tid}")).exists()));
        self.feed.tidy(now, casualties, shared.header().lost_messages.swap(0, Relaxed), drain);
    }

    /// The CPU time that the messages so far have told of.
    pub fn read_timers(&self) -> Reading {
        let lost = self.memory.shared.header().lost_samples.load(Relaxed);
        Reading { event: self.feed.event, count: Some(self.feed.census.total), lost, ..Reading::default() }
    }

    /// What the user should know once the recording has ended.
    pub(crate) fn remarks(&self) -> Vec<String> {
        self.feed.remarks()
    }
}
