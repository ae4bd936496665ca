//! The recorder's side of GPU work: finds CUPTI, and decodes the records that the agent sends on.

mod find;
mod records;

pub use find::{Cupti, find};
pub use records::{Decoded, Decoder};
