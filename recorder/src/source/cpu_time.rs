//! `cpu-time`: the kernel's software clock, which needs no PMU, or else the agent's timers.

use anyhow::{Result, bail};
use callgrove_format::record::{Event, Method, Trigger, Unit};
use perf_event::events::Software;
use perf_event::{Builder, Counter};

use super::instruments::PerfEvents;
use super::{Domain, EventIndex, EventSpec, Instruments, Needs, Reading, Root, SECOND, SampleSource, Setup};
use crate::events::Offer;
use crate::machine::{Clock, Machine};
use crate::perf::{self, Pace, Sampled};
use crate::target::Target;

pub const NAME: &str = "cpu-time";

#[derive(Default)]
pub struct CpuTime {
    /// `None` if the agent samples.
    sampled: Option<Sampled>,
    counted: Option<Builder<'static>>,
    perf: PerfEvents,
}

/// What counts exactly beside a clock that is sampled for `target`.
pub fn counter_for(target: &Target) -> Option<Builder<'static>> {
    // The task clock counts time in the kernel even for a user who may not sample there. On a whole
    // CPU it would count the idle time too.
    (*target != Target::Machine).then(|| Builder::new(Software::TASK_CLOCK))
}

impl SampleSource for CpuTime {
    fn name(&self) -> &'static str {
        NAME
    }

    fn list(&self, _: &Machine) -> Vec<Offer> {
        vec![Offer { name: NAME.into(), source: "time", description: "time on a CPU".into(), reason: None }]
    }

    fn resolve(
        &mut self,
        setup: Setup,
        spec: &EventSpec,
        index: EventIndex,
        needs: &mut Needs,
    ) -> Result<Option<(Event, Method)>> {
        if spec.name != NAME {
            return Ok(None);
        }
        let period = setup.period(spec)?;
        let mut event =
            Event { name: NAME.to_owned(), unit: Unit::Nanoseconds, period, user: true, kernel: true };
        let mut method = Method { event: index, ..Method::default() };
        if setup.by_agent {
            if spec.domain != Domain::Allowed {
                bail!("the agent charges time in the kernel to the code that caused it; leave out :u and :k");
            }
            (event.period, method.trigger) = (period.max(Clock::tick()), Trigger::Timer);
            needs.agent.get_or_insert_default().timers = Some((index, period));
            return Ok(Some((event, method)));
        }
        perf::check_access(setup.machine, Domain::User)?;
        event.user = spec.domain != Domain::Kernel;
        event.kernel = match spec.domain {
            Domain::User => false,
            Domain::Allowed => perf::check_access(setup.machine, Domain::Kernel).is_ok(),
            Domain::Kernel => perf::check_access(setup.machine, Domain::Kernel).map(|()| true)?,
        };
        let mut clock = Builder::new(Software::CPU_CLOCK);
        clock.exclude_idle(true);
        self.sampled = Some(Sampled::new(clock, None, index, &event, Pace::Period(period)));
        self.counted = counter_for(setup.target);
        self.perf.events.push(index);
        needs.rings.get_or_insert_default().rate += SECOND.div_ceil(period);
        Ok(Some((event, method)))
    }

    fn init(&mut self) {
        let requests = self.sampled.iter().flat_map(|sampled| sampled.with_counter(self.counted.clone()));
        self.perf.requests = requests.collect();
    }

    fn init_thread(&mut self, instruments: &mut Instruments, root: Root) -> Result<()> {
        self.perf.open(instruments, root)
    }

    fn start(&mut self, instruments: &mut Instruments) -> Result<()> {
        self.perf.switch(instruments, true)
    }

    fn read(&mut self, instruments: &mut Instruments) -> Result<Vec<Reading>> {
        match &instruments.agent {
            Some(agent) if self.sampled.is_none() => Ok(Vec::from_iter(agent.read_timers())),
            _ => self.perf.read(instruments),
        }
    }

    fn reset(&mut self, instruments: &mut Instruments) -> Result<()> {
        self.perf.apply(instruments, Counter::reset)
    }

    fn stop(&mut self, instruments: &mut Instruments) -> Result<()> {
        self.perf.switch(instruments, false)
    }
}
