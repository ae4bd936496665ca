//! What a Callgrove trace holds and how it is stored. `docs/format.md` specifies the bytes.
//!
//! A trace is a sequence of [`chunk`]s. State chunks hold [`record`]s about the run and its
//! processes; others hold a [`batch`] of samples, whose stacks go through the [`stack`] codec, or the
//! program's [`calls`]. A [`pack`] is a finished profile in the same chunks.

pub mod address;
pub mod arch;
pub mod batch;
pub mod calls;
pub mod chunk;
pub mod identity;
pub mod kallsyms;
pub mod kernel;
pub mod pack;
pub mod perf_map;
pub mod record;
pub mod regions;
pub mod stack;
pub mod system;
pub mod text;
pub mod vdso;
mod wire;

pub use wire::Malformed;
