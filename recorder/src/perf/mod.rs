//! The kernel's perf events and their rings.
//!
//! For a command, events are opened on the thread that launches it, disabled and inheritable, and `exec`
//! enables the command's copies. The command is thus an heir like its descendants, and the kernel
//! reports its final count as it does theirs. That thread does nothing else, so nothing of `rec` is counted.

mod access;
mod annex;
mod doubles;
mod open;
mod plan;
mod ring;
mod rings;
mod sampler;
#[cfg(test)]
mod tests;

use std::io;
use std::process::{Child, Command};

pub use access::check_access;
use annex::Annex;
use anyhow::{Context, Result, anyhow};
use doubles::Origin;
use open::{Opened, Role};
pub use open::{Request, Root};
use perf_event::Counter;
pub use plan::{Demand, FULL_WINDOW};
pub use rings::{Channel, Rings};
use rustc_hash::FxHashMap;
pub use sampler::{Pace, Sampled};

use crate::machine::Machine;
use crate::source::{EventIndex, Reading};

/// Enables, disables or resets an event and its heirs.
pub type Change = fn(&mut Counter) -> io::Result<()>;

/// The open events of a run.
pub struct Perf {
    /// The last one takes new events.
    annexes: Vec<Annex<Vec<Opened>>>,
    pub(crate) rings: Rings,
    /// Numbers the roots in the order in which they were first given events.
    roots: FxHashMap<Root, u32>,
    /// Whether the command's `exec` starts its samples.
    start_on_exec: bool,
}

impl Perf {
    pub(crate) fn new(machine: &Machine, demand: Demand, start_on_exec: bool) -> Result<Self> {
        Ok(Self {
            annexes: Vec::new(),
            rings: Rings::map(machine, demand)?,
            roots: FxHashMap::default(),
            start_on_exec,
        })
    }

    /// Asks for the records of a root's tasks and mappings.
    pub(crate) fn track(&mut self, root: Root) -> Result<()> {
        self.open(root, &Request::tracking(root))
    }

    /// Opens events on `root`, for each CPU. A thread that has ended is passed over.
    pub fn open(&mut self, root: Root, requests: &[Request]) -> Result<()> {
        let next = self.roots.len() as u32;
        let order = *self.roots.entry(root).or_insert(next);
        let mut is_fresh = self.annexes.is_empty();
        loop {
            if is_fresh {
                let own_table = matches!(root, Root::Thread(_));
                self.annexes.push(Annex::start(own_table).context("cannot start a thread")?);
            }
            let job = open::Job {
                root,
                order,
                requests: requests.to_vec(),
                owners: self.rings.owners(),
                windows: self.rings.windows.clone(),
                start_on_exec: self.start_on_exec,
            };
            match self.annexes[self.annexes.len() - 1].run(|held| job.run(held)) {
                Ok(writers) => {
                    self.rings.expect(writers);
                    return Ok(());
                }
                Err(error) => match (error.raw_os_error(), root) {
                    (Some(libc::ESRCH), Root::Thread(_)) => return Ok(()),
                    (Some(libc::EMFILE), Root::Thread(_)) if !is_fresh => is_fresh = true,
                    _ => return Err(anyhow!(access::open_failure(&error))),
                },
            }
        }
    }

    /// Starts the command from the thread whose events it is to inherit.
    pub(crate) fn launch(&self, mut command: Command) -> io::Result<Child> {
        self.annexes[0].run(move |_| command.spawn())
    }

    /// The drain waits for the annexes, so they need its priority. A command that is launched later would inherit it.
    pub(crate) fn ask_to_go_first(&self) {
        self.annexes.iter().for_each(|annex| annex.run(|_| crate::sys::ask_to_go_first()));
    }

    /// Changes the kernel's events behind one of the trace's, or with `None` those that track tasks.
    pub fn apply(&self, event: Option<EventIndex>, change: Change) -> Result<()> {
        let each = move |held: &mut Vec<Opened>| {
            held.iter_mut()
                .filter(|opened| opened.origin.event == event)
                .try_for_each(|opened| change(&mut opened.counter))
        };
        self.annexes.iter().try_for_each(|annex| annex.run(each)).context("cannot control a perf event")
    }

    /// The state of an event, over all roots and CPUs.
    pub fn read(&self, event: EventIndex) -> Result<Reading> {
        let mut reading = Reading { event, ..Reading::default() };
        for annex in &self.annexes {
            let doubles = self.rings.doubles.ignored().clone();
            let counts = move |origin: &Origin| origin.event == Some(event) && !doubles.contains(origin);
            reading = annex.run(move |held| {
                held.iter_mut()
                    .filter(|opened| counts(&opened.origin))
                    .try_fold(reading, |reading, opened| opened.add_to(reading))
            })?;
        }
        Ok(reading)
    }
}

impl Opened {
    fn add_to(&mut self, mut reading: Reading) -> io::Result<Reading> {
        let data = self.counter.read_full()?;
        let running = data.time_running().unwrap_or_default().as_nanos() as u64;
        reading.lost += data.lost().unwrap_or(0);
        match self.role {
            Role::Counter => *reading.count.get_or_insert(0) += data.count(),
            Role::SharedSampler => {
                *reading.count.get_or_insert(0) += data.count();
                reading.running += running;
            }
            Role::Stopwatch => reading.wanted += running,
            Role::Sampler | Role::Switches | Role::Tracking | Role::Anchor => {}
        }
        Ok(reading)
    }
}
