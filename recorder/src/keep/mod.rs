//! Saves what exists only at record time, on a thread of its own: binaries, the vDSO, the names of kernel
//! and JIT code.

mod jit;
mod kallsyms;
mod store;

use std::cell::RefCell;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use callgrove_format::record::Vdso;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
pub use jit::JitFile;
use kallsyms::KernelSymbols;
use rustc_hash::FxHashSet;
use store::Store;

use crate::machine::Clock;
use crate::sys::user::Invoker;
use crate::track::Wanted;
use crate::writer::{ChunkSender, Outbox};

/// How often JIT compilers' files are looked at. A perf map has no times, so this dates its entries.
const JIT_POLL: Duration = Duration::from_millis(20);

/// Something to save.
pub enum Job {
    Binary(Wanted),
    /// Addresses that no earlier job had.
    KernelAddresses(Vec<u64>),
    /// A file in which a process names its generated code, to be followed until the process ends.
    Jit(u32, JitFile),
    JitEnded(u32),
}

/// Where the cache is, and whose.
#[derive(Clone)]
pub struct Cache {
    pub folder: Option<PathBuf>,
    pub owner: Option<Invoker>,
    pub store_size: u64,
}

impl Cache {
    pub fn new(owner: Option<Invoker>, store_size: u64) -> Self {
        let folder = callgrove_format::identity::cache_folder(owner.as_ref().map(|owner| owner.home.clone()));
        Self { folder, owner, store_size }
    }

    /// Does `work` on the cache's folder, with no more rights than its owner has.
    fn within<T: Send>(
        &self,
        work: impl FnOnce(&std::path::Path) -> std::io::Result<T> + Send,
    ) -> std::io::Result<T> {
        let folder =
            self.folder.as_deref().ok_or_else(|| std::io::Error::other("there is no home folder"))?;
        let Some(owner) = &self.owner else { return work(folder) };
        thread::scope(|scope| scope.spawn(|| owner.act_as().and_then(|()| work(folder))).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// The thread that does the jobs.
pub struct Keeper {
    jobs: Sender<Job>,
    thread: JoinHandle<Option<String>>,
    /// The processes with a [`Job::Jit`], so that the end of any other wakes nobody.
    jitting: RefCell<FxHashSet<u32>>,
}

impl Keeper {
    pub fn start(cache: Cache, clock: Clock, chunks: ChunkSender) -> std::io::Result<Self> {
        let (jobs, queue) = unbounded();
        let thread =
            thread::Builder::new().name("keep".into()).spawn(move || work(&cache, clock, &queue, &chunks))?;
        Ok(Self { jobs, thread, jitting: RefCell::default() })
    }

    pub fn add(&self, job: Job) {
        if let Job::Jit(pid, _) = job {
            self.jitting.borrow_mut().insert(pid);
        }
        // If the thread has died, `finish` says so.
        let _ = self.jobs.send(job);
    }

    pub fn process_ended(&self, pid: u32) {
        if self.jitting.borrow_mut().remove(&pid) {
            self.add(Job::JitEnded(pid));
        }
    }

    /// Waits for the jobs, and returns a warning if some could not be done.
    pub fn finish(self) -> Option<String> {
        drop(self.jobs);
        self.thread.join().unwrap_or_else(|_| Some("saving binaries and kernel symbols failed".to_owned()))
    }
}

fn work(cache: &Cache, clock: Clock, queue: &Receiver<Job>, chunks: &ChunkSender) -> Option<String> {
    // Copying a large binary should take the CPU from neither the program nor the drain.
    let _ = rustix::process::nice(10);
    let (mut store, mut kernel, mut jits) = (Store::new(cache), None, Vec::<(u32, JitFile)>::new());
    let mut outbox = Outbox::new(chunks.clone());
    loop {
        let job =
            if jits.is_empty() { queue.recv().map_err(Into::into) } else { queue.recv_timeout(JIT_POLL) };
        let (finished, mut ended) = (matches!(job, Err(RecvTimeoutError::Disconnected)), None);
        match job {
            Ok(Job::Binary(Wanted::Vdso)) => {
                outbox.extend(crate::machine::vdso_image().map(|image| Vdso { image }))
            }
            Ok(Job::Binary(Wanted::File(found))) => outbox.extend(store.keep(found)),
            Ok(Job::KernelAddresses(addresses)) => {
                let symbols = kernel.get_or_insert_with(|| KernelSymbols::load(cache));
                outbox.extend(addresses.into_iter().filter_map(|address| symbols.first_use(address)));
            }
            Ok(Job::Jit(pid, file)) => jits.push((pid, file)),
            Ok(Job::JitEnded(pid)) => ended = Some(pid),
            Err(_) => {}
        }
        for (pid, file) in &mut jits {
            file.poll(*pid, clock, finished || ended == Some(*pid), &mut |symbol| outbox.extend([symbol]));
        }
        jits.retain(|&(pid, _)| Some(pid) != ended);
        outbox.send();
        if finished {
            return store.warning();
        }
    }
}

/// Makes `folder` if need be, for its owner alone, and a temporary file in it.
fn private_file(folder: &std::path::Path) -> std::io::Result<tempfile::NamedTempFile> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    tempfile::NamedTempFile::new_in(folder)
}
