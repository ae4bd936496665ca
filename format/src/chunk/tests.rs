//! Chunks read back, and damage stays where it is.

use std::io::Write;

use super::*;

fn payloads() -> Vec<Vec<u8>> {
    (1..=4u8).map(|chunk| (0..40).map(|at| chunk.wrapping_mul(at)).collect()).collect()
}

/// The trace, and where each chunk ends.
fn trace() -> (Vec<u8>, Vec<usize>) {
    let mut bytes = Vec::new();
    let mut writer = TraceWriter::new(&mut bytes).unwrap();
    let mut ends = Vec::new();
    for payload in payloads() {
        writer.write(Kind::STATE, &payload).unwrap();
        ends.push(writer.written() as usize);
    }
    (bytes, ends)
}

fn open(bytes: &[u8]) -> Result<TraceFile, OpenError> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    TraceFile::open(file)
}

/// The intact payloads, and whether any damage was reported.
fn read(bytes: &[u8]) -> (Vec<Vec<u8>>, bool) {
    let trace = open(bytes).unwrap();
    let intact: Vec<_> = trace.chunks().iter().filter_map(|chunk| trace.payload(chunk).ok()).collect();
    let damaged = intact.len() < trace.chunks().len() || !trace.damage().is_empty();
    (intact, damaged)
}

fn without(chunk: usize) -> Vec<Vec<u8>> {
    let mut rest = payloads();
    rest.remove(chunk);
    rest
}

#[test]
fn a_cut_trace_keeps_every_whole_chunk() {
    let (bytes, ends) = trace();
    for length in FILE_HEADER..=bytes.len() {
        let whole = ends.partition_point(|&end| end <= length);
        let on_boundary = length == FILE_HEADER || ends.contains(&length);
        assert_eq!(read(&bytes[..length]), (payloads()[..whole].to_vec(), !on_boundary), "cut at {length}");
    }
}

#[test]
fn a_changed_byte_costs_only_its_own_chunk() {
    let (bytes, ends) = trace();
    for at in FILE_HEADER..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 0x55;
        assert_eq!(read(&changed), (without(ends.partition_point(|&end| end <= at)), true), "byte {at}");
    }
}

#[test]
fn removed_bytes_cost_only_their_own_chunk() {
    let (bytes, ends) = trace();
    for removed in [ends[0]..ends[1], ends[1] - 9..ends[1] - 2] {
        let mut shorter = bytes.clone();
        shorter.drain(removed);
        assert_eq!(read(&shorter), (without(1), true));
    }
}

#[test]
fn a_repeated_chunk_is_not_read_twice() {
    let (bytes, ends) = trace();
    assert_eq!(read(&[&bytes[..], &bytes[ends[0]..ends[1]]].concat()), (payloads(), true));
}

#[test]
fn other_files_are_refused_by_cause() {
    assert!(matches!(open(b""), Err(OpenError::Empty)));
    assert!(matches!(open(b"\x7fELF and a good deal more"), Err(OpenError::NotATrace)));
    assert!(matches!(open(&MAGIC[..5]), Err(OpenError::CutHeader)));
    assert!(matches!(open(&[&MAGIC[..], &[9, 0, 0, 0]].concat()), Err(OpenError::Version(9))));
}
