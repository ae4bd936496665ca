//! Adds up each thread's time off the CPU, and shares the time of blocked threads among those that run.

use std::ops::Range;

use callgrove_format::kernel::Activity;
use callgrove_format::record::{OffCpu, Record, Task, Waited};
use rustc_hash::FxHashMap;

use super::Caught;

/// The threads of a process. Its two sums only grow, and a thread takes the difference over each of its states.
#[derive(Default)]
struct Crew {
    threads: FxHashMap<u32, Account>,
    running: u64,
    blocked: u64,
    /// The sums are up to this time.
    until: u64,
    /// The blocked time that has fallen to a thread that ran all along.
    blame: u64,
    /// The time when no thread ran.
    stillness: u64,
}

struct Account {
    activity: Activity,
    /// The crew's sum for its activity, when that was last settled.
    mark: u64,
    /// What has yet to be reported. Its time is that of the last report.
    open: OffCpu,
}

impl Crew {
    fn advance(&mut self, time: u64) {
        let passed = time.saturating_sub(self.until);
        self.until += passed;
        match self.running {
            0 => self.stillness += passed,
            running => self.blame += passed * self.blocked / running,
        }
    }

    /// Settles a thread's share so far, and gives it an activity or, with `None`, leaves it its own.
    fn change(&mut self, tid: u32, time: u64, to: Option<Activity>) -> Option<&mut OffCpu> {
        self.advance(time);
        let account = self.threads.get_mut(&tid)?;
        match account.activity {
            Activity::Running => {
                (account.open.blame, self.running) =
                    (account.open.blame + self.blame - account.mark, self.running - 1)
            }
            Activity::Blocked => {
                (account.open.unblamed, self.blocked) =
                    (account.open.unblamed + self.stillness - account.mark, self.blocked - 1)
            }
            Activity::Preempted => {}
        }
        account.activity = to.unwrap_or(account.activity);
        match account.activity {
            Activity::Running => (account.mark, self.running) = (self.blame, self.running + 1),
            Activity::Blocked => (account.mark, self.blocked) = (self.stillness, self.blocked + 1),
            Activity::Preempted => {}
        }
        Some(&mut account.open)
    }
}

#[derive(Default)]
pub struct Ledger {
    crews: FxHashMap<u32, Crew>,
    /// While this is set, what would be reported is dropped.
    pub paused: bool,
    /// What is ready for the trace.
    pub stacks: Vec<Caught>,
    pub records: Vec<Record>,
}

impl Ledger {
    pub fn has(&self, task: Task) -> bool {
        self.crews.get(&task.pid).is_some_and(|crew| crew.threads.contains_key(&task.tid))
    }

    pub fn tasks_of(&self, pid: u32) -> Vec<Task> {
        self.crews
            .get(&pid)
            .iter()
            .flat_map(|crew| crew.threads.keys())
            .map(|&tid| Task { pid, tid })
            .collect()
    }

    pub fn tasks(&self) -> Vec<Task> {
        self.crews.keys().flat_map(|&pid| self.tasks_of(pid)).collect()
    }

    pub fn open(&mut self, task: Task, time: u64, activity: Activity) {
        let crew = self.crews.entry(task.pid).or_insert_with(|| Crew { until: time, ..Crew::default() });
        let open = OffCpu { time, task, ..OffCpu::default() };
        crew.threads.insert(task.tid, Account { activity: Activity::Preempted, mark: 0, open });
        crew.change(task.tid, time, Some(activity));
    }

    /// Notes what a thread does from now on, and gives its open sums.
    #[inline]
    pub fn change(&mut self, task: Task, time: u64, to: Activity) -> Option<&mut OffCpu> {
        self.crews.get_mut(&task.pid)?.change(task.tid, time, Some(to))
    }

    /// Adds to a thread's open sums.
    #[inline]
    pub fn add(&mut self, task: Task, add: impl FnOnce(&mut OffCpu)) {
        if let Some(account) = self.crews.get_mut(&task.pid).and_then(|crew| crew.threads.get_mut(&task.tid))
        {
            add(&mut account.open);
        }
    }

    /// Reports a time for which a thread was blocked: with its last stack if that was `caught`.
    pub fn blocked(&mut self, task: Task, time: Range<u64>, caught: bool) {
        let duration = time.end.saturating_sub(time.start);
        if !caught {
            self.add(task, |open| open.missed += duration);
        } else if duration > 0 && !self.paused {
            self.records.push(Waited { time: time.end, task, duration }.into());
        }
    }

    /// Reports a thread's open sums, if it has any.
    pub fn report(&mut self, task: Task, time: u64, at_sample: bool) {
        let Some(open) = self.crews.get_mut(&task.pid).and_then(|crew| crew.change(task.tid, time, None))
        else {
            return;
        };
        let empty = OffCpu {
            time,
            task,
            ran: if at_sample || self.paused { 0 } else { open.ran },
            ..OffCpu::default()
        };
        let sums = OffCpu { time, span: time.saturating_sub(open.time), ..std::mem::replace(open, empty) };
        if !self.paused && [sums.missed, sums.preempted, sums.displaced, sums.blame, sums.unblamed] != [0; 5]
        {
            self.records.push(sums.into());
        }
    }

    pub fn close(&mut self, task: Task, time: u64) {
        self.change(task, time, Activity::Preempted);
        self.report(task, time, false);
        if let Some(crew) = self.crews.get_mut(&task.pid) {
            crew.threads.remove(&task.tid);
            if crew.threads.is_empty() {
                self.crews.remove(&task.pid);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ACTIVITIES: [Activity; 3] = [Activity::Running, Activity::Preempted, Activity::Blocked];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn every_blocked_moment_is_shared_equally_among_those_that_run(steps in vec((0..4usize, 0..3usize, 0..50u64), 0..60)) {
            let (mut ledger, mut doing, mut time) = (Ledger::default(), [Activity::Running; 4], 0);
            let task = |thread: usize| Task { pid: 1, tid: thread as u32 };
            (0..4).for_each(|thread| ledger.open(task(thread), 0, Activity::Running));
            let mut expected = [(0, 0); 4];
            for (thread, to, length) in steps {
                doing[thread] = ACTIVITIES[to];
                ledger.change(task(thread), time, doing[thread]);
                let count = |activity| doing.iter().filter(|&&other| other == activity).count() as u64;
                let (length, running) = (12 * length, count(Activity::Running));
                for (activity, (blame, unblamed)) in doing.iter().zip(&mut expected) {
                    match activity {
                        Activity::Running => *blame += length * count(Activity::Blocked) / running,
                        Activity::Blocked if running == 0 => *unblamed += length,
                        _ => {}
                    }
                }
                time += length;
                ledger.report(task(to), time, false);
            }
            (0..4).for_each(|thread| ledger.close(task(thread), time));
            let mut reported = [(0, 0); 4];
            for record in ledger.records {
                let Record::OffCpu(sums) = record else { panic!("no wait was caught") };
                let (blame, unblamed) = &mut reported[sums.task.tid as usize];
                (*blame, *unblamed) = (*blame + sums.blame, *unblamed + sums.unblamed);
            }
            prop_assert_eq!(reported, expected);
        }
    }
}
