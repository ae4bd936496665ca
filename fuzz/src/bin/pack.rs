//! The records of a packed profile.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| callgrove_fuzz::analyze_loose(
    callgrove_format::chunk::PACK_MAGIC,
    input
));
