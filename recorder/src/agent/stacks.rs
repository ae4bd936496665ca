//! Numbers the stacks that the agents' calls name by key.

use rustc_hash::FxHashMap;

use super::shared::ONE_USE;

#[derive(Default)]
pub struct StackNumbers {
    /// By process and key.
    numbers: FxHashMap<u32, FxHashMap<u64, u64>>,
    last: u64,
}

impl StackNumbers {
    /// The number of a stack, unless it has one already. The first is 1.
    pub fn define(&mut self, pid: u32, key: u64) -> Option<u64> {
        let number = *self.numbers.entry(pid).or_default().entry(key).or_insert(self.last + 1);
        let is_new = number > self.last;
        self.last += u64::from(is_new);
        is_new.then_some(number)
    }

    /// Zero for an unknown key.
    #[inline]
    pub fn of(&mut self, pid: u32, key: u64) -> u64 {
        let Some(numbers) = self.numbers.get_mut(&pid) else { return 0 };
        if key & ONE_USE == 0 { numbers.get(&key).copied() } else { numbers.remove(&key) }.unwrap_or(0)
    }

    /// Keeps only the keys of some processes.
    pub fn retain(&mut self, keeps: impl Fn(u32) -> bool) {
        self.numbers.retain(|&pid, _| keeps(pid));
    }
}
