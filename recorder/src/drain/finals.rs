//! Collects a thread's final counts, which come one for each CPU.
//!
//! The analyzer charges no thread more than it counted, so some of them would be worse than none.

use callgrove_format::record::TaskCount;
use rustc_hash::FxHashMap;

/// A thread's counts come within moments of each other. After this many nanoseconds the rest were lost.
const PATIENCE: u64 = 1_000_000_000;

pub struct FinalCounts {
    cpus: usize,
    /// By thread and event: when the first came, how many have, and those above zero.
    waiting: FxHashMap<(u32, u16), (u64, usize, Vec<TaskCount>)>,
}

impl FinalCounts {
    pub fn new(cpus: usize) -> Self {
        Self { cpus, waiting: FxHashMap::default() }
    }

    /// Returns the thread's counts once it has them all.
    pub fn add(&mut self, count: TaskCount) -> Vec<TaskCount> {
        let key = (count.task.tid, count.event);
        let (_, seen, counts) = self.waiting.entry(key).or_insert((count.time, 0, Vec::new()));
        *seen += 1;
        counts.extend((count.count > 0).then_some(count));
        if *seen < self.cpus { Vec::new() } else { self.waiting.remove(&key).unwrap_or_default().2 }
    }

    /// Drops the threads whose counts will never be whole.
    pub fn expire(&mut self, now: u64) {
        self.waiting.retain(|_, (since, ..)| now.saturating_sub(*since) < PATIENCE);
    }
}

#[cfg(test)]
mod tests {
    use callgrove_format::record::Task;

    use super::*;

    #[test]
    fn a_threads_counts_are_given_all_together_or_never() {
        let count = |tid, count| TaskCount { time: 0, task: Task { pid: 1, tid }, event: 0, count };
        let mut finals = FinalCounts::new(2);
        assert_eq!(
            [count(1, 5), count(2, 9), count(1, 0)].map(|count| finals.add(count)),
            [vec![], vec![], vec![count(1, 5)]]
        );
        finals.expire(PATIENCE);
        assert_eq!(finals.add(count(2, 3)), []);
    }
}
