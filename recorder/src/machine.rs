//! Answers about the machine: its clock, CPUs, kernel settings and the memory that rings may lock.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, CpuSet, sched_getaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::rank::Placement;

/// The ranks of a node lock at most this part of its memory together, unless that leaves each less than this.
const RANKS_DIVISOR: usize = 32;
const LEAST_FOR_A_RANK: usize = 16 << 20;

/// `CLOCK_MONOTONIC` as the kernel stamps its records with it, in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// A time namespace shifts this process's clock, but not the records.
    namespace_offset: i64,
}

impl Clock {
    fn new() -> Self {
        let offsets = fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
        let offset = offsets.lines().find_map(|line| {
            let mut numbers = line.strip_prefix("monotonic")?.split_whitespace().map(str::parse::<i64>);
            Some(numbers.next()?.ok()? * 1_000_000_000 + numbers.next()?.ok()?)
        });
        Self { namespace_offset: offset.unwrap_or(0) }
    }

    fn read(clock: ClockId) -> i64 {
        let time = clock_gettime(clock);
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    }

    /// The time now.
    pub fn now(self) -> u64 {
        (Self::read(ClockId::Monotonic) - self.namespace_offset) as u64
    }

    /// A time that a process in this time namespace read.
    pub fn of_namespace(self, time: u64) -> u64 {
        time.wrapping_add_signed(-self.namespace_offset)
    }

    /// The time between the scheduler's ticks.
    pub fn tick() -> u64 {
        rustix::time::clock_getres(ClockId::MonotonicCoarse).tv_nsec as u64
    }

    /// The CPU time that the calling thread has used.
    pub fn own_cpu_time() -> u64 {
        Self::read(ClockId::ThreadCPUTime) as u64
    }

    /// One of this clock's times as nanoseconds since 1970.
    pub fn real(self, time: u64) -> i64 {
        Self::read(ClockId::Realtime) - (self.now() as i64 - time as i64)
    }
}

/// The machine that `rec` runs on.
#[derive(Debug)]
pub struct Machine {
    /// The clock that stamps everything.
    pub clock: Clock,
    /// The CPUs that are online.
    pub cpus: Vec<usize>,
    /// The size of a page in bytes.
    pub page_size: usize,
    /// This recorder's place among those that a launcher started.
    pub(crate) placement: Option<Placement>,
}

impl Machine {
    /// Looks at the machine.
    pub fn probe() -> Result<Self> {
        const ONLINE: &str = "/sys/devices/system/cpu/online";
        let cpus = fs::read_to_string(ONLINE).ok().and_then(|list| parse_cpu_list(&list));
        let cpus = cpus.with_context(|| format!("cannot list the CPUs from {ONLINE}; mount /sys"))?;
        Ok(Self {
            clock: Clock::new(),
            cpus,
            page_size: rustix::param::page_size(),
            placement: Placement::find(),
        })
    }

    /// The number in `/proc/sys/kernel/NAME`.
    pub fn setting(&self, name: &str) -> Option<i64> {
        fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
    }

    /// Whether this process has a capability.
    pub fn has_capability(&self, capability: CapabilitySet) -> bool {
        rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(capability))
    }

    /// How many bytes of rings this process may map at best, or `None` for no limit.
    /// The user's other recorders may be using some of it.
    pub fn lockable_memory(&self) -> Option<usize> {
        let ranks = self.placement.map_or(1, |placement| placement.local);
        let fair = (ranks > 1).then(|| {
            let system = rustix::system::sysinfo();
            (system.totalram as usize * system.mem_unit as usize / RANKS_DIVISOR / ranks)
                .max(LEAST_FOR_A_RANK)
        });
        fair.into_iter().chain(self.granted_memory(ranks)).min()
    }

    /// The kernel has one allowance for all of a user's processes, and `ulimit -l` for each beyond that. It charges the
    /// first as far as that goes, so a rank that took both could leave later ones nothing.
    fn granted_memory(&self, sharers: usize) -> Option<usize> {
        if self.has_capability(CapabilitySet::IPC_LOCK) || self.setting("perf_event_paranoid") == Some(-1) {
            return None;
        }
        let per_cpu = self.setting("perf_event_mlock_kb").unwrap_or(516) as usize * 1024;
        let (shared, own) = (per_cpu * self.cpus.len(), getrlimit(Resource::Memlock).current? as usize);
        Some(if sharers > 1 { own.max(shared / sharers) } else { own.saturating_add(shared) })
    }

    /// The CPUs that a launcher has bound this rank away from.
    pub fn other_ranks_cpus(&self) -> Vec<usize> {
        let Some(own) = self.placement.and_then(|_| sched_getaffinity(None).ok()) else { return Vec::new() };
        self.cpus.iter().copied().filter(|&cpu| cpu < CpuSet::MAX_CPU && !own.is_set(cpu)).collect()
    }
}

/// Reads a list such as `0-3,8`.
pub(crate) fn parse_cpu_list(list: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for part in list.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offline_cpus_are_left_out() {
        assert_eq!(parse_cpu_list("0-2,5,8-9\n"), Some(vec![0, 1, 2, 5, 8, 9]));
        assert_eq!(parse_cpu_list(""), None);
    }
}
