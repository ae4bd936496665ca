//! Turns a sample's registers and stack into a call path, and knows whether it reached the root.
//!
//! A module's [`Tables`] compile its call frame information into a small [`Rule`] for each address
//! that is met. A [`Walker`] applies them, one frame after another.

mod cfi;
mod epilogue;
mod expression;
mod path;
mod prologue;
mod registers;
mod rule;
mod tables;
#[cfg(test)]
mod tests;
mod walker;

pub use rule::{Base, Pc, Recipe, Rule, Step, Trust};
pub use tables::{Tables, planted};
pub use walker::{Code, Ending, Walker};
