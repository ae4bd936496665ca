//! Reads from `.eh_frame` where a function keeps its caller's pc and frame pointer, if that is said simply.

use super::libraries;
use crate::arch::{DWARF_FP, DWARF_SP};
use crate::sys::{self, SMALL_PAGE};

/// Three distances in words, of 20 bits each: from the base register to the frame's address, and from there down to
/// the pc and to the frame pointer, which is zero if it is not saved. The next bit is set if that is the base.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rule(pub u64);

impl Rule {
    const UNKNOWN: Self = Self(0);
    pub const OUTERMOST: Self = Self(1 << 61);

    fn distance(self, field: u32) -> usize {
        (self.0 >> (20 * field)) as usize % (1 << 20) * 8
    }

    pub fn uses_fp(self) -> bool {
        self.0 >> 60 & 1 != 0
    }

    pub fn frame_address(self, sp: usize, fp: usize) -> Option<usize> {
        (self != Self::UNKNOWN).then(|| if self.uses_fp() { fp } else { sp }.wrapping_add(self.distance(0)))
    }

    pub fn pc_slot(self, frame_address: usize) -> usize {
        frame_address.wrapping_sub(self.distance(1))
    }

    pub fn fp_slot(self, frame_address: usize) -> Option<usize> {
        (self.distance(2) > 0).then(|| frame_address.wrapping_sub(self.distance(2)))
    }
}

#[cold]
pub fn rule_at(address: usize) -> Rule {
    find(address).unwrap_or(Rule::UNKNOWN)
}

struct Bytes(&'static [u8]);

impl Bytes {
    /// The loader may have unloaded a library without the agent's hearing of it.
    fn at(start: usize, length: usize) -> Option<Self> {
        let pages = (start & !(SMALL_PAGE - 1)..start.checked_add(length)?).step_by(SMALL_PAGE);
        // SAFETY: it is readable, and belongs to code that is running.
        pages
            .into_iter()
            .all(sys::is_readable)
            .then(|| Self(unsafe { core::slice::from_raw_parts(start as *const u8, length) }))
    }

    /// The entry that begins with its length at `start`.
    fn entry(start: usize) -> Option<Self> {
        Self::at(start + 4, Self::at(start, 4)?.fixed(4)?)
    }

    fn take(&mut self, length: usize) -> Option<&'static [u8]> {
        self.0.split_off(..length)
    }

    fn fixed(&mut self, length: usize) -> Option<usize> {
        Some(self.take(length)?.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    /// LEB128, as if it were unsigned and as if it were signed.
    fn variable(&mut self) -> Option<(usize, isize)> {
        let bytes = self.take(self.0.iter().take(9).position(|byte| byte & 0x80 == 0)? + 1)?;
        let (value, unused) = (
            bytes.iter().rfold(0, |value, &byte| value << 7 | usize::from(byte & 0x7f)),
            64 - 7 * bytes.len(),
        );
        Some((value, (value << unused) as isize >> unused))
    }

    fn unsigned(&mut self) -> Option<usize> {
        Some(self.variable()?.0)
    }

    fn block(&mut self) -> Option<Self> {
        self.unsigned().and_then(|length| self.take(length)).map(Self)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Saved {
    No,
    Undefined,
    /// At this offset from the frame's address.
    At(isize),
    Otherwise,
}

#[derive(Clone, Copy)]
struct Row {
    /// The register and the offset that give the frame's address.
    base: usize,
    offset: isize,
    pc: Saved,
    fp: Saved,
}

fn find(address: usize) -> Option<Rule> {
    const RELATIVE_32: usize = 0x1b;
    let header = libraries::frame_table(address)?;
    let mut start = Bytes::at(header, 12)?;
    // A version, and the encodings that linkers use.
    let (known, count) = (start.take(8)?.starts_with(&[1, 0x1b, 3, 0x3b]), start.fixed(4)?);
    // SAFETY: the header says that the table is there.
    let table =
        unsafe { core::slice::from_raw_parts(known.then_some(header + 12)? as *const [i32; 2], count) };
    let absolute = |offset: i32| header.wrapping_add_signed(offset as isize);
    let [function, place] =
        table[..table.partition_point(|entry| absolute(entry[0]) <= address)].last()?.map(absolute);

    let mut own = Bytes::entry(place)?;
    let mut common = Bytes::entry((place + 4).checked_sub(own.fixed(4)?)?)?;
    let (_, length, _) = (own.take(4)?, own.fixed(4)?, common.take(5)?);
    let letters = common.take(common.0.iter().position(|&byte| byte == 0)? + 1)?.strip_prefix(b"z")?;
    let mut program = Program {
        code_unit: common.unsigned()?,
        data_unit: common.variable()?.1,
        pc_column: common.unsigned()?,
        left: address - function,
    };
    let mut values = common.block()?;
    for letter in letters {
        match letter {
            b'R' if values.fixed(1)? == RELATIVE_32 => {}
            b'P' => {
                _ = values.fixed(1).and_then(|encoding| values.take(if encoding & 7 == 3 { 4 } else { 8 }))?
            }
            b'L' => _ = values.take(1)?,
            b'B' | 0 => {}
            _ => return None,
        }
    }
    own.block().filter(|_| address - function < length)?;
    let first = program.run(common, Row { base: DWARF_SP, offset: 0, pc: Saved::No, fp: Saved::No })?;
    let row = program.run(own, first)?;

    let words =
        |bytes: isize| u64::try_from(bytes / 8).ok().filter(|&words| bytes % 8 == 0 && words < 1 << 20);
    let below = |saved| if let Saved::At(offset @ ..0) = saved { words(-offset) } else { None };
    if row.pc == Saved::Undefined {
        return Some(Rule::OUTERMOST);
    }
    let (fp, base) = (
        if row.fp == Saved::No { 0 } else { below(row.fp)? },
        [DWARF_SP, DWARF_FP].iter().position(|&base| base == row.base)?,
    );
    Some(Rule(words(row.offset)? | below(row.pc)? << 20 | fp << 40 | (base as u64) << 60))
}

struct Program {
    code_unit: usize,
    data_unit: isize,
    pc_column: usize,
    /// How far the wanted address lies ahead.
    left: usize,
}

impl Program {
    /// Runs `DW_CFA` instructions from the row `first`, until they pass the address.
    fn run(&mut self, mut code: Bytes, first: Row) -> Option<Row> {
        let (mut row, mut remembered, mut depth) = (first, [first; 4], 0usize);
        while let Some(operation) = code.fixed(1) {
            let (mut advance, mut change) = (0, None);
            let restored = |register| if register == self.pc_column { first.pc } else { first.fp };
            match (operation >> 6, operation & 0x3f) {
                (1, steps) => advance = steps,
                (2, register) => {
                    change =
                        Some((register, Saved::At((code.unsigned()? as isize).wrapping_mul(self.data_unit))))
                }
                (3, register) => change = Some((register, restored(register))),
                (_, 0x00 | 0x2d) => {}
                (_, size @ 0x02..=0x04) => advance = code.fixed(1 << (size - 2))?,
                (_, 0x05) => {
                    change = Some((
                        code.unsigned()?,
                        Saved::At((code.unsigned()? as isize).wrapping_mul(self.data_unit)),
                    ))
                }
                (_, 0x06) => change = code.unsigned().map(|register| (register, restored(register))),
                (_, 0x07) => change = Some((code.unsigned()?, Saved::Undefined)),
                (_, 0x08) => change = Some((code.unsigned()?, Saved::No)),
                (_, 0x09 | 0x14 | 0x15) => {
                    change = Some((code.unsigned()?, code.variable().map(|_| Saved::Otherwise)?))
                }
                (_, 0x0a) => (*remembered.get_mut(depth)?, depth) = (row, depth + 1),
                (_, 0x0b) => (row, depth) = (remembered[depth.checked_sub(1)?], depth - 1),
                (_, 0x0c) => (row.base, row.offset) = (code.unsigned()?, code.unsigned()? as isize),
                (_, 0x0d) => row.base = code.unsigned()?,
                (_, 0x0e) => row.offset = code.unsigned()? as isize,
                (_, 0x0f) => row.base = code.block().map(|_| usize::MAX)?,
                (_, 0x10 | 0x16) => {
                    change = Some((code.unsigned()?, code.block().map(|_| Saved::Otherwise)?))
                }
                (_, 0x11) => {
                    change =
                        Some((code.unsigned()?, Saved::At(code.variable()?.1.wrapping_mul(self.data_unit))))
                }
                (_, 0x2e) => _ = code.unsigned()?,
                _ => return None,
            }
            match change {
                Some((register, saved)) if register == self.pc_column => row.pc = saved,
                Some((DWARF_FP, saved)) => row.fp = saved,
                _ => {}
            }
            let Some(left) = self.left.checked_sub(advance.saturating_mul(self.code_unit)) else { break };
            self.left = left;
        }
        Some(row)
    }
}
