//! Copies a thread's stack into a message, without ever touching memory that may not be there.

use core::cell::Cell;
use core::ops::Range;

use crate::link;
use crate::shared::STACK_WORDS;
use crate::sys::{self, SMALL_PAGE};
use crate::thread::Thread;

/// How many words are copied of a stack whose top is not known, such as a coroutine's.
const FOREIGN_WORDS: usize = 8192;

/// The stack that a thread was started on.
pub struct Stack {
    /// An estimate, which may be too low.
    bottom: Cell<usize>,
    /// From here to the top it has been seen to be readable.
    checked: Cell<usize>,
    top: Cell<usize>,
}

impl Stack {
    pub fn set(&self, top: usize, size: usize) {
        self.bottom.set(top.saturating_sub(size));
        self.checked.set(top);
        self.top.set(top);
    }

    pub fn bounds(&self) -> Range<usize> {
        self.bottom.get()..self.top.get()
    }

    /// Notes that a range can no longer be read, as when fibres with guard pages are carved from the stack.
    pub fn forbid(&self, range: Range<usize>) {
        if range.start < self.top.get() && range.end > self.checked.get() {
            self.checked.set(range.end.min(self.top.get()));
        }
    }

    #[inline]
    pub fn holds(&self, sp: usize) -> bool {
        self.bounds().contains(&sp) && (sp >= self.checked.get() || self.extend(sp))
    }

    #[cold]
    fn extend(&self, sp: usize) -> bool {
        let page = sp & !(SMALL_PAGE - 1);
        let readable = (page..self.checked.get()).step_by(SMALL_PAGE).all(sys::is_readable);
        if readable {
            self.checked.set(page);
        }
        readable
    }
}

/// Sends a message of `fields` and the stack from `sp` up.
#[inline]
pub fn send_with_stack(thread: &Thread, kind: u8, fields: &[u64], sp: usize) {
    if !sp.is_multiple_of(8) {
        link::send(thread, kind, fields, 0, |_| 0);
    } else if thread.stack.holds(sp) {
        link::send(thread, kind, fields, ((thread.stack.top.get() - sp) / 8).min(STACK_WORDS), |words| {
            // SAFETY: that part of the stack is readable. Other threads may be changing their data in it,
            // but not the return addresses.
            unsafe { core::ptr::copy_nonoverlapping(sp as *const u64, words.as_mut_ptr(), words.len()) };
            words.len()
        });
    } else {
        link::send(thread, kind, fields, FOREIGN_WORDS, |words| {
            let (to, from) = ([words.as_mut_ptr() as usize, size_of_val(words)], [sp, size_of_val(words)]);
            // SAFETY: the kernel writes only within `words`, and stops at a page that it cannot read.
            unsafe { kernel!(PROCESS_VM_READV, thread.tid.get(), &raw const to, 1, &raw const from, 1) }
                .unwrap_or(0)
                / 8
        });
    }
}
