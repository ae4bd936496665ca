//! The thread that compresses chunks and writes them, so that a slow disk never stalls the rings for long.

use std::fs::File;
use std::io;
use std::thread::{self, JoinHandle};

use callgrove_format::chunk::{Kind, TraceWriter};
use callgrove_format::record::Record;
use crossbeam_channel::{Sender, bounded};

/// How many bytes may wait. Past that the drain blocks, and the kernel counts what it drops.
const BACKLOG: usize = 8 << 20;
/// The queue has a place for each so many bytes. A longer chunk takes several, of which the others are empty.
const PLACE: usize = 8 << 10;
/// State records are sent on once they take this many bytes.
const FULL_STATE: usize = 1 << 20;

/// The way to the writer.
#[derive(Clone)]
pub struct ChunkSender(Sender<(Kind, Vec<u8>)>);

impl ChunkSender {
    /// Queues a payload unless it is empty. A failed writer shows in [`Writer::has_failed`].
    pub fn send(&self, kind: Kind, payload: Vec<u8>) {
        if !payload.is_empty() {
            let others = std::iter::repeat_n(Vec::new(), payload.len() / PLACE);
            let _ = [payload].into_iter().chain(others).try_for_each(|payload| self.0.send((kind, payload)));
        }
    }
}

/// State records on their way to the writer.
pub struct Outbox {
    chunks: ChunkSender,
    payload: Vec<u8>,
}

impl Outbox {
    pub fn new(chunks: ChunkSender) -> Self {
        Self { chunks, payload: Vec::new() }
    }

    pub fn extend(&mut self, records: impl IntoIterator<Item = impl Into<Record>>) {
        for record in records {
            record.into().encode(&mut self.payload);
            if self.payload.len() >= FULL_STATE {
                self.send();
            }
        }
    }

    /// Sends what has been collected as one chunk.
    pub fn send(&mut self) {
        self.chunks.send(Kind::STATE, std::mem::take(&mut self.payload));
    }
}

pub struct Writer {
    chunks: ChunkSender,
    thread: JoinHandle<io::Result<u64>>,
}

impl Writer {
    pub fn start(mut trace: TraceWriter<File>) -> io::Result<Self> {
        let (sender, queue) = bounded::<(Kind, Vec<u8>)>(BACKLOG / PLACE);
        let thread = thread::Builder::new().name("write".into()).spawn(move || {
            crate::sys::ask_to_go_first();
            let mut chunks = queue.into_iter().filter(|(_, payload)| !payload.is_empty());
            chunks.try_for_each(|(kind, payload)| trace.write(kind, &payload))?;
            Ok(trace.written())
        })?;
        Ok(Self { chunks: ChunkSender(sender), thread })
    }

    pub fn sender(&self) -> ChunkSender {
        self.chunks.clone()
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits until every sender is gone and every chunk is written, and returns the trace's size.
    pub fn finish(self) -> io::Result<u64> {
        drop(self.chunks);
        self.thread.join().unwrap_or_else(|_| Err(io::Error::other("the writer panicked")))
    }
}
