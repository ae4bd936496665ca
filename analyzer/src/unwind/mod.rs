//! Turns a sample's registers and stack into a call path, and knows whether it reached the root.
//!
//! A module's [`Tables`] compile its call frame information into a small [`Rule`] for each address
//! that is met. A [`Walker`] applies them, one frame after another.

mod cfi;
mod expression;
mod machine_code;
mod registers;
mod rule;
mod tables;
#[cfg(test)]
mod tests;
mod walker;

pub use rule::{Pc, Rule};
pub use tables::Tables;
pub use walker::{Code, Ending, Walker};
