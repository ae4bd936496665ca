//! The recorder: runs a command and stores its samples, staying out of its way.
//!
//! [`source`]s open events that write to the kernel's rings (`perf`). The `session` loop wakes when
//! they fill, `drain` takes their records in order, and `track` knows enough about each process to
//! scrub its stacks. Two threads work off that path: `writer` compresses and writes chunks, and
//! `keep` saves what will not exist later.

mod cli;
mod deep;
mod drain;
pub mod events;
mod finals;
mod keep;
pub mod machine;
mod output;
mod perf;
mod report;
mod session;
pub mod source;
mod sys;
mod sysfs;
mod track;
mod writer;

pub use cli::main;
