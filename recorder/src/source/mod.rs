//! Sample sources: one trait for everything that can trigger samples, and the registry that drives them.
//!
//! A new source is a file here and a line in `registry::all_sources`.

mod cpu_time;
pub(crate) mod gpu;
mod instruments;
mod kernel_events;
mod program_calls;
mod registry;
mod spec;
mod wall_time;

use anyhow::{Result, bail};
use callgrove_format::record::{Event, Method};
pub use instruments::{Instruments, Needs};
pub(crate) use program_calls::ProgramCalls;
pub use registry::Registry;
pub use spec::{Domain, EventSpec};

use crate::events::Offer;
use crate::machine::Machine;
pub use crate::perf::Root;
use crate::target::Target;

const SECOND: u64 = 1_000_000_000;
const DEFAULT_FREQUENCY: u32 = 1000;
/// The kernel's clock events never fire more often than every 10 µs.
const HIGHEST_FREQUENCY: u32 = 100_000;

/// An event's position in the trace's list.
pub type EventIndex = u16;

/// What samples time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Sampler {
    /// Perf events, or the agent where they are refused
    Auto,
    /// The kernel's perf events
    Perf,
    /// Timers inside the program, through a preloaded library
    Agent,
}

/// What the user has chosen for all events.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// The machine.
    pub machine: &'a Machine,
    /// Whose events are wanted.
    pub target: &'a Target,
    /// The command's first word.
    pub program: Option<&'a std::ffi::OsStr>,
    /// Samples per second.
    pub frequency: Option<u32>,
    /// Whether the agent samples time.
    pub by_agent: bool,
}

impl Setup<'_> {
    /// The most samples that the kernel takes in a second, and the setting that says so.
    fn highest_rate(&self) -> (u32, i64) {
        let setting = self.machine.setting("perf_event_max_sample_rate").filter(|_| !self.by_agent);
        let setting = setting.unwrap_or(HIGHEST_FREQUENCY.into());
        (setting.clamp(1, HIGHEST_FREQUENCY.into()) as u32, setting)
    }

    fn check_rate(&self, rate: u64) -> Result<()> {
        let (highest, setting) = self.highest_rate();
        if rate > highest.into() {
            bail!(
                "the kernel takes at most {highest} samples a second (kernel.perf_event_max_sample_rate is \
                 {setting}); use -F {highest} or less"
            );
        }
        Ok(())
    }

    /// The samples to take in a second.
    fn rate(&self) -> Result<u32> {
        let rate = self.frequency.unwrap_or_else(|| DEFAULT_FREQUENCY.min(self.highest_rate().0));
        self.check_rate(rate.into()).map(|()| rate)
    }

    /// The nanoseconds between the samples of a clock.
    fn period(&self, spec: &EventSpec) -> Result<u64> {
        let Some(period) = spec.period.map(u64::from) else { return Ok(SECOND / u64::from(self.rate()?)) };
        if period > 3600 * SECOND {
            bail!("the period of {} is in nanoseconds, and at most an hour; use a smaller one", spec.name);
        }
        self.check_rate(SECOND / period).map(|()| period)
    }
}

/// The exact state of an event, over every thread so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// The event.
    pub event: EventIndex,
    /// How often it occurred, sampled or not, if it is counted.
    pub count: Option<u64>,
    /// How many of its samples are known to have been dropped.
    pub lost: u64,
    /// For how many nanoseconds it should have had a hardware counter.
    pub wanted: u64,
    /// For how many it had one.
    pub running: u64,
}

/// One way of getting samples. Methods are called in the order in which they are listed.
pub trait SampleSource {
    /// The name of the source.
    fn name(&self) -> &'static str;

    /// The events that it knows by name, each with the reason if this user cannot have it on this machine.
    fn list(&self, machine: &Machine) -> Vec<Offer>;

    /// Just the names, which may be quicker to give.
    fn names(&self) -> Vec<String> {
        vec![self.name().to_owned()]
    }

    /// The other events that must be recorded along with `spec`.
    fn companions(&self, _spec: &EventSpec) -> &[&str] {
        &[]
    }

    /// Takes on `spec` as event `index`, describes it and adds what it `needs`, or gives `None` if the
    /// name is not one of its own. It fails with the reason, and its remedy, if the event cannot be had.
    fn resolve(
        &mut self,
        setup: Setup,
        spec: &EventSpec,
        index: EventIndex,
        needs: &mut Needs,
    ) -> Result<Option<(Event, Method)>>;

    /// Prepares for the run.
    fn init(&mut self);

    /// Opens its events on a root, to follow that and its later threads and descendants.
    fn init_thread(&mut self, _instruments: &mut Instruments, _root: Root) -> Result<()> {
        bail!("the {} source does not support adding a thread", self.name())
    }

    /// Begins or resumes sampling and counting. For a command, its `exec` does that the first time.
    fn start(&mut self, _instruments: &mut Instruments) -> Result<()> {
        bail!("the {} source does not support starting", self.name())
    }

    /// The state of each of its events.
    fn read(&mut self, _instruments: &mut Instruments) -> Result<Vec<Reading>> {
        bail!("the {} source does not support reading", self.name())
    }

    /// Sets its counts to zero.
    fn reset(&mut self, _instruments: &mut Instruments) -> Result<()> {
        bail!("the {} source does not support resetting", self.name())
    }

    /// Suspends sampling and counting. Dropping the instruments shuts it down.
    fn stop(&mut self, _instruments: &mut Instruments) -> Result<()> {
        bail!("the {} source does not support stopping", self.name())
    }
}
