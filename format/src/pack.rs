//! The bytes of a packed profile: tagged records in checksummed chunks. What the tags mean is the analyzer's affair.
//!
//! A record is plain bytes, or some rows of a table of numbers. Those are stored column by column, each
//! number as it is or as a step from the one above, which is what lets the compressor see the patterns.

use std::io::{self, Write};

use crate::chunk::{Kind, PACK_MAGIC, TraceFile, TraceWriter};
use crate::wire::{self, Malformed};

const COMPRESSION_LEVEL: i32 = 9;
/// A chunk is written once it has this many bytes.
const FULL_BYTES: usize = 4 << 20;
/// A longer table is several records.
const MOST_ROWS: usize = 1 << 16;
/// Tag 0 ends a pack.
const END: u64 = 0;

/// The most bytes that a file of this size may unpack to, which bounds what a hostile one can cost.
fn most_payload(size: u64) -> u64 {
    size.saturating_mul(256).saturating_add(32 << 20)
}

/// How a column's numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    /// As they are.
    Plain,
    /// Each as its difference from the last.
    Steps,
    /// Each as the change in that difference, for numbers that rise evenly.
    Bends,
}

/// A kind of table.
#[derive(Clone, Copy, Debug)]
pub struct Table<const N: usize> {
    /// The tag of its records.
    pub tag: u64,
    /// Its columns.
    pub columns: [Column; N],
}

impl Column {
    /// What the next number is stored relative to, given the last two.
    #[inline]
    fn guess(self, [before, last]: [u64; 2]) -> Option<u64> {
        match self {
            Self::Plain => None,
            Self::Steps => Some(last),
            Self::Bends => Some(last.wrapping_add(last.wrapping_sub(before))),
        }
    }
}

impl<const N: usize> Table<N> {
    /// The rows of one record. Columns that a later release has added are passed over.
    pub fn rows(&self, mut body: &[u8]) -> Result<Vec<[u64; N]>, Malformed> {
        let count = wire::take_varint(&mut body)? as usize;
        if count > MOST_ROWS.min(body.len()) {
            return Err(Malformed::Record);
        }
        let mut rows = vec![[0; N]; count];
        for (at, column) in self.columns.into_iter().enumerate() {
            let mut last = [0; 2];
            for row in &mut rows {
                let stored = wire::take_varint(&mut body)?;
                row[at] = column.guess(last).map_or(stored, |guess| wire::apply_step(guess, stored));
                last = [last[1], row[at]];
            }
        }
        Ok(rows)
    }
}

/// Writes a pack.
pub struct PackWriter<W> {
    chunks: TraceWriter<W>,
    payload: Vec<u8>,
    unpacked: u64,
}

impl<W: Write> PackWriter<W> {
    /// Writes the file's header.
    pub fn new(out: W) -> io::Result<Self> {
        Ok(Self {
            chunks: TraceWriter::begin(out, PACK_MAGIC, COMPRESSION_LEVEL)?,
            payload: Vec::new(),
            unpacked: 0,
        })
    }

    /// Adds a record.
    pub fn bytes(&mut self, tag: u64, body: &[u8]) -> io::Result<()> {
        wire::put_frame(&mut self.payload, tag, body);
        if self.payload.len() >= FULL_BYTES || tag == END {
            self.chunks.write(Kind::PACKED, &self.payload)?;
            self.unpacked += self.payload.len() as u64;
            self.payload.clear();
        }
        Ok(())
    }

    /// Adds rows to a table.
    pub fn rows<const N: usize>(
        &mut self,
        table: Table<N>,
        rows: impl IntoIterator<Item = [u64; N]>,
    ) -> io::Result<()> {
        let mut rows = rows.into_iter().peekable();
        while rows.peek().is_some() {
            let (some, mut body): (Vec<_>, _) = (rows.by_ref().take(MOST_ROWS).collect(), Vec::new());
            wire::put_varint(&mut body, some.len() as u64);
            for (at, column) in table.columns.into_iter().enumerate() {
                let mut last = [0; 2];
                for value in some.iter().map(|row| row[at]) {
                    wire::put_varint(
                        &mut body,
                        column.guess(last).map_or(value, |guess| wire::step(guess, value)),
                    );
                    last = [last[1], value];
                }
            }
            self.bytes(table.tag, &body)?;
        }
        Ok(())
    }

    /// Ends the pack.
    pub fn finish(mut self) -> io::Result<()> {
        self.bytes(END, &[])?;
        match self.unpacked <= most_payload(self.chunks.written()) {
            true => Ok(()),
            false => Err(io::Error::other(
                "the inputs repeat so much that the pack would pass for a compression bomb",
            )),
        }
    }
}

/// Why a pack cannot be read. Unlike a trace, it is of use only whole.
#[derive(Debug, thiserror::Error)]
pub enum PackError {
    /// Its last part is missing.
    #[error("the packed profile is cut off")]
    Cut,
    /// Its bytes are not those that were written.
    #[error("the packed profile is damaged at byte {0}: {1}")]
    Damaged(u64, String),
    /// It holds more than its size allows.
    #[error("the packed profile unpacks to over 256 times its size, which is the limit")]
    Bomb,
}

/// Gives `take` each record's tag and body, in order.
pub fn read(
    file: &TraceFile,
    mut take: impl FnMut(u64, &[u8]) -> Result<(), Malformed>,
) -> Result<(), PackError> {
    let last_end = file.chunks().last().map_or(0, |chunk| chunk.bytes().end);
    if let Some(damage) = file.damage().first().filter(|damage| damage.bytes.start < last_end) {
        return Err(PackError::Damaged(damage.bytes.start, damage.cause.clone()));
    }
    if file.chunks().iter().map(|chunk| chunk.payload_size()).sum::<u64>() > most_payload(file.size()) {
        return Err(PackError::Bomb);
    }
    for chunk in file.chunks() {
        let damaged = |cause: &dyn ToString| PackError::Damaged(chunk.bytes().start, cause.to_string());
        let payload = file.payload(chunk).map_err(|error| damaged(&error))?;
        let mut rest = &payload[..];
        while !rest.is_empty() {
            match wire::take_frame(&mut rest).map_err(|error| damaged(&error))? {
                (END, _) if chunk.bytes().end == file.size() => return Ok(()),
                (END, _) => {
                    return Err(PackError::Damaged(chunk.bytes().end, "something follows its end".into()));
                }
                (tag, body) => take(tag, body).map_err(|error| damaged(&error))?,
            }
        }
    }
    Err(PackError::Cut)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TABLE: Table<3> = Table { tag: 5, columns: [Column::Plain, Column::Steps, Column::Bends] };

    fn packed(rows: &[[u64; 3]]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = PackWriter::new(&mut bytes).unwrap();
        writer.rows(TABLE, rows.iter().copied()).unwrap();
        writer.finish().unwrap();
        bytes
    }

    fn unpacked(bytes: &[u8]) -> Option<Vec<[u64; 3]>> {
        let (mut file, mut rows) = (tempfile::tempfile().unwrap(), Vec::new());
        file.write_all(bytes).unwrap();
        read(&TraceFile::open(file).ok()?, |_, body| TABLE.rows(body).map(|some| rows.extend(some))).ok()?;
        Some(rows)
    }

    #[test]
    fn a_pack_that_is_cut_changed_or_added_to_is_refused() {
        let bytes = packed(&[[1, 2, 3], [4, 5, 6]]);
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 0x40;
            assert_eq!((unpacked(&bytes[..at]), unpacked(&changed)), (None, None), "at byte {at}");
        }
        assert_eq!(unpacked(&bytes.repeat(2)), None);
    }

    #[test]
    fn a_long_table_comes_back_whole() {
        let rows: Vec<_> = (0..3 * MOST_ROWS as u64).map(|row| [row % 7, row * row, 1000 * row]).collect();
        assert_eq!(unpacked(&packed(&rows)), Some(rows));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_numbers_come_back(rows in prop::collection::vec(any::<[u64; 3]>(), 0..40)) {
            prop_assert_eq!(unpacked(&packed(&rows)), Some(rows));
        }
    }
}
