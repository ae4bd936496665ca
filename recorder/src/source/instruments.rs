//! The two ways by which sources get their samples to the recorder: the kernel's rings, and the agent's.

use anyhow::Result;
use perf_event::Counter;

use super::{EventIndex, Reading, Root};
use crate::agent::{Agent, Duties};
use crate::cache::Cache;
use crate::drain::Drain;
use crate::machine::Machine;
use crate::perf::{Change, Demand, Perf, Request};
use crate::waits::Watch;

/// What the events of a run need.
#[derive(Clone, Debug, Default)]
pub struct Needs {
    /// The kernel's rings, if any of its events is used.
    pub rings: Option<Demand>,
    /// What the agent is to do, if anything.
    pub agent: Option<Duties>,
    /// What it is to load, for GPU work.
    pub cupti: crate::gpu::Cupti,
    /// Whether samples have data addresses.
    pub addresses: bool,
    /// A watch on threads that are off the CPU.
    pub waits: Option<Watch>,
}

/// What a run has set up. Dropping it closes every event.
pub struct Instruments {
    /// The kernel's events.
    pub perf: Option<Perf>,
    /// The agent.
    pub agent: Option<Agent>,
}

impl Instruments {
    pub(crate) fn new(machine: &Machine, needs: &Needs, cache: &Cache, paused: bool) -> Result<Self> {
        let perf = needs.rings.map(|demand| Perf::new(machine, demand, !paused)).transpose()?;
        let agent =
            needs.agent.map(|duties| Agent::new(machine, cache, duties, &needs.cupti, perf.is_none()));
        Ok(Self { perf, agent: agent.transpose()? })
    }

    /// Hands every record up to the time `until` to the drain, oldest first, and returns how many there were.
    pub(crate) fn drain(&mut self, until: u64, drain: &mut Drain) -> usize {
        let mut taken = 0;
        self.agent.iter_mut().for_each(|agent| agent.begin_round());
        if let Some(perf) = &mut self.perf {
            taken = perf.rings.drain(until, |channel, event, record| {
                self.agent.iter_mut().for_each(|agent| agent.drain(record.time, drain));
                drain.take(channel, event, record);
            });
        }
        taken + self.agent.as_mut().map_or(0, |agent| agent.end_round(until, drain))
    }
}

/// The kernel's events of one source.
#[derive(Default)]
pub(super) struct PerfEvents {
    pub events: Vec<EventIndex>,
    pub requests: Vec<Request>,
}

impl PerfEvents {
    pub fn open(&self, instruments: &mut Instruments, root: Root) -> Result<()> {
        instruments.perf.iter_mut().try_for_each(|perf| perf.open(root, &self.requests))
    }

    pub fn apply(&self, instruments: &Instruments, change: Change) -> Result<()> {
        let Some(perf) = &instruments.perf else { return Ok(()) };
        self.events.iter().try_for_each(|&event| perf.apply(Some(event), change))
    }

    /// A thread that starts meanwhile may copy its parent's state from before the change, so it is made twice.
    pub fn switch(&self, instruments: &Instruments, on: bool) -> Result<()> {
        (0..2).try_for_each(|_| self.apply(instruments, if on { Counter::enable } else { Counter::disable }))
    }

    pub fn read(&self, instruments: &Instruments) -> Result<Vec<Reading>> {
        instruments.perf.iter().flat_map(|perf| self.events.iter().map(|&event| perf.read(event))).collect()
    }
}
