//! Works out a rule for code that has no tables and no return to follow, by following it from its
//! function's entry to the pc. Such code loops for ever, or ends in a computed jump or a call of `exit`.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use callgrove_format::arch::Arch;
use rustc_hash::FxHashMap;

use super::path::{BUDGET, Path, Value, ends_function};
use super::rule::{Base, Pc, Recipe, Step, Trust};
use crate::isa::{self, Flow};

/// How far before a call its function's entry is looked for, in bytes.
const LONGEST_FUNCTION: u64 = 1024;

/// Shows `visit` each path from `entry`, as it has just passed an instruction, until that returns something.
/// `Err` if the code is too long, or moves the stack pointer in a loop.
fn explore<'a, T>(
    arch: Arch,
    entry: u64,
    code_at: &impl Fn(u64) -> &'a [u8],
    starts_function: &impl Fn(u64) -> bool,
    mut visit: impl FnMut(&Path, Flow) -> Option<T>,
) -> Result<Option<T>, ()> {
    let (mut paths, mut seen) = (VecDeque::from([Path::at(entry)]), FxHashMap::default());
    while let Some(mut path) = paths.pop_front() {
        while let Entry::Vacant(unseen) = seen.entry(path.address)
            && let Some(instruction) = isa::decode(arch, code_at(path.address), path.address)
        {
            unseen.insert(path.registers[arch.sp()]);
            if seen.len() > BUDGET {
                return Err(());
            }
            instruction.effects.iter().for_each(|&effect| path.apply(effect));
            path.address = instruction.next_address();
            match instruction.flow {
                Flow::Call(_) if path.has_overrun(arch) => break,
                Flow::Jump(target) | Flow::Branch(target)
                    if seen.get(&target).is_some_and(|&sp| sp != path.registers[arch.sp()]) =>
                {
                    path.registers[arch.sp()] = Value::Unknown
                }
                Flow::Call(_) => path.call(arch),
                _ => {}
            }
            if let Flow::Jump(target) = instruction.flow {
                path.address = target;
            }
            let branch = match instruction.flow {
                Flow::Branch(address) => Some(Path { address, ..path.clone() }),
                _ => None,
            };
            if let Some(found) = branch.iter().chain([&path]).find_map(|path| visit(path, instruction.flow)) {
                return Ok(Some(found));
            }
            match instruction.flow {
                Flow::Next | Flow::Jump(_) | Flow::Branch(_) => {
                    branch.into_iter().for_each(|path| paths.push_front(path))
                }
                // Paths that have passed fewer calls come first, as they are surer to be real.
                Flow::Call(_) => {
                    paths.extend(
                        (!ends_function(arch, path.address, code_at, starts_function)).then_some(path),
                    );
                    break;
                }
                _ => break,
            }
        }
    }
    Ok(None)
}

/// The step from `pc`, in the function that begins at `entry`.
pub fn follow<'a>(
    arch: Arch,
    entry: u64,
    pc: Pc,
    code_at: &impl Fn(u64) -> &'a [u8],
    starts_function: &impl Fn(u64) -> bool,
) -> Option<Step> {
    if pc == Pc::Exact(entry) {
        return undo(arch, &Path::at(entry));
    }
    let arrives = |path: &Path, flow| {
        let in_the_same_way = match pc {
            Pc::Return(_) => matches!(flow, Flow::Call(_)),
            Pc::Exact(_) => matches!(flow, Flow::Next | Flow::Call(_) | Flow::Jump(_) | Flow::Branch(_)),
        };
        (path.address == pc.value() && in_the_same_way).then(|| undo(arch, path))
    };
    explore(arch, entry, code_at, starts_function, arrives).ok()??
}

/// How far above the stack pointer the frame pointer is at `pc`, in the function that begins at `entry`.
/// If no path is found to `pc`, as behind a jump table, it is the distance that every other call has.
pub fn frame_pointer_offset<'a>(
    arch: Arch,
    entry: u64,
    pc: Pc,
    code_at: &impl Fn(u64) -> &'a [u8],
) -> Option<u64> {
    let offset = |path: &Path| {
        let [(base, sp), (same_base, fp)] = [path.sum(arch.sp() as u8, 0)?, path.sum(arch.fp() as u8, 0)?];
        u64::try_from(fp.checked_sub(sp)?).ok().filter(|_| base == same_base)
    };
    let mut at_calls = Vec::new();
    let arrives = |path: &Path, flow| {
        at_calls.extend(matches!(flow, Flow::Call(_)).then(|| offset(path)));
        (path.address == pc.value()).then(|| offset(path))
    };
    explore(arch, entry, code_at, &|_| false, arrives).ok()?.unwrap_or_else(|| {
        at_calls.dedup();
        if let [only] = at_calls[..] { only } else { None }
    })
}

/// The step from a call in stripped code. `boundary` is any instruction before its function.
///
/// The entry comes after an instruction that may not run on, but so do other blocks. Only from the
/// entry does the code align the stack for a call, or save the link register.
pub fn follow_from_unknown_entry<'a>(
    arch: Arch,
    boundary: u64,
    return_address: u64,
    code_at: &impl Fn(u64) -> &'a [u8],
    starts_function: &impl Fn(u64) -> bool,
) -> Option<Step> {
    let before = isa::sweep(arch, code_at(boundary), boundary)
        .take_while(|instruction| instruction.next_address() < return_address);
    let entries: Vec<_> = before
        .filter(|instruction| !matches!(instruction.flow, Flow::Next | Flow::Branch(_)))
        .map(|instruction| instruction.next_address())
        .filter(|entry| return_address - entry <= LONGEST_FUNCTION)
        .collect();
    entries.into_iter().rev().find_map(|entry| {
        follow(arch, entry, Pc::Return(return_address), code_at, starts_function)
            .filter(|step| matches!(step.cfa, Recipe::Sum(_, size) if size % 16 == 0))
    })
}

/// False if the function at `entry` is seen to stay on the stack until it returns, with no tail call
/// through a pointer.
pub fn may_hand_over<'a>(arch: Arch, entry: u64, code_at: &impl Fn(u64) -> &'a [u8]) -> bool {
    let hands_over = |path: &Path, flow| {
        let has_frame = matches!(path.sum(arch.sp() as u8, 0), Some((_, ..0)));
        (matches!(flow, Flow::Indirect | Flow::TailCall(_)) && !has_frame).then_some(())
    };
    explore(arch, entry, code_at, &|_| false, hands_over) != Ok(None)
}

/// The step that gives back the registers with which `path` began.
fn undo(arch: Arch, path: &Path) -> Option<Step> {
    let (sp, fp) = (arch.sp() as u8, arch.fp() as u8);
    let slot = |register| {
        let saved =
            |&&((base, _), value): &&((u8, i32), Value)| base == sp && value == Value::Sum((register, 0));
        path.stored.iter().find(saved).map(|&((_, offset), _)| offset)
    };
    let offset_of =
        |register| path.sum(register, 0).filter(|&(base, _)| base == sp).map(|(_, offset)| offset);
    let (base, below) = match offset_of(fp) {
        Some(record) if slot(fp) == Some(record) => (fp, record),
        _ => (sp, offset_of(sp)?),
    };
    let link = isa::link_register(arch);
    let pushed = if link.is_some() { 0 } else { 8 };
    let recipe = |register: u8| match slot(register) {
        _ if path.registers[usize::from(register)] == Value::Sum((register, 0)) => {
            Some(Recipe::Sum(Base::Register(register), 0))
        }
        slot => Some(Recipe::Load(Base::Cfa, slot?.checked_sub(pushed)?)),
    };
    let changed = isa::callee_saved(arch).iter().filter(|&&kept| path.sum(kept, 0) != Some((kept, 0)));
    Some(Step {
        cfa: Recipe::Sum(Base::Register(base), pushed.checked_sub(below).filter(|_| below <= 0)?),
        return_address: link.map_or(Some(Recipe::Load(Base::Cfa, -8)), recipe)?,
        restored: changed
            .map(|&register| (register, recipe(register).unwrap_or(Recipe::Undefined)))
            .collect(),
        signal: false,
        trust: Trust::Code,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame_size(code: &[u8], entry: Option<u64>, return_address: u64) -> Option<Recipe> {
        let (arch, code_at) = (Arch::X86_64, |at| code.get(at as usize..).unwrap_or_default());
        let step = match entry {
            Some(entry) => follow(arch, entry, Pc::Return(return_address), &code_at, &|_| false),
            None => follow_from_unknown_entry(arch, 0, return_address, &code_at, &|_| false),
        };
        step.map(|step| step.cfa)
    }

    #[test]
    fn an_entry_is_told_from_the_blocks_of_its_function_and_from_the_function_before() {
        // push rax; call 0; then: push rbx; sub rsp, 16; call 0; jmp next; call 0
        let code =
            b"\x50\xe8\xfa\xff\xff\xff\x53\x48\x83\xec\x10\xe8\xf0\xff\xff\xff\xeb\x00\xe8\xe9\xff\xff\xff";
        for entry in [Some(6), None] {
            assert_eq!(frame_size(code, entry, 23), Some(Recipe::Sum(Base::Register(7), 32)));
        }
    }

    #[test]
    fn the_frame_pointer_is_derived_only_in_a_frame_of_fixed_size() {
        let offset = |code: &[u8]| {
            let code_at = |at| code.get(at as usize..).unwrap_or_default();
            frame_pointer_offset(Arch::X86_64, 0, Pc::Return(code.len() as u64), &code_at)
        };
        // push rbp; mov rbp, rsp; push rbx; sub rsp, 24 or rax; call 0
        assert_eq!(offset(b"\x55\x48\x89\xe5\x53\x48\x83\xec\x18\xe8\xf2\xff\xff\xff"), Some(32));
        assert_eq!(offset(b"\x55\x48\x89\xe5\x53\x48\x29\xc4\xe8\xf3\xff\xff\xff"), None);
    }

    #[test]
    fn a_frame_that_grows_in_a_loop_has_no_known_size() {
        // again: sub rsp, 8; cmp rsp, r11; jne again; call 0
        assert_eq!(
            frame_size(b"\x48\x83\xec\x08\x4c\x39\xdc\x75\xf7\xe8\xf2\xff\xff\xff", Some(0), 14),
            None
        );
    }
}
