//! The shared rings, driven from both ends.

use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::memory::Memory;
use super::shared::{Ring, Settings};

const CAPACITY: usize = 1 << 17;

fn memory() -> Memory {
    Memory::new(Settings { small_rings: 1, ..Settings::default() }, &Default::default()).unwrap()
}

fn send(ring: Ring, number: u64, words: usize) -> bool {
    let Some(mut claim) = ring.claim(1, words) else { return false };
    claim.words().fill(number);
    claim.commit(1, number, 2, 3, words);
    true
}

fn receive(ring: &Ring) -> Option<(u64, usize)> {
    let mut unread = ring.unread();
    // SAFETY: there is one consumer, and it is done with the message before the ring advances.
    let message = unsafe { ring.peek(&mut unread) }?;
    assert!(message.words.iter().all(|&word| word == message.time) && (message.pid, message.tid) == (2, 3));
    let found = (message.time, message.words.len());
    ring.advance(&mut unread, found.1);
    ring.release(&mut unread);
    Some(found)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn messages_come_out_whole_and_in_order(steps in vec(proptest::option::weighted(0.55, 0..CAPACITY / 3), 0..100)) {
        let (memory, mut sent) = (memory(), VecDeque::new());
        for (number, step) in (0..).zip(steps) {
            match step {
                Some(words) if send(memory.shared.ring(0), number, words) => sent.push_back((number, words)),
                Some(_) => prop_assert!(sent.iter().map(|&(_, words)| words).sum::<usize>() > 0, "an empty ring had no room"),
                None => prop_assert_eq!(receive(&memory.shared.ring(0)), sent.pop_front()),
            }
        }
    }
}

#[test]
fn a_ring_has_one_producer_until_that_is_done_or_dead() {
    let memory = memory();
    std::mem::forget(memory.shared.ring(0).claim(7, 10));
    memory.shared.ring(0).reclaim(|_| false);
    assert!(!send(memory.shared.ring(0), 1, 10));
    memory.shared.ring(0).reclaim(|tid| tid == 7);
    assert!(send(memory.shared.ring(0), 2, 10));
    assert_eq!(receive(&memory.shared.ring(0)), Some((2, 10)));
}
