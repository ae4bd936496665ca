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

/// What kind of user code a thread was running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    /// None, as in a kernel thread.
    None,
    /// 32-bit code.
    Compat,
    /// 64-bit code.
    Native,
}

/// A sample as the kernel wrote it. Fields that the layout lacks are `None` or empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RawSample<'a> {
    /// The thread.
    pub task: Task,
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
        let [CONTEXT_KERNEL, frames @ ..] = self.callchain else { return &[] };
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
    pub(super) fn parse_sample<'a>(&self, mut fields: Fields<'a>) -> Result<KernelRecord<'a>, Malformed> {
        // The lengths of these depend on attributes that a layout does not have.
        if self.has(READ | RAW | BRANCH_STACK) {
            return Err(Malformed::Record);
        }
        let identifier = fields.word_if(self.has(IDENTIFIER))?;
        fields.word_if(self.has(IP))?;
        let task = if self.has(TID) { fields.task()? } else { Task::default() };
        let time = fields.word_if(self.has(TIME))?.unwrap_or(0);
        let address = fields.word_if(self.has(ADDR))?;
        let id = fields.word_if(self.has(ID))?.or(identifier).unwrap_or(0);
        fields.words(self.count(STREAM_ID | CPU) as u64)?;
        let period = fields.word_if(self.has(PERIOD))?;
        let entries = fields.word_if(self.has(CALLCHAIN))?.unwrap_or(0);
        let callchain = fields.words(entries)?;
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
        let sample = RawSample { task, address, period, callchain, abi, registers, register_mask, stack };
        Ok(KernelRecord { time, id, body: Body::Sample(sample) })
    }
}
