//! Replays the kernel's records as another recorder stored them: whole, and in no order.

use std::ops::Range;
use std::path::PathBuf;

use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::batch::{Entry, Sample, UserState};
use callgrove_format::kernel::{Abi, Mode, RawSample};
use callgrove_format::record::{KernelSymbol, Record, Run};
use callgrove_format::stack::Snapshot;

use super::layout::Layout;
use super::samples::Unwinder;
use super::state::State;
use super::sums::Accumulator;
use crate::cct::Site;
use crate::module::Library;
use crate::parallel::in_order;
use crate::profile::Profile;
use crate::quality::Cause;

/// A batch is full at this many words, or samples.
const FULL_WORDS: usize = 1 << 17;
const FULL_SAMPLES: usize = 4096;

/// What a sample has of the user's frames.
enum User {
    /// The instruction pointer, and the registers followed by the stack.
    Stack(u64, Range<usize>),
    /// The frames, and why they are partial if they are.
    Chain(Range<usize>, Cause),
}

/// Some samples, with only the words that were really copied.
#[derive(Default)]
pub struct Batch {
    samples: Vec<(Sample, u64, Range<usize>, User)>,
    words: Vec<u64>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.samples.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.words.len() >= FULL_WORDS || self.samples.len() >= FULL_SAMPLES
    }

    fn store(&mut self, words: impl IntoIterator<Item = u64>) -> Range<usize> {
        let start = self.words.len();
        self.words.extend(words);
        start..self.words.len()
    }

    /// `arch` is `None` for one whose stacks cannot be unwound.
    pub fn push(&mut self, raw: &RawSample, time: u64, event: u16, weight: u64, arch: Option<Arch>) {
        let ip_in = |mode, frames: &[u64]| raw.ip.filter(|_| raw.mode == mode && frames.is_empty());
        let kernel = self
            .store(ip_in(Mode::Kernel, raw.kernel_frames()).into_iter().chain(raw.kernel_frames().to_vec()));
        let frames = raw.user_frames();
        let user = match arch.filter(|_| raw.abi == Abi::Native).map(|arch| (arch, raw.user_registers(arch)))
        {
            _ if raw.mode == Mode::Other => User::Chain(self.store([0]), Cause::UnknownCode),
            Some((arch, (pc, mut registers))) if pc != 0 && (!raw.stack.is_empty() || frames.is_empty()) => {
                let sp = registers[arch.sp()];
                let stack = if sp.is_multiple_of(8) && sp < 1 << 63 { raw.stack } else { &[] };
                registers = registers.map(|register| arch.strip_signature(register));
                let start = self.store(registers).start;
                User::Stack(pc, start..self.store(stack.iter().map(|&word| arch.strip_signature(word))).end)
            }
            _ => {
                let innermost = frames.first().copied().or(ip_in(Mode::User, frames));
                // The processor gives each call's own address, where a frame has the one after it.
                let calls =
                    raw.calls.iter().map(|call| call[0].wrapping_add(1)).filter(|_| innermost.is_some());
                let callers = frames.iter().skip(1).copied().filter(|_| raw.calls.is_empty());
                let cause = match raw.abi {
                    Abi::Compat if !raw.stack.is_empty() => Cause::Compat,
                    _ if frames.is_empty() && raw.calls.is_empty() => Cause::NoStack,
                    _ => Cause::ShortChain,
                };
                User::Chain(self.store(innermost.into_iter().chain(calls).chain(callers)), cause)
            }
        };
        let head = Sample { task: raw.task, event, weight, address: None, cpu: 0, user: UserState::Cut };
        self.samples.push((head, time, kernel, user));
    }

    fn unwind(&self, arch: Arch, unwinder: &mut Unwinder) {
        for &(head, time, ref kernel, ref user) in &self.samples {
            let kernel = &self.words[kernel.clone()];
            match *user {
                User::Chain(ref frames, cause) => {
                    unwinder.add_chain(head, time, kernel, &self.words[frames.clone()], cause)
                }
                User::Stack(pc, ref words) => {
                    let mut registers = [0; REGISTERS];
                    let (saved, words) = self.words[words.clone()].split_at(REGISTERS);
                    registers.copy_from_slice(saved);
                    let sp = std::mem::take(&mut registers[arch.sp()]);
                    let snapshot = Snapshot { pc, sp, registers: &registers, words, kernel };
                    unwinder.add(Entry { head, time, snapshot, unchanged_from: u64::MAX });
                }
            }
        }
    }
}

/// What such a recording has beside its samples.
pub struct Import {
    pub run: Run,
    /// In the order of time.
    pub records: Vec<Record>,
    /// More places to look for its binaries.
    pub folders: Vec<PathBuf>,
    pub size: u64,
}

impl Import {
    /// `name_kernel` is given the kernel's addresses that were hit. No counts were recorded, so no gap is filled.
    pub fn replay(
        self,
        library: &Library,
        batches: impl Iterator<Item = Batch> + Send,
        name_kernel: impl FnOnce(Vec<u64>) -> Vec<KernelSymbol>,
    ) -> Profile {
        let state = State::of(self.run, self.records);
        let (modules, layout) = (state.modules(library, self.folders), Layout::of(&state));
        let mut sums = Accumulator::new(&state, &layout, false);
        let unwind = |batch: Batch| {
            let mut unwinder = Unwinder::new(&state, &modules);
            batch.unwind(state.run.arch, &mut unwinder);
            unwinder.piece
        };
        in_order(batches, unwind, |piece| sums.merge(piece));
        sums.add_up();
        let addresses = sums
            .cct
            .sites()
            .filter_map(|(_, site)| if let Site::Kernel(at) = site { Some(at.0) } else { None });
        let mut kernel = name_kernel(addresses.collect());
        kernel.sort_by_key(|symbol| symbol.start);
        super::assemble(&state, &kernel, modules, layout, sums, Default::default(), self.size)
    }
}
