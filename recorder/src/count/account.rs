//! The events that the kernel keeps totals of by itself, for when perf events will not do.

use super::{Origin, Scope};
use crate::source::Domain;
use crate::sys::usage::Usage;
use crate::sysfs;

/// One of those totals.
pub struct Account {
    pub origin: Origin,
    usage: fn() -> Usage,
    field: fn(Usage) -> u64,
}

impl Account {
    /// The one that stands for a generic event, if any does.
    pub fn find(generic: &str, domain: Domain, scope: &Scope) -> Option<Self> {
        let (origin, usage): (_, fn() -> Usage) = match scope {
            Scope::Thread => (Origin::Rusage, Usage::of_thread),
            Scope::Commands => (Origin::Rusage, Usage::of_children),
            Scope::Machine if generic == "task-clock" => (Origin::ProcStat, machine_times),
            Scope::Machine | Scope::Processes(_) => return None,
        };
        let field: fn(Usage) -> u64 = match (generic, domain) {
            ("task-clock" | "cpu-clock", Domain::Allowed) => |usage| usage.user_time + usage.system_time,
            ("task-clock" | "cpu-clock", Domain::User) => |usage| usage.user_time,
            ("task-clock" | "cpu-clock", Domain::Kernel) => |usage| usage.system_time,
            ("page-faults", Domain::Allowed) => |usage| usage.minor_faults + usage.major_faults,
            ("minor-faults", Domain::Allowed) => |usage| usage.minor_faults,
            ("major-faults", Domain::Allowed) => |usage| usage.major_faults,
            ("context-switches", Domain::Allowed | Domain::Kernel) => |usage| usage.switches,
            _ => return None,
        };
        Some(Self { origin, usage, field })
    }

    pub fn read(&self) -> u64 {
        (self.field)((self.usage)())
    }
}

/// The time for which any CPU was busy. A perf clock on a CPU also runs while it is idle.
fn machine_times() -> Usage {
    let stat = sysfs::text("/proc/stat").unwrap_or_default();
    let ticks: Vec<u64> = stat.split_whitespace().skip(1).map_while(|word| word.parse().ok()).collect();
    let [user, nice, system, _idle, _waiting, interrupts, soft_interrupts, ..] = ticks[..] else {
        return Usage::default();
    };
    let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    let system_time = (system + interrupts + soft_interrupts) * tick;
    Usage { user_time: (user + nice) * tick, system_time, ..Usage::default() }
}
