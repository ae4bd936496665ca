//! All the rings of a run, and the order in which their records are taken.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use anyhow::{Result, anyhow, bail, ensure};
use callgrove_format::kernel::sample_type::{IDENTIFIER, TID, TIME};
use callgrove_format::kernel::{Body, KernelRecord, Layout};
use perf_event::Builder;
use perf_event::events::Software;
use rustc_hash::FxHashMap;
use rustix::event::epoll;
use rustix::process::{Resource, getrlimit};

use super::access::open_failure;
use super::doubles::{Doubles, Origin};
use super::open::stamp;
use super::plan::{Demand, Plan};
use super::ring::Ring;
use crate::machine::Machine;
use crate::source::EventIndex;

/// The fields that every event's records have, in the same places.
const STAMP: Layout = Layout::of(IDENTIFIER | TID | TIME);

/// What a ring carries, and for which CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Task and mapping records, apart so that a flood of samples cannot drop them.
    Tasks(usize),
    /// Samples.
    Samples(usize),
    /// Each thread's final counts on this CPU. They are written from the CPU where the thread ends,
    /// and a ring is safe for only one writer at a time, so they cannot join the others.
    Counts(usize),
    /// Switches to and from threads, if they are wanted.
    Switches(usize),
}

impl Channel {
    /// The CPU.
    pub fn cpu(self) -> usize {
        let (Self::Tasks(cpu) | Self::Samples(cpu) | Self::Counts(cpu) | Self::Switches(cpu)) = self;
        cpu
    }
}

/// An event that writes to a ring.
#[derive(Clone, Copy)]
pub(super) struct Writer {
    pub origin: Origin,
    pub layout: Layout,
}

pub(super) struct Slot {
    pub channel: Channel,
    pub owner: OwnedFd,
    pub ring: Ring,
}

/// The rings that events send their records to.
pub struct Rings {
    plan: Plan,
    /// By CPU, the largest stack copy that its ring has room for.
    pub(super) windows: FxHashMap<usize, u32>,
    slots: Vec<Slot>,
    writers: FxHashMap<u64, Writer>,
    pub(crate) doubles: Doubles,
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    scratch: Vec<u64>,
}

impl Rings {
    /// Maps the largest rings that the kernel grants.
    pub(super) fn map(machine: &Machine, demand: Demand) -> Result<Self> {
        let others = machine.other_ranks_cpus();
        for plans in candidates(machine, others.len(), demand) {
            let by_cpu = || machine.cpus.iter().map(|cpu| (*cpu, plans[usize::from(others.contains(cpu))]));
            match map_slots(by_cpu(), machine.page_size) {
                Ok(slots) => {
                    let windows = by_cpu().map(|(cpu, plan)| (cpu, plan.window)).collect();
                    return Ok(Self { windows, ..Self::new(plans[0], slots) });
                }
                Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {}
                Err(error) => bail!(open_failure(&error)),
            }
        }
        Err(anyhow!(
            "there is no locked memory left for the rings: `ulimit -l` is {} KiB, and your recorders share \
             kernel.perf_event_mlock_kb, which is {}. Raise either, stop another recorder, or use --sampler agent",
            getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX) / 1024,
            machine.setting("perf_event_mlock_kb").unwrap_or(0),
        ))
    }

    /// Fails if the ranks of a node are so many that the smallest rings exceed each one's share.
    pub(crate) fn check_memory(machine: &Machine) -> Result<()> {
        let Some(ranks @ 2..) = machine.placement.map(|placement| placement.local) else { return Ok(()) };
        ensure!(
            candidates(machine, machine.other_ranks_cpus().len(), Demand::default()).next().is_some(),
            "this node has too little locked memory for the perf events of {ranks} ranks; raise `ulimit -l`"
        );
        Ok(())
    }

    pub(super) fn new(plan: Plan, slots: Vec<Slot>) -> Self {
        let (windows, writers, doubles, queue, scratch) = Default::default();
        Self { plan, windows, slots, writers, doubles, queue, scratch }
    }

    pub(crate) fn plan(&self) -> Plan {
        self.plan
    }

    /// Each CPU's rings are together.
    pub(super) fn owners(&self) -> Vec<(Channel, RawFd)> {
        self.slots.iter().map(|slot| (slot.channel, slot.owner.as_raw_fd())).collect()
    }

    /// Notes whose the records with these ids are.
    pub(super) fn expect(&mut self, writers: Vec<(u64, Writer)>) {
        self.writers.extend(writers);
    }

    /// Makes `poller` wake when a ring has filled to its mark.
    pub(crate) fn watch(&self, poller: &OwnedFd, key: epoll::EventData) -> io::Result<()> {
        self.slots
            .iter()
            .try_for_each(|slot| Ok(epoll::add(poller, &slot.owner, key, epoll::EventFlags::IN)?))
    }

    /// Takes every record up to the time `until`, oldest first, and returns how many there were.
    /// What an unreadable one stood for still shows in the totals.
    ///
    /// `until` must have passed. A thread's mapping is published before its next sample is taken, and
    /// its sample before it can exit, so no record that an earlier one depends on is still to come.
    pub(crate) fn drain(
        &mut self,
        until: u64,
        mut take: impl FnMut(Channel, Option<EventIndex>, KernelRecord),
    ) -> usize {
        let mut overflowed = None;
        for index in 0..self.slots.len() {
            let Slot { channel, ring, .. } = &mut self.slots[index];
            ring.note_head();
            if matches!(channel, Channel::Tasks(_)) && ring.is_nearly_full() {
                overflowed = Some(*channel);
            }
            self.enqueue(index, until);
        }
        let mut taken = 0;
        while let Some(Reverse((_, index))) = self.queue.pop() {
            let Slot { channel, ring, .. } = &mut self.slots[index];
            let words = ring.peek(usize::MAX, &mut self.scratch).unwrap_or_default();
            if let Some(writer) = Layout::identifier(words).and_then(|id| self.writers.get(&id))
                && let Ok(record) = writer.layout.parse(words)
                && !self.doubles.is_double(*channel, writer.origin, &record.body)
            {
                take(*channel, writer.origin.event, record);
            }
            ring.advance();
            self.enqueue(index, until);
            taken += 1;
        }
        if let Some(channel) = overflowed {
            take(channel, None, KernelRecord { time: until, id: 0, body: Body::Lost { count: 0 } });
        }
        taken
    }

    fn enqueue(&mut self, index: usize, until: u64) {
        let Slot { channel, ring, .. } = &self.slots[index];
        // A sample's time is near its start, and the other records in its ring are short.
        let limit = if matches!(channel, Channel::Samples(_)) { 16 } else { usize::MAX };
        if let Some(record) = ring.peek(limit, &mut self.scratch) {
            let time = STAMP.time(record).unwrap_or(0);
            // A time far ahead is garbage, and waiting for it would block the ring.
            if time <= until || time - until > 3_600_000_000_000 {
                self.queue.push(Reverse((time, index)));
            }
        }
    }
}

fn candidates(machine: &Machine, others: usize, demand: Demand) -> impl Iterator<Item = [Plan; 2]> {
    Plan::split_candidates(
        machine.lockable_memory(),
        [machine.cpus.len() - others, others],
        machine.page_size,
        demand,
    )
}

/// Each ring belongs to an event that never writes.
fn map_slots(plans: impl Iterator<Item = (usize, Plan)>, page: usize) -> io::Result<Vec<Slot>> {
    let wanted = plans.flat_map(|(cpu, plan)| {
        [
            (Channel::Tasks(cpu), plan.tasks),
            (Channel::Samples(cpu), plan.samples),
            (Channel::Counts(cpu), plan.counts),
            (Channel::Switches(cpu), plan.switches),
        ]
    });
    let slot = |(channel, size): (Channel, usize)| {
        let owner = stamp(&mut Builder::new(Software::DUMMY))
            .one_cpu(channel.cpu())
            .wakeup_watermark(size / 4)
            .build()?;
        let ring = Ring::map(&owner, size, page)?;
        Ok(Slot { channel, owner: crate::sys::into_descriptor(owner), ring })
    };
    wanted.filter(|&(_, size)| size > 0).map(slot).collect()
}
