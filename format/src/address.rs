//! The three ways to name a byte of code, kept apart by type.

use bincode::{Decode, Encode};

/// An address in a running process or in the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Address(pub u64);

/// A position in a binary's file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct FileOffset(pub u64);

/// An address as the linker assigned it, which symbols and debug information use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkAddress(pub u64);
