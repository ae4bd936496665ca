//! The records of a trace.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| callgrove_fuzz::analyze_loose(
    callgrove_format::chunk::MAGIC,
    input
));
