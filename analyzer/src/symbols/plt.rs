//! Names PLT stubs, which have no symbols, after the functions that they lead to.

use callgrove_format::address::LinkAddress;
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::isa;
use crate::module::Module;

/// The name of the function that the stub at `address` jumps to, if there is a stub.
pub fn target(module: &Module, address: LinkAddress) -> Option<&[u8]> {
    let elf = module.binary()?;
    let file = elf.parse()?;
    let is_plt = |section: &object::Section| {
        section.name().is_ok_and(|name| name.starts_with(".plt") || name == ".iplt")
    };
    let section = file
        .sections()
        .find(|section| address.0.wrapping_sub(section.address()) < section.size() && is_plt(section))?;
    let slot = isa::stub_slot(
        module.arch,
        elf.bytes_at(LinkAddress(section.address())),
        section.address(),
        address.0,
    )?;
    let (_, relocation) = file.dynamic_relocations()?.find(|&(place, _)| place == slot)?;
    match relocation.target() {
        RelocationTarget::Symbol(index) => {
            file.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name_bytes().ok()
        }
        // The slot is filled by a resolver, which has the function's name.
        _ => Some(module.symbols().find(module, LinkAddress(relocation.addend() as u64))?.name),
    }
}
