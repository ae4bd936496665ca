//! Finds the source of each event, and drives the sources of a run together.

use anyhow::{Result, bail};
use callgrove_format::record::{Event, Method};

use super::cpu_time::{self, CpuTime};
use super::gpu::Gpu;
use super::kernel_events::KernelEvents;
use super::program_calls::ProgramCalls;
use super::wall_time::WallTime;
use super::{EventIndex, EventSpec, Instruments, Needs, Reading, Root, SampleSource, Setup};
use crate::events::{Offer, unknown_event};
use crate::machine::Machine;

fn all_sources() -> Vec<Box<dyn SampleSource>> {
    vec![
        Box::<CpuTime>::default(),
        Box::<WallTime>::default(),
        Box::new(ProgramCalls),
        Box::new(Gpu),
        Box::new(KernelEvents::new()),
    ]
}

/// The sources of one run.
pub struct Registry {
    sources: Vec<Box<dyn SampleSource>>,
    /// The events, in the order in which they were asked for.
    pub events: Vec<Event>,
    /// How each is sampled.
    pub methods: Vec<Method>,
    /// What they need.
    pub needs: Needs,
}

impl Registry {
    /// Every event of every source.
    pub fn offers(machine: &Machine) -> Vec<Offer> {
        all_sources().iter().flat_map(|source| source.list(machine)).collect()
    }

    /// Finds the source of each event, and keeps the sources that are needed.
    pub fn new(setup: Setup, asked: &[EventSpec]) -> Result<Self> {
        let mut all = all_sources();
        let mut specs = Vec::<EventSpec>::new();
        for spec in asked {
            if specs.iter().any(|earlier| earlier.name == spec.name) {
                bail!("the event {} is given twice; give it once", spec.name);
            }
            let companions = all
                .iter()
                .flat_map(|source| source.companions(spec))
                .map(|&name| EventSpec { name: name.into(), ..spec.clone() });
            let is_new =
                |companion: &EventSpec| asked.iter().chain(&specs).all(|other| other.name != companion.name);
            let companions: Vec<_> = companions.filter(is_new).collect();
            specs.extend([spec.clone()].into_iter().chain(companions));
        }

        // By itself it has no metric.
        if matches!(&specs[..], [only] if only.name == "threads") {
            specs.insert(0, EventSpec { name: cpu_time::NAME.into(), period: None, ..specs[0].clone() });
        }

        let (mut needed, mut needs) = (vec![false; all.len()], Needs::default());
        let (mut events, mut methods) = (Vec::new(), Vec::new());
        'specs: for (index, spec) in specs.iter().enumerate() {
            for (source, needed) in all.iter_mut().zip(&mut needed) {
                if let Some((event, method)) = source.resolve(setup, spec, index as EventIndex, &mut needs)? {
                    events.push(event);
                    methods.push(method);
                    *needed = true;
                    continue 'specs;
                }
            }
            return Err(unknown_event(
                &spec.name,
                &all.iter().flat_map(|source| source.names()).collect::<Vec<_>>(),
            ));
        }
        let sources = all.into_iter().zip(needed).filter_map(|(source, needed)| needed.then_some(source));
        Ok(Self { sources: sources.collect(), events, methods, needs })
    }

    /// See [`SampleSource::init`].
    pub fn init(&mut self) {
        self.sources.iter_mut().for_each(|source| source.init());
    }

    /// See [`SampleSource::init_thread`].
    pub fn init_thread(&mut self, instruments: &mut Instruments, root: Root) -> Result<()> {
        instruments.perf.iter_mut().try_for_each(|perf| perf.track(root))?;
        self.sources.iter_mut().try_for_each(|source| source.init_thread(instruments, root))
    }

    /// See [`SampleSource::start`].
    pub fn start(&mut self, instruments: &mut Instruments) -> Result<()> {
        self.sources.iter_mut().try_for_each(|source| source.start(instruments))
    }

    /// See [`SampleSource::read`].
    pub fn read(&mut self, instruments: &mut Instruments) -> Result<Vec<Reading>> {
        Ok(self
            .sources
            .iter_mut()
            .map(|source| source.read(instruments))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    /// See [`SampleSource::stop`].
    pub fn stop(&mut self, instruments: &mut Instruments) -> Result<()> {
        self.sources.iter_mut().try_for_each(|source| source.stop(instruments))
    }
}
