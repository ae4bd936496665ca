//! The recorder: runs a command and stores its samples, staying out of its way.
//!
//! [`source`]s open events that write to the kernel's rings (`perf`), or have the `agent` write to its
//! own. The `session` loop wakes when they fill, `drain` takes their records in order, `track` knows
//! enough about each process to scrub its stacks, and `waits` follows blocked threads. Two threads work off that path: `writer` compresses and writes chunks, and
//! `keep` saves what will not exist later.

mod agent;
mod cache;
mod cli;
pub mod count;
mod deep;
mod drain;
pub mod events;
mod gpu;
mod keep;
mod list;
pub mod machine;
mod modes;
mod output;
mod perf;
mod rank;
mod report;
mod session;
pub mod source;
mod stat;
mod sys;
mod sysfs;
mod system;
mod target;
mod track;
mod waits;
mod writer;

pub use cli::main;
