//! The fields of `PERF_RECORD_SAMPLE`, up to the user stack.

use super::fields::Fields;
use super::sample_type::*;
use super::{Body, KernelRecord, Layout};
use crate::arch::{Arch, REGISTERS, SavedRegister};
use crate::record::Task;
use crate::wire::Malformed;

/// Callchain entries from here up say which context follows, and are not addresses.
const CONTEXT_MARKERS: u64 = -4095_i64 as u64;
const CONTEXT_KERNEL: u64 = -128_i64 as u64;
const CONTEXT_USER: u64 = -512_i64 as u64;

/// The bits of `read_format`: the two times, the id, a whole group, and the losses.
const READ_TIMES: u64 = 3;
const READ_ID: u64 = 1 << 2;
const READ_GROUP: u64 = 1 << 3;
const READ_LOST: u64 = 1 << 4;
/// Bits of `branch_sample_type`.
const BRANCH_CALL_STACK: u64 = 1 << 11;
const BRANCH_HARDWARE_INDEX: u64 = 1 << 17;
const BRANCH_COUNTERS: u64 = 1 << 19;

/// Whose code a sample interrupted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// The kernel's.
    Kernel,
    /// A program's.
    #[default]
    User,
    /// A guest's or a hypervisor's, whose addresses mean nothing here.
    Other,
}

/// What kind of user code a thread was running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Abi {
    /// None, as in a kernel thread.
    #[default]
    None,
    /// 32-bit code.
    Compat,
    /// 64-bit code.
    Native,
}

/// A sample as the kernel wrote it. Fields that the layout lacks are `None` or empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawSample<'a> {
    /// The thread.
    pub task: Task,
    /// The instruction.
    pub ip: Option<u64>,
    /// Whose that is.
    pub mode: Mode,
    /// The counts of the event or its group; see [`Layout::counts`].
    pub counts: &'a [u64],
    /// The calls that the processor recorded as open, innermost first: each is from, to and flags.
    pub calls: &'a [[u64; 3]],
    /// The data address.
    pub address: Option<u64>,
    /// The period that ended with this sample.
    pub period: Option<u64>,
    /// Addresses, innermost first, in runs that each begin with a context marker.
    pub callchain: &'a [u64],
    /// What the registers belong to.
    pub abi: Abi,
    /// One value for each bit of `register_mask`.
    pub registers: &'a [u64],
    /// Which registers those are.
    pub register_mask: u64,
    /// The words that were really copied from the user stack.
    pub stack: &'a [u64],
}

impl<'a> RawSample<'a> {
    /// The kernel's frames, innermost first.
    pub fn kernel_frames(&self) -> &'a [u64] {
        self.frames_of(CONTEXT_KERNEL)
    }

    /// The user frames that the kernel found by their frame pointers, innermost first.
    pub fn user_frames(&self) -> &'a [u64] {
        self.frames_of(CONTEXT_USER)
    }

    fn frames_of(&self, context: u64) -> &'a [u64] {
        let Some(marker) = self.callchain.iter().position(|&entry| entry == context) else { return &[] };
        let frames = &self.callchain[marker + 1..];
        &frames[..frames.iter().position(|&entry| entry >= CONTEXT_MARKERS).unwrap_or(frames.len())]
    }

    /// The user instruction pointer, and the general registers by DWARF number.
    #[inline]
    pub fn user_registers(&self, arch: Arch) -> (u64, [u64; REGISTERS]) {
        let (mut pc, mut general) = (0, [0; REGISTERS]);
        let mut mask = self.register_mask;
        for &value in self.registers {
            match arch.perf_register(mask.trailing_zeros() as usize) {
                Some(SavedRegister::Pc) => pc = value,
                Some(SavedRegister::General(number)) => general[number] = value,
                None => {}
            }
            mask &= mask.wrapping_sub(1);
        }
        (pc, general)
    }
}

impl Layout {
    fn read_words(&self, fields: u64) -> usize {
        (self.read_format & fields).count_ones() as usize
    }

    /// The id and the count so far of each event that a sample has read. There are none unless they have ids.
    pub fn counts<'a>(&self, sample: &RawSample<'a>) -> impl Iterator<Item = (u64, u64)> + use<'a> {
        let times = if self.read_format & READ_GROUP == 0 { self.read_words(READ_TIMES) } else { 0 };
        let counts = if self.read_format & READ_ID == 0 { &[] } else { sample.counts };
        let each = counts.chunks_exact(1 + times + self.read_words(READ_ID | READ_LOST));
        each.map(move |count| (count[1 + times], count[0]))
    }

    fn take_counts<'a>(&self, fields: &mut Fields<'a>) -> Result<&'a [u64], Malformed> {
        let (times, each) =
            (self.read_words(READ_TIMES) as u64, 1 + self.read_words(READ_ID | READ_LOST) as u64);
        if self.read_format & READ_GROUP == 0 {
            return fields.words(times + each);
        }
        let members = fields.word()?;
        fields.words(times)?;
        fields.words(members.saturating_mul(each))
    }

    /// Passes over a branch stack, and returns it if it is of calls.
    fn take_branches<'a>(&self, fields: &mut Fields<'a>) -> Result<&'a [[u64; 3]], Malformed> {
        let (count, has) = (fields.word()?, |bit| self.branch_sample_type & bit != 0);
        fields.word_if(has(BRANCH_HARDWARE_INDEX))?;
        let branches = fields.words(count.saturating_mul(3))?.as_chunks().0;
        fields.words(if has(BRANCH_COUNTERS) { count } else { 0 })?;
        Ok(if has(BRANCH_CALL_STACK) { branches } else { &[] })
    }

    pub(super) fn parse_sample<'a>(
        &self,
        mut fields: Fields<'a>,
        misc: u16,
    ) -> Result<KernelRecord<'a>, Malformed> {
        let mode = match misc & 7 {
            1 => Mode::Kernel,
            0 | 2 => Mode::User,
            _ => Mode::Other,
        };
        let identifier = fields.word_if(self.has(IDENTIFIER))?;
        let ip = fields.word_if(self.has(IP))?;
        let task = if self.has(TID) { fields.task()? } else { Task::default() };
        let time = fields.word_if(self.has(TIME))?.unwrap_or(0);
        let address = fields.word_if(self.has(ADDR))?;
        let id = fields.word_if(self.has(ID))?.or(identifier).unwrap_or(0);
        fields.words(self.count(STREAM_ID | CPU) as u64)?;
        let period = fields.word_if(self.has(PERIOD))?;
        let counts = if self.has(READ) { self.take_counts(&mut fields)? } else { &[] };
        let entries = fields.word_if(self.has(CALLCHAIN))?.unwrap_or(0);
        let callchain = fields.words(entries)?;
        if self.has(RAW) {
            // Its length takes the first half of a word.
            let length = u64::from(fields.pair()?.0);
            fields.words(length.saturating_sub(4).div_ceil(8))?;
        }
        let calls = if self.has(BRANCH_STACK) { self.take_branches(&mut fields)? } else { &[] };
        let abi = match fields.word_if(self.has(REGS_USER))? {
            None | Some(0) => Abi::None,
            Some(1) => Abi::Compat,
            Some(_) => Abi::Native,
        };
        let register_mask = if abi == Abi::None { 0 } else { self.register_mask };
        let registers = fields.words(register_mask.count_ones().into())?;
        let reserved = fields.word_if(self.has(STACK_USER))?.unwrap_or(0);
        let copy = fields.words(reserved / 8)?;
        let copied = fields.word_if(reserved != 0)?.unwrap_or(0);
        let stack = copy.get(..copied as usize / 8).ok_or(Malformed::Record)?;
        let sample = RawSample {
            task,
            ip,
            mode,
            counts,
            calls,
            address,
            period,
            callchain,
            abi,
            registers,
            register_mask,
            stack,
        };
        Ok(KernelRecord { time, id, body: Body::Sample(sample) })
    }
}
