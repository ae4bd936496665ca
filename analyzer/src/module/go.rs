//! Go's own table of functions, from Go 1.18 on. The runtime needs it, so stripping leaves it in,
//! and it knows which frames are outermost and which switch stacks.

use callgrove_format::address::LinkAddress;
use object::{Object, ObjectSection, ObjectSymbol};

use super::Elf;

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
const TOP_FRAME: u8 = 1;
const WRITES_SP: u8 = 2;

/// Where the table is.
#[derive(Clone, Copy)]
pub struct GoTable {
    address: LinkAddress,
    /// The address that functions' entries count from.
    text: u64,
}

/// What the table says about one address.
pub struct GoFunction<'a> {
    pub name: &'a [u8],
    /// How far the stack pointer is below its value at the function's entry.
    pub frame_size: Option<i32>,
    pub is_outermost: bool,
    pub switches_stacks: bool,
}

fn half(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The header's word with this index, after its first eight bytes.
fn header(table: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*table.get(8 + 8 * index..)?.first_chunk()?))
}

impl GoTable {
    pub fn find(elf: &Elf) -> Option<Self> {
        let file = elf.parse()?;
        let symbol = |name| file.symbol_by_name(name).map(|symbol| symbol.address());
        let section = |name| file.section_by_name(name).map(|section| section.address());
        section(".go.buildinfo")?;
        let address = LinkAddress(
            section(".gopclntab")
                .or(section(".data.rel.ro.gopclntab"))
                .or_else(|| symbol("runtime.pclntab"))?,
        );
        let table = elf.bytes_at(address);
        if !matches!(half(table, 0)?, MAGIC_1_18 | MAGIC_1_20) || table.get(7) != Some(&8) {
            return None;
        }
        // Newer linkers leave it out of the header. Go's code comes first unless C's linker was used.
        let unmixed = || section(".text").filter(|_| section(".init").is_none());
        let text =
            header(table, 2).filter(|&text| text != 0).or_else(|| symbol("runtime.text")).or_else(unmixed)?;
        Some(Self { address, text })
    }

    pub fn function(self, elf: &Elf, address: LinkAddress) -> Option<GoFunction<'_>> {
        let table = elf.bytes_at(self.address);
        let part = |index| table.get(header(table, index)? as usize..);
        let (names, values, functions) = (part(3)?, part(6)?, part(7)?);
        let offset = u32::try_from(address.0.checked_sub(self.text)?).ok()?;
        // Each function's entry and where its description is; then the end of the last function.
        let count = header(table, 0)? as usize;
        let entries = functions.as_chunks::<8>().0.get(..count)?;
        half(functions, 8 * count).filter(|&end| offset < end)?;
        let entry = entries[..entries.partition_point(|entry| half(entry, 0) <= Some(offset))].last()?;
        let description = functions.get(half(entry, 4)? as usize..)?;
        let flags = *description.get(if half(table, 0)? == MAGIC_1_18 { 37 } else { 41 })?;
        let frame_sizes =
            half(description, 16).filter(|&at| at != 0).and_then(|at| values.get(at as usize..));
        Some(GoFunction {
            name: names.get(half(description, 4)? as usize..)?.split(|&byte| byte == 0).next()?,
            frame_size: frame_sizes
                .and_then(|sizes| value_at(sizes, table[6], offset.checked_sub(half(entry, 0)?)?)),
            is_outermost: flags & TOP_FRAME != 0,
            switches_stacks: flags & WRITES_SP != 0,
        })
    }
}

/// Looks up an offset in a run of pairs: a change of the value, and how many instructions have that value.
fn value_at(pairs: &[u8], quantum: u8, offset: u32) -> Option<i32> {
    let mut input = gimli::EndianSlice::new(pairs, gimli::LittleEndian);
    let mut number = || gimli::leb128::read::unsigned(&mut input).ok().map(|number| number as u32);
    let (mut value, mut end) = (-1i32, 0u32);
    while end <= offset {
        let change = number().filter(|&change| change != 0)?;
        value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
        end = end.checked_add(number()?.checked_mul(quantum.into())?)?;
    }
    Some(value)
}
