//! Address ranges laid over one another through time, so that any earlier state can be asked about.

use std::collections::BTreeMap;
use std::ops::Range;

pub struct Layers<T> {
    /// Oldest first: when each was laid, its start, and its value.
    layers: Vec<(u64, u64, T)>,
    /// Splits the addresses at every layer's bounds. Each piece lists the layers that cover it.
    pieces: BTreeMap<u64, Vec<u32>>,
}

impl<T> Default for Layers<T> {
    fn default() -> Self {
        Self { layers: Vec::new(), pieces: BTreeMap::new() }
    }
}

impl<T: Copy> Layers<T> {
    pub fn lay(&mut self, time: u64, range: Range<u64>, value: T) {
        for bound in [range.start, range.end] {
            if !self.pieces.contains_key(&bound) {
                let covering = self.pieces.range(..bound).next_back().map(|(_, covering)| covering.clone());
                self.pieces.insert(bound, covering.unwrap_or_default());
            }
        }
        self.pieces
            .range_mut(range.clone())
            .for_each(|(_, covering)| covering.push(self.layers.len() as u32));
        self.layers.push((time, range.start, value));
    }

    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// How many had been laid by `time`.
    pub fn count_at(&self, time: u64) -> u32 {
        self.layers.partition_point(|&(laid, ..)| laid <= time) as u32
    }

    /// Of the first `count` layers the last that covers `address`, and of the rest the first.
    /// Each comes with the address's offset in it.
    pub fn around(&self, count: u32, address: u64) -> [Option<(T, u64)>; 2] {
        let covering = self.pieces.range(..=address).next_back().map_or(&[][..], |(_, covering)| covering);
        let (before, after) = covering.split_at(covering.partition_point(|&index| index < count));
        [before.last(), after.first()].map(|index| {
            let (_, start, value) = self.layers[*index? as usize];
            Some((value, address - start))
        })
    }
}
