//! A thread that holds events, and works on them when asked.
//!
//! A thousand threads need more events than `ulimit -n` may allow. That limit is on each table of
//! descriptors, so an annex can have a table of its own.

use std::io;
use std::thread::{self, JoinHandle};

use crossbeam_channel::{Sender, bounded};

type Job<T> = Box<dyn FnOnce(&mut T) + Send>;

pub struct Annex<T> {
    jobs: Option<Sender<Job<T>>>,
    thread: Option<JoinHandle<()>>,
}

impl<T: Default + 'static> Annex<T> {
    /// With `own_table`, it has copies of the descriptors that are open now, and no later one may go in or out.
    pub fn start(own_table: bool) -> io::Result<Self> {
        let (jobs, queue) = bounded::<Job<T>>(1);
        let thread = thread::Builder::new().name("events".into()).spawn(move || {
            let mut held = T::default();
            queue.into_iter().for_each(|job| job(&mut held));
        })?;
        let annex = Self { jobs: Some(jobs), thread: Some(thread) };
        if own_table {
            annex.run(|_| crate::sys::unshare_descriptors());
        }
        Ok(annex)
    }

    pub fn run<R: Send + 'static>(&self, work: impl FnOnce(&mut T) -> R + Send + 'static) -> R {
        let (done, result) = bounded(1);
        let job = Box::new(move |held: &mut T| _ = done.send(work(held)));
        let sent = self.jobs.as_ref().and_then(|jobs| jobs.send(job).ok());
        sent.and_then(|()| result.recv().ok()).expect("the thread that holds the events has panicked")
    }
}

impl<T> Drop for Annex<T> {
    fn drop(&mut self) {
        self.jobs = None;
        self.thread.take().map(JoinHandle::join);
    }
}
