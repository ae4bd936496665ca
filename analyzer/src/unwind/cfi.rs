//! Finds and compiles call frame information, from `.eh_frame` and `.debug_frame` alike.

use std::ops::Range;
use std::sync::OnceLock;

use callgrove_format::address::LinkAddress;
use callgrove_format::arch::{Arch, REGISTERS};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection, Vendor,
};
use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection};

use super::rule::{Base, Expression, Recipe, Rule, Step, Trust};
use crate::module::{Elf, Module};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = FrameDescriptionEntry<Bytes<'a>>;
/// The start of each function's code, and where its entry is in the section; sorted.
type Index = Vec<(u64, usize)>;

/// A module's call frame information. Each part is prepared when it is first needed.
#[derive(Default)]
pub struct Cfi {
    layout: OnceLock<Layout>,
    /// Only for binaries that lack the linker's search table.
    eh_index: OnceLock<Index>,
    debug_frame: OnceLock<(Vec<u8>, Index)>,
}

#[derive(Default)]
struct Layout {
    header: Option<LinkAddress>,
    eh_frame: Option<LinkAddress>,
    eh_frame_size: Option<usize>,
    bases: BaseAddresses,
}

/// The entry that describes an address.
pub enum Entry<'a> {
    Eh(EhFrame<Bytes<'a>>, &'a BaseAddresses, Fde<'a>),
    Debug(DebugFrame<Bytes<'a>>, &'a BaseAddresses, Fde<'a>),
}

impl Cfi {
    pub fn entry<'a>(&'a self, module: &'a Module, address: LinkAddress) -> Option<Entry<'a>> {
        let elf = module.binary()?;
        let layout = self.layout.get_or_init(|| Layout::read(elf).unwrap_or_default());
        let bases = &layout.bases;
        let vendor = if module.arch == Arch::Aarch64 { Vendor::AArch64 } else { Vendor::Default };

        let bytes = layout.eh_frame.map_or(&[][..], |start| elf.bytes_at(start));
        let mut section = EhFrame::new(
            layout.eh_frame_size.and_then(|size| bytes.get(..size)).unwrap_or(bytes),
            LittleEndian,
        );
        section.set_vendor(vendor);
        let header =
            layout.header.and_then(|at| EhFrameHdr::new(elf.bytes_at(at), LittleEndian).parse(bases, 8).ok());
        let found = match header.as_ref().and_then(|header| header.table()) {
            Some(table) => table.fde_for_address(&section, bases, address.0, EhFrame::cie_from_offset).ok(),
            None => search(&section, bases, self.eh_index.get_or_init(|| index(&section, bases)), address),
        };
        if let Some(fde) = found {
            return Some(Entry::Eh(section, bases, fde));
        }

        let (bytes, entries) = self.debug_frame.get_or_init(|| {
            let bytes = module
                .file_with(".debug_frame")
                .and_then(|file| file.section(".debug_frame"))
                .unwrap_or_default();
            let entries = index(&DebugFrame::new(&bytes, LittleEndian), bases);
            (bytes.into_owned(), entries)
        });
        let mut section = DebugFrame::new(bytes, LittleEndian);
        section.set_vendor(vendor);
        Some(Entry::Debug(section, bases, search(&section, bases, entries, address)?))
    }
}

impl Layout {
    /// The program headers are enough, so a binary with no section table still unwinds.
    fn read(elf: &Elf) -> Option<Self> {
        let file = elf.parse()?;
        let object::File::Elf64(inner) = &file else { return None };
        let endian = inner.endian();
        let header = inner
            .elf_program_headers()
            .iter()
            .find(|header| header.p_type(endian) == object::elf::PT_GNU_EH_FRAME);
        let header = header.map(|header| LinkAddress(header.p_vaddr(endian)));
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.map_or(0, |header| header.0));
        let section = file.section_by_name(".eh_frame");
        let pointed_to = || {
            EhFrameHdr::new(elf.bytes_at(header?), LittleEndian)
                .parse(&bases, 8)
                .ok()?
                .eh_frame_ptr()
                .direct()
                .ok()
        };
        let start = section.as_ref().map(|section| section.address()).or_else(pointed_to)?;
        let eh_frame_size = section.map(|section| section.size() as usize);
        Some(Self {
            header,
            eh_frame: Some(LinkAddress(start)),
            eh_frame_size,
            bases: bases.set_eh_frame(start),
        })
    }
}

fn index<'a, S: UnwindSection<Bytes<'a>>>(section: &S, bases: &BaseAddresses) -> Index {
    let (mut entries, mut found) = (section.entries(bases), Index::new());
    while let Ok(Some(entry)) = entries.next() {
        // The linker leaves the entries of discarded functions at address zero.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(fde) = partial.parse(S::cie_from_offset)
            && fde.initial_address() != 0
            && fde.len() != 0
        {
            found.push((fde.initial_address(), fde.offset()));
        }
    }
    found.sort_unstable();
    found
}

fn search<'a, S: UnwindSection<Bytes<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    index: &Index,
    address: LinkAddress,
) -> Option<Fde<'a>> {
    let &(_, offset) = index[..index.partition_point(|&(start, _)| start <= address.0)].last()?;
    section
        .fde_from_offset(bases, offset.into(), S::cie_from_offset)
        .ok()
        .filter(|fde| fde.contains(address.0))
}

impl Entry<'_> {
    /// The function that the entry covers.
    pub fn extent(&self) -> Range<LinkAddress> {
        let (Self::Eh(_, _, fde) | Self::Debug(_, _, fde)) = self;
        LinkAddress(fde.initial_address())..LinkAddress(fde.end_address())
    }

    /// `None` if the entry is malformed. An outermost frame is taken to be a thread's.
    pub fn rule(&self, arch: Arch, address: LinkAddress) -> Option<Rule> {
        match self {
            Self::Eh(section, bases, fde) => compile(arch, section, bases, fde, address),
            Self::Debug(section, bases, fde) => compile(arch, section, bases, fde, address),
        }
    }
}

/// gimli's own rows have room for every register, and moving them is most of the work.
struct Rows;

impl gimli::UnwindContextStorage<usize> for Rows {
    type Rules = Vec<(gimli::Register, RegisterRule<usize>)>;
    type Stack = [gimli::UnwindTableRow<usize, Self>; 4];
}

fn compile<'a>(
    arch: Arch,
    section: &impl UnwindSection<Bytes<'a>>,
    bases: &BaseAddresses,
    fde: &Fde<'a>,
    address: LinkAddress,
) -> Option<Rule> {
    let mut context = UnwindContext::<_, Rows>::new_in();
    let row = fde.unwind_info_for_address(section, bases, &mut context, address.0).ok()?;
    let register = |register: gimli::Register| Some(Base::Register(u8::try_from(register.0).ok()?));
    let expression =
        |at: &UnwindExpression<usize>| Some(Box::new(Expression(at.get(section).ok()?.0.to_vec())));
    let recipe = |of: gimli::Register, rule: &RegisterRule<usize>| match rule {
        RegisterRule::SameValue => Some(Recipe::Sum(register(of)?, 0)),
        RegisterRule::Register(other) => Some(Recipe::Sum(register(*other)?, 0)),
        RegisterRule::Offset(offset) => Some(Recipe::Load(Base::Cfa, (*offset).try_into().ok()?)),
        RegisterRule::ValOffset(offset) => Some(Recipe::Sum(Base::Cfa, (*offset).try_into().ok()?)),
        RegisterRule::Expression(at) => expression(at).map(Recipe::LoadComputed),
        RegisterRule::ValExpression(at) => expression(at).map(Recipe::Computed),
        _ => Some(Recipe::Undefined),
    };

    let column = fde.cie().return_address_register();
    let return_address = match row.register(column) {
        Some(RegisterRule::Undefined) => return Some(Rule::ThreadStart),
        // A link register that has not been saved still holds it.
        rule => recipe(column, &rule.unwrap_or(RegisterRule::SameValue))?,
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register: base, offset } => {
            Recipe::Sum(register(*base)?, (*offset).try_into().ok()?)
        }
        CfaRule::Expression(at) => Recipe::Computed(expression(at)?),
    };
    let signal = fde.is_signal_trampoline();
    let general = if arch == Arch::X86_64 { 16 } else { REGISTERS };
    let changed = row.registers().filter(|(of, rule)| {
        usize::from(of.0) < general && *of != column && *rule != RegisterRule::SameValue
    });
    let restored = changed.map(|(of, rule)| Some((of.0 as u8, recipe(*of, rule)?))).collect::<Option<_>>()?;
    Some(Rule::Step(Step { cfa, return_address, restored, signal, trust: Trust::Table }))
}
