//! The records of state chunks: everything in a trace but the samples.
//!
//! Times are nanoseconds of `CLOCK_MONOTONIC`. Text from the recorded machine is kept as bytes,
//! since it need not be UTF-8. The order of fields and variants is part of the format.

mod sources;

use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};
pub use sources::{
    AgentImage, GpuName, GpuState, GpuWork, Method, OffCpu, Pause, Share, Trigger, Unentered, Waited,
};

use crate::address::{Address, FileOffset};
use crate::arch::Arch;
use crate::identity::{Digest, Identity, Stamp};
pub use crate::system::System;
use crate::wire::{self, Malformed};

macro_rules! records {
    ($($tag:literal => $kind:ident,)*) => {
        /// Any record of a state chunk.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Record {
            $(#[doc = concat!("See [`", stringify!($kind), "`].")] $kind($kind),)*
        }

        impl Record {
            /// Appends the record to a chunk's payload.
            pub fn encode(&self, payload: &mut Vec<u8>) {
                let mut body = Vec::new();
                let tag = match self {
                    $(Self::$kind(record) => {
                        wire::put_value(&mut body, record);
                        $tag
                    })*
                };
                wire::put_frame(payload, tag, &body);
            }

            /// Takes the next record off a payload. One of a kind from a later release gives `None`.
            pub fn decode(payload: &mut &[u8]) -> Result<Option<Self>, Malformed> {
                let (tag, mut body) = wire::take_frame(payload)?;
                Ok(match tag {
                    $($tag => Some(Self::$kind(wire::take_value(&mut body)?)),)*
                    _ => None,
                })
            }
        }

        $(impl From<$kind> for Record {
            fn from(record: $kind) -> Self {
                Self::$kind(record)
            }
        })*
    };
}

records! {
    1 => Run,
    2 => End,
    3 => Fork,
    4 => Name,
    5 => Exit,
    6 => Mapping,
    7 => Lost,
    8 => Throttled,
    9 => TaskCount,
    10 => Total,
    11 => Vdso,
    12 => KernelSymbol,
    13 => Content,
    14 => JitSymbol,
    15 => ReadRefused,
    16 => Original,
    17 => System,
    18 => Method,
    19 => Share,
    20 => Pause,
    21 => Waited,
    22 => OffCpu,
    23 => AgentImage,
    24 => Unentered,
    25 => Rank,
    26 => GpuName,
    27 => GpuWork,
    28 => GpuState,
}

/// What was recorded, where and how. It is repeated, so that one damaged chunk cannot take it.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Run {
    /// The recorded machine's architecture.
    pub arch: Arch,
    /// When recording began.
    pub start: u64,
    /// The same instant in nanoseconds since 1970.
    pub start_real: u64,
    /// The command and its arguments. Empty if the whole machine was recorded.
    pub command: Vec<Vec<u8>>,
    /// The machine's name.
    pub host: Vec<u8>,
    /// The kernel's release.
    pub kernel: Vec<u8>,
    /// How many CPUs were online.
    pub cpus: u32,
    /// The recorder's version.
    pub recorder: String,
    /// The events, which other records name by their position here.
    pub events: Vec<Event>,
    /// The most bytes of stack that the kernel copied for a sample.
    pub stack_window: u32,
    /// The size of each CPU's sample ring in bytes.
    pub ring_size: u64,
    /// The cache folder that holds the recorder's object store; empty if it had none.
    pub cache: Vec<u8>,
}

/// The run's place in a parallel job. It is repeated with [`Run`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct Rank {
    /// Its number, from 0.
    pub rank: u32,
    /// How many the job has, if the launcher says.
    pub size: Option<u32>,
}

/// Something that triggers samples.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Event {
    /// The name, such as `cpu-time`.
    pub name: String,
    /// What weights, counts and the period measure.
    pub unit: Unit,
    /// How much of the event lies between two samples; 0 if that varies, to keep a rate.
    pub period: u64,
    /// Whether user code is sampled.
    pub user: bool,
    /// Whether kernel code is sampled.
    pub kernel: bool,
}

/// The base unit of a quantity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub enum Unit {
    /// Occurrences.
    Count,
    /// Nanoseconds.
    Nanoseconds,
    /// Bytes.
    Bytes,
}

/// The recorder finished in good order. A trace without this was cut short.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct End {
    /// When.
    pub time: u64,
    /// The command's exit status, as a shell reports it, if the recording lasted until then.
    pub status: Option<u8>,
    /// The CPU time that the kernel charged to the command and the children it waited for.
    pub charged_cpu_time: Option<u64>,
}

/// A thread's identity. Both numbers can be reused once it has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Task {
    /// The process id.
    pub pid: u32,
    /// The thread id.
    pub tid: u32,
}

/// A new thread, or a new process with a copy of its parent's mappings.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Fork {
    /// When.
    pub time: u64,
    /// The new thread.
    pub task: Task,
    /// The thread that made it.
    pub parent: Task,
}

/// A thread took a name.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Name {
    /// When.
    pub time: u64,
    /// The thread.
    pub task: Task,
    /// Its new name.
    pub name: Vec<u8>,
    /// Whether `exec` gave the name, which also removes all of the process's mappings.
    pub exec: bool,
}

/// A thread ended.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Exit {
    /// When.
    pub time: u64,
    /// The thread.
    pub task: Task,
}

/// A process mapped memory, replacing whatever was there.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Mapping {
    /// When.
    pub time: u64,
    /// The process.
    pub pid: u32,
    /// The first byte.
    pub start: Address,
    /// The length in bytes.
    pub length: u64,
    /// Where `start` lies in the backing file.
    pub offset: FileOffset,
    /// Whether it holds code.
    pub executable: bool,
    /// What was mapped.
    pub backing: Backing,
}

/// What lies behind a mapping.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub enum Backing {
    /// Memory with no binary behind it, such as a JIT compiler's output.
    Anonymous,
    /// The kernel's vDSO, whose image is in the [`Vdso`] record.
    Vdso,
    /// A file.
    File {
        /// The path as the process saw it.
        path: Vec<u8>,
        /// Which file was at that path.
        identity: Identity,
    },
    /// The library that the recorder preloaded, whose image is in the [`AgentImage`] record.
    Agent,
}

/// The kernel dropped records because a ring was full.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Lost {
    /// When the loss was noticed.
    pub time: u64,
    /// The event whose samples were dropped, or `None` for records of tasks and mappings.
    pub event: Option<u16>,
    /// How many.
    pub count: u64,
}

/// The kernel suspended an event because it fired too often.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Throttled {
    /// When it began.
    pub time: u64,
    /// The event.
    pub event: u16,
    /// For how long, in nanoseconds.
    pub duration: u64,
}

/// The exact count of an event on one CPU over a thread's whole life, known when the thread ends.
/// Each CPU counts towards a sample of its own, so there is a record for each that the thread ran on.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct TaskCount {
    /// When the thread ended.
    pub time: u64,
    /// The thread.
    pub task: Task,
    /// The event.
    pub event: u16,
    /// The count.
    pub count: u64,
}

/// The exact count of an event so far, over all threads, ended or not.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Total {
    /// When it was read.
    pub time: u64,
    /// The event.
    pub event: u16,
    /// The count.
    pub count: u64,
}

/// The recorded machine's vDSO, which exists in no file.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Vdso {
    /// The ELF image.
    pub image: Vec<u8>,
}

/// A kernel function that a sample passed through.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct KernelSymbol {
    /// Its first byte.
    pub start: Address,
    /// Its length in bytes.
    pub length: u64,
    /// Its name.
    pub name: Vec<u8>,
    /// The kernel module that holds it; empty for the kernel proper.
    pub module: Vec<u8>,
}

/// The digest of a binary that has no build id.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Content {
    /// The file, as mappings name it.
    pub stamp: Stamp,
    /// The hash of its bytes.
    pub digest: Digest,
}

/// A name that a JIT compiler gave to code in anonymous memory.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct JitSymbol {
    /// The code was made at this time or, if the compiler does not say when, soon after.
    pub time: u64,
    /// The process.
    pub pid: u32,
    /// The code's first byte.
    pub start: Address,
    /// Its length in bytes.
    pub length: u64,
    /// Its name.
    pub name: Vec<u8>,
}

/// The recorder was not allowed to read a process's stacks.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct ReadRefused {
    /// When.
    pub time: u64,
    /// The thread that it tried.
    pub task: Task,
}

/// Which file a mapped binary was. Files that differ only in their symbols can have one build id.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Original {
    /// The path, as in the mapping.
    pub path: Vec<u8>,
    /// The build id.
    pub build_id: Vec<u8>,
    /// The file.
    pub stamp: Stamp,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name() -> Record {
        Name { time: 300, task: Task { pid: 7, tid: 8 }, name: b"a\xff".to_vec(), exec: true }.into()
    }

    #[test]
    fn a_record_has_the_specified_bytes() {
        let mut payload = Vec::new();
        name().encode(&mut payload);
        assert_eq!(payload, [4, 9, 251, 44, 1, 7, 8, 2, b'a', 0xff, 1]);
    }

    #[test]
    fn later_kinds_and_later_fields_are_passed_over() {
        let payload = [99, 2, 0, 0, 4, 10, 251, 44, 1, 7, 8, 2, b'a', 0xff, 1, 42];
        let mut rest = &payload[..];
        assert_eq!(Record::decode(&mut rest), Ok(None));
        assert_eq!(Record::decode(&mut rest), Ok(Some(name())));
        assert!(rest.is_empty());
    }

    #[test]
    fn every_truncation_is_an_error() {
        let mut payload = Vec::new();
        name().encode(&mut payload);
        for length in 0..payload.len() {
            assert_eq!(Record::decode(&mut &payload[..length]), Err(Malformed::Record));
        }
    }

    #[test]
    fn a_hostile_length_is_refused_without_allocating() {
        let payload = [11, 9, 253, 0, 0, 0, 0, 0, 0, 0, 0x10];
        assert_eq!(Record::decode(&mut &payload[..]), Err(Malformed::Record));
    }
}
