//! Names PLT stubs, which have no symbols, after the functions that they lead to.

use std::ops::Range;

use callgrove_format::address::LinkAddress;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolIndex};
use rustc_hash::FxHashMap;

use crate::isa;
use crate::module::Module;

#[derive(Clone, Copy)]
enum Target {
    Symbol(SymbolIndex),
    /// The slot is filled by this resolver, which has the function's name.
    Resolver(LinkAddress),
}

/// A module's stubs, in order of address.
#[derive(Default)]
pub struct Stubs(Vec<(Range<u64>, Target)>);

impl Stubs {
    fn read(module: &Module) -> Option<Self> {
        let elf = module.binary()?;
        let (file, mut by_slot) = (elf.parse()?, FxHashMap::<_, Vec<_>>::default());
        for section in elf.stubs.iter().cloned() {
            let stubs = isa::stubs(module.arch, elf.bytes_at(LinkAddress(section.start)), section);
            stubs.into_iter().for_each(|(range, slot)| by_slot.entry(slot).or_default().push(range));
        }
        let mut stubs = Vec::new();
        for (slot, relocation) in file.dynamic_relocations()? {
            let target = match relocation.target() {
                RelocationTarget::Symbol(index) => Target::Symbol(index),
                _ => Target::Resolver(LinkAddress(relocation.addend() as u64)),
            };
            stubs.extend(by_slot.remove(&slot).into_iter().flatten().map(|range| (range, target)));
        }
        stubs.sort_unstable_by_key(|(range, _)| range.start);
        Some(Self(stubs))
    }
}

/// The name of the function that the stub at `address` jumps to, if there is a stub.
pub fn target(module: &Module, address: LinkAddress) -> Option<&[u8]> {
    let elf = module.native_binary().filter(|elf| elf.is_stub(address))?;
    let file = elf.parse()?;
    let Stubs(stubs) = module.stubs.get_or_init(|| Stubs::read(module).unwrap_or_default());
    let nearest = stubs.get(stubs.partition_point(|(range, _)| range.end <= address.0));
    match nearest.filter(|(range, _)| range.contains(&address.0))?.1 {
        Target::Symbol(index) => file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name_bytes().ok(),
        Target::Resolver(resolver) => Some(module.symbols().find(module, resolver)?.name),
    }
}
