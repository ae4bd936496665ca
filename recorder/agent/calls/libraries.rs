//! Where each library's unwind tables are. It is read without the loader's lock, which `fork` can leave held.

use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The stacks that pass through any more have no keys.
const MOST: usize = 4096;

/// The start and the end of some code, and its `.eh_frame_hdr`.
static TABLES: [[AtomicUsize; 3]; MOST] = [const { [const { AtomicUsize::new(0) }; 3] }; MOST];
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// This and [`add`] are called with the loader's lock held.
pub fn clear() {
    COUNT.store(0, Release);
}

pub fn add(code: Range<usize>, table: usize) {
    if let Some(entry) = TABLES.get(COUNT.load(Relaxed)) {
        entry[1].store(0, Release);
        [(0, code.start), (2, table), (1, code.end)]
            .into_iter()
            .for_each(|(at, value)| entry[at].store(value, Release));
        COUNT.fetch_add(1, Release);
    }
}

/// An entry that is rewritten meanwhile may give another library's table, which has no rule for the address.
pub fn frame_table(address: usize) -> Option<usize> {
    let mut entries = TABLES.iter().take(COUNT.load(Acquire));
    entries
        .find(|[start, end, _]| (start.load(Acquire)..end.load(Acquire)).contains(&address))
        .map(|entry| entry[2].load(Acquire))
}
