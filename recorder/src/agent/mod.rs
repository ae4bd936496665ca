//! The recorder's side of the agent: offers it to the command, and takes what it sends.

mod census;
mod feed;
mod library;
mod memory;
mod obstacle;
#[allow(dead_code, reason = "the agent uses the other half")]
#[path = "../../agent/shared.rs"]
mod shared;
mod stacks;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use feed::Feed;
use library::Library;
pub use library::{IMAGE, is_agent};
use memory::Memory;
pub use shared::{INJECTION, SIGNAL as WAKE_SIGNAL, STACK_WORDS, is_known_cupti};
use shared::{Settings, Unread};

use crate::cache::Cache;
use crate::drain::Drain;
use crate::gpu::Cupti;
use crate::machine::{Clock, Machine};
use crate::source::{EventIndex, Reading};

/// What the agent is to do, each with the event that it stands for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Duties {
    /// Sample each thread after so many nanoseconds of its CPU time.
    pub timers: Option<(EventIndex, u64)>,
    /// Report an allocation for about every so many bytes.
    pub heap: Option<(EventIndex, u64)>,
    /// Report reads and writes.
    pub io: Option<EventIndex>,
    /// Report the creation of threads.
    pub threads: Option<EventIndex>,
    /// Report GPU work.
    pub gpu: Option<EventIndex>,
}

/// The agents of one run.
pub struct Agent {
    memory: Memory,
    library: Library,
    clock: Clock,
    /// By ring, what is left of that which had been written when the round began.
    unread: Vec<Unread>,
    taken: usize,
    /// The rings that have messages, with the time of the oldest.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    feed: Feed,
}

impl Agent {
    /// With `tracks`, no other source tells of tasks and mappings.
    pub(crate) fn new(
        machine: &Machine,
        cache: &Cache,
        duties: Duties,
        cupti: &Cupti,
        tracks: bool,
    ) -> Result<Self> {
        let small_rings = (2 * machine.cpus.len() as u32).max(8);
        let settings = Settings {
            recorder: std::process::id(),
            small_rings,
            timer_period: duties.timers.map_or(0, |(_, period)| period),
            heap_period: duties.heap.map_or(0, |(_, period)| period),
            creations: duties.threads.is_some().into(),
            gpu: duties.gpu.is_some().into(),
            tick: Clock::tick(),
        };
        let memory = Memory::new(settings, cupti).context("cannot make memory to share with the agent")?;
        let library = Library::place(cache, duties).context("cannot unpack the agent")?;
        let (unread, feed) = (vec![Unread::default(); memory.shared.rings()], Feed::new(duties, tracks));
        Ok(Self { memory, library, clock: machine.clock, unread, taken: 0, queue: BinaryHeap::new(), feed })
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
        command.env("LD_PRELOAD", preload).env(shared::VARIABLE, self.memory.address());
        command.envs(self.feed.duties.gpu.map(|_| (INJECTION, self.library.path())));
    }

    /// Makes the messages written so far visible.
    pub(crate) fn begin_round(&mut self) {
        self.memory.shared.header().woken.store(false, Relaxed);
        self.queue.clear();
        self.taken = 0;
        for (index, unread) in self.unread.iter_mut().enumerate() {
            let ring = self.memory.shared.ring(index);
            *unread = ring.unread();
            // SAFETY: we are the one consumer, and keep only the time.
            let oldest = unsafe { ring.peek(unread) };
            self.queue.extend(oldest.map(|message| Reverse((self.clock.of_namespace(message.time), index))));
        }
    }

    /// Hands over the messages up to the time `until`, which had passed when the round began.
    #[inline]
    pub(crate) fn drain(&mut self, until: u64, drain: &mut Drain) {
        while let Some(&Reverse((first, index))) =
            self.queue.peek().filter(|Reverse((time, _))| *time <= until)
        {
            self.queue.pop();
            let limit = self.queue.peek().map_or(until, |Reverse((next, _))| until.min(*next)).max(first);
            let (ring, unread) = (self.memory.shared.ring(index), &mut self.unread[index]);
            // SAFETY: we are the one consumer, and are done with each message before the ring advances.
            while let Some(message) = unsafe { ring.peek(unread) } {
                let time = self.clock.of_namespace(message.time);
                if time > limit {
                    self.queue.push(Reverse((time, index)));
                    break;
                }
                self.feed.take(time, &message, drain);
                ring.advance(unread, message.words.len());
                self.taken += 1;
            }
        }
    }

    /// Hands over the rest up to `until`, gives their room back, and returns how many the round had.
    pub(crate) fn end_round(&mut self, until: u64, drain: &mut Drain) -> usize {
        self.drain(until, drain);
        self.unread
            .iter_mut()
            .enumerate()
            .for_each(|(index, unread)| self.memory.shared.ring(index).release(unread));
        self.taken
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
    pub fn read_timers(&self) -> Option<Reading> {
        let lost = self.memory.shared.header().lost_samples.load(Relaxed);
        Some(Reading {
            event: self.feed.duties.timers?.0,
            count: Some(self.feed.census.total),
            lost,
            ..Reading::default()
        })
    }

    /// What the user should know once the recording has ended.
    pub(crate) fn remarks(&self) -> Vec<String> {
        self.feed.remarks()
    }
}
