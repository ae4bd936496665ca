//! The smallest pieces of a chunk: variable-length integers, bincode values and record frames.

use bincode::config::{self, Config};
use bincode::{Decode, Encode};

use crate::chunk::MAX_PAYLOAD;

/// Why bytes that passed their checksum still could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    /// The data ends inside a value, or a value does not fit its type.
    #[error("a record is cut short or holds an impossible value")]
    Record,
    /// A stack refers to words or dictionary entries that do not exist.
    #[error("a stack refers to data that was never stored")]
    Stack,
    /// The stacks exceed the limits that every writer keeps to.
    #[error("the stacks are larger than the format allows")]
    TooLarge,
}

/// The limit stops a hostile length from becoming an allocation.
fn configuration() -> impl Config {
    config::standard().with_limit::<MAX_PAYLOAD>()
}

pub fn put_value(out: &mut Vec<u8>, value: &impl Encode) {
    bincode::encode_into_std_write(value, out, configuration()).expect("a Vec accepts every write");
}

pub fn take_value<T: Decode<()>>(input: &mut &[u8]) -> Result<T, Malformed> {
    let (value, used) = bincode::decode_from_slice(input, configuration()).map_err(|_| Malformed::Record)?;
    *input = &input[used..];
    Ok(value)
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub fn take_varint(input: &mut &[u8]) -> Result<u64, Malformed> {
    // Numbers of one and of two bytes alternate at random, so they take the same path.
    if let [first, second, ..] = **input
        && first & second < 0x80
    {
        let more = first >> 7;
        *input = &input[1 + usize::from(more)..];
        return Ok(u64::from(first & 0x7f) | u64::from(second * more) << 7);
    }
    take_long_varint(input)
}

fn take_long_varint(input: &mut &[u8]) -> Result<u64, Malformed> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let (&byte, rest) = input.split_first().ok_or(Malformed::Record)?;
        *input = rest;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Malformed::Record)
}

/// `to - from`, folded so that a small step in either direction is a small number.
#[inline]
pub fn step(from: u64, to: u64) -> u64 {
    let difference = to.wrapping_sub(from) as i64;
    ((difference << 1) ^ (difference >> 63)) as u64
}

/// The inverse of [`step`].
#[inline]
pub fn apply_step(from: u64, step: u64) -> u64 {
    from.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg())
}

pub fn put_frame(out: &mut Vec<u8>, tag: u64, body: &[u8]) {
    put_varint(out, tag);
    put_varint(out, body.len() as u64);
    out.extend_from_slice(body);
}

pub fn take_frame<'a>(input: &mut &'a [u8]) -> Result<(u64, &'a [u8]), Malformed> {
    let tag = take_varint(input)?;
    let length = take_varint(input)? as usize;
    Ok((tag, input.split_off(..length).ok_or(Malformed::Record)?))
}
