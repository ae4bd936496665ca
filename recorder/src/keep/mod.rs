//! Saves what exists only at record time, on threads of its own: binaries, the vDSO, the names of kernel
//! and JIT code.

mod digests;
mod follower;
mod jit;
mod kallsyms;
mod store;

use std::thread::{self, JoinHandle};

use callgrove_format::record::{AgentImage, Vdso};
use crossbeam_channel::{Receiver, Sender, unbounded};
use follower::Follower;
pub use jit::JitFile;
use store::Store;

use crate::cache::Cache;
use crate::machine::Clock;
use crate::track::Wanted;
use crate::writer::{ChunkSender, Outbox};

/// Something to save.
pub enum Job {
    Binary(Wanted),
    /// Addresses that no earlier job had.
    KernelAddresses(Vec<u64>),
}

/// The threads that do the jobs.
pub struct Keeper {
    jobs: Sender<Job>,
    thread: JoinHandle<Option<String>>,
    jit: Follower,
}

impl Keeper {
    pub fn start(cache: Cache, clock: Clock, chunks: ChunkSender) -> std::io::Result<Self> {
        let (jit, (jobs, queue)) = (Follower::start(clock, chunks.clone())?, unbounded());
        let thread =
            thread::Builder::new().name("keep".into()).spawn(move || work(&cache, &queue, chunks))?;
        Ok(Self { jobs, thread, jit })
    }

    pub fn add(&self, job: Job) {
        // If the thread has died, `finish` says so.
        let _ = self.jobs.send(job);
    }

    /// Follows a file in which a process names its generated code, until the process ends.
    pub fn follow(&self, pid: u32, file: JitFile) {
        self.jit.add(pid, file);
    }

    pub fn process_ended(&self, pid: u32) {
        self.jit.process_ended(pid);
    }

    /// Waits for the jobs, and returns a warning if some could not be done.
    pub fn finish(self) -> Option<String> {
        drop(self.jobs);
        let jit = self.jit.finish();
        self.thread
            .join()
            .unwrap_or_else(|_| Some("saving binaries and kernel symbols failed".to_owned()))
            .or(jit)
    }
}

fn work(cache: &Cache, queue: &Receiver<Job>, chunks: ChunkSender) -> Option<String> {
    // Copying a large binary should take the CPU from neither the program nor the drain.
    let _ = rustix::process::nice(10);
    let (mut store, mut kernel, mut outbox) = (Store::new(cache), None, Outbox::new(chunks));
    outbox.extend(crate::system::describe().ok());
    outbox.send();
    for job in queue {
        match job {
            Job::Binary(Wanted::Vdso) => {
                outbox.extend(callgrove_format::vdso::image().map(|image| Vdso { image }))
            }
            Job::Binary(Wanted::Agent) => outbox.extend([AgentImage { image: crate::agent::IMAGE.to_vec() }]),
            Job::Binary(Wanted::File(found)) => outbox.extend(store.keep(found)),
            Job::KernelAddresses(addresses) => {
                let symbols = kernel.get_or_insert_with(|| kallsyms::load(cache));
                outbox.extend(addresses.into_iter().filter_map(|address| symbols.first_use(address)));
            }
        }
        outbox.send();
    }
    store.warning()
}
