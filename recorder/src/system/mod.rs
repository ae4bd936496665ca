//! Gathers the facts that `rec --system` shows and that each trace holds.

mod hardware;

use std::path::Path;

use anyhow::Result;
use callgrove_format::system::{Access, Clock, Memory, Permission, System};
use callgrove_format::text::printable;
use rustix::time::{ClockId, clock_getres};

use crate::events::{Catalog, check_whole_machine};
use crate::machine::Machine;
use crate::modes::print;
use crate::perf::check_access;
use crate::source::Domain;
use crate::sys::launch::Inheritance;
use crate::sysfs;

const CLOCKS: [(&str, ClockId); 4] = [
    ("monotonic", ClockId::Monotonic),
    ("real", ClockId::Realtime),
    ("thread-cpu", ClockId::ThreadCPUTime),
    ("tick", ClockId::MonotonicCoarse),
];

/// This machine, as the calling thread's user sees it.
pub fn describe() -> Result<System> {
    let (machine, catalog, root) = (Machine::probe()?, Catalog::new(), Path::new("/"));
    let memory = rustix::system::sysinfo();
    let clock = |(name, id): (&str, ClockId)| {
        let step = clock_getres(id);
        Clock { name: name.to_owned(), resolution: (step.tv_sec * 1_000_000_000 + step.tv_nsec) as u64 }
    };
    let source = sysfs::text("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    Ok(System {
        cpu: hardware::cpu(root, &machine.cpus, &catalog),
        caches: hardware::caches(root, &machine.cpus),
        memory: Memory {
            total: memory.totalram * u64::from(memory.mem_unit),
            page_size: machine.page_size as u32,
            nodes: sysfs::cpus("/sys/devices/system/node/online").map_or(1, |nodes| nodes.len() as u32),
        },
        clock_source: source.unwrap_or_else(|| "an unknown source".to_owned()),
        clocks: CLOCKS.map(clock).to_vec(),
        pmus: catalog.pmus().iter().map(|pmu| pmu.name.clone()).collect(),
        access: access(&machine),
    })
}

fn access(machine: &Machine) -> Access {
    let permission = |answer: Result<()>| Permission {
        available: answer.is_ok(),
        reason: answer.err().map(|error| error.to_string()),
    };
    Access {
        user: permission(check_access(machine, Domain::User)),
        kernel: permission(check_access(machine, Domain::Kernel)),
        whole_machine: permission(check_whole_machine(machine)),
        perf_event_paranoid: machine.setting("perf_event_paranoid"),
        locked_memory: machine.lockable_memory().map(|bytes| bytes as u64),
        ptrace_scope: machine.setting("yama/ptrace_scope"),
    }
}

/// Prints the facts, and gives the status to exit with.
pub fn show(json: bool) -> Result<u8> {
    // A recording raises the limit on locked memory, and this is to say what it would have.
    let _raised = Inheritance::take_over();
    let system = describe()?;
    if json {
        return print(&(serde_json::to_string_pretty(&system)? + "\n"));
    }
    let mut reasons: Vec<_> =
        system.access.permissions().into_iter().filter_map(|(_, answer)| answer.reason.as_ref()).collect();
    if !system.access.user.available {
        reasons.truncate(1);
    }
    let refusals = reasons.into_iter().map(|reason| ("Refused", printable(reason.as_bytes())));
    let lines = system.lines().into_iter().chain(refusals);
    print(lines.map(|(heading, line)| format!("{heading:<10}{line}\n")).collect::<String>())
}
