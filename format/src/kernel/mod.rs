//! The one parser of the kernel's perf records, as `perf_event_open(2)` lays them out.
//!
//! Records are multiples of 8 bytes and aligned, so they are handled as words and never copied.

mod fields;
mod sample;
#[cfg(test)]
mod tests;

pub use sample::{Abi, Mode, RawSample};

use crate::record::Task;
use crate::wire::Malformed;
use fields::Fields;

/// The bits of `sample_type`.
#[allow(missing_docs, reason = "named as in the kernel")]
pub mod sample_type {
    pub const IP: u64 = 1 << 0;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const RAW: u64 = 1 << 10;
    pub const BRANCH_STACK: u64 = 1 << 11;
    pub const REGS_USER: u64 = 1 << 12;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

const MMAP: u32 = 1;
const LOST: u32 = 2;
const COMM: u32 = 3;
const EXIT: u32 = 4;
const THROTTLE: u32 = 5;
const UNTHROTTLE: u32 = 6;
const FORK: u32 = 7;
const READ: u32 = 8;
const SAMPLE: u32 = 9;
const MMAP2: u32 = 10;
const LOST_SAMPLES: u32 = 13;
const SWITCH: u32 = 14;

const MISC_MMAP_DATA: u16 = 1 << 13;
const MISC_COMM_EXEC: u16 = 1 << 13;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_SWITCH_PREEMPTED: u16 = 1 << 14;
const MISC_MMAP_BUILD_ID: u16 = 1 << 14;

/// The parts of an event's attributes that shape its records.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    /// Which fields a sample has.
    pub sample_type: u64,
    /// Which user registers a sample has.
    pub register_mask: u64,
    /// Which fields a sample's counts have.
    pub read_format: u64,
    /// What its branch stack has.
    pub branch_sample_type: u64,
    /// Whether `sample_id_all` is unset, so that only samples have times and ids.
    pub lacks_trailer: bool,
}

/// The first word of every record.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// What kind of record it is.
    pub kind: u32,
    /// Flags, which depend on the kind.
    pub misc: u16,
    /// The record's length in bytes, this word included.
    pub size: u16,
}

impl Header {
    /// Splits the word into its fields.
    pub fn parse(word: u64) -> Self {
        Self { kind: word as u32, misc: (word >> 32) as u16, size: (word >> 48) as u16 }
    }

    /// Whether the record is a sample.
    pub fn is_sample(self) -> bool {
        self.kind == SAMPLE
    }

    /// The record's length in words, this one included; `None` if no record can have that size.
    pub fn words(self) -> Option<usize> {
        (self.size >= 8 && self.size.is_multiple_of(8)).then_some(usize::from(self.size) / 8)
    }
}

/// How the kernel identified a mapped file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MappedFile<'a> {
    /// By its build id.
    BuildId(&'a [u8]),
    /// By its inode number, which is zero for anonymous memory.
    Inode(u64),
}

/// A new mapping, or a change of protection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawMapping<'a> {
    /// The thread that made it.
    pub task: Task,
    /// The first byte.
    pub start: u64,
    /// The length in bytes.
    pub length: u64,
    /// Where `start` lies in the file.
    pub offset: u64,
    /// Which file.
    pub file: MappedFile<'a>,
    /// Whether it holds code.
    pub executable: bool,
    /// The path, or a name such as `[stack]` or `//anon`.
    pub path: &'a [u8],
}

/// What a thread is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It has a CPU.
    Running,
    /// It wants one.
    Preempted,
    /// It is waiting for something else.
    Blocked,
}

/// What a record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the variants' comments cover their fields")]
pub enum Body<'a> {
    /// An event fired.
    Sample(RawSample<'a>),
    /// Memory was mapped.
    Mapping(RawMapping<'a>),
    /// `task` took a name, through `exec` or by choice.
    Name { task: Task, name: &'a [u8], exec: bool },
    /// `parent` made `task`.
    Fork { task: Task, parent: Task },
    /// `task` ended.
    Exit { task: Task },
    /// The final count of an inherited event in `task`.
    Read { task: Task, count: u64 },
    /// `task` got a CPU, or left it.
    Switch { task: Task, to: Activity },
    /// The ring had no room for `count` records.
    Lost { count: u64 },
    /// `count` samples were dropped, for that reason or another.
    LostSamples { count: u64 },
    /// The copy `stream` of an event was suspended (`on`) or resumed.
    Throttle { stream: u64, on: bool },
    /// A kind that Callgrove has no use for.
    Other,
}

/// A parsed record, borrowing from the words that it came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelRecord<'a> {
    /// When it was made, or zero if the layout has no times.
    pub time: u64,
    /// The id of the event that wrote it, or zero if the layout has no ids.
    pub id: u64,
    /// What it says.
    pub body: Body<'a>,
}

impl Layout {
    /// Records that have these fields, and none that varies in length.
    pub const fn of(sample_type: u64) -> Self {
        Self { sample_type, register_mask: 0, read_format: 0, branch_sample_type: 0, lacks_trailer: false }
    }

    /// Whether samples have any of these fields.
    pub fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    /// How many of these one-word fields the layout has.
    fn count(&self, fields: u64) -> usize {
        (self.sample_type & fields).count_ones() as usize
    }

    /// The words that end every record other than a sample.
    fn trailer<'a>(&self, record: &'a [u64]) -> Option<(&'a [u64], &'a [u64])> {
        use sample_type::*;
        let length =
            if self.lacks_trailer { 0 } else { self.count(TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER) };
        record.split_at_checked(record.len().checked_sub(length)?)
    }

    /// The id of the event that wrote a record, which lies in the same place for every layout that has it.
    pub fn identifier(record: &[u64]) -> Option<u64> {
        let (&header, rest) = record.split_first()?;
        if Header::parse(header).kind == SAMPLE { rest.first() } else { rest.last() }.copied()
    }

    /// The same where the layout has it in either of its places. The events of one file agree on that.
    pub fn id(&self, record: &[u64]) -> Option<u64> {
        use sample_type::*;
        let (&header, rest) = record.split_first()?;
        match Header::parse(header).kind {
            SAMPLE if self.has(IDENTIFIER) => rest.first(),
            SAMPLE => rest.get(self.count(IP | TID | TIME | ADDR)).filter(|_| self.has(ID)),
            _ if self.has(IDENTIFIER) => self.trailer(rest)?.1.last(),
            _ => self.trailer(rest)?.1.get(self.count(TID | TIME)).filter(|_| self.has(ID)),
        }
        .copied()
    }

    /// A record's time, without parsing the rest.
    pub fn time(&self, record: &[u64]) -> Option<u64> {
        use sample_type::*;
        let (&header, rest) = record.split_first().filter(|_| self.has(TIME))?;
        match Header::parse(header).kind {
            SAMPLE => rest.get(self.count(IDENTIFIER | IP | TID)).copied(),
            _ => self.trailer(rest)?.1.get(self.count(TID)).copied(),
        }
    }

    /// Parses one whole record, header included.
    pub fn parse<'a>(&self, record: &'a [u64]) -> Result<KernelRecord<'a>, Malformed> {
        let (&header, rest) = record.split_first().ok_or(Malformed::Record)?;
        let Header { kind, misc, .. } = Header::parse(header);
        if kind == SAMPLE {
            return self.parse_sample(Fields(rest), misc);
        }
        let (fields, trailer) = self.trailer(rest).ok_or(Malformed::Record)?;
        let mut fields = Fields(fields);
        let body = match kind {
            MMAP | MMAP2 => Body::Mapping(parse_mapping(fields, kind, misc)?),
            COMM => {
                Body::Name { task: fields.task()?, name: fields.text(), exec: misc & MISC_COMM_EXEC != 0 }
            }
            FORK | EXIT => {
                let ((pid, parent_pid), (tid, parent_tid)) = (fields.pair()?, fields.pair()?);
                let (task, parent) = (Task { pid, tid }, Task { pid: parent_pid, tid: parent_tid });
                if kind == FORK { Body::Fork { task, parent } } else { Body::Exit { task } }
            }
            READ => Body::Read { task: fields.task()?, count: fields.word()? },
            SWITCH if self.has(sample_type::TID) => {
                let to = match (misc & MISC_SWITCH_OUT, misc & MISC_SWITCH_PREEMPTED) {
                    (0, _) => Activity::Running,
                    (_, 0) => Activity::Blocked,
                    _ => Activity::Preempted,
                };
                Body::Switch { task: Fields(trailer).task()?, to }
            }
            LOST => Body::Lost { count: fields.words(2)?[1] },
            LOST_SAMPLES => Body::LostSamples { count: fields.word()? },
            THROTTLE | UNTHROTTLE => Body::Throttle { stream: fields.words(3)?[2], on: kind == THROTTLE },
            _ => Body::Other,
        };
        let id = trailer.last().copied().filter(|_| self.has(sample_type::IDENTIFIER)).unwrap_or(0);
        Ok(KernelRecord { time: self.time(record).unwrap_or(0), id, body })
    }
}

fn parse_mapping(mut fields: Fields<'_>, kind: u32, misc: u16) -> Result<RawMapping<'_>, Malformed> {
    const PROT_EXEC: u32 = 4;
    let (task, start, length, offset) = (fields.task()?, fields.word()?, fields.word()?, fields.word()?);
    if kind == MMAP {
        let (file, executable) = (MappedFile::Inode(0), misc & MISC_MMAP_DATA == 0);
        return Ok(RawMapping { task, start, length, offset, file, executable, path: fields.text() });
    }
    let identity = fields.words(3)?;
    let file = if misc & MISC_MMAP_BUILD_ID == 0 {
        MappedFile::Inode(identity[1])
    } else {
        let bytes: &[u8] = bytemuck::cast_slice(identity);
        MappedFile::BuildId(bytes[4..].get(..bytes[0].into()).ok_or(Malformed::Record)?)
    };
    let (protection, _flags) = fields.pair()?;
    Ok(RawMapping {
        task,
        start,
        length,
        offset,
        file,
        executable: protection & PROT_EXEC != 0,
        path: fields.text(),
    })
}
