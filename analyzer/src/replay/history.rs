//! What a reusable number, such as a thread id, meant at each time.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub struct History<T> {
    /// Each meaning and when it began, oldest first.
    meanings: FxHashMap<u32, SmallVec<[(u64, T); 1]>>,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        Self { meanings: FxHashMap::default() }
    }
}

impl<T: Copy> History<T> {
    pub fn begin(&mut self, number: u32, time: u64, meaning: T) {
        self.meanings.entry(number).or_default().push((time, meaning));
    }

    /// Before its first meaning began, a number already has that one: the record of its start was lost.
    pub fn at(&self, number: u32, time: u64) -> Option<T> {
        let meanings = self.meanings.get(&number)?;
        Some(meanings[meanings.partition_point(|&(began, _)| began <= time).saturating_sub(1)].1)
    }
}
