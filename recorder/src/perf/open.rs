//! Opens events on one root and every CPU, and connects them to their rings.

use std::io;
use std::os::fd::RawFd;

use callgrove_format::kernel::Layout;
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat, SampleFlag};
use rustc_hash::FxHashMap;

use super::doubles::Origin;
use super::rings::{Channel, Writer};
use crate::source::EventIndex;

/// What events are opened on. Its later threads and children inherit them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Root {
    /// The thread that will launch the command.
    Launcher,
    /// A running thread.
    Thread(u32),
    /// Whatever runs on a CPU.
    Machine,
}

/// What an event is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It reports tasks and mappings.
    Tracking,
    /// It is not inherited, which keeps the kernel from swapping the launcher's events with the command's copies.
    Anchor,
    /// It reports each switch to and from a thread.
    Switches,
    /// It takes samples.
    Sampler,
    /// It counts exactly beside a sampler, as it is never throttled, and reports each thread's final count.
    Counter,
    /// It samples and counts, on a hardware counter that it may have to share.
    SharedSampler,
    /// It runs whenever such a sampler should.
    Stopwatch,
}

/// An event to open.
#[derive(Clone)]
pub struct Request {
    pub(super) builder: Builder<'static>,
    pub(super) role: Role,
    pub(super) event: Option<EventIndex>,
    /// `None` for every CPU.
    pub(super) cpus: Option<Vec<usize>>,
}

impl Request {
    pub(super) fn dummy(role: Role, event: Option<EventIndex>) -> Self {
        Self { builder: Builder::new(Software::DUMMY), role, event, cpus: None }
    }

    pub(super) fn tracking(root: Root) -> Vec<Self> {
        let mut tracking = Self::dummy(Role::Tracking, None);
        tracking.builder.task(true).comm(true).comm_exec(true).mmap(true).mmap2(true).mmap_data(true);
        [tracking]
            .into_iter()
            .chain((root == Root::Launcher).then(|| Self::dummy(Role::Anchor, None)))
            .collect()
    }

    /// The records of each switch, as part of `event`.
    pub fn switches(event: EventIndex) -> Self {
        let mut switches = Self::dummy(Role::Switches, Some(event));
        switches.builder.context_switch(true);
        switches
    }

    fn channel(&self, cpu: usize) -> Option<Channel> {
        match self.role {
            Role::Tracking => Some(Channel::Tasks(cpu)),
            Role::Switches => Some(Channel::Switches(cpu)),
            Role::Sampler | Role::SharedSampler => Some(Channel::Samples(cpu)),
            Role::Counter => Some(Channel::Counts(cpu)),
            Role::Anchor | Role::Stopwatch => None,
        }
    }

    /// Opens it with what newer kernels offer for its role, or else without.
    fn open(&self, root: Root, cpu: usize, window: u32, start_on_exec: bool) -> io::Result<Counter> {
        let mut event = self.builder.clone();
        if matches!(self.role, Role::Sampler | Role::SharedSampler) {
            event.sample_stack_user(window);
        }
        stamp(&mut event).one_cpu(cpu).inherit(root != Root::Machine && self.role != Role::Anchor);
        match root {
            Root::Launcher => {
                event.enable_on_exec(start_on_exec || matches!(self.role, Role::Tracking | Role::Switches))
            }
            Root::Thread(tid) => event.observe_pid(tid as libc::pid_t),
            Root::Machine => event.any_pid(),
        };
        let mut newer = event.clone();
        match self.role {
            Role::Tracking => newer.build_id(true),
            Role::Sampler | Role::SharedSampler => {
                newer.read_format(ReadFormat::LOST | ReadFormat::TOTAL_TIME_RUNNING)
            }
            // When it switches between related tasks the kernel swaps their events, and with them their
            // progress towards a sample, so one is charged for the other's time. From 6.12 it does not
            // if an event could put its count in a sample.
            Role::Counter | Role::Stopwatch => newer.sample(SampleFlag::READ),
            Role::Anchor | Role::Switches => &mut newer,
        };
        match newer.build() {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => event.build(),
            opened => opened,
        }
    }
}

/// Gives an event the clock and the record trailer that all events share.
pub(super) fn stamp<'a, 'b>(event: &'a mut Builder<'b>) -> &'a mut Builder<'b> {
    event.sample(SampleFlag::IDENTIFIER | SampleFlag::TID | SampleFlag::TIME);
    event.sample_id_all(true).clockid(Clock::MONOTONIC)
}

/// The shape of an event's records.
pub(super) fn layout_of(event: &Builder) -> Layout {
    let mut event = event.clone();
    let attributes = stamp(&mut event).attrs();
    Layout { register_mask: attributes.sample_regs_user, ..Layout::of(attributes.sample_type) }
}

pub(super) struct Opened {
    pub counter: Counter,
    pub role: Role,
    pub origin: Origin,
}

/// The opening of some events on one root.
pub(super) struct Job {
    pub root: Root,
    pub order: u32,
    pub requests: Vec<Request>,
    /// The descriptor that owns each ring.
    pub owners: Vec<(Channel, RawFd)>,
    /// By CPU, the bytes of stack to copy.
    pub windows: FxHashMap<usize, u32>,
    pub start_on_exec: bool,
}

impl Job {
    /// Adds all of the events to `held` or none, and returns their ids.
    pub fn run(self, held: &mut Vec<Opened>) -> io::Result<Vec<(u64, Writer)>> {
        let (mut opened, mut writers) = (Vec::new(), Vec::new());
        for of_cpu in self.owners.chunk_by(|one, other| one.0.cpu() == other.0.cpu()) {
            let cpu = of_cpu[0].0.cpu();
            for request in self
                .requests
                .iter()
                .filter(|request| request.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu)))
            {
                let counter = request.open(self.root, cpu, self.windows[&cpu], self.start_on_exec)?;
                let origin = Origin { root: self.order, cpu, event: request.event };
                if let Some(&(_, owner)) =
                    of_cpu.iter().find(|(channel, _)| Some(*channel) == request.channel(cpu))
                {
                    crate::sys::redirect_event(&counter, owner)?;
                    writers.push((counter.id(), Writer { origin, layout: layout_of(&request.builder) }));
                }
                opened.push(Opened { counter, role: request.role, origin });
            }
        }
        held.append(&mut opened);
        Ok(writers)
    }
}
