//! The records that only some sample sources write.

use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};

use super::Task;

/// How an event was sampled. Without this record its trigger is [`Trigger::Period`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub struct Method {
    /// The event.
    pub event: u16,
    /// What triggered its samples.
    pub trigger: Trigger,
    /// The kernel's `precise_ip`: from 0, where a sample may come well after its cause, to 3.
    pub precision: u8,
}

/// What triggers an event's samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub enum Trigger {
    /// A perf event, after each period.
    #[default]
    Period,
    /// A perf event, this many times a second. Each sample weighs what occurred since the last.
    Rate(u32),
    /// The agent's timers, about once a period. Each sample weighs the CPU time since the last.
    Timer,
    /// The recorder, when it finds a thread blocked. The samples weigh nothing; see [`Waited`].
    Blocking,
    /// The program's [calls](crate::calls) to allocate. One is recorded if it is of a period's bytes, or
    /// else by the chance that a point falls on it, where points are a period apart on average.
    Allocation,
    /// Each of its calls to read or write.
    Transfer,
    /// Each of its calls to create a thread.
    Creation,
    /// Each of its calls that give a GPU work; see [`GpuWork`].
    Issue,
}

impl Trigger {
    /// Whether the event's samples are the stacks of calls, and have their numbers in place of weights.
    pub fn is_call(self) -> bool {
        matches!(self, Self::Allocation | Self::Transfer | Self::Creation | Self::Issue)
    }
}

/// For how long an event has had a hardware counter so far, which it may have to share.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Share {
    /// The event.
    pub event: u16,
    /// The nanoseconds for which it should have counted.
    pub wanted: u64,
    /// Those for which it did.
    pub running: u64,
}

/// Recording was suspended, or went on.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Pause {
    /// When.
    pub time: u64,
    /// Which of the two.
    pub paused: bool,
}

/// A thread was blocked with the stack of its last [`Trigger::Blocking`] sample up to `time`.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Waited {
    /// When the wait, or this part of it, ended.
    pub time: u64,
    /// The thread.
    pub task: Task,
    /// For how long.
    pub duration: u64,
}

/// The rest of what became of a thread's time, in nanoseconds, since its last such record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub struct OffCpu {
    /// When. It is the time of a sample of CPU time, if the record comes with one.
    pub time: u64,
    /// The thread.
    pub task: Task,
    /// How long before that the first of this began.
    pub span: u64,
    /// It was blocked, and its stack was not caught.
    pub missed: u64,
    /// It waited for a CPU after a long turn, so its next sample stands for where.
    pub preempted: u64,
    /// It waited for a CPU at a place that no sample stands for.
    pub displaced: u64,
    /// Its share, while it ran, of the time for which other threads of its process were blocked.
    pub blame: u64,
    /// It was blocked while no thread of its process ran.
    pub unblamed: u64,
    /// It has run for this long since its last sample of CPU time. Zero if that is not known.
    pub ran: u64,
}

/// The library that the recorder preloaded, which may exist in no file.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct AgentImage {
    /// The ELF image.
    pub image: Vec<u8>,
}

/// A program was run that the agent cannot enter.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Unentered {
    /// Its path.
    pub path: Vec<u8>,
    /// Why not, and what would help.
    pub reason: String,
}

/// The name of a kernel, or of a kind of copy.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct GpuName {
    /// What work calls it.
    pub number: u32,
    /// A kernel's is mangled.
    pub name: Vec<u8>,
}

/// A device ran a kernel, a copy or a fill.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct GpuWork {
    /// When it began.
    pub time: u64,
    /// For how long.
    pub duration: u64,
    /// The process.
    pub pid: u32,
    /// The device, as that process numbers them.
    pub device: u32,
    /// The stream.
    pub stream: u32,
    /// What ties it to the [call](crate::calls::Deed::Issue) that issued it.
    pub correlation: u32,
    /// The number of its [`GpuName`].
    pub name: u32,
    /// The bytes that it copied.
    pub bytes: u64,
}

/// A process has begun to report its GPU work, or has reported all of it.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct GpuState {
    /// The process.
    pub pid: u32,
    /// Which of the two.
    pub flushed: bool,
}
