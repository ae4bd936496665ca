//! One event, sampled on every CPU and counted exactly beside that.

use std::io;

use anyhow::{Context, Result, anyhow};
use callgrove_format::record::Event;
use perf_event::{Builder, Counter, ReadFormat, SampleFlag};

use super::access::open_failure;
use super::{Channel, LAYOUT, Rings, follow, open_with};
use crate::source::{EventIndex, Reading};

/// The open events behind one of a trace's events.
pub struct Sampler {
    index: EventIndex,
    samplers: Vec<Counter>,
    /// Unlike the samplers, these are never throttled.
    counters: Vec<Counter>,
}

impl Sampler {
    /// `sampled` and `counted` say which of the kernel's events stand for `event`.
    pub fn open(
        rings: &mut Rings,
        index: EventIndex,
        event: &Event,
        sampled: Builder,
        counted: Builder,
    ) -> Result<Self> {
        Self::try_open(rings, index, event, sampled, counted).map_err(|error| anyhow!(open_failure(&error)))
    }

    fn try_open(
        rings: &mut Rings,
        index: EventIndex,
        event: &Event,
        mut sampled: Builder,
        mut counted: Builder,
    ) -> io::Result<Self> {
        follow(&mut sampled)
            .sample(SampleFlag::from_bits_retain(LAYOUT.sample_type))
            .sample_period(event.period)
            .sample_regs_user(LAYOUT.register_mask)
            .sample_stack_user(rings.plan().window)
            .exclude_user(!event.user)
            .exclude_kernel(!event.kernel)
            .exclude_callchain_kernel(!event.kernel)
            .exclude_callchain_user(true);
        follow(&mut counted).inherit_stat(true);
        let (mut samplers, mut counters) = (Vec::new(), Vec::new());
        for (channel, owner) in rings.channels() {
            let (opened, list) = match channel {
                Channel::Samples(cpu) => (
                    open_with(sampled.one_cpu(cpu), |event| _ = event.read_format(ReadFormat::LOST))?,
                    &mut samplers,
                ),
                // When it switches between related tasks the kernel swaps their events, and with them
                // their progress towards a sample, so one is charged for the other's time. From 6.12 it
                // does not if an event could put its count in a sample.
                Channel::Counts(cpu) => (
                    open_with(counted.one_cpu(cpu), |event| _ = event.sample(SampleFlag::READ))?,
                    &mut counters,
                ),
                Channel::Tasks => continue,
            };
            rings.connect(&opened, owner, index)?;
            list.push(opened);
        }
        Ok(Self { index, samplers, counters })
    }

    /// Enables, disables or resets all of the events and their heirs.
    pub fn apply(&mut self, change: fn(&mut Counter) -> io::Result<()>) -> Result<()> {
        self.samplers
            .iter_mut()
            .chain(&mut self.counters)
            .try_for_each(change)
            .context("cannot control a perf event")
    }

    /// The count, and the samples lost, so far.
    pub fn read(&mut self) -> Result<Reading> {
        let count = self.counters.iter_mut().map(Counter::read).sum::<io::Result<_>>()?;
        let lost =
            self.samplers.iter_mut().map(|event| Ok(event.read_full()?.lost())).sum::<io::Result<_>>()?;
        Ok(Reading { event: self.index, count, lost })
    }
}
