//! The reading side of the stack codec.

use rustc_hash::FxHashMap;

use super::image::Image;
use super::{CONTROL, END, KEEP_ALL, KNOWN, RELATIVE, SAME_END, SAME_LENGTH, Snapshot, Usage};
use crate::wire::{Malformed, apply_step, take_varint};

/// Decodes the stacks of one chunk.
#[derive(Default)]
pub struct Decoder {
    threads: FxHashMap<u64, Image>,
    values: Values,
    kernel: Vec<u64>,
    usage: Usage,
}

impl Decoder {
    /// Also returns the address from which every word is as in the thread's previous snapshot.
    pub fn decode(&mut self, thread: u64, input: &mut &[u8]) -> Result<(Snapshot<'_>, u64), Malformed> {
        let longest = self.threads.get(&thread).map(|image| image.longest);
        let image = self.threads.entry(thread).or_default();
        let sp = apply_step(image.sp, take_varint(input)?);
        let previous = image.slots();
        let length = match take_varint(input)? {
            SAME_END => previous.end.checked_sub(sp / 8).ok_or(Malformed::Stack)?,
            SAME_LENGTH => previous.end - previous.start,
            given => given - 2,
        } as usize;
        self.usage = self.usage.with(length, longest).ok_or(Malformed::TooLarge)?;
        sp.checked_add(length as u64 * 8).ok_or(Malformed::Stack)?;

        self.kernel.clear();
        for _ in 0..take_varint(input)? {
            self.kernel.push(self.values.take(take_varint(input)?, sp, input)?);
        }
        let pc = self.values.take(take_varint(input)?, sp, input)?;
        let mut registers = image.registers.iter_mut();
        loop {
            let token = take_varint(input)?;
            if token == CONTROL {
                break;
            }
            let register = registers.nth((token >> 2) as usize).ok_or(Malformed::Stack)?;
            *register = self.values.take(token, sp, input)?;
        }

        let shared = image.slide(sp, length);
        let words = image.words();
        // Tracks real changes, since the encoder stores short unchanged runs again.
        let mut changed_below = if shared.end < length { length } else { shared.start };
        words[..shared.start].fill(0);
        words[shared.end..].fill(0);
        let mut next = 0;
        loop {
            let token = take_varint(input)?;
            let control = if token & 3 == CONTROL { Some(take_varint(input)?) } else { None };
            let at = if control == Some(END) { length } else { next + (token >> 2) as usize };
            let gap = words.get_mut(next..at).ok_or(Malformed::Stack)?;
            if at > changed_below
                && let Some(last) = gap.iter().rposition(|&word| word != 0)
            {
                changed_below = changed_below.max(next + last + 1);
            }
            if next < shared.end && at > shared.start {
                gap.fill(0);
            }
            next = match control {
                Some(END) => break,
                Some(count) => {
                    let end =
                        if count == KEEP_ALL { shared.end } else { at.saturating_add(count as usize - 1) };
                    if at < shared.start || at > end || end > shared.end {
                        return Err(Malformed::Stack);
                    }
                    end
                }
                None => {
                    let word = words.get_mut(at).ok_or(Malformed::Stack)?;
                    let value = self.values.take(token, sp + at as u64 * 8, input)?;
                    if std::mem::replace(word, value) != value {
                        changed_below = changed_below.max(at + 1);
                    }
                    at + 1
                }
            };
        }
        let (registers, words) = image.contents();
        Ok((Snapshot { pc, sp, registers, words, kernel: &self.kernel }, sp + changed_below as u64 * 8))
    }
}

#[derive(Default)]
struct Values {
    dictionary: Vec<u64>,
}

impl Values {
    /// Reads the operand of `token`, whose value was found at address `origin`.
    #[inline(always)]
    fn take(&mut self, token: u64, origin: u64, input: &mut &[u8]) -> Result<u64, Malformed> {
        let operand = take_varint(input)?;
        let known =
            self.dictionary.get(std::hint::select_unpredictable(token & 3 == KNOWN, operand as usize, 0));
        match (token & 3, known) {
            // Which of the two comes next cannot be predicted, so both are worked out.
            (RELATIVE | KNOWN, Some(&known)) => Ok(std::hint::select_unpredictable(
                token & 3 == KNOWN,
                known,
                origin.wrapping_add(operand.wrapping_mul(8)),
            )),
            (RELATIVE, None) => Ok(origin.wrapping_add(operand.wrapping_mul(8))),
            (KNOWN | CONTROL, _) => Err(Malformed::Stack),
            _ => {
                let value = apply_step(self.dictionary.last().copied().unwrap_or(0), operand);
                self.dictionary.push(value);
                Ok(value)
            }
        }
    }
}
