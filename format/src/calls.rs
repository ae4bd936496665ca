//! Chunks of the program's calls, such as allocations. Each decodes without its neighbours.

use crate::record::Task;
use crate::wire::{self, Malformed};

/// The tag of a change of thread. Those of calls follow it.
const TASK_TAG: u64 = 80;
const FULL_BYTES: usize = 1 << 20;

/// What a call did.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Deed {
    /// It allocated `amount` bytes at `address`.
    Allocate,
    /// It is about to release the block at `address`.
    Free,
    /// It mapped `amount` bytes of anonymous memory at `address`.
    Map,
    /// It unmapped them, or mapped something else over them.
    Unmap,
    /// It moved them to where the thread's next call says.
    Move,
    /// They are now these.
    Moved,
    /// It read `amount` bytes.
    Read,
    /// It wrote them.
    Write,
    /// It created the thread that reports it.
    Create,
    /// The block at `address`, which was about to be released, was not.
    Keep,
    /// It gave a GPU the work whose correlation id is `address`.
    Issue,
}

impl Deed {
    /// In the order of their tags.
    pub const ALL: [Self; 11] = [
        Self::Allocate,
        Self::Free,
        Self::Map,
        Self::Unmap,
        Self::Move,
        Self::Moved,
        Self::Read,
        Self::Write,
        Self::Create,
        Self::Keep,
        Self::Issue,
    ];

    /// Whether it comes with a stack.
    pub fn has_stack(self) -> bool {
        !matches!(self, Self::Free | Self::Unmap | Self::Move | Self::Keep)
    }

    fn has_address(self) -> bool {
        !matches!(self, Self::Read | Self::Write | Self::Create)
    }

    fn has_amount(self) -> bool {
        !matches!(self, Self::Free | Self::Create | Self::Keep | Self::Issue)
    }
}

/// One call. What its deed does not have is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// When.
    pub time: u64,
    /// The thread.
    pub task: Task,
    /// What it did.
    pub deed: Deed,
    /// The weight of the sample that holds its stack; zero if there is none.
    pub stack: u64,
    /// Where.
    pub address: u64,
    /// How many bytes.
    pub amount: u64,
}

/// What a call is stored as a change to.
#[derive(Clone, Copy, Default)]
struct Previous {
    time: u64,
    task: Task,
    address: u64,
}

/// Collects calls into one chunk's payload after another.
#[derive(Default)]
pub struct CallWriter {
    payload: Vec<u8>,
    previous: Previous,
}

impl CallWriter {
    /// Adds a call, and says whether the chunk is large enough to be written.
    #[inline]
    pub fn push(&mut self, call: &Call) -> bool {
        let (out, previous) = (&mut self.payload, &mut self.previous);
        if std::mem::replace(&mut previous.task, call.task) != call.task {
            let mut body = Vec::new();
            wire::put_value(&mut body, &call.task);
            wire::put_frame(out, TASK_TAG, &body);
        }
        // The tag and the length each fit in a byte.
        out.extend([TASK_TAG as u8 + 1 + call.deed as u8, 0]);
        let start = out.len();
        if call.deed.has_stack() {
            wire::put_varint(out, call.stack);
        }
        if call.deed.has_amount() {
            wire::put_varint(out, call.amount);
        }
        if call.deed.has_address() {
            wire::put_varint(
                out,
                wire::step(std::mem::replace(&mut previous.address, call.address), call.address),
            );
        }
        wire::put_varint(out, wire::step(std::mem::replace(&mut previous.time, call.time), call.time));
        out[start - 1] = (out.len() - start) as u8;
        out.len() >= FULL_BYTES
    }

    /// Ends the chunk and returns its payload, which is empty if nothing was pushed.
    pub fn take(&mut self) -> Vec<u8> {
        self.previous = Previous::default();
        let next = Vec::with_capacity(self.payload.len() + 64);
        std::mem::replace(&mut self.payload, next)
    }
}

/// Gives `take` each call of a chunk, passing over kinds from later releases.
#[inline]
pub fn read_calls(mut payload: &[u8], mut take: impl FnMut(&Call)) -> Result<(), Malformed> {
    let mut previous = Previous::default();
    while !payload.is_empty() {
        let (tag, mut body) = wire::take_frame(&mut payload)?;
        if tag == TASK_TAG {
            previous.task = wire::take_value(&mut body)?;
        } else if let Some(&deed) = Deed::ALL.get(tag.wrapping_sub(TASK_TAG + 1) as usize) {
            let mut field = |is_there: bool| if is_there { wire::take_varint(&mut body) } else { Ok(0) };
            let (stack, amount) = (field(deed.has_stack())?, field(deed.has_amount())?);
            previous.address = wire::apply_step(previous.address, field(deed.has_address())?);
            previous.time = wire::apply_step(previous.time, field(true)?);
            let address = if deed.has_address() { previous.address } else { 0 };
            take(&Call { time: previous.time, task: previous.task, deed, stack, address, amount });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn call() -> impl Strategy<Value = Call> {
        (0..Deed::ALL.len(), 0..3u32, any::<[u64; 4]>()).prop_map(
            |(deed, tid, [time, stack, address, amount])| {
                let (deed, only) =
                    (Deed::ALL[deed], |is_there: bool, value| if is_there { value } else { 0 });
                let (stack, address) = (only(deed.has_stack(), stack), only(deed.has_address(), address));
                Call {
                    time,
                    task: Task { pid: tid / 2, tid },
                    deed,
                    stack,
                    address,
                    amount: only(deed.has_amount(), amount),
                }
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn each_chunk_gives_back_its_calls_and_a_cut_one_no_others(chunks in vec(vec(call(), 0..20), 1..3), cut in 0..600usize) {
            let mut writer = CallWriter::default();
            for calls in chunks {
                calls.iter().for_each(|call| _ = writer.push(call));
                let (payload, mut whole, mut part) = (writer.take(), Vec::new(), Vec::new());
                prop_assert_eq!(read_calls(&payload, |call| whole.push(*call)), Ok(()));
                let _ = read_calls(&payload[..cut.min(payload.len())], |call| part.push(*call));
                prop_assert!(whole == calls && calls.starts_with(&part));
            }
        }
    }
}
