//! Disjoint address ranges, where a new one replaces whatever it covers.

use std::collections::BTreeMap;
use std::ops::Range;

/// Ranges with a value each.
#[derive(Clone, Debug)]
pub struct Regions<T> {
    /// From each start to its end and value.
    map: BTreeMap<u64, (u64, T)>,
}

impl<T> Default for Regions<T> {
    fn default() -> Self {
        Self { map: BTreeMap::new() }
    }
}

impl<T: Clone> Regions<T> {
    /// The region that holds an address.
    pub fn find(&self, address: u64) -> Option<(Range<u64>, &T)> {
        let (&start, (end, value)) = self.map.range(..=address).next_back()?;
        (address < *end).then_some((start..*end, value))
    }

    /// The regions that share an address with `range`, highest first.
    pub fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = (Range<u64>, &T)> + use<'_, T> {
        let (first, below) = (range.start, self.map.range(..range.end));
        let below = below.rev().map(|(&start, (end, value))| (start..*end, value));
        below.take_while(move |(found, _)| found.end > first)
    }

    /// Cuts a range out of whatever covers it.
    pub fn remove(&mut self, range: Range<u64>) {
        loop {
            let Some((old, value)) = self.overlapping(&range).next() else { return };
            let value = value.clone();
            self.map.remove(&old.start);
            for rest in [old.start..range.start, range.end..old.end] {
                if !rest.is_empty() {
                    self.map.insert(rest.start, (rest.end, value.clone()));
                }
            }
        }
    }

    /// Adds a region.
    pub fn insert(&mut self, range: Range<u64>, value: T) {
        if !range.is_empty() {
            self.remove(range.clone());
            self.map.insert(range.start, (range.end, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_address_belongs_to_the_last_range_over_it(ranges in prop::collection::vec((0..40u64, 0..20u64), 0..12)) {
            let (mut regions, mut painted) = (Regions::default(), [None; 60]);
            for (number, (start, length)) in ranges.into_iter().enumerate() {
                regions.insert(start..start + length, number);
                painted[start as usize..(start + length) as usize].fill(Some(number));
            }
            for (address, expected) in painted.into_iter().enumerate() {
                prop_assert_eq!(regions.find(address as u64).map(|(_, &number)| number), expected);
            }
        }
    }
}
