//! `wall-time`: each thread's whole life. `cpu-time` gives the part on a CPU, and `waits` the rest.

use anyhow::{Result, bail};
use callgrove_format::record::{Event, Method, Trigger, Unit};

use super::instruments::PerfEvents;
use super::{EventIndex, EventSpec, Instruments, Needs, Reading, Root, SampleSource, Setup, cpu_time};
use crate::events::Offer;
use crate::machine::Machine;
use crate::perf::{self, Request};
use crate::source::Domain;
use crate::target::Target;
use crate::waits::{self, Watch};

pub const NAME: &str = "wall-time";

#[derive(Default)]
pub struct WallTime {
    perf: PerfEvents,
}

impl SampleSource for WallTime {
    fn name(&self) -> &'static str {
        NAME
    }

    fn list(&self, machine: &Machine) -> Vec<Offer> {
        let polled = perf::check_access(machine, Domain::User).is_err();
        let reason = waits::check(machine, &Target::Command, polled).err().map(|error| error.to_string());
        let description = "time on and off the CPU, with the stack where each thread waited".into();
        vec![Offer { name: NAME.into(), source: "time", description, reason }]
    }

    fn companions(&self, spec: &EventSpec) -> &[&str] {
        if spec.name == NAME { &[cpu_time::NAME] } else { &[] }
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
        if *setup.target == Target::Machine {
            bail!("wall-time follows each thread's life, which -a does not; name the processes with -p");
        }
        waits::check(setup.machine, setup.target, setup.by_agent)?;
        let period = setup.period(spec)?;
        needs.waits = Some(Watch { event: index, period, polled: setup.by_agent });
        if !setup.by_agent {
            needs.rings.get_or_insert_default().switches = true;
            self.perf = PerfEvents { events: vec![index], requests: vec![Request::switches(index)] };
        }
        let event =
            Event { name: NAME.to_owned(), unit: Unit::Nanoseconds, period, user: true, kernel: true };
        Ok(Some((event, Method { event: index, trigger: Trigger::Blocking, precision: 0 })))
    }

    fn init(&mut self) {}

    fn init_thread(&mut self, instruments: &mut Instruments, root: Root) -> Result<()> {
        self.perf.open(instruments, root)
    }

    fn start(&mut self, instruments: &mut Instruments) -> Result<()> {
        self.perf.switch(instruments, true)
    }

    fn read(&mut self, _: &mut Instruments) -> Result<Vec<Reading>> {
        Ok(Vec::new())
    }

    fn stop(&mut self, instruments: &mut Instruments) -> Result<()> {
        self.perf.switch(instruments, false)
    }
}
