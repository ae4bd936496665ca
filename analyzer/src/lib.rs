//! The analyzer: all the thinking that the recorder left for later.
//!
//! Data flows one way. [`replay`] rebuilds the processes and streams their samples through
//! `unwind` into the [`cct`] and its [`metrics`]; [`symbols`] names what was hit; [`views`] turn the
//! resulting [`profile`] into rows, which `tui` and [`export`] only draw. [`input`] chooses between
//! replay and the readers of [`pack`]s and other tools' files, and merges what they make.

pub mod cct;
mod cli;
pub mod export;
mod ids;
pub mod input;
mod isa;
mod limits;
pub mod metrics;
pub mod module;
pub mod pack;
mod parallel;
mod pprof;
pub mod profile;
pub mod quality;
pub mod replay;
pub mod sources;
pub mod symbols;
mod text;
mod tui;
mod unwind;
pub mod views;

pub use cli::{main, run_with};
