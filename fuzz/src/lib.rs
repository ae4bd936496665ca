//! What the fuzz targets share. Each runs the whole of `analyze`, so that what a parser lets through is used too.
//!
//! A mutated trace would fail its checksums, so the fuzzer's inputs are *loose*: for each chunk, its kind as a byte,
//! its length as two, and its payload uncompressed.

use std::io::Write;

use callgrove_format::chunk::{Kind, TraceWriter};

const QUERIES: [&str; 16] = [
    "--folded --lines",
    "--flamegraph --by thread",
    "--text --view bottom-up --collapse-recursion",
    "--csv --view flat --stats thread",
    "--json --view modules --by rank",
    "--text --view timeline",
    "--text --view threads --time 1ms..",
    "--folded --view data",
    "--text --creation-context --no-inline",
    "--text --view assembly",
    "--text --loops --hide a --focus e",
    "--summary",
    "--pack",
    "--pprof",
    "--firefox",
    "--text --scaling weak --base INPUT",
];

/// Analyzes a file in the way that `choice` picks. Only a panic, a hang or too much memory is a fault.
pub fn analyze(content: &[u8], choice: u8) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(content).unwrap();
    let path = file.path().to_str().unwrap();
    let query = QUERIES[usize::from(choice) % QUERIES.len()].split(' ');
    let arguments = ["analyze", "INPUT", "-o", "/dev/null"].into_iter().chain(query);
    let _ = callgrove_analyzer::run_with(arguments.map(|word| if word == "INPUT" { path } else { word }));
}

/// Analyzes a loose file, whose last byte is the choice.
pub fn analyze_loose(magic: [u8; 12], input: &[u8]) {
    let Some((&choice, mut rest)) = input.split_last() else { return };
    let mut content = Vec::new();
    let mut writer = TraceWriter::new(&mut content).unwrap();
    while let [kind, low, high, more @ ..] = rest {
        let payload;
        (payload, rest) = more.split_at(more.len().min(u16::from_le_bytes([*low, *high]).into()));
        writer.write(Kind((*kind).into()), payload).unwrap();
    }
    content[..magic.len()].copy_from_slice(&magic);
    analyze(&content, choice);
}
