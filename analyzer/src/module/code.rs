//! A module's machine code, a function at a time.

use std::ops::Range;

use callgrove_format::address::LinkAddress;
use callgrove_format::identity::Identity;

use super::Module;
use crate::isa::{self, Flow, Instruction};

/// Of a longer function, only this many bytes are decoded.
const LONGEST: u64 = 4 << 20;

impl Module {
    /// The bounds of the function at `address`.
    pub fn function_extent(&self, address: LinkAddress) -> Option<Range<LinkAddress>> {
        let sized = || {
            self.symbols()
                .find(self, address)
                .map(|symbol| symbol.start..LinkAddress(symbol.start.0.saturating_add(symbol.size)))
        };
        self.tables.function(self, address).or_else(sized).filter(|extent| extent.contains(&address))
    }

    /// The instructions within `extent`; none of a 32-bit binary, or one for another processor.
    pub fn instructions(&self, extent: Range<LinkAddress>) -> Vec<Instruction> {
        let code = self.native_binary().map_or(&[][..], |elf| elf.bytes_at(extent.start));
        let end = extent.end.0.min(extent.start.0.saturating_add(LONGEST));
        isa::sweep(self.arch, code, extent.start.0)
            .take_while(|instruction| instruction.address < end)
            .collect()
    }

    /// False if a function begins here, and none of its instructions leads out of it but its calls.
    pub fn may_return(&self, entry: LinkAddress) -> bool {
        let Some(extent) = self.function_extent(entry).filter(|extent| extent.start == entry) else {
            return true;
        };
        let code = self.instructions(extent.clone());
        let leaves = |instruction: &Instruction| match instruction.flow {
            Flow::Branch(target) | Flow::Jump(target) => !extent.contains(&LinkAddress(target)),
            flow => matches!(flow, Flow::Return | Flow::TailCall(_) | Flow::Indirect),
        };
        let runs_on = |last: &Instruction| {
            last.next_address() < extent.end.0 || matches!(last.flow, Flow::Next | Flow::Branch(_))
        };
        code.iter().any(leaves) || code.last().is_none_or(runs_on)
    }

    /// The instructions within `extent` as text, with the names of the functions that they call and the addresses that they jump to.
    pub fn disassemble(&self, extent: Range<LinkAddress>) -> Vec<(u64, String)> {
        let Some(elf) = self.binary() else { return Vec::new() };
        let mut names = rustc_hash::FxHashMap::default();
        let describe = |Instruction { address, flow, .. }| {
            let mut text = isa::text(self.arch, elf.bytes_at(LinkAddress(address)), address);
            if let Flow::Call(Some(target)) | Flow::Jump(target) | Flow::Branch(target) = flow {
                if let Some(relative) = text.rfind('$') {
                    text.replace_range(relative.., &format!("{target:#x}"));
                }
                if !extent.contains(&LinkAddress(target)) {
                    let name = names.entry(target).or_insert_with(|| self.name_at(LinkAddress(target)));
                    text.extend(["  <", name, ">"]);
                }
            }
            (address, text)
        };
        self.instructions(extent.clone()).into_iter().map(describe).collect()
    }

    /// When the binary was linked, in nanoseconds since 1970.
    pub fn built(&self) -> Option<u64> {
        let stamp = if let Identity::Stamp(stamp) = self.identity { stamp } else { self.original? };
        // Reproducible builds and container images date everything from 1970 or 1980.
        const YEAR_1990: i64 = 631_152_000 * 1_000_000_000;
        (stamp.modified > YEAR_1990).then_some(stamp.modified as u64)
    }
}
