//! Takes fields off the front of a kernel record.

use crate::record::Task;
use crate::wire::Malformed;

pub struct Fields<'a>(pub &'a [u64]);

impl<'a> Fields<'a> {
    pub fn words(&mut self, count: u64) -> Result<&'a [u64], Malformed> {
        self.0.split_off(..count as usize).ok_or(Malformed::Record)
    }

    pub fn word(&mut self) -> Result<u64, Malformed> {
        self.0.split_off_first().copied().ok_or(Malformed::Record)
    }

    pub fn word_if(&mut self, present: bool) -> Result<Option<u64>, Malformed> {
        present.then(|| self.word()).transpose()
    }

    /// Two 32-bit fields.
    pub fn pair(&mut self) -> Result<(u32, u32), Malformed> {
        self.word().map(|word| (word as u32, (word >> 32) as u32))
    }

    pub fn task(&mut self) -> Result<Task, Malformed> {
        self.pair().map(|(pid, tid)| Task { pid, tid })
    }

    /// The text that ends the record, up to its terminator.
    pub fn text(&self) -> &'a [u8] {
        let bytes: &[u8] = bytemuck::cast_slice(self.0);
        &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
    }
}
