//! The container: a versioned header, then checksummed, compressed chunks.
//!
//! A chunk's header has a marker and a checksum of its own, so a reader can hop from one to the
//! next without reading payloads, and can find its footing again after damage.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub use read::{Chunk, Damage, OpenError, PayloadError, TraceFile};
pub use write::TraceWriter;

/// The first bytes of every trace.
pub const MAGIC: [u8; 12] = *b"\x89CALLGROVE\r\n";
/// Those of every packed profile.
pub const PACK_MAGIC: [u8; 12] = *b"\x89CALLGROVP\r\n";
/// The version that this release writes.
pub const VERSION: u32 = 1;
/// The most bytes that a chunk may hold, before or after compression.
pub const MAX_PAYLOAD: usize = 64 << 20;

const FILE_HEADER: usize = MAGIC.len() + 4;
const MARKER: [u8; 4] = *b"\x8cCGC";

/// What a chunk holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u32);

impl Kind {
    /// [Records](crate::record) of the run, its tasks and their mappings.
    pub const STATE: Self = Self(1);
    /// A [batch](crate::batch) of samples.
    pub const SAMPLES: Self = Self(2);
    /// A [batch](crate::batch) of stacks that were read from running threads.
    pub const READS: Self = Self(3);
    /// The program's [calls](crate::calls).
    pub const CALLS: Self = Self(4);

    /// Records of a [packed profile](crate::pack).
    pub const PACKED: Self = Self(16);

    /// False for a kind that the traces of this release do not have.
    pub fn is_known(self) -> bool {
        (Self::STATE.0..=Self::CALLS.0).contains(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Header {
    kind: Kind,
    sequence: u32,
    stored: u32,
    raw: u32,
    checksum: u32,
}

impl Header {
    const SIZE: usize = 28;
    const CHECKED: usize = Self::SIZE - 4;

    fn to_bytes(self) -> [u8; Self::SIZE] {
        let marker = u32::from_le_bytes(MARKER);
        let fields = [marker, self.kind.0, self.sequence, self.stored, self.raw, self.checksum, 0];
        let mut bytes: [u8; Self::SIZE] = bytemuck::cast(fields.map(u32::to_le));
        let own = crc32fast::hash(&bytes[..Self::CHECKED]);
        bytes[Self::CHECKED..].copy_from_slice(&own.to_le_bytes());
        bytes
    }

    fn parse(bytes: [u8; Self::SIZE]) -> Option<Self> {
        let fields: [u32; 7] = bytemuck::cast(bytes);
        let [_, kind, sequence, stored, raw, checksum, own] = fields.map(u32::from_le);
        let sound = bytes.starts_with(&MARKER)
            && own == crc32fast::hash(&bytes[..Self::CHECKED])
            && stored.max(raw) as usize <= MAX_PAYLOAD;
        sound.then_some(Self { kind: Kind(kind), sequence, stored, raw, checksum })
    }
}
