//! End-to-end tests: real programs from `samples/`, recorded and analyzed by the two binaries.
//!
//! The samples spend CPU time by their own clocks, and the tests wait for events rather than for
//! time to pass, so a busy machine changes no result.

#[macro_use]
mod support;

mod agent;
mod calls;
mod control;
mod counting;
mod counting_live;
mod data;
mod debug_files;
mod debuginfod;
mod deep;
mod endings;
mod foreign;
mod frames;
mod gpu;
mod hostile;
mod jit;
mod layouts;
mod listing;
mod load;
mod many_runs;
mod names;
mod other_tools;
mod outputs;
mod perf_data;
mod released;
mod sampled_events;
mod store;
mod terminal;
mod totals;
mod transparency;
mod views;
mod waits;
