//! The perf events behind one count: for each kind of core, one for each task or CPU that needs its own.

use std::io;

use anyhow::{Result, anyhow};
use perf_event::events::Software;
use perf_event::{Builder, Counter};

use super::Scope;
use super::tally::Tally;
use crate::events::{Encoding, KernelEvent};
use crate::machine::Machine;

/// How often to try for a moment in which the processes start no thread.
const ATTEMPTS: usize = 4;

struct Cell {
    counter: Counter,
    /// To the kernel, a task's event that is bound to a CPU is waiting for a turn whenever the task runs
    /// elsewhere. This event never waits, so it times the task's stay on that CPU.
    stay: Option<Counter>,
}

pub struct Counters {
    kinds: Vec<Vec<Cell>>,
    /// Present if `exec` starts the counters; the copies that this thread holds then stay off. These events
    /// are not inherited, which keeps the kernel from swapping this thread's events with a child's. That
    /// child's `exec` would use up the originals, and later commands would go uncounted.
    anchors: Option<Vec<Cell>>,
}

#[derive(Clone, Copy)]
enum Who {
    Caller,
    Heirs,
    Thread(i32),
    Everyone,
}

impl Counters {
    pub fn open(
        event: &KernelEvent,
        user: bool,
        kernel: bool,
        scope: &Scope,
        machine: &Machine,
    ) -> Result<Self> {
        let open = |tasks: &[Who]| {
            let kinds =
                event.encodings.iter().map(|encoding| open_kind(encoding, user, kernel, tasks, machine));
            let anchor = || open_kind(&event.encodings[0], user, kernel, &[Who::Caller], machine);
            let anchors = matches!(tasks, [Who::Heirs]).then(anchor).transpose()?;
            Ok(Self { kinds: kinds.collect::<Result<_>>()?, anchors })
        };
        let pids = match scope {
            _ if event.machine_wide => return open(&[Who::Everyone]),
            Scope::Machine => return open(&[Who::Everyone]),
            Scope::Thread => return open(&[Who::Caller]),
            Scope::Commands => return open(&[Who::Heirs]),
            Scope::Processes(pids) => pids,
        };
        // A thread that starts meanwhile may or may not inherit a counter, and nothing tells which.
        let mut attempts = 1..ATTEMPTS;
        loop {
            let before = threads(pids);
            let counters = open(&Vec::from_iter(before.iter().copied().map(Who::Thread)))?;
            if threads(pids).iter().all(|tid| before.binary_search(tid).is_ok()) || attempts.next().is_none()
            {
                return Ok(counters);
            }
        }
    }

    /// Each stay is timed within its counter's time, so that switching is not taken for multiplexing.
    pub fn switch(&mut self, on: bool) -> io::Result<()> {
        if self.anchors.is_some() {
            return Ok(());
        }
        self.kinds.iter_mut().flatten().try_for_each(|Cell { counter, stay }| {
            let mut both = [counter].into_iter().chain(stay);
            if on { both.try_for_each(Counter::enable) } else { both.rev().try_for_each(Counter::disable) }
        })
    }

    pub fn read(&mut self) -> io::Result<Vec<Tally>> {
        let add = |sum: Tally, cell: &mut Cell| {
            let stay = cell.stay.as_mut().map(Counter::read_count_and_time).transpose()?;
            let read = cell.counter.read_count_and_time()?;
            let wanted = stay.map_or(read.time_enabled, |stay| stay.time_running);
            Ok(sum + Tally { count: read.count, running: read.time_running, wanted })
        };
        self.kinds.iter_mut().map(|cells| cells.iter_mut().try_fold(Tally::default(), add)).collect()
    }
}

fn threads(pids: &[u32]) -> Vec<i32> {
    let tasks = pids.iter().copied().flat_map(crate::target::threads);
    let mut tids: Vec<_> = tasks.map(|task| task.tid as i32).collect();
    tids.sort_unstable();
    tids.dedup();
    tids
}

fn open_kind(
    encoding: &Encoding,
    user: bool,
    kernel: bool,
    tasks: &[Who],
    machine: &Machine,
) -> Result<Vec<Cell>> {
    let mut event = encoding.builder();
    event.exclude_user(!user).exclude_kernel(!kernel);
    let mut cells = Vec::new();
    for &who in tasks {
        let everyone = matches!(who, Who::Everyone);
        let cpus = match encoding.cpus.as_ref().or(everyone.then_some(&machine.cpus)) {
            Some(cpus) => cpus.iter().filter(|cpu| machine.cpus.contains(cpu)).copied().map(Some).collect(),
            None => vec![None],
        };
        for cpu in cpus {
            let cell = open_at(event.clone(), who, cpu).and_then(|counter| {
                let stay =
                    (cpu.is_some() && !everyone).then(|| open_at(Builder::new(Software::DUMMY), who, cpu));
                Ok(Cell { counter, stay: stay.transpose()? })
            });
            match cell {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => break,
                cell => cells.push(cell.map_err(|error| explain(&error, who))?),
            }
        }
    }
    Ok(cells)
}

fn open_at(mut event: Builder, who: Who, cpu: Option<usize>) -> io::Result<Counter> {
    match who {
        Who::Caller => event.observe_self(),
        Who::Heirs => event.inherit(true).enable_on_exec(true),
        Who::Thread(tid) => event.observe_pid(tid).inherit(true),
        Who::Everyone => event.any_pid(),
    };
    if let Some(cpu) = cpu {
        event.one_cpu(cpu);
    }
    event.build()
}

fn explain(error: &io::Error, who: Who) -> anyhow::Error {
    match (error.raw_os_error(), who) {
        (Some(libc::EACCES | libc::EPERM), Who::Thread(tid)) => {
            anyhow!("this user may not watch the task {tid}; run rec as its owner or as root")
        }
        (Some(libc::EMFILE), _) => {
            anyhow!("{error}; each thread or CPU takes a descriptor, so raise `ulimit -n`")
        }
        _ => anyhow!("the kernel refuses it: {error}; `rec --list` shows what it counts"),
    }
}
