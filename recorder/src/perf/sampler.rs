//! Describes the kernel's events that sample one of a trace's events, and count it beside that.

use callgrove_format::arch::Arch;
use callgrove_format::record::Event;
use perf_event::{Builder, ReadFormat, SampleFlag};

use super::open::{Request, Role};
use crate::source::EventIndex;

/// When an event takes a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// After this many occurrences.
    Period(u64),
    /// This many times a second.
    Rate(u32),
}

/// One of the kernel's events, to be sampled.
#[derive(Clone)]
pub struct Sampled(Request);

impl Sampled {
    /// `builder` names the kernel's event that stands for `event` on `cpus`, or on all.
    pub fn new(
        mut builder: Builder<'static>,
        cpus: Option<Vec<usize>>,
        index: EventIndex,
        event: &Event,
        pace: Pace,
    ) -> Self {
        match pace {
            // Asked for its period, a software event with a fixed one would sample every occurrence.
            Pace::Period(period) => builder.sample_period(period),
            Pace::Rate(rate) => builder.sample_frequency(rate.into()).sample(SampleFlag::PERIOD),
        };
        // A callchain is empty where the kernel is not sampled.
        builder
            .sample(SampleFlag::CALLCHAIN | SampleFlag::REGS_USER | SampleFlag::STACK_USER)
            .sample_regs_user(Arch::HOST.perf_register_mask())
            .exclude_user(!event.user)
            .exclude_kernel(!event.kernel)
            .exclude_callchain_kernel(!event.kernel)
            .exclude_callchain_user(true);
        Self(Request { builder, role: Role::Sampler, event: Some(index), cpus })
    }

    /// Asks for the highest precision that the kernel accepts, and returns it.
    pub fn sharpen(&mut self, accepts: impl Fn(&Builder) -> bool) -> u8 {
        let builder = &mut self.0.builder;
        let found = (1..=3).rev().find(|&precision| {
            builder.attrs_mut().set_precise_ip(precision);
            accepts(builder)
        });
        builder.attrs_mut().set_precise_ip(found.unwrap_or(0));
        found.unwrap_or(0) as u8
    }

    /// The event as it will be opened, but for its stack copy and its root.
    pub fn builder(&mut self) -> &mut Builder<'static> {
        &mut self.0.builder
    }

    /// The sampler, and `counted` beside it if there is one.
    pub fn with_counter(&self, counted: Option<Builder<'static>>) -> Vec<Request> {
        let counter = counted.map(|mut builder| {
            builder.inherit_stat(true);
            Request { builder, role: Role::Counter, ..self.0.clone() }
        });
        counter.into_iter().chain([self.0.clone()]).collect()
    }

    /// The sampler as its own counter, as hardware has too few for two, and a stopwatch beside it.
    pub fn with_stopwatch(&self) -> Vec<Request> {
        let mut sampler = Request { role: Role::SharedSampler, ..self.0.clone() };
        let mut stopwatch =
            Request { cpus: sampler.cpus.clone(), ..Request::dummy(Role::Stopwatch, sampler.event) };
        sampler.builder.read_format(ReadFormat::TOTAL_TIME_RUNNING);
        stopwatch.builder.read_format(ReadFormat::TOTAL_TIME_RUNNING);
        vec![stopwatch, sampler]
    }
}
