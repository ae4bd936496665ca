//! The names of static variables.

use callgrove_format::address::LinkAddress;
use object::{Object, ObjectSymbol, SymbolKind};

use super::demangle;
use crate::cct::VariableId;
use crate::ids::Interner;
use crate::module::{Module, ModuleId};

/// Each variable's name, and its binary if it is a static one.
pub type Variables = Interner<VariableId, (String, Option<ModuleId>)>;

/// A module's data symbols: the address, the size and the name of each.
pub struct DataSymbols(Vec<(u64, u64, Vec<u8>)>);

impl DataSymbols {
    pub fn read(module: &Module) -> Self {
        let [binary, full] = [module.binary(), module.file_with(".symtab")].map(|elf| elf?.parse());
        let all = binary
            .iter()
            .flat_map(|file| file.dynamic_symbols())
            .chain(full.iter().flat_map(|file| file.symbols()));
        let defined = all.filter(|symbol| {
            symbol.kind() == SymbolKind::Data && symbol.size() > 0 && symbol.section_index().is_some()
        });
        let mut symbols: Vec<_> = defined
            .filter_map(|symbol| Some((symbol.address(), symbol.size(), symbol.name_bytes().ok()?.to_vec())))
            .collect();
        // Of aliases, the least obscure comes last.
        symbols.sort_by_cached_key(|(address, _, name)| {
            (*address, std::cmp::Reverse((demangle::obscurity(name), name.len())))
        });
        Self(symbols)
    }

    /// The name and the size of the variable that covers an address.
    pub fn find(&self, address: LinkAddress) -> Option<(String, u64)> {
        let (start, size, name) = self.0[..self.0.partition_point(|symbol| symbol.0 <= address.0)].last()?;
        (address.0 - start < *size)
            .then(|| (demangle::readable(demangle::without_clone_suffix(name).0), *size))
    }
}
