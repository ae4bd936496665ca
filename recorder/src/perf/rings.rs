//! All the rings of a run, and the order in which their records are taken.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

use anyhow::{Result, anyhow, bail};
use callgrove_format::Malformed;
use callgrove_format::kernel::{Body, KernelRecord};
use perf_event::events::Software;
use perf_event::{Builder, Counter};
use rustc_hash::FxHashMap;
use rustix::event::epoll;
use rustix::process::{Resource, getrlimit};

use super::access::open_failure;
use super::plan::Plan;
use super::ring::Ring;
use super::{LAYOUT, follow, open_with, stamp};
use crate::machine::Machine;
use crate::source::EventIndex;

/// What a ring carries. Each CPU has one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// Task and mapping records, apart so that a flood of samples cannot drop them.
    Tasks,
    /// The samples of this CPU.
    Samples(usize),
    /// Each thread's final counts on this CPU. They are written from the CPU where the thread ends,
    /// and a ring is safe for only one writer at a time, so they cannot join the others.
    Counts(usize),
}

struct Slot {
    channel: Channel,
    owner: OwnedFd,
    ring: Ring,
}

/// The rings that sources send their records to.
pub struct Rings {
    plan: Plan,
    slots: Vec<Slot>,
    events: FxHashMap<u64, EventIndex>,
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    scratch: Vec<u64>,
}

impl Rings {
    /// Maps the largest rings that the kernel grants, for samples `period` nanoseconds apart.
    pub(crate) fn map(machine: &Machine, period: u64) -> Result<Self> {
        for plan in Plan::candidates(machine.lockable_memory(), machine.cpus.len(), machine.page_size, period)
        {
            match map_slots(machine, plan) {
                Ok(slots) => {
                    let (events, queue, scratch) = Default::default();
                    return Ok(Self { plan, slots, events, queue, scratch });
                }
                Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {}
                Err(error) => bail!(open_failure(&error)),
            }
        }
        Err(anyhow!(
            "there is no locked memory left for the rings: `ulimit -l` is {} KiB, and your recorders share \
             kernel.perf_event_mlock_kb, which is {}. Raise either, or stop another recorder",
            getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX) / 1024,
            machine.setting("perf_event_mlock_kb").unwrap_or(0),
        ))
    }

    pub(crate) fn plan(&self) -> Plan {
        self.plan
    }

    pub(super) fn channels(&self) -> Vec<(Channel, RawFd)> {
        self.slots.iter().map(|slot| (slot.channel, slot.owner.as_raw_fd())).collect()
    }

    /// Sends an event's records to the ring of `owner`, and notes whose they are.
    pub(super) fn connect(&mut self, counter: &Counter, owner: RawFd, event: EventIndex) -> io::Result<()> {
        self.events.insert(counter.id(), event);
        crate::sys::redirect_event(counter, owner)
    }

    /// Makes `poller` wake when a ring has filled to its mark.
    pub(crate) fn watch(&self, poller: &OwnedFd, key: epoll::EventData) -> io::Result<()> {
        self.slots
            .iter()
            .try_for_each(|slot| Ok(epoll::add(poller, &slot.owner, key, epoll::EventFlags::IN)?))
    }

    /// Takes every record up to the time `until`, oldest first, and returns how many there were.
    ///
    /// `until` must have passed. A thread's mapping is published before its next sample is taken, and
    /// its sample before it can exit, so no record that an earlier one depends on is still to come.
    pub(crate) fn drain(
        &mut self,
        until: u64,
        mut take: impl FnMut(Channel, Option<EventIndex>, Result<KernelRecord, Malformed>),
    ) -> usize {
        let mut overflowed = false;
        for index in 0..self.slots.len() {
            let Slot { channel, ring, .. } = &mut self.slots[index];
            ring.note_head();
            overflowed |= *channel == Channel::Tasks && ring.is_nearly_full();
            self.enqueue(index, until);
        }
        let mut taken = 0;
        while let Some(Reverse((_, index))) = self.queue.pop() {
            let Slot { channel, ring, .. } = &mut self.slots[index];
            let record = LAYOUT.parse(ring.peek(usize::MAX, &mut self.scratch).unwrap_or_default());
            take(
                *channel,
                record.as_ref().ok().and_then(|record| self.events.get(&record.id).copied()),
                record,
            );
            ring.advance();
            self.enqueue(index, until);
            taken += 1;
        }
        if overflowed {
            take(
                Channel::Tasks,
                None,
                Ok(KernelRecord { time: until, id: 0, body: Body::Lost { count: 0 } }),
            );
        }
        taken
    }

    fn enqueue(&mut self, index: usize, until: u64) {
        let Slot { channel, ring, .. } = &self.slots[index];
        // A sample's time is near its start, and the other records in its ring are short.
        let limit = if matches!(channel, Channel::Samples(_)) { 16 } else { usize::MAX };
        if let Some(record) = ring.peek(limit, &mut self.scratch) {
            let time = LAYOUT.time(record).unwrap_or(0);
            // A time far ahead is garbage, and waiting for it would block the ring.
            if time <= until || time - until > 3_600_000_000_000 {
                self.queue.push(Reverse((time, index)));
            }
        }
    }
}

/// Events that only own a ring are not inherited. That also keeps the kernel from swapping the
/// recorder's own events with the command's copies when it switches between the two.
fn map_slots(machine: &Machine, plan: Plan) -> io::Result<Vec<Slot>> {
    let wanted = machine.cpus.iter().flat_map(|&cpu| {
        [
            (Channel::Tasks, plan.tasks),
            (Channel::Samples(cpu), plan.samples),
            (Channel::Counts(cpu), plan.counts),
        ]
        .map(|(channel, size)| (channel, cpu, size))
    });
    let slot = |(channel, cpu, size): (Channel, usize, usize)| {
        let mut event = Builder::new(Software::DUMMY);
        stamp(&mut event).one_cpu(cpu).wakeup_watermark(size / 4);
        let owner = if channel == Channel::Tasks {
            follow(&mut event).task(true).comm(true).comm_exec(true).mmap(true).mmap2(true).mmap_data(true);
            open_with(&event, |event| _ = event.build_id(true))?
        } else {
            event.build()?
        };
        let ring = Ring::map(&owner, size, machine.page_size)?;
        Ok(Slot { channel, owner: crate::sys::into_descriptor(owner), ring })
    };
    wanted.map(slot).collect()
}
