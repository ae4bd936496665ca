//! `heap`, `io` and `threads`: the program's own calls, which the agent stands in for.

use anyhow::{Result, bail};
use callgrove_format::record::{Event, Method, Trigger, Unit};

use super::{Domain, EventIndex, EventSpec, Instruments, Needs, Reading, Root, SampleSource, Setup};
use crate::events::Offer;
use crate::machine::Machine;
use crate::target::Target;

/// The mean bytes between samples of the heap.
const HEAP_PERIOD: u64 = 512 << 10;

const EVENTS: [(&str, Trigger, &str); 3] = [
    (
        "heap",
        Trigger::Allocation,
        "bytes and blocks allocated, live at the peak and never freed; @1 is exact",
    ),
    ("io", Trigger::Transfer, "bytes read and written"),
    ("threads", Trigger::Creation, "where each thread was created"),
];

pub struct ProgramCalls;

impl SampleSource for ProgramCalls {
    fn name(&self) -> &'static str {
        "agent"
    }

    fn list(&self, _: &Machine) -> Vec<Offer> {
        let offer = |(name, _, description): (&str, _, &str)| Offer {
            name: name.into(),
            source: self.name(),
            description: description.into(),
            reason: None,
        };
        EVENTS.map(offer).into()
    }

    fn names(&self) -> Vec<String> {
        EVENTS.map(|(name, ..)| name.to_owned()).into()
    }

    fn resolve(
        &mut self,
        setup: Setup,
        spec: &EventSpec,
        index: EventIndex,
        needs: &mut Needs,
    ) -> Result<Option<(Event, Method)>> {
        let Some(&(name, trigger, _)) = EVENTS.iter().find(|(name, ..)| *name == spec.name) else {
            return Ok(None);
        };
        if *setup.target != Target::Command {
            bail!(
                "{name} needs the agent, which cannot enter a process that is running; start it with `rec -e {name} -- COMMAND`"
            );
        }
        if spec.domain != Domain::Allowed {
            bail!("{name} is of the program's own calls; leave out :u and :k");
        }
        let hooks = needs.agent.get_or_insert_default();
        let period = match (trigger, spec.period) {
            (Trigger::Allocation, period) => period.map_or(HEAP_PERIOD, u64::from).min(i64::MAX as u64),
            (_, Some(period)) if period.get() > 1 => bail!("{name} records every call; leave out its period"),
            _ => 1,
        };
        match trigger {
            Trigger::Allocation => hooks.heap = Some((index, period)),
            Trigger::Transfer => hooks.io = Some(index),
            _ => hooks.threads = Some(index),
        }
        let unit = if trigger == Trigger::Creation { Unit::Count } else { Unit::Bytes };
        Ok(Some((
            Event { name: name.to_owned(), unit, period, user: true, kernel: false },
            Method { event: index, trigger, precision: 0 },
        )))
    }

    // The agent follows threads by itself, and the drain leaves out the calls of a pause.

    fn init(&mut self) {}

    fn init_thread(&mut self, _: &mut Instruments, _: Root) -> Result<()> {
        Ok(())
    }

    fn start(&mut self, _: &mut Instruments) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, _: &mut Instruments) -> Result<Vec<Reading>> {
        Ok(Vec::new())
    }

    fn stop(&mut self, _: &mut Instruments) -> Result<()> {
        Ok(())
    }
}
