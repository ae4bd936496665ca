//! Estimates a count from counters that took turns.

use std::ops::{Add, Sub};

/// What the counters of one kind of core have seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub count: u64,
    /// The nanoseconds for which they counted.
    pub running: u64,
    /// The nanoseconds for which they would have, with a PMU to themselves.
    pub wanted: u64,
}

impl Tally {
    fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            count: combine(self.count, other.count),
            running: combine(self.running, other.running),
            wanted: combine(self.wanted, other.wanted),
        }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.with(other, u64::saturating_add)
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.with(other, u64::saturating_sub)
    }
}

/// The whole count, if anything is known of it, and the share of the time that was counted.
/// Each kind of core is scaled by itself, since they run at different rates.
pub fn estimate(kinds: &[Tally]) -> (Option<u64>, f64) {
    let scale = |count: u64, to: u64, from: u64| {
        let scaled =
            if from < to { u128::from(count) * u128::from(to) / u128::from(from) } else { count.into() };
        u64::try_from(scaled).unwrap_or(u64::MAX)
    };
    let wanted: u64 = kinds.iter().map(|kind| kind.wanted).sum();
    let counted = kinds.iter().filter(|kind| kind.running > 0 || kind.wanted == 0).map(|kind| Tally {
        count: scale(kind.count, kind.wanted, kind.running),
        running: kind.running.min(kind.wanted),
        wanted: kind.wanted,
    });
    match counted.fold(Tally::default(), Add::add) {
        all if wanted == 0 => (Some(all.count), 1.0),
        Tally { running: 0, .. } => (None, 0.0),
        // A kind that never had a turn is taken to be like the others.
        some => (Some(scale(some.count, wanted, some.wanted)), some.running as f64 / wanted as f64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(kinds: &[(u64, u64, u64)]) -> (Option<u64>, f64) {
        estimate(&Vec::from_iter(kinds.iter().map(|&(count, running, wanted)| Tally {
            count,
            running,
            wanted,
        })))
    }

    #[test]
    fn a_count_is_scaled_only_for_the_time_that_it_missed() {
        assert_eq!(of(&[(700, 100, 100)]), (Some(700), 1.0));
        assert_eq!(of(&[(700, 101, 100)]), (Some(700), 1.0));
        assert_eq!(of(&[(700, 25, 100)]), (Some(2800), 0.25));
        assert_eq!(of(&[(1 << 60, 1 << 40, 1 << 41)]), (Some(1 << 61), 0.5));
    }

    #[test]
    fn each_kind_of_core_is_scaled_at_its_own_rate() {
        assert_eq!(of(&[(900, 30, 30), (700, 70, 70)]), (Some(1600), 1.0));
        assert_eq!(of(&[(600, 20, 40), (600, 60, 60)]), (Some(1800), 0.8));
        assert_eq!(of(&[(900, 30, 30), (0, 0, 0)]), (Some(900), 1.0));
        assert_eq!(of(&[(900, 30, 30), (0, 0, 10)]), (Some(1200), 0.75));
    }

    #[test]
    fn an_event_that_never_had_a_turn_is_unknown_and_not_zero() {
        assert_eq!(of(&[(0, 0, 100), (0, 0, 0)]), (None, 0.0));
        assert_eq!(of(&[(0, 0, 0)]), (Some(0), 1.0));
    }
}
