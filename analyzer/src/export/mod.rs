//! The outputs. Each only draws what [`views`](crate::views) computed.

pub mod addresses;
pub mod flamegraph;
pub mod folded;
pub mod summary;
pub mod text;
