//! The kernel's list of its symbols, in a form that is searched where it lies.

use rustc_hash::FxHashSet;

use crate::address::Address;
use crate::identity::Digest;
use crate::record::KernelSymbol;

/// The list has no sizes. An address further than this from a symbol is in code that has none.
const LARGEST_FUNCTION: u64 = 256 << 10;
/// The table is this key, the number of entries, the entries, then their text.
const KEY: usize = size_of::<Digest>();
/// An entry is an address and where its `name\tmodule` ends in the text. Data has an empty text.
type Entry = [[u8; 8]; 2];

/// Names kernel addresses.
pub struct KernelSymbols {
    table: Box<dyn AsRef<[u8]>>,
    used: FxHashSet<usize>,
}

impl KernelSymbols {
    /// `table` is from [`build_table`].
    pub fn new(table: impl AsRef<[u8]> + 'static) -> Self {
        Self { table: Box::new(table), used: FxHashSet::default() }
    }

    /// The function that holds `address`, unless it has been returned before.
    pub fn first_use(&mut self, address: u64) -> Option<KernelSymbol> {
        let (count, rest) = (*self.table).as_ref().get(KEY..)?.split_first_chunk()?;
        let (entries, text) =
            rest.split_at_checked(usize::from_le_bytes(*count).checked_mul(size_of::<Entry>())?)?;
        let entries: &[Entry] = bytemuck::cast_slice(entries);
        let field =
            |index: usize, field: usize| entries.get(index).map(|entry| u64::from_le_bytes(entry[field]));

        let index =
            entries.partition_point(|entry| u64::from_le_bytes(entry[0]) <= address).checked_sub(1)?;
        let start = field(index, 0)?;
        let length = field(index + 1, 0).map_or(0, |next| next.saturating_sub(start)).min(LARGEST_FUNCTION);
        let text =
            text.get(field(index.wrapping_sub(1), 1).unwrap_or(0) as usize..field(index, 1)? as usize)?;
        let mut parts = text.split(|&byte| byte == b'\t');
        let (name, module) = (parts.next()?.to_vec(), parts.next().unwrap_or_default().to_vec());
        let new = !name.is_empty() && address - start < length && self.used.insert(index);
        new.then_some(KernelSymbol { start: Address(start), length, name, module })
    }
}

/// Makes a table that begins with `key` from the text of `/proc/kallsyms`. `None` if the addresses are hidden.
pub fn build_table(key: Digest, kallsyms: &[u8]) -> Option<Vec<u8>> {
    let kallsyms = String::from_utf8_lossy(kallsyms);
    let symbols = kallsyms.lines().filter_map(|line| {
        let mut fields = line.split_ascii_whitespace();
        let address = u64::from_str_radix(fields.next()?, 16).ok().filter(|&address| address != 0)?;
        let (kind, name, module) = (fields.next()?, fields.next()?, fields.next().unwrap_or_default());
        // BPF programs and trampolines come and go within a boot, so a cached name could be wrong.
        let transient = module == "[bpf]" || module.starts_with("[__builtin");
        let is_code =
            matches!(kind, "t" | "T" | "w" | "W") && !transient && !matches!(name, "_etext" | "_einittext");
        Some((address, !is_code, name, module.trim_matches(['[', ']'])))
    });
    let mut symbols = Some(symbols.collect::<Vec<_>>()).filter(|symbols| !symbols.is_empty())?;
    // Of the names at one address, section markers such as `__sched_text_start` are the least telling.
    symbols.sort_by_key(|&(address, is_data, name, _)| {
        (address, is_data, name.ends_with("text") || name.ends_with("_start") || name.ends_with("_end"))
    });
    symbols.dedup_by_key(|symbol| symbol.0);

    let (mut table, mut text) = ([&key.0[..], &symbols.len().to_le_bytes()].concat(), Vec::<u8>::new());
    for (address, is_data, name, module) in symbols {
        if !is_data {
            text.extend([name.as_bytes(), b"\t", module.as_bytes()].into_iter().flatten());
        }
        table.extend([address, text.len() as u64].into_iter().flat_map(u64::to_le_bytes));
    }
    table.extend(text);
    Some(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_ends_at_the_next_symbol_and_is_given_once() {
        let list = b"300 t probe\t[nvme]\n100 T _stext\n100 T first\n180 D table\n340 t bpf_prog\t[bpf]\n400 B end\n";
        let mut symbols = KernelSymbols::new(build_table(Digest([0; 16]), list).unwrap());
        let symbol = |start, length, name: &str, module: &str| {
            Some(KernelSymbol { start: Address(start), length, name: name.into(), module: module.into() })
        };
        assert_eq!(symbols.first_use(0x17f), symbol(0x100, 0x80, "first", ""));
        assert_eq!(symbols.first_use(0x300), symbol(0x300, 0x40, "probe", "nvme"));
        for address in [0x50, 0x100, 0x190, 0x350, 0x500] {
            assert_eq!(symbols.first_use(address), None, "{address:#x}");
        }
    }
}
