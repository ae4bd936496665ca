//! The one seam for instruction sets: each is decoded into the little that Callgrove needs to know,
//! which is where control goes and what happens to pointers. Registers go by their DWARF numbers.

mod aarch64;
mod format;
mod frames;
mod loops;
mod x86_64;

use std::ops::Range;

use callgrove_format::arch::Arch;
pub use format::text;
pub use frames::{
    frame_record, has_false_table, is_coroutine_start, python_trampoline, signal_return, within_stub,
};
pub use loops::Loops;
use smallvec::SmallVec;

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next instruction.
    Next,
    /// There, or to the next.
    Branch(u64),
    /// There.
    Jump(u64),
    /// To a function, known or not, and then to the next.
    Call(Option<u64>),
    /// To the caller.
    Return,
    /// To another function, by way of the global offset table; its slot, if the instruction names it.
    TailCall(Option<u64>),
    /// To an address that was computed.
    Indirect,
    /// Nowhere.
    Stop,
}

/// Something that an instruction does to a whole register or a word of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// `to = from + add`
    Set { to: u8, from: u8, add: i32 },
    /// `to = from + amount`, or minus, where the amount is in a register.
    Add { to: u8, from: u8, amount: u8, negated: bool },
    /// `to = value`
    Constant { to: u8, value: i32 },
    /// `to = *(base + offset)`
    Load { to: u8, base: u8, offset: i32 },
    /// `*(base + offset) = from`, or something else if there is no register.
    Store { from: Option<u8>, base: u8, offset: i32 },
    /// `to = address`
    Address { to: u8, address: u64 },
    /// Anything else that changes the register.
    Clobber(u8),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    /// In the order in which they happen. A call's and a return's own are left out.
    pub effects: SmallVec<[Effect; 4]>,
}

impl Instruction {
    pub fn next_address(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }
}

/// The instruction that `code` begins with, when that is at `address`.
pub fn decode(arch: Arch, code: &[u8], address: u64) -> Option<Instruction> {
    match arch {
        Arch::X86_64 => x86_64::decode(code, address),
        Arch::Aarch64 => Some(aarch64::decode(u32::from_le_bytes(*code.first_chunk()?), address)),
    }
}

/// The instructions of `code` one after another, up to the first that is none.
pub fn sweep(arch: Arch, mut code: &[u8], mut address: u64) -> impl Iterator<Item = Instruction> {
    std::iter::from_fn(move || {
        let instruction = decode(arch, code, address)?;
        (code, address) = (&code[instruction.length.into()..], instruction.next_address());
        Some(instruction)
    })
}

/// Whether `code` ends with a call.
pub fn ends_with_call(arch: Arch, code: &[u8]) -> bool {
    let mut lengths = if arch == Arch::X86_64 { 2..=7 } else { 4..=4 };
    lengths.any(|length| {
        let last = code.len().checked_sub(length).and_then(|start| decode(arch, &code[start..], 0));
        last.is_some_and(|last| matches!(last.flow, Flow::Call(_)) && usize::from(last.length) == length)
    })
}

/// Whether the computed jump at `address` is a `switch` whose cases follow it.
/// GCC on aarch64 takes the address after the jump as their base, two instructions earlier.
pub fn cases_follow<'a>(arch: Arch, address: u64, code_at: impl Fn(u64) -> &'a [u8]) -> bool {
    // adr xN, .+12
    arch == Arch::Aarch64 && matches!(code_at(address.wrapping_sub(8)), [0x60..0x80, 0, 0, 0x10, ..])
}

/// The registers that a function gives back as it got them.
pub fn callee_saved(arch: Arch) -> &'static [u8] {
    match arch {
        Arch::X86_64 => &[3, 6, 12, 13, 14, 15],
        Arch::Aarch64 => &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29],
    }
}

/// The register that a call puts the return address in, where it does not go on the stack.
pub fn link_register(arch: Arch) -> Option<u8> {
    (arch == Arch::Aarch64).then_some(30)
}

/// The stubs in a PLT section, each with the slot of the global offset table through which it jumps.
/// `code` begins with the section. Stubs differ in size, but each ends with its jump.
pub fn stubs(arch: Arch, code: &[u8], section: Range<u64>) -> Vec<(Range<u64>, u64)> {
    let (mut stubs, mut start, mut page, mut slot) = (Vec::new(), section.start, None, None);
    for instruction in
        sweep(arch, code, section.start).take_while(|instruction| instruction.address < section.end)
    {
        for effect in &instruction.effects {
            match *effect {
                Effect::Address { address, .. } => page = Some(address),
                Effect::Load { offset, .. } => {
                    slot = page.map(|page| page.wrapping_add_signed(offset.into()))
                }
                _ => {}
            }
        }
        if let Flow::TailCall(named) = instruction.flow {
            stubs.extend(named.or(slot).map(|slot| (start..instruction.next_address(), slot)));
        }
        if instruction.flow != Flow::Next {
            start = instruction.next_address();
        }
    }
    stubs
}
