//! The consumer's side of one kernel ring: no locks, and no copy unless a record wraps.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use callgrove_format::kernel::Header;
use memmap2::{MmapOptions, MmapRaw};

/// Where `data_head` and `data_tail` lie in `perf_event_mmap_page`.
const HEAD: usize = 1024;
const TAIL: usize = 1032;

/// A header page followed by a power of two of bytes, which the kernel fills and we empty.
pub struct Ring {
    map: MmapRaw,
    page: usize,
    /// The data's length in words.
    length: usize,
    /// Both count bytes since the ring was made. The kernel leaves `tail..head` alone.
    head: u64,
    tail: u64,
}

impl Ring {
    /// The mapping is writable, which stops the kernel from overwriting unread records.
    pub fn map(event: &impl AsRawFd, size: usize, page: usize) -> io::Result<Self> {
        assert!(size.is_power_of_two() && size >= page && page >= TAIL + 8);
        let map = MmapOptions::new().len(page + size).map_raw(event.as_raw_fd())?;
        Ok(Self { map, page, length: size / 8, head: 0, tail: 0 })
    }

    fn position(&self, at: usize) -> &AtomicU64 {
        // SAFETY: both positions are aligned words in the header page, which lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(at).cast()) }
    }

    /// The unread words, as the part before the ring's end and the part after it.
    fn unread(&self) -> (&[u64], &[u64]) {
        let start = (self.tail / 8) as usize & (self.length - 1);
        let words = (((self.head - self.tail) / 8) as usize).min(self.length);
        let before_end = words.min(self.length - start);
        // SAFETY: both parts lie within the data. `note_head` acquired the kernel's writes to them,
        // and it writes there again only after `advance`, which needs `self` back.
        unsafe {
            let data = self.map.as_ptr().add(self.page).cast::<u64>();
            (
                std::slice::from_raw_parts(data.add(start), before_end),
                std::slice::from_raw_parts(data, words - before_end),
            )
        }
    }

    /// Makes the records written so far visible.
    pub fn note_head(&mut self) {
        self.head = self.position(HEAD).load(Ordering::Acquire).max(self.tail);
    }

    /// Whether the kernel may have found no room for a record. It says so only once a later one fits.
    pub fn is_nearly_full(&self) -> bool {
        let size = self.length as u64 * 8;
        self.head - self.tail > size - (size / 4).min(4096)
    }

    /// The oldest record, cut to at most `limit` words. A header that makes no sense yields one
    /// word, which no parser accepts.
    pub fn peek<'a>(&'a self, limit: usize, scratch: &'a mut Vec<u64>) -> Option<&'a [u64]> {
        let (first, second) = self.unread();
        let words = self.next_length()?.unwrap_or(1).min(limit);
        if words <= first.len() {
            return Some(&first[..words]);
        }
        scratch.clear();
        scratch.extend_from_slice(first);
        scratch.extend_from_slice(&second[..words - first.len()]);
        Some(scratch)
    }

    /// Hands the oldest record's space back to the kernel; all space, if its header makes no sense.
    pub fn advance(&mut self) {
        self.tail = self.next_length().flatten().map_or(self.head, |words| self.tail + words as u64 * 8);
        self.position(TAIL).store(self.tail, Ordering::Release);
    }

    fn next_length(&self) -> Option<Option<usize>> {
        let (first, second) = self.unread();
        Some(Header::parse(*first.first()?).words().filter(|&words| words <= first.len() + second.len()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    const PAGE: usize = 4096;

    #[test]
    fn records_come_out_whole_and_in_order_across_the_wrap() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(2 * PAGE as u64).unwrap();
        let mut ring = Ring::map(&file, PAGE, PAGE).unwrap();
        let (mut head, mut scratch) = (0, Vec::new());
        for round in 0..200u64 {
            let record =
                |words: u64| [(words * 8) << 48].into_iter().chain((1..words).map(|at| at ^ round)).collect();
            let written: [Vec<u64>; 2] = [record(round % 37 + 1), record(101)];
            for word in written.concat() {
                file.write_all_at(&word.to_ne_bytes(), (PAGE + head % PAGE) as u64).unwrap();
                head += 8;
            }
            assert_eq!(ring.peek(usize::MAX, &mut scratch), None, "nothing shows before the head is noted");
            file.write_all_at(&head.to_ne_bytes(), HEAD as u64).unwrap();
            ring.note_head();
            for record in written {
                assert_eq!(ring.peek(usize::MAX, &mut scratch), Some(&record[..]));
                ring.advance();
            }
            assert_eq!(ring.position(TAIL).load(Ordering::Relaxed), head as u64);
        }
    }
}
