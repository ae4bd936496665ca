//! Where a thread's stack ends. The kernel's copy runs on into whatever lies above it.
//!
//! Usually the stack is the mapping that holds the stack pointer. A signal stack and a goroutine's
//! are a small part of theirs, and have their ends written within them.

use std::ops::Range;

use callgrove_format::arch::Arch;
use callgrove_format::stack::MAX_WORDS;

/// A larger `uc_stack` is a chance likeness.
const LARGEST_SIGNAL_STACK: u64 = 64 << 20;
/// What is kept above a goroutine's last frame record.
const GO_MARGIN: u64 = 64;
/// How much of a deep goroutine's stack is read. The rest of its mapping is Go's heap.
const GO_DEPTH: u64 = 512 << 10;

/// What the kernel copied for a sample.
pub struct StackCopy<'a> {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub words: &'a [u64],
}

/// How much of a copy is stack, and what it lacks.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Extent {
    /// The words that belong to the stack.
    pub words: usize,
    /// Whether the stack may go on beyond them.
    pub is_cut: bool,
    /// The whole of the thread's stack in use, if the copy does not hold it; else empty.
    pub unseen: Range<u64>,
    /// The signal stack in use, if the thread is on one; else empty.
    pub signal_stack: Range<u64>,
}

/// The stacks of one thread.
#[derive(Default)]
pub struct Stacks {
    /// The stack that the thread began on, where the agent has told of it.
    pub home: Range<u64>,
    /// The mapping or signal stack of the last sample. Unknown if the record of the mapping was lost.
    current: Option<Range<u64>>,
    /// The mapping that it was on before, as a coroutine's frames may point there.
    previous: Range<u64>,
    /// The mapping that holds a signal stack, once one has been found.
    with_signal_stack: Range<u64>,
    /// The stack that the running signal handler interrupted.
    interrupted: Range<u64>,
}

impl Stacks {
    /// `mapping` gives the data mapping that holds an address.
    pub fn survey(
        &mut self,
        copy: &StackCopy,
        in_go: bool,
        mapping: impl Fn(u64) -> Option<Range<u64>>,
    ) -> Extent {
        let home = self.home.clone();
        let mapping = |address| if home.contains(&address) { Some(home.clone()) } else { mapping(address) };
        let (sp, own) = (copy.sp, mapping(copy.sp));
        let moved =
            self.current.as_ref().is_none_or(|current| own.as_ref().is_none_or(|own| own.end != current.end));
        let signal = (moved || self.with_signal_stack.contains(&sp)).then(|| signal_context(copy)).flatten();
        let signal = signal.and_then(|(top, sp)| Some((top, sp, mapping(sp)?)));
        if moved && self.interrupted.is_empty() {
            self.previous = self.current.take().unwrap_or_default();
        }
        let bounded =
            |from: u64, top: u64| from & !7..top.min(from.saturating_add(MAX_WORDS as u64 * 8)) & !7;

        let mut extent = Extent::default();
        let mut top = own.as_ref().map(|own| own.end);
        (self.current, self.interrupted) = (own, 0..0);
        if let Some((signal_top, interrupted_sp, home)) = signal {
            self.with_signal_stack = self.current.replace(sp..signal_top).unwrap_or_default();
            (extent.signal_stack, extent.unseen) =
                (bounded(sp, signal_top), bounded(interrupted_sp, home.end));
            (top, self.interrupted) = (Some(signal_top), home);
        }
        let copy_end = sp.saturating_add(copy.words.len() as u64 * 8);
        if in_go && extent.unseen.is_empty() && top.is_none_or(|top| top > copy_end) {
            top =
                Some(goroutine_top(copy).unwrap_or(sp.saturating_add(GO_DEPTH)).min(top.unwrap_or(u64::MAX)));
        }
        extent.is_cut = top.is_none_or(|top| top & !7 > copy_end);
        extent.words = top.map_or(usize::MAX, |top| (top - sp) as usize / 8).min(copy.words.len());
        if let Some(top) = top.filter(|_| extent.is_cut && extent.unseen.is_empty()) {
            extent.unseen = bounded(sp, top);
        }
        extent
    }

    /// The end of the mapping or signal stack of the last sample.
    pub fn top(&self) -> Option<u64> {
        self.current.as_ref().map(|current| current.end)
    }

    /// The other stacks that the last sample's frames may point into.
    pub fn others(&self) -> [Range<u64>; 2] {
        let elsewhere = Some(self.previous.end) != self.top() && self.previous != self.with_signal_stack;
        [self.interrupted.clone(), if elsewhere { self.previous.clone() } else { 0..0 }]
    }
}

/// The top of the signal stack that the thread is on, and the stack pointer that the signal interrupted.
/// The kernel's signal frame describes the signal stack as a base, flags and a size.
fn signal_context(copy: &StackCopy) -> Option<(u64, u64)> {
    let distance = Arch::HOST.interrupted_sp_after_uc_stack();
    copy.words.windows(distance + 1).zip((copy.sp..).step_by(8)).find_map(|(frame, address)| {
        let (base, size, interrupted) = (frame[0], frame[2], frame[distance]);
        let stack = base..base.checked_add(size).filter(|_| size <= LARGEST_SIGNAL_STACK)?;
        // The flags are an `int` with at most its highest bit set, and the frame is the stack's first.
        let fits = frame[1] as u32 & 0x7fff_ffff == 0 && stack.contains(&copy.sp) && stack.contains(&address);
        (fits && stack.end - address < 32 << 10 && !stack.contains(&interrupted))
            .then_some((stack.end, interrupted))
    })
}

/// Go always keeps frame pointers, and a chain of them ends at zero or leaves for another stack.
/// `None` if it goes beyond the copy, as it also does on aarch64 when it begins just below the stack pointer.
fn goroutine_top(copy: &StackCopy) -> Option<u64> {
    let reach = copy.words.len() as u64 * 8;
    let mut record = copy.fp.wrapping_sub(copy.sp);
    loop {
        let next = copy.words.get(record as usize / 8)?.wrapping_sub(copy.sp);
        if next <= record || next - record > reach {
            return Some(copy.sp + record + GO_MARGIN);
        }
        record = next;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAP: Range<u64> = 0x10_0000..0x90_0000;
    const HOME: Range<u64> = 0x7000_0000..0x7010_0000;

    fn survey(sp: u64, fp: u64, words: &[u64], in_go: bool) -> Extent {
        let mapping = |address| [HEAP, HOME].into_iter().find(|mapping| mapping.contains(&address));
        Stacks::default().survey(&StackCopy { pc: 0, sp, fp, words }, in_go, mapping)
    }

    #[test]
    fn a_copy_is_trimmed_to_its_mapping_or_else_is_cut() {
        assert_eq!(survey(HOME.end - 80, 0, &[0; 100], false), Extent { words: 10, ..Extent::default() });
        let sp = HOME.start + 800;
        assert_eq!(
            survey(sp, 0, &[0; 100], false),
            Extent { words: 100, is_cut: true, unseen: sp..HOME.end, signal_stack: 0..0 }
        );
    }

    #[test]
    fn a_signal_stack_ends_where_its_frame_says_and_leads_to_the_interrupted_stack() {
        let (sp, mut words) = (HEAP.start + 0x2000, [0; 200]);
        (words[10], words[12]) = (HEAP.start, 0x2000 + 800);
        words[10 + Arch::HOST.interrupted_sp_after_uc_stack()] = HOME.end - 64;
        let expected =
            Extent { words: 100, is_cut: false, unseen: HOME.end - 64..HOME.end, signal_stack: sp..sp + 800 };
        assert_eq!(survey(sp, 0, &words, false), expected);
    }

    #[test]
    fn a_goroutine_ends_with_its_frame_pointers() {
        let (sp, mut words) = (HEAP.start, [7; 200]);
        (words[2], words[20]) = (sp + 160, 0);
        assert_eq!(survey(sp, sp + 16, &words, true), Extent { words: 28, ..Extent::default() });
        words[20] = sp + 1700;
        assert_eq!(survey(sp, sp + 16, &words, true).unseen, sp..sp + GO_DEPTH);
    }
}
