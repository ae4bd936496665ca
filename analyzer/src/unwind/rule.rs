//! How to get from a frame to its caller.

use smallvec::SmallVec;

use crate::quality::Cause;

/// Where a frame is in its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pc {
    /// The instruction that was about to run.
    Exact(u64),
    /// Where a call will return to, which may already be in the next function.
    Return(u64),
}

impl Pc {
    /// An address within the instruction that the frame is at.
    pub fn within(self) -> u64 {
        match self {
            Self::Exact(address) => address,
            Self::Return(address) => address.wrapping_sub(1),
        }
    }

    pub fn value(self) -> u64 {
        let (Self::Exact(address) | Self::Return(address)) = self;
        address
    }

    /// The same position, with [`Self::within`] at `address`.
    pub fn moved_to(self, address: u64) -> Self {
        match self {
            Self::Exact(_) => Self::Exact(address),
            Self::Return(_) => Self::Return(address.wrapping_add(1)),
        }
    }
}

/// What lies above a frame.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// A caller.
    Step(Step),
    /// Nothing: this is where the program began.
    ProgramStart,
    /// Nothing: this is where a thread began.
    ThreadStart,
    /// There is no telling.
    Stop(Cause),
}

/// How to recover the caller's registers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    /// The canonical frame address: the caller's stack pointer, unless `restored` has that.
    pub cfa: Recipe,
    pub return_address: Recipe,
    /// The registers that differ in the caller.
    pub restored: SmallVec<[(u8, Recipe); 6]>,
    /// The frame is a signal's: its "caller" was interrupted, and made no call.
    pub signal: bool,
    pub trust: Trust,
}

/// Where a step came from. Unless that is a table, it stands only if it leads to the end of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Trust {
    Table,
    Code,
    /// On aarch64 a frame record may lie anywhere in its frame, so this gives only a bound for the caller's sp.
    FramePointer,
}

/// How to recover one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Recipe {
    /// It is gone.
    Undefined,
    /// It is the base plus an offset.
    Sum(Base, i32),
    /// It is in memory there.
    Load(Base, i32),
    /// It is what a DWARF expression yields.
    Computed(Box<Expression>),
    /// It is in memory at what the expression yields.
    LoadComputed(Box<Expression>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    Cfa,
    Register(u8),
}

/// The bytes of a DWARF expression. Boxing it keeps the common recipes small.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expression(pub Vec<u8>);
