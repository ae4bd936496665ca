//! A whole file: folded stacks, pprof, perf.data and so the kernel's records, or the chunks of a trace.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| callgrove_fuzz::analyze(input, input.len() as u8));
