//! Sample sources: one trait for everything that can trigger samples, and the registry that drives them.
//!
//! A new source is a file here and a line in [`Registry::new`].

mod cpu_time;
mod spec;

use anyhow::{Result, bail};
use callgrove_format::record::Event;
pub use spec::{Domain, EventSpec};

use crate::machine::Machine;
pub use crate::perf::Rings;

/// An event's position in the trace's list.
pub type EventIndex = u16;

/// An event that a source offers.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// Its name on the command line.
    pub name: &'static str,
    /// What it measures.
    pub description: &'static str,
}

/// The exact state of an event, over every thread so far.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The event.
    pub event: EventIndex,
    /// How often it occurred, sampled or not.
    pub count: u64,
    /// How many of its samples the kernel dropped, where the kernel says.
    pub lost: Option<u64>,
}

/// One way of getting samples. Methods are called in the order in which they are listed.
pub trait SampleSource {
    /// The name of the source.
    fn name(&self) -> &'static str;

    /// Fails with the reason, and its remedy, if this user cannot use the source on this machine.
    fn availability(&self, machine: &Machine) -> Result<()>;

    /// The events that it knows by name.
    fn list(&self) -> Vec<Offer>;

    /// Takes on `spec` as event `index` and describes it, or gives `None` if the name is not one of its own.
    /// `frequency` is the user's choice of samples per second, if any.
    fn resolve(
        &mut self,
        machine: &Machine,
        spec: &EventSpec,
        frequency: Option<u32>,
        index: EventIndex,
    ) -> Result<Option<Event>>;

    /// Opens its events, to begin when the next child of this thread calls `exec`
    /// and to follow that child's threads and descendants.
    fn init(&mut self, rings: &mut Rings) -> Result<()>;

    /// Prepares a thread that the source does not follow by itself.
    fn init_thread(&mut self, _tid: u32) -> Result<()> {
        bail!("the {} source does not support adding a thread", self.name())
    }

    /// Resumes sampling and counting.
    fn start(&mut self) -> Result<()> {
        bail!("the {} source does not support starting", self.name())
    }

    /// The state of each of its events.
    fn read(&mut self) -> Result<Vec<Reading>> {
        bail!("the {} source does not support reading", self.name())
    }

    /// Sets its counts to zero.
    fn reset(&mut self) -> Result<()> {
        bail!("the {} source does not support resetting", self.name())
    }

    /// Suspends sampling and counting.
    fn stop(&mut self) -> Result<()> {
        bail!("the {} source does not support stopping", self.name())
    }

    /// Releases what [`Self::init_thread`] took.
    fn shut_down_thread(&mut self, _tid: u32) -> Result<()> {
        bail!("the {} source does not support removing a thread", self.name())
    }

    /// Releases what [`Self::init`] took.
    fn shut_down(&mut self);
}

/// The sources of one run.
pub struct Registry {
    sources: Vec<Box<dyn SampleSource>>,
    events: Vec<Event>,
}

impl Registry {
    /// Finds the source of each event, and keeps the sources that are needed.
    pub fn new(machine: &Machine, specs: &[EventSpec], frequency: Option<u32>) -> Result<Self> {
        let mut all: Vec<Box<dyn SampleSource>> = vec![Box::<cpu_time::CpuTime>::default()];

        let mut needed = vec![false; all.len()];
        let mut events = Vec::<Event>::new();
        'specs: for spec in specs {
            if events.iter().any(|event| event.name == spec.name) {
                bail!("the event {} is given twice; give it once", spec.name);
            }
            for (source, needed) in all.iter_mut().zip(&mut needed) {
                if let Some(event) = source.resolve(machine, spec, frequency, events.len() as EventIndex)? {
                    source.availability(machine)?;
                    events.push(event);
                    *needed = true;
                    continue 'specs;
                }
            }
            let offers = all.iter().flat_map(|source| source.list());
            let known: Vec<_> =
                offers.map(|offer| format!("{} ({})", offer.name, offer.description)).collect();
            bail!("there is no event {:?}; choose from: {}", spec.name, known.join(", "));
        }
        let sources = all.into_iter().zip(needed).filter_map(|(source, needed)| needed.then_some(source));
        Ok(Self { sources: sources.collect(), events })
    }

    /// The events, in the order in which they were asked for.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// See [`SampleSource::init`].
    pub fn init(&mut self, rings: &mut Rings) -> Result<()> {
        self.sources.iter_mut().try_for_each(|source| source.init(rings))
    }

    /// See [`SampleSource::read`].
    pub fn read(&mut self) -> Result<Vec<Reading>> {
        Ok(self.sources.iter_mut().map(|source| source.read()).collect::<Result<Vec<_>>>()?.concat())
    }

    /// See [`SampleSource::stop`].
    pub fn stop(&mut self) -> Result<()> {
        self.sources.iter_mut().try_for_each(|source| source.stop())
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.sources.iter_mut().for_each(|source| source.shut_down());
    }
}
