//! `cpu-time`: the kernel's software clock, which needs no PMU and weighs every sample the same.

use anyhow::{Context, Result, bail};
use callgrove_format::record::{Event, Unit};
use perf_event::Builder;
use perf_event::events::Software;

use super::{Domain, EventIndex, EventSpec, Offer, Reading, Rings, SampleSource};
use crate::machine::Machine;
use crate::perf::{self, Sampler};

const NAME: &str = "cpu-time";
const SECOND: u64 = 1_000_000_000;
const DEFAULT_FREQUENCY: u64 = 1000;
/// The kernel's clock events never fire more often than every 10 µs.
const HIGHEST_FREQUENCY: u64 = 100_000;

#[derive(Default)]
pub struct CpuTime {
    event: Option<(EventIndex, Event)>,
    sampler: Option<Sampler>,
}

impl CpuTime {
    fn sampler(&mut self) -> Result<&mut Sampler> {
        self.sampler.as_mut().context("the cpu-time source is not initialised")
    }
}

impl SampleSource for CpuTime {
    fn name(&self) -> &'static str {
        NAME
    }

    fn availability(&self, machine: &Machine) -> Result<()> {
        perf::check_access(machine, Domain::User)
    }

    fn list(&self) -> Vec<Offer> {
        vec![Offer { name: NAME, description: "time on a CPU" }]
    }

    fn resolve(
        &mut self,
        machine: &Machine,
        spec: &EventSpec,
        frequency: Option<u32>,
        index: EventIndex,
    ) -> Result<Option<Event>> {
        if spec.name != NAME {
            return Ok(None);
        }
        let setting =
            machine.setting("perf_event_max_sample_rate").map_or(u64::MAX, |rate| rate.max(1) as u64);
        let highest = setting.min(HIGHEST_FREQUENCY);
        let frequency = frequency.map_or(DEFAULT_FREQUENCY.min(highest), u64::from);
        let period = spec.period.map_or(SECOND / frequency, u64::from);
        if period < SECOND / highest {
            bail!(
                "the kernel takes at most {highest} samples a second (kernel.perf_event_max_sample_rate is \
                 {setting}); use -F {highest} or less"
            );
        }
        if period > 3600 * SECOND {
            bail!("the period of cpu-time is in nanoseconds, and at most an hour; use a smaller one");
        }
        let kernel = match spec.domain {
            Domain::User => false,
            Domain::Allowed => perf::check_access(machine, Domain::Kernel).is_ok(),
            Domain::Kernel => perf::check_access(machine, Domain::Kernel).map(|()| true)?,
        };
        let user = spec.domain != Domain::Kernel;
        let event = Event { name: NAME.to_owned(), unit: Unit::Nanoseconds, period, user, kernel };
        self.event = Some((index, event.clone()));
        Ok(Some(event))
    }

    fn init(&mut self, rings: &mut Rings) -> Result<()> {
        if let Some((index, event)) = &self.event {
            // The task clock counts time in the kernel even for a user who may not sample there.
            let (sampled, counted) = (Builder::new(Software::CPU_CLOCK), Builder::new(Software::TASK_CLOCK));
            self.sampler = Some(Sampler::open(rings, *index, event, sampled, counted)?);
        }
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        self.sampler()?.apply(perf_event::Counter::enable)
    }

    fn read(&mut self) -> Result<Vec<Reading>> {
        Ok(vec![self.sampler()?.read()?])
    }

    fn reset(&mut self) -> Result<()> {
        self.sampler()?.apply(perf_event::Counter::reset)
    }

    fn stop(&mut self) -> Result<()> {
        self.sampler()?.apply(perf_event::Counter::disable)
    }

    fn shut_down(&mut self) {
        self.sampler = None;
    }
}
