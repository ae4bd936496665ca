//! The stack codec, over random changes to a stack.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const BASE: u64 = 0x7ffd_0000_0000;
const MEMORY: usize = 600;

/// Keeps the multiples of a number that changes with its version.
struct Multiples(u64);

impl Scrubber for Multiples {
    fn may_keep(&self, word: u64) -> bool {
        word % 6 != 1
    }

    fn scrub(&mut self, _: u64, word: u64) -> u64 {
        if word.is_multiple_of(self.0) { word } else { 0 }
    }

    fn version(&self) -> u64 {
        self.0
    }
}

#[derive(Clone, Debug)]
struct Step {
    thread: u64,
    writes: Vec<(usize, u64)>,
    window: (usize, usize),
    register: (usize, u64),
    kernel: Vec<u64>,
    keep: u64,
}

fn word() -> impl Strategy<Value = u64> {
    prop_oneof![
        Just(0),
        any::<u64>(),
        0x40_0000..0x40_0010u64,
        (0..MEMORY as u64).prop_map(|at| BASE + at * 8)
    ]
}

fn step() -> impl Strategy<Value = Step> {
    let window = (0..MEMORY, prop_oneof![Just(MEMORY), Just(200), 0..MEMORY]);
    let keep = prop_oneof![9 => Just(2), 1 => Just(3u64)];
    (0..2u64, vec((0..MEMORY, word()), 0..30), window, (0..REGISTERS, word()), vec(word(), 0..3), keep)
        .prop_map(|(thread, writes, window, register, kernel, keep)| Step {
            thread,
            writes,
            window,
            register,
            kernel,
            keep,
        })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn decoding_gives_the_scrubbed_stack_and_a_true_unchanged_part(steps in vec(step(), 1..30)) {
        let (mut encoder, mut decoder) = (Encoder::default(), Decoder::default());
        let (mut memory, mut registers) = ([0; MEMORY], [0; REGISTERS]);
        let mut previous = [[None; MEMORY]; 2];
        for Step { thread, writes, window: (start, length), register, kernel, keep } in steps {
            for (at, word) in writes {
                memory[at] = word;
            }
            registers[register.0] = register.1;
            let window = start..MEMORY.min(start + length);
            let (sp, words) = (BASE + start as u64 * 8, &memory[window.clone()]);
            let raw = Snapshot { pc: register.1, sp, registers: &registers, words, kernel: &kernel };
            if kernel.len() == 2 && register.0 % 2 == 0 {
                encoder.release(thread);
            }
            let mut bytes = Vec::new();
            encoder.encode(thread, &raw, &mut Multiples(keep), &mut bytes);

            let mut input = &bytes[..];
            let (decoded, unchanged_from) = decoder.decode(thread, &mut input).unwrap();
            let scrubbed: Vec<_> = words.iter().map(|&word| Multiples(keep).scrub(0, word)).collect();
            prop_assert_eq!(decoded, Snapshot { words: &scrubbed, ..raw });
            prop_assert!(input.is_empty());

            let mut now = [None; MEMORY];
            window.clone().zip(scrubbed).for_each(|(at, word)| now[at] = Some(word));
            let before = std::mem::replace(&mut previous[thread as usize], now);
            let first_same = window.clone().rfind(|&at| before[at] != now[at]).map_or(start, |at| at + 1);
            prop_assert_eq!(unchanged_from, BASE + first_same as u64 * 8);
        }
    }

    #[test]
    fn arbitrary_bytes_decode_within_the_limits_or_fail(bytes in vec(prop_oneof![0..12u8, any::<u8>()], 0..200)) {
        let (mut decoder, mut input) = (Decoder::default(), &bytes[..]);
        while let Ok((snapshot, unchanged_from)) = decoder.decode(0, &mut input) {
            prop_assert!(snapshot.words.len() <= MAX_WORDS && unchanged_from >= snapshot.sp);
        }
    }
}

#[test]
fn an_unchanged_stack_costs_a_few_bytes() {
    let words: Vec<u64> = (0..8000).map(|at| 0x40_0000 + at * 2).collect();
    let snapshot = Snapshot { pc: 2, sp: BASE, registers: &[0; REGISTERS], words: &words, kernel: &[] };
    let (mut encoder, mut first, mut second) = (Encoder::default(), Vec::new(), Vec::new());
    encoder.encode(1, &snapshot, &mut Multiples(2), &mut first);
    encoder.encode(1, &snapshot, &mut Multiples(2), &mut second);
    assert!(first.len() > words.len() && second.len() <= 10, "{} and {} bytes", first.len(), second.len());
}
