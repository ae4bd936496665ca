//! Follows threads while they are off the CPU.
//!
//! An observer learns when each thread blocks: from the kernel's `switches`, or by `polling` where perf
//! events are refused. Once a period it has `catch` read the stacks of those that newly have, which
//! neither stops nor signals them. The `ledger` adds the times up, so a trace does not grow with the switches.

mod catch;
mod ledger;
mod polling;
mod switches;

use anyhow::{Result, bail};
use callgrove_format::kernel::Activity;
use callgrove_format::record::{Record, Task};
use catch::Catcher;
pub use catch::Caught;
use ledger::Ledger;

use crate::machine::{Clock, Machine};
use crate::source::EventIndex;
use crate::target::{self, Target};
use crate::track::Tracker;

/// A thread that is preempted after a shorter turn probably brought that on itself, by yielding or by
/// waking another, and so at a place that its samples do not stand for.
const LONG_TURN: u64 = 500_000;
/// Looking at threads takes at most about this part of the recorder's time.
const BUDGET_DIVISOR: u64 = 2;

/// How waits are to be watched.
#[derive(Clone, Copy, Debug)]
pub struct Watch {
    /// The event whose samples the stacks are.
    pub event: EventIndex,
    /// The nanoseconds between looks.
    pub period: u64,
    /// Whether there are no records of switches.
    pub polled: bool,
}

/// Fails if this user cannot see where the target's threads wait.
pub fn check(machine: &Machine, target: &Target, polled: bool) -> Result<()> {
    let own = Task { pid: std::process::id(), tid: std::process::id() };
    if polled && polling::Schedule::of(own).is_none_or(|schedule| schedule.turns == 0) {
        bail!(
            "without perf events, wall-time needs /proc/PID/schedstat, which this kernel does not keep; use cpu-time"
        );
    }
    if let Err(error) = std::fs::read(target::thread_file(own, "syscall")) {
        bail!("wall-time needs /proc/PID/syscall, which cannot be read ({error}); use cpu-time");
    }
    let scope = machine.setting("yama/ptrace_scope").unwrap_or(0);
    let refused = match target {
        Target::Processes(pids) => pids.iter().any(|&pid| catch::is_refused(pid)),
        _ => scope > 2 || (scope == 2 && !machine.has_capability(rustix::thread::CapabilitySet::SYS_PTRACE)),
    };
    if refused {
        bail!(
            "wall-time reads the stacks of blocked threads, which needs the right to trace them \
             (kernel.yama.ptrace_scope is {scope}); lower that, run rec as root, or use cpu-time"
        );
    }
    Ok(())
}

/// One way of learning what threads do.
trait Observer {
    /// Starts to follow a thread, or starts afresh with one whose past is in doubt.
    fn begin(&mut self, ledger: &mut Ledger, task: Task, time: u64, activity: Activity);

    fn switch(&mut self, _ledger: &mut Ledger, _task: Task, _time: u64, _cpu: usize, _to: Activity) {}

    /// Notes the exact CPU time of a thread that has just begun, is sampled or is about to end.
    fn clock(&mut self, _ledger: &mut Ledger, _task: Task, _clock: u64) {}

    /// Looks at the threads that are due, for as long as the catcher has time.
    fn look(&mut self, ledger: &mut Ledger, catcher: &mut Catcher);

    /// Gives the ledger what is known of a thread up to `time`. With `all`, nothing may be left for later.
    fn settle(&mut self, ledger: &mut Ledger, task: Task, time: u64, all: bool);

    fn forget(&mut self, task: Task);
}

pub struct Waits {
    pub watch: Watch,
    clock: Clock,
    observer: Box<dyn Observer>,
    ledger: Ledger,
    refused: rustc_hash::FxHashSet<u32>,
}

impl Waits {
    pub fn new(watch: Watch, clock: Clock) -> Self {
        let observer: Box<dyn Observer> = if watch.polled {
            Box::<polling::Polling>::default()
        } else {
            Box::<switches::Switches>::default()
        };
        Self { watch, clock, observer, ledger: Ledger::default(), refused: Default::default() }
    }

    /// Starts to follow a thread, unless it is followed already.
    pub fn begin(&mut self, task: Task, time: u64, activity: Activity) {
        if !self.ledger.has(task) {
            self.ledger.open(task, time, activity);
            self.observer.begin(&mut self.ledger, task, time, activity);
        }
    }

    #[inline]
    pub fn switch(&mut self, task: Task, time: u64, cpu: usize, to: Activity) {
        self.observer.switch(&mut self.ledger, task, time, cpu, to);
    }

    pub fn thread_clock(&mut self, task: Task, clock: u64) {
        self.observer.clock(&mut self.ledger, task, clock);
    }

    /// Notes a sample of CPU time.
    pub fn sampled(&mut self, task: Task, time: u64) {
        if !self.watch.polled {
            self.observer.switch(&mut self.ledger, task, time, 0, Activity::Running);
        }
        self.ledger.report(task, time, true);
    }

    pub fn end(&mut self, task: Task, time: u64) {
        self.observer.settle(&mut self.ledger, task, time, true);
        self.observer.forget(task);
        self.ledger.close(task, time);
    }

    /// A thread is becoming another program, which ends the rest of its process.
    pub fn exec(&mut self, task: Task, time: u64) {
        self.ledger.tasks_of(task.pid).into_iter().for_each(|other| self.end(other, time));
        self.refused.remove(&task.pid);
        self.begin(task, time, Activity::Running);
    }

    /// Catches the stacks of threads that have blocked. Every record so far must have been taken.
    pub fn look(&mut self, tracker: &Tracker) {
        let deadline = self.clock.now() + self.watch.period / BUDGET_DIVISOR;
        let mut catcher = Catcher { tracker, clock: self.clock, deadline, refused: &mut self.refused };
        self.observer.look(&mut self.ledger, &mut catcher);
    }

    /// Reports every thread up to `time`. With `all`, nothing is left for later.
    pub fn settle(&mut self, time: u64, all: bool) {
        for task in self.ledger.tasks() {
            self.observer.settle(&mut self.ledger, task, time, all);
            self.ledger.report(task, time, false);
        }
    }

    /// Asks `/proc` what each thread is doing, after a time without records.
    pub fn start_afresh(&mut self, time: u64) {
        for task in self.ledger.tasks() {
            let activity = activity_of(target::name_and_state(task).map_or(0, |(_, state)| state));
            self.observer.begin(&mut self.ledger, task, time, activity);
        }
    }

    /// Time is left out from now on, or counts again.
    pub fn set_paused(&mut self, time: u64, paused: bool) {
        self.settle(time, true);
        self.ledger.paused = paused;
        if !paused {
            self.start_afresh(time);
        }
    }

    /// Takes the stacks and the records that are ready for the trace.
    #[inline]
    pub fn take(&mut self) -> (Vec<Caught>, Vec<Record>) {
        (std::mem::take(&mut self.ledger.stacks), std::mem::take(&mut self.ledger.records))
    }
}

/// What a thread with this letter in `/proc` is taken to be doing.
pub fn activity_of(state: u8) -> Activity {
    if state == b'R' { Activity::Running } else { Activity::Blocked }
}
