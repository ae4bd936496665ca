//! Follows threads by the kernel's record of each switch, which gives every wait's exact length.

use std::collections::VecDeque;

use callgrove_format::kernel::Activity;
use callgrove_format::record::Task;
use rustc_hash::FxHashMap;

use super::catch::{Catcher, Caught, Found};
use super::ledger::Ledger;
use super::{LONG_TURN, Observer};

/// The two records of one switch are at most this many nanoseconds apart.
const SAME_SWITCH: u64 = 50_000;

/// What is known of the stack of a blocked thread.
#[derive(Default)]
enum Stack {
    #[default]
    Untried,
    /// It is true unless a record that is still to come says that the thread ran first.
    Read(Caught),
    Known,
    Hidden,
}

struct Thread {
    task: Task,
    activity: Activity,
    /// The ledger has its time up to here.
    since: u64,
    /// When it last got a CPU.
    arrived: u64,
    /// Whether its next sample stands for where it was preempted.
    placed: bool,
    stack: Stack,
    is_queued: bool,
}

impl Thread {
    /// Accepts a stack that was read before `time`, up to which the thread is known to have been blocked.
    fn confirm(&mut self, ledger: &mut Ledger, time: u64) {
        self.stack = match std::mem::take(&mut self.stack) {
            Stack::Read(caught) if caught.time <= time => {
                ledger.stacks.push(caught);
                Stack::Known
            }
            other => other,
        }
    }

    /// Gives the ledger its time up to `time`.
    #[inline]
    fn settle(&mut self, ledger: &mut Ledger, time: u64) {
        let (since, passed) = (self.since, time.saturating_sub(self.since));
        self.since += passed;
        match self.activity {
            Activity::Running => ledger.add(self.task, |open| open.ran += passed),
            Activity::Preempted if self.placed => ledger.add(self.task, |open| open.preempted += passed),
            Activity::Preempted => ledger.add(self.task, |open| open.displaced += passed),
            Activity::Blocked => {
                self.confirm(ledger, time);
                ledger.blocked(self.task, since..time, matches!(self.stack, Stack::Known));
            }
        }
    }
}

#[derive(Default)]
pub struct Switches {
    threads: FxHashMap<u32, Thread>,
    /// The threads that have blocked and were not looked at since, earliest first.
    queue: VecDeque<u32>,
    /// The threads whose stacks were read at the last look, and when that ended.
    read: (Vec<u32>, u64),
    /// By CPU, the thread that was last preempted there, and when.
    preempted: FxHashMap<usize, (u32, u64)>,
}

impl Switches {
    fn enqueue(queue: &mut VecDeque<u32>, thread: &mut Thread) {
        if thread.activity == Activity::Blocked && !std::mem::replace(&mut thread.is_queued, true) {
            queue.push_back(thread.task.tid);
        }
    }
}

impl Observer for Switches {
    fn begin(&mut self, ledger: &mut Ledger, task: Task, time: u64, activity: Activity) {
        let mut thread = Thread {
            task,
            activity,
            since: time,
            arrived: time,
            placed: false,
            stack: Stack::Untried,
            is_queued: false,
        };
        Self::enqueue(&mut self.queue, &mut thread);
        if let Some(old) =
            self.threads.insert(task.tid, thread).filter(|old| old.activity != Activity::Running)
        {
            ledger.blocked(task, old.since..time, false);
        }
        ledger.change(task, time, activity);
    }

    #[inline]
    fn switch(&mut self, ledger: &mut Ledger, task: Task, time: u64, cpu: usize, to: Activity) {
        let Some(thread) = self.threads.get_mut(&task.tid).filter(|thread| time >= thread.since) else {
            return;
        };
        let from = thread.activity;
        // Only a running thread can leave a CPU, so a record is missing, and the stack may be an earlier wait's.
        if from != Activity::Running && to != Activity::Running {
            thread.stack = Stack::Hidden;
        }
        thread.settle(ledger, time);
        (thread.activity, thread.stack) = (to, Stack::Untried);
        ledger.change(task, time, to);
        match (from, to) {
            (Activity::Running, Activity::Running) => {}
            (_, Activity::Running) => thread.arrived = time,
            (_, Activity::Blocked) => Self::enqueue(&mut self.queue, thread),
            (_, Activity::Preempted) => {
                thread.placed = time - thread.arrived >= LONG_TURN;
                self.preempted.insert(cpu, (task.tid, time));
            }
        }
        // The thread that this one displaced may have woken it.
        if (from, to) == (Activity::Blocked, Activity::Running)
            && let Some((tid, _)) =
                self.preempted.remove(&cpu).filter(|(_, at)| time.saturating_sub(*at) <= SAME_SWITCH)
            && let Some(displaced) = self.threads.get_mut(&tid)
        {
            displaced.placed = false;
        }
    }

    fn look(&mut self, ledger: &mut Ledger, catcher: &mut Catcher) {
        for tid in self.read.0.drain(..) {
            self.threads.get_mut(&tid).into_iter().for_each(|thread| thread.confirm(ledger, self.read.1));
        }
        while let Some(tid) = self.queue.pop_front() {
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            thread.is_queued = false;
            if thread.activity == Activity::Blocked && matches!(thread.stack, Stack::Untried) {
                thread.stack = match catcher.catch(ledger, thread.task) {
                    Found::Blocked(caught) => Stack::Read(caught),
                    Found::Awake | Found::Hidden => Stack::Hidden,
                };
                self.read.0.push(tid);
                if !catcher.has_time() {
                    break;
                }
            }
        }
        self.read.1 = catcher.clock.now();
    }

    fn settle(&mut self, ledger: &mut Ledger, task: Task, time: u64, all: bool) {
        let may_be_caught =
            |thread: &Thread| thread.activity == Activity::Blocked && matches!(thread.stack, Stack::Untried);
        if let Some(thread) = self.threads.get_mut(&task.tid).filter(|thread| all || !may_be_caught(thread)) {
            thread.settle(ledger, time);
        }
    }

    fn forget(&mut self, task: Task) {
        self.threads.remove(&task.tid);
    }
}

#[cfg(test)]
mod tests {
    use callgrove_format::record::Record;

    use super::*;

    const TASK: Task = Task { pid: 1, tid: 1 };

    /// What is reported of a wait from 100 to 500 whose stack was read at this time.
    fn wait_read_at(time: u64) -> (usize, Vec<Record>) {
        let (mut switches, mut ledger) = (Switches::default(), Ledger::default());
        ledger.open(TASK, 0, Activity::Running);
        switches.begin(&mut ledger, TASK, 0, Activity::Running);
        switches.switch(&mut ledger, TASK, 100, 0, Activity::Blocked);
        switches.threads.get_mut(&1).unwrap().stack =
            Stack::Read(Caught { task: TASK, time, pc: 1, sp: 8, words: Vec::new() });
        switches.switch(&mut ledger, TASK, 500, 0, Activity::Running);
        ledger.close(TASK, 600);
        (ledger.stacks.len(), ledger.records)
    }

    #[test]
    fn a_stack_counts_only_if_it_was_read_before_the_thread_ran_again() {
        let (stacks, records) = wait_read_at(499);
        assert!(
            matches!(&records[..], [Record::Waited(wait), Record::OffCpu(rest)] if (stacks, wait.duration, rest.missed) == (1, 400, 0))
        );
        let (stacks, records) = wait_read_at(501);
        assert!(matches!(&records[..], [Record::OffCpu(rest)] if (stacks, rest.missed) == (0, 400)));
    }
}
