//! What differs between processor architectures. Registers go by their DWARF numbers.

use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};

/// How many general registers a sample has room for.
pub const REGISTERS: usize = 32;

/// The architecture of the recorded machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode, Serialize, Deserialize)]
pub enum Arch {
    /// x86-64.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
}

/// One of the registers that the kernel saves with a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SavedRegister {
    /// The instruction pointer.
    Pc,
    /// The general register with this DWARF number.
    General(usize),
}

impl Arch {
    /// The architecture that this program was built for.
    #[cfg(target_arch = "x86_64")]
    pub const HOST: Self = Self::X86_64;
    /// The architecture that this program was built for.
    #[cfg(target_arch = "aarch64")]
    pub const HOST: Self = Self::Aarch64;

    /// The name that `uname -m` prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        }
    }

    /// The stack pointer's number.
    pub const fn sp(self) -> usize {
        match self {
            Self::X86_64 => 7,
            Self::Aarch64 => 31,
        }
    }

    /// The frame pointer's number.
    pub const fn fp(self) -> usize {
        match self {
            Self::X86_64 => 6,
            Self::Aarch64 => 29,
        }
    }

    /// The register, if any, in which hand-written unwind tables expect a frame's size in words.
    /// OpenSSL's big-number routines do this.
    pub const fn frame_size_register(self) -> Option<usize> {
        match self {
            Self::X86_64 => Some(9),
            Self::Aarch64 => None,
        }
    }

    /// In a signal frame, how many words the interrupted stack pointer lies above `uc_stack`.
    pub const fn interrupted_sp_after_uc_stack(self) -> usize {
        match self {
            Self::X86_64 => 18,
            Self::Aarch64 => 52,
        }
    }

    /// Clears the bits that pointer authentication sets in a return address.
    #[inline]
    pub const fn strip_signature(self, word: u64) -> u64 {
        match self {
            Self::X86_64 => word,
            Self::Aarch64 => word & ((1 << 48) - 1),
        }
    }

    /// The `sample_regs_user` mask that selects every register an unwinder can need.
    pub const fn perf_register_mask(self) -> u64 {
        match self {
            Self::X86_64 => 0xff_01ff,
            Self::Aarch64 => (1 << 33) - 1,
        }
    }

    /// Which register a bit of `sample_regs_user` stands for, as in the kernel's `perf_regs.h`.
    pub const fn perf_register(self, bit: usize) -> Option<SavedRegister> {
        use SavedRegister::{General, Pc};
        match (self, bit) {
            (Self::X86_64, 0..=7) => Some(General([0, 3, 2, 1, 4, 5, 6, 7][bit])),
            (Self::X86_64, 16..=23) => Some(General(bit - 8)),
            (Self::Aarch64, 0..=31) => Some(General(bit)),
            (Self::X86_64, 8) | (Self::Aarch64, 32) => Some(Pc),
            _ => None,
        }
    }
}
