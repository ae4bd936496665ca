//! Chunks of records that carry a stack. Each decodes without its neighbours.

use std::marker::PhantomData;

use bincode::{Decode, Encode};

use crate::address::Address;
use crate::chunk::Kind;
use crate::record::Task;
use crate::stack::{Decoder, Encoder, Scrubber, Snapshot};
use crate::wire::{self, Malformed};

/// A batch asks to be written once it has this many bytes, or holds this many words of stacks.
const FULL_BYTES: usize = 1 << 20;
const FULL_WORDS: usize = 1 << 20;

/// The part of a record that precedes its time and its stack.
pub trait Head: Encode + Decode<()> {
    /// The kind of chunk that holds such records.
    const CHUNK: Kind;
    /// The record's tag.
    const TAG: u64;

    /// Records with the same key are stored as changes to one another.
    fn key(&self) -> u64;
}

/// An event fired.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct Sample {
    /// The thread that was running.
    pub task: Task,
    /// The event's position in [`Run::events`](crate::record::Run::events).
    pub event: u16,
    /// How much of the event this sample stands for.
    pub weight: u64,
    /// The data address, for events that have one.
    pub address: Option<Address>,
    /// The CPU.
    pub cpu: u32,
    /// What the snapshot holds of the thread's user state.
    pub user: UserState,
}

/// What a sample holds of user state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum UserState {
    /// Nothing: the thread runs only in the kernel.
    None,
    /// Registers, and the stack up to its top.
    Whole,
    /// Registers, and a copy that stops short of the stack's top.
    Cut,
    /// Only the instruction pointer, of 32-bit code.
    Compat,
}

impl Head for Sample {
    const CHUNK: Kind = Kind::SAMPLES;
    const TAG: u64 = 64;

    fn key(&self) -> u64 {
        self.task.tid.into()
    }
}

/// The recorder read a running thread's stack, to see what lies beyond its samples' copies.
/// The snapshot has only words. They may be torn, and those below the thread's frames are dead.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct StackRead {
    /// The thread.
    pub task: Task,
    /// Whether this is a signal stack. The stack that the signal interrupted then follows, with the same time.
    pub signal_stack: bool,
}

impl Head for StackRead {
    const CHUNK: Kind = Kind::READS;
    const TAG: u64 = 65;

    fn key(&self) -> u64 {
        u64::from(self.task.tid) | u64::from(self.signal_stack) << 32
    }
}

/// Collects records into one chunk's payload after another.
pub struct BatchWriter<H> {
    payload: Vec<u8>,
    body: Vec<u8>,
    encoder: Encoder,
    last_time: u64,
    head: PhantomData<H>,
}

impl<H> Default for BatchWriter<H> {
    fn default() -> Self {
        Self {
            payload: Vec::new(),
            body: Vec::new(),
            encoder: Encoder::default(),
            last_time: 0,
            head: PhantomData,
        }
    }
}

impl<H: Head> BatchWriter<H> {
    /// Whether the format's limits allow a record with a stack of this many words in this chunk.
    /// An empty batch accepts up to [`MAX_WORDS`](crate::stack::MAX_WORDS).
    pub fn accepts(&self, head: &H, words: usize) -> bool {
        self.encoder.has_room(head.key(), words)
    }

    /// Whether it accepts such a record, and is not yet large enough to be written.
    pub fn has_room(&self, head: &H, words: usize) -> bool {
        self.payload.len() < FULL_BYTES && self.encoder.held() < FULL_WORDS && self.accepts(head, words)
    }

    /// Adds a record, which it must accept.
    pub fn push(&mut self, head: &H, time: u64, snapshot: &Snapshot, scrubber: &mut impl Scrubber) {
        self.body.clear();
        wire::put_value(&mut self.body, head);
        wire::put_varint(&mut self.body, wire::step(std::mem::replace(&mut self.last_time, time), time));
        self.encoder.encode(head.key(), snapshot, scrubber, &mut self.body);
        wire::put_frame(&mut self.payload, H::TAG, &self.body);
    }

    /// Frees what is held for a thread that has ended.
    pub fn release(&mut self, task: Task) {
        self.encoder.release(task.tid.into());
    }

    /// Ends the chunk and returns its payload, which is empty if nothing was pushed.
    pub fn take(&mut self) -> Vec<u8> {
        self.encoder.reset();
        self.last_time = 0;
        let next = Vec::with_capacity(self.payload.len());
        std::mem::replace(&mut self.payload, next)
    }
}

/// A decoded record.
#[derive(Debug)]
pub struct Entry<'a, H> {
    /// What kind of snapshot it is, and whose.
    pub head: H,
    /// When it was taken.
    pub time: u64,
    /// The scrubbed registers and stack.
    pub snapshot: Snapshot<'a>,
    /// From this address upwards, the stack is as in the previous record with the same key.
    pub unchanged_from: u64,
}

/// Reads the records of one chunk.
pub struct BatchReader<'a, H> {
    payload: &'a [u8],
    decoder: Decoder,
    last_time: u64,
    head: PhantomData<H>,
}

impl<'a, H: Head> BatchReader<'a, H> {
    /// Starts at the beginning of a payload.
    pub fn new(payload: &'a [u8]) -> Self {
        Self { payload, decoder: Decoder::default(), last_time: 0, head: PhantomData }
    }

    /// The next record, passing over kinds from later releases.
    pub fn read(&mut self) -> Result<Option<Entry<'_, H>>, Malformed> {
        while !self.payload.is_empty() {
            let (tag, mut body) = wire::take_frame(&mut self.payload)?;
            if tag == H::TAG {
                let head: H = wire::take_value(&mut body)?;
                self.last_time = wire::apply_step(self.last_time, wire::take_varint(&mut body)?);
                let (snapshot, unchanged_from) = self.decoder.decode(head.key(), &mut body)?;
                return Ok(Some(Entry { head, time: self.last_time, snapshot, unchanged_from }));
            }
        }
        Ok(None)
    }
}
