//! The thread that reads JIT compilers' files. A perf map has no times, so the reads date its entries,
//! and must not wait behind the copying of a binary.

use std::cell::RefCell;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::JitFile;
use crate::machine::Clock;
use crate::writer::{ChunkSender, Outbox};

const POLL: Duration = Duration::from_millis(20);

enum News {
    File(u32, JitFile),
    Ended(u32),
}

pub struct Follower {
    news: Sender<News>,
    thread: JoinHandle<()>,
    /// The processes that have a file, so that the end of any other wakes nobody.
    followed: RefCell<FxHashSet<u32>>,
}

impl Follower {
    pub fn start(clock: Clock, chunks: ChunkSender) -> std::io::Result<Self> {
        // crossbeam's receiver yields several times before it sleeps, and each time evicts a busy thread.
        let (news, queue) = channel();
        let thread =
            thread::Builder::new().name("jit".into()).spawn(move || follow(clock, &queue, chunks))?;
        Ok(Self { news, thread, followed: RefCell::default() })
    }

    pub fn add(&self, pid: u32, file: JitFile) {
        self.followed.borrow_mut().insert(pid);
        // If the thread has died, `finish` says so.
        let _ = self.news.send(News::File(pid, file));
    }

    pub fn process_ended(&self, pid: u32) {
        if self.followed.borrow_mut().remove(&pid) {
            let _ = self.news.send(News::Ended(pid));
        }
    }

    /// Reads every file to its end, and returns a warning if that failed.
    pub fn finish(self) -> Option<String> {
        drop(self.news);
        self.thread.join().err().map(|_| "saving the names of generated code failed".to_owned())
    }
}

fn follow(clock: Clock, queue: &Receiver<News>, chunks: ChunkSender) {
    let (mut files, mut outbox) = (Vec::<(u32, JitFile)>::new(), Outbox::new(chunks));
    loop {
        let news = if files.is_empty() { queue.recv().map_err(Into::into) } else { queue.recv_timeout(POLL) };
        let (finished, mut ended) = (matches!(news, Err(RecvTimeoutError::Disconnected)), None);
        match news {
            Ok(News::File(pid, file)) => files.push((pid, file)),
            Ok(News::Ended(pid)) => ended = Some(pid),
            Err(_) => {}
        }
        for (pid, file) in &mut files {
            file.poll(*pid, clock, finished || ended == Some(*pid), &mut |symbol| outbox.extend([symbol]));
        }
        files.retain(|&(pid, _)| Some(pid) != ended);
        outbox.send();
        if finished {
            return;
        }
    }
}
