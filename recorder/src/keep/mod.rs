//! Saves what exists only at record time, on a thread of its own: binaries, the vDSO, kernel symbols.

mod kallsyms;
mod store;

use std::path::PathBuf;
use std::thread::{self, JoinHandle};

use callgrove_format::chunk::Kind;
use callgrove_format::record::{Record, Vdso};
use crossbeam_channel::{Sender, unbounded};
use kallsyms::KernelSymbols;
use store::Store;

use crate::sys::user::Invoker;
use crate::track::Wanted;
use crate::writer::ChunkSender;

/// Something to save.
pub enum Job {
    Binary(Wanted),
    /// Addresses that no earlier job had.
    KernelAddresses(Vec<u64>),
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
}

impl Keeper {
    pub fn start(cache: Cache, chunks: ChunkSender) -> std::io::Result<Self> {
        let (jobs, queue) = unbounded();
        let thread = thread::Builder::new().name("keep".into()).spawn(move || {
            // Copying a large binary should take the CPU from neither the program nor the drain.
            let _ = rustix::process::nice(10);
            let (mut store, mut kernel) = (Store::new(&cache), None);
            for job in queue {
                let records: Vec<Record> = match job {
                    Job::Binary(Wanted::Vdso) => {
                        crate::machine::vdso_image().map(|image| Vdso { image }.into()).into_iter().collect()
                    }
                    Job::Binary(Wanted::File(found)) => {
                        store.keep(found).map(Record::from).into_iter().collect()
                    }
                    Job::KernelAddresses(addresses) => {
                        let symbols = kernel.get_or_insert_with(|| KernelSymbols::load(&cache));
                        addresses
                            .into_iter()
                            .filter_map(|address| symbols.first_use(address))
                            .map(Record::from)
                            .collect()
                    }
                };
                let mut payload = Vec::new();
                records.iter().for_each(|record| record.encode(&mut payload));
                chunks.send(Kind::STATE, payload);
            }
            store.warning()
        })?;
        Ok(Self { jobs, thread })
    }

    pub fn add(&self, job: Job) {
        // If the thread has died, `finish` says so.
        let _ = self.jobs.send(job);
    }

    /// Waits for the jobs, and returns a warning if some could not be done.
    pub fn finish(self) -> Option<String> {
        drop(self.jobs);
        self.thread.join().unwrap_or_else(|_| Some("saving binaries and kernel symbols failed".to_owned()))
    }
}

/// Makes `folder` if need be, for its owner alone, and a temporary file in it.
fn private_file(folder: &std::path::Path) -> std::io::Result<tempfile::NamedTempFile> {
    use std::os::unix::fs::DirBuilderExt;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    tempfile::NamedTempFile::new_in(folder)
}
