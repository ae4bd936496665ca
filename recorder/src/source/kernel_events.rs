//! The kernel's other events: hardware, caches, software events and tracepoints.

use anyhow::{Result, anyhow, bail};
use callgrove_format::record::{Event, Method, Trigger, Unit};
use perf_event::{Builder, Counter, SampleFlag};

use super::instruments::PerfEvents;
use super::{
    Domain, EventIndex, EventSpec, Instruments, Needs, Reading, Root, SECOND, SampleSource, Setup, cpu_time,
};
use crate::events::{Catalog, Class, Encoding, KernelEvent, Offer};
use crate::machine::Machine;
use crate::perf::{Pace, Sampled};

/// Page faults come up to a million a second. A prime keeps out of step with a program's strides.
const FAULT_PERIOD: u64 = 61;

/// What is opened beside a sampler.
enum Beside {
    Counter(Option<Builder<'static>>),
    Stopwatch,
}

pub struct KernelEvents {
    catalog: Catalog,
    chosen: Vec<(Sampled, Beside)>,
    perf: PerfEvents,
}

impl KernelEvents {
    pub fn new() -> Self {
        Self { catalog: Catalog::new(), chosen: Vec::new(), perf: PerfEvents::default() }
    }

    /// Takes on one encoding of an event, and returns its precision.
    fn choose(
        &mut self,
        setup: Setup,
        found: &KernelEvent,
        encoding: &Encoding,
        mut sampled: Sampled,
    ) -> Result<u8> {
        let cpu = encoding.cpus.as_ref().unwrap_or(&setup.machine.cpus).first().copied().unwrap_or(0);
        let open = |builder: &Builder| builder.clone().one_cpu(cpu).build().map(drop);
        let precision =
            if found.class == Class::Hardware { sampled.sharpen(|builder| open(builder).is_ok()) } else { 0 };
        open(sampled.builder()).map_err(|error| {
            anyhow!("{} cannot be sampled here ({error}); `rec --stat` may count it", found.name)
        })?;
        let beside = match found.class {
            Class::Hardware => Beside::Stopwatch,
            Class::Clock => Beside::Counter(cpu_time::counter_for(setup.target)),
            Class::Software | Class::Tracepoint => {
                let (mut counted, like) = (encoding.builder(), *sampled.builder().attrs());
                counted.exclude_user(like.exclude_user() != 0).exclude_kernel(like.exclude_kernel() != 0);
                Beside::Counter(Some(counted))
            }
        };
        self.chosen.push((sampled, beside));
        Ok(precision)
    }
}

impl SampleSource for KernelEvents {
    fn name(&self) -> &'static str {
        "kernel"
    }

    fn list(&self, machine: &Machine) -> Vec<Offer> {
        self.catalog.offers(machine)
    }

    fn names(&self) -> Vec<String> {
        self.catalog.names()
    }

    fn resolve(
        &mut self,
        setup: Setup,
        spec: &EventSpec,
        index: EventIndex,
        needs: &mut Needs,
    ) -> Result<Option<(Event, Method)>> {
        let Some(found) = self.catalog.resolve(&spec.name)? else { return Ok(None) };
        if found.machine_wide {
            bail!("{} belongs to no thread, so it has no stacks; count it with `rec --stat -a`", spec.name);
        }
        let (user, kernel) = (spec.domain != Domain::Kernel, found.check(setup.machine, spec.domain)?);
        let (unit, pace) = match (found.class, spec.period) {
            (Class::Clock, _) => (Unit::Nanoseconds, Pace::Period(setup.period(spec)?)),
            (_, Some(period)) if period.get() > i64::MAX as u64 => {
                bail!("the period of {} is too large; use a smaller one", spec.name)
            }
            (_, Some(period)) => (Unit::Count, Pace::Period(period.get())),
            // To keep a rate the kernel raises the period in a burst, and what comes next is charged for that.
            (Class::Software | Class::Tracepoint, None) if setup.frequency.is_none() => {
                (Unit::Count, Pace::Period(if found.has_address() { FAULT_PERIOD } else { 1 }))
            }
            (_, None) => (Unit::Count, Pace::Rate(setup.rate()?)),
        };
        let (period, trigger, rate) = match pace {
            Pace::Period(period) if unit == Unit::Nanoseconds => {
                (period, Trigger::Period, SECOND.div_ceil(period))
            }
            // How often it will fire is not known, and events such as page faults come in bursts.
            Pace::Period(period) => (period, Trigger::Period, 4 * u64::from(setup.rate()?)),
            Pace::Rate(rate) => (0, Trigger::Rate(rate), rate.into()),
        };
        let event = Event { name: spec.name.clone(), unit, period, user, kernel };
        let mut precision = u8::MAX;
        for encoding in &found.encodings {
            let mut builder = encoding.builder();
            if found.has_address() {
                builder.sample(SampleFlag::ADDR);
                needs.addresses = true;
            }
            builder.exclude_idle(found.class == Class::Clock);
            let sampled = Sampled::new(builder, encoding.cpus.clone(), index, &event, pace);
            precision = precision.min(self.choose(setup, &found, encoding, sampled)?);
        }
        self.perf.events.push(index);
        needs.rings.get_or_insert_default().rate += rate;
        Ok(Some((event, Method { event: index, trigger, precision })))
    }

    fn init(&mut self) {
        let requests = self.chosen.iter().flat_map(|(sampled, beside)| match beside {
            Beside::Counter(counted) => sampled.with_counter(counted.clone()),
            Beside::Stopwatch => sampled.with_stopwatch(),
        });
        self.perf.requests = requests.collect();
    }

    fn init_thread(&mut self, instruments: &mut Instruments, root: Root) -> Result<()> {
        self.perf.open(instruments, root)
    }

    fn start(&mut self, instruments: &mut Instruments) -> Result<()> {
        self.perf.switch(instruments, true)
    }

    fn read(&mut self, instruments: &mut Instruments) -> Result<Vec<Reading>> {
        self.perf.read(instruments)
    }

    fn reset(&mut self, instruments: &mut Instruments) -> Result<()> {
        self.perf.apply(instruments, Counter::reset)
    }

    fn stop(&mut self, instruments: &mut Instruments) -> Result<()> {
        self.perf.switch(instruments, false)
    }
}
