//! Counts events exactly over a region of your own code, as PAPI's event sets do.
//!
//! ```
//! use callgrove_recorder::count::EventSet;
//!
//! let mut events = EventSet::new(["cpu-time", "page-faults"])?;
//! events.start()?;
//! let table = std::hint::black_box(vec![1_u8; 64 << 20]);
//! events.stop()?;
//! for count in events.read()? {
//!     println!("{}: {:?}", count.name, count.value);
//!     assert!(count.value > Some(0));
//! }
//! # Ok::<(), anyhow::Error>(())
//! ```
//!
//! The names are those of `rec --list`, with an optional `:u` or `:k`.

mod account;
mod counters;
mod meter;
mod tally;
#[cfg(test)]
mod tests;

use std::marker::PhantomData;

use anyhow::{Result, anyhow, ensure};
pub use callgrove_format::record::Unit;
use meter::Meter;

use crate::events::{Catalog, Scale};
use crate::machine::Machine;
use crate::source::{Domain, EventSpec};

/// Whose events are counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The thread that makes the set, and no other.
    Thread,
    /// The programs that this thread starts from now on, with their threads and descendants.
    Commands,
    /// Running processes, with the threads and children that they start from now on.
    Processes(Vec<u32>),
    /// Everything on every CPU.
    Machine,
}

/// Where a count comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A perf event.
    Perf,
    /// `getrusage`, where a perf event is refused or would miss the kernel's share.
    /// It has a command's counts only once the command has been waited for.
    Rusage,
    /// `/proc/stat`, which advances in steps of 10 ms.
    ProcStat,
    /// The monotonic clock.
    Clock,
}

/// What an event has come to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Count {
    /// The name that it was added by.
    pub name: String,
    /// The count, scaled up if `running` is below 1; `None` if it never had a turn on a counter.
    pub value: Option<u64>,
    /// What `value` is in.
    pub unit: Unit,
    /// What one count stands for, where a PMU says.
    pub scale: Option<Scale>,
    /// The share of the time for which it had a counter.
    pub running: f64,
    /// Where it comes from.
    pub origin: Origin,
    /// Whether user code is included.
    pub user: bool,
    /// Whether the kernel is included.
    pub kernel: bool,
    /// Whether it is the whole machine's, whatever the scope.
    pub machine_wide: bool,
    /// The usual name of the generic event that it is.
    pub(crate) generic: Option<String>,
}

/// Events that are started, stopped, read and reset together. It stays on the thread that made it.
pub struct EventSet {
    scope: Scope,
    machine: Machine,
    catalog: Catalog,
    meters: Vec<Meter>,
    /// Whether it may start or stop while a command runs, which rusage cannot follow.
    pub(crate) in_mid_run: bool,
    _one_thread: PhantomData<*const ()>,
}

impl EventSet {
    /// A stopped set of these events of the calling thread.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let mut set = Self::empty(Scope::Thread)?;
        names.into_iter().try_for_each(|name| set.add(name.as_ref()))?;
        Ok(set)
    }

    /// A stopped set with no events yet.
    pub fn empty(scope: Scope) -> Result<Self> {
        let machine = Machine::probe()?;
        if let Scope::Processes(pids) = &scope {
            crate::target::Target::processes(pids)?;
        }
        Ok(Self {
            scope,
            machine,
            in_mid_run: false,
            catalog: Catalog::new(),
            meters: Vec::new(),
            _one_thread: PhantomData,
        })
    }

    /// Adds an event, which counts from the next [`Self::start`]. If it cannot be had, the error says
    /// why, and the set is as it was.
    pub fn add(&mut self, name: &str) -> Result<()> {
        self.add_spec(&name.parse().map_err(|error| anyhow!("{name:?}: {error}"))?)
    }

    pub(crate) fn add_spec(&mut self, spec: &EventSpec) -> Result<()> {
        let name = match spec.domain {
            Domain::Allowed => spec.name.clone(),
            Domain::User => format!("{}:u", spec.name),
            Domain::Kernel => format!("{}:k", spec.name),
        };
        ensure!(spec.period.is_none(), "counting takes no samples; leave out the @PERIOD of {name:?}");
        ensure!(
            self.meters.iter().all(|meter| meter.name() != name),
            "the event {name:?} is given twice; give it once"
        );
        self.meters.push(Meter::open(name, spec, self)?);
        Ok(())
    }

    /// Starts counting, or resumes it. Events that are counting already carry on.
    pub fn start(&mut self) -> Result<()> {
        self.meters.iter_mut().try_for_each(Meter::start)
    }

    /// Stops counting, and keeps the counts.
    pub fn stop(&mut self) -> Result<()> {
        self.meters.iter_mut().rev().try_for_each(Meter::stop)
    }

    /// The counts so far, in the order in which the events were added. It need not be stopped.
    pub fn read(&mut self) -> Result<Vec<Count>> {
        self.meters.iter_mut().map(Meter::read).collect()
    }

    /// Sets the counts to zero. A set that is counting carries on.
    pub fn reset(&mut self) -> Result<()> {
        self.meters.iter_mut().try_for_each(Meter::reset)
    }
}
