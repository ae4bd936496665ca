//! Follows threads by looking at the scheduler's sums in `/proc`.
//!
//! While a thread's sums stand still it is in the same wait. When it is next seen blocked they are exact
//! again, and say how much blocked time was not seen. That goes to the ends of the two waits if the thread
//! blocked only once in between, and is otherwise missed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use callgrove_format::kernel::Activity;
use callgrove_format::record::Task;
use rustc_hash::FxHashMap;

use super::catch::{self, Catcher, Caught, Found};
use super::ledger::Ledger;
use super::{LONG_TURN, Observer, activity_of};
use crate::target;

/// A thread that has been blocked for a time is left alone for this part of it, up to this many nanoseconds.
const REST_DIVISOR: u64 = 128;
const LONGEST_REST: u64 = 50_000_000;

/// The nanoseconds between two looks at a thread, when the recorder keeps up.
const USUAL_GAP: u64 = 2_000_000;

fn rest(blocked: u64) -> u64 {
    (blocked / REST_DIVISOR).min(LONGEST_REST)
}

/// A thread's line of `schedstat`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// Its time on a CPU. While it runs, this lags by up to a scheduler tick.
    ran: u64,
    /// Its time in a CPU's queue, up to when it last got the CPU.
    queued: u64,
    /// How often it got one.
    pub turns: u64,
}

impl Schedule {
    pub fn of(task: Task) -> Option<Self> {
        let mut buffer = [0; 256];
        let mut numbers = catch::read_line(task, "schedstat", &mut buffer)
            .ok()?
            .split_whitespace()
            .map_while(|word| word.parse().ok());
        Some(Self { ran: numbers.next()?, queued: numbers.next()?, turns: numbers.next()? })
    }
}

#[derive(Clone, Copy)]
struct Wait {
    began: u64,
    /// The ledger has it up to here.
    settled: u64,
    /// When it was last seen, and when it was seen to be over.
    seen: u64,
    over: Option<u64>,
    caught: bool,
    /// How often the thread had blocked, this time included.
    number: Option<u64>,
}

struct Thread {
    task: Task,
    began: u64,
    /// Its CPU time then, and the most that is known of since.
    ran_before: Option<u64>,
    ran: u64,
    /// What its agent last said that its CPU time was.
    clock: Option<u64>,
    /// How much of its time off the CPU the ledger has.
    accounted: u64,
    seen: u64,
    due: u64,
    schedule: Option<Schedule>,
    /// Its CPU time when it last got a CPU or blocked.
    ran_at_turn: u64,
    /// The present wait, or the last.
    wait: Option<Wait>,
    stack: Option<Caught>,
}

impl Thread {
    fn unaccounted(&self, time: u64) -> u64 {
        let ran = self.ran.saturating_sub(self.ran_before.unwrap_or(self.ran));
        time.saturating_sub(self.began + ran + self.accounted)
    }

    /// Gives the ledger the present or the last wait, to `beyond` the time when it was last seen.
    fn settle_wait(&mut self, ledger: &mut Ledger, beyond: u64) {
        ledger.stacks.extend(self.stack.take());
        if let Some(wait) = &mut self.wait {
            wait.seen += beyond;
            self.accounted += wait.seen - wait.settled;
            ledger.blocked(
                self.task,
                std::mem::replace(&mut wait.settled, wait.seen)..wait.seen,
                wait.caught,
            );
        }
    }

    /// For how long the last wait may have gone on unseen.
    fn unseen_end(&self, time: u64) -> u64 {
        self.wait.map_or(0, |wait| wait.over.unwrap_or(time).saturating_sub(wait.seen))
    }

    /// Notes sums that have moved.
    fn note(&mut self, ledger: &mut Ledger, time: u64, schedule: Schedule) {
        self.settle_wait(ledger, 0);
        let was_blocked = self.wait.as_mut().is_some_and(|wait| *wait.over.get_or_insert(time) == time);
        let last = self.schedule.replace(schedule).unwrap_or(schedule);
        self.ran_before.get_or_insert(schedule.ran);
        self.ran = self.ran.max(schedule.ran);
        let turns = schedule.turns.saturating_sub(last.turns);
        // A thread that has been woken looks blocked until it gets a CPU, so some of this may be accounted for.
        let queued = schedule.queued.saturating_sub(last.queued).min(self.unaccounted(time));
        let placed = !was_blocked && schedule.ran.saturating_sub(self.ran_at_turn) >= turns * LONG_TURN;
        ledger
            .add(self.task, |open| *if placed { &mut open.preempted } else { &mut open.displaced } += queued);
        self.accounted += queued;
        if turns > 0 {
            self.ran_at_turn = schedule.ran;
        }
    }

    /// Notes a new wait, the thread's `number`th.
    fn block(&mut self, ledger: &mut Ledger, time: u64, stack: Option<Caught>, number: Option<u64>) {
        let (unseen, end, start) =
            (self.unaccounted(time), self.unseen_end(time), time.saturating_sub(self.seen));
        let before = self.wait.map_or(Some(0), |wait| wait.number);
        let follows = before.zip(number).is_some_and(|(before, number)| before + 1 == number);
        let known = if follows { unseen.min(end + start) } else { 0 };
        let to_end = (u128::from(known) * u128::from(end) / u128::from((end + start).max(1))) as u64;
        self.settle_wait(ledger, to_end);
        // If there was no other wait, the rest was taken by interrupts or by the host of a virtual machine.
        self.accounted += unseen - known;
        ledger.add(self.task, |open| {
            *if follows { &mut open.displaced } else { &mut open.missed } += unseen - known
        });
        let began = time - (known - to_end);
        self.wait =
            Some(Wait { began, settled: began, seen: time, over: None, caught: stack.is_some(), number });
        (self.stack, self.ran_at_turn) = (stack, self.ran);
    }

    /// Returns false once the thread has ended.
    fn look(&mut self, ledger: &mut Ledger, catcher: &mut Catcher) -> bool {
        let (time, Some(schedule)) = (catcher.clock.now(), Schedule::of(self.task)) else { return false };
        if let Some(wait) =
            self.wait.as_mut().filter(|wait| wait.over.is_none() && self.schedule == Some(schedule))
        {
            (wait.seen, self.seen) = (time, time);
            self.due = time + rest(time - wait.began);
            ledger.stacks.extend(self.stack.take());
            return true;
        }
        self.note(ledger, time, schedule);
        let (mut activity, stack) = match catcher.catch(ledger, self.task) {
            Found::Awake => (Activity::Running, None),
            Found::Blocked(caught) => (Activity::Blocked, Some(caught)),
            Found::Hidden => match target::name_and_state(self.task) {
                None | Some((_, b'Z' | b'X')) => return false,
                Some((_, state)) => (activity_of(state), None),
            },
        };
        let time = stack.as_ref().map_or(time, |caught| caught.time);
        if activity == Activity::Blocked {
            let status = std::fs::read(target::thread_file(self.task, "status")).unwrap_or_default();
            if Schedule::of(self.task) == Some(schedule) {
                self.block(ledger, time, stack, target::status_field(&status, "voluntary_ctxt_switches:"));
            } else {
                activity = Activity::Running;
            }
        }
        ledger.change(self.task, time, activity);
        (self.seen, self.due) = (time, time);
        true
    }
}

#[derive(Default)]
pub struct Polling {
    threads: FxHashMap<u32, Thread>,
    /// When each is due. An entry that no longer has its thread's time is stale.
    queue: BinaryHeap<Reverse<(u64, u32)>>,
}

impl Observer for Polling {
    fn begin(&mut self, _: &mut Ledger, task: Task, time: u64, _: Activity) {
        let (ran_before, ran, clock, accounted, schedule, ran_at_turn, wait, stack) = Default::default();
        let thread = Thread {
            task,
            began: time,
            ran_before,
            ran,
            clock,
            accounted,
            seen: time,
            due: time,
            schedule,
            ran_at_turn,
            wait,
            stack,
        };
        self.threads.insert(task.tid, thread);
        self.queue.push(Reverse((time, task.tid)));
    }

    fn clock(&mut self, ledger: &mut Ledger, task: Task, clock: u64) {
        if let Some(thread) = self.threads.get_mut(&task.tid) {
            let last = thread.clock.replace(clock).unwrap_or(clock);
            ledger.add(task, |open| open.ran += clock.saturating_sub(last));
            thread.ran_before.get_or_insert(clock);
            thread.ran = thread.ran.max(clock);
        }
    }

    fn look(&mut self, ledger: &mut Ledger, catcher: &mut Catcher) {
        let now = catcher.clock.now();
        while let Some(&Reverse((due, tid))) = self.queue.peek().filter(|Reverse((due, _))| *due < now) {
            self.queue.pop();
            let Some(thread) = self.threads.get_mut(&tid).filter(|thread| thread.due == due) else {
                continue;
            };
            if thread.look(ledger, catcher) {
                self.queue.push(Reverse((thread.due, tid)));
            } else {
                let task = thread.task;
                self.settle(ledger, task, now, true);
                self.forget(task);
                ledger.close(task, now);
            }
            if !catcher.has_time() {
                break;
            }
        }
    }

    fn settle(&mut self, ledger: &mut Ledger, task: Task, time: u64, all: bool) {
        let Some(thread) = self.threads.get_mut(&task.tid) else { return };
        thread.settle_wait(ledger, 0);
        if all {
            let unseen = thread.unaccounted(time);
            // Unless it is seen to be in the same wait, it may have had others since.
            let lasts =
                thread.wait.is_some_and(|wait| wait.over.is_none()) && Schedule::of(task) == thread.schedule;
            let usual_gap =
                thread.wait.map_or(0, |wait| USUAL_GAP + rest(wait.seen.saturating_sub(wait.began)));
            let to_end = unseen.min(thread.unseen_end(time)).min(if lasts { u64::MAX } else { usual_gap });
            thread.settle_wait(ledger, to_end);
            thread.accounted += unseen - to_end;
            ledger.add(task, |open| open.missed += unseen - to_end);
        }
    }

    fn forget(&mut self, task: Task) {
        self.threads.remove(&task.tid);
    }
}
