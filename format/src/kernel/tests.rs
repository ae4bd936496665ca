//! The kernel's records, built word by word.

use super::sample_type::*;
use super::{Abi, Activity, Body, KernelRecord, Layout, MappedFile, RawMapping};
use crate::arch::Arch;
use crate::record::Task;

const TASK: Task = Task { pid: 10, tid: 11 };
const TASK_WORD: u64 = 11 << 32 | 10;
const LAYOUT: Layout = Layout {
    register_mask: Arch::X86_64.perf_register_mask(),
    ..Layout::of(IDENTIFIER | TID | TIME | CALLCHAIN | REGS_USER | STACK_USER)
};

fn record(kind: u32, misc: u16, fields: &[&[u64]]) -> Vec<u64> {
    let fields = fields.concat();
    let size = 8 * (fields.len() as u64 + 1);
    [&[u64::from(kind) | u64::from(misc) << 32 | size << 48], &fields[..]].concat()
}

fn sample() -> Vec<u64> {
    let callchain = [4, -128_i64 as u64, 0xa, 0xb, -512_i64 as u64];
    let registers: Vec<u64> = (100..117).collect();
    record(9, 0, &[&[77, TASK_WORD, 5000], &callchain, &[2], &registers, &[32, 1, 2, 3, 4, 16]])
}

#[test]
fn a_sample_keeps_only_the_stack_that_was_copied() {
    let words = sample();
    let Ok(KernelRecord { time: 5000, id: 77, body: Body::Sample(sample) }) = LAYOUT.parse(&words) else {
        panic!("not the sample that was built");
    };
    assert_eq!(LAYOUT.time(&words), Some(5000));
    assert_eq!((sample.task, sample.abi, sample.stack), (TASK, Abi::Native, &[1, 2][..]));
    assert_eq!(sample.kernel_frames(), [0xa, 0xb]);
    let (pc, general) = sample.user_registers(Arch::X86_64);
    // The kernel's order is ax, bx, cx, dx, si, di, bp, sp, ip, r8; DWARF's is ax, dx, cx, bx.
    assert_eq!((pc, &general[..9]), (108, &[100, 103, 102, 101, 104, 105, 106, 107, 109][..]));
}

#[test]
fn fields_of_varying_length_lead_to_the_same_stack() {
    // A group with one time, ids and losses; a branch stack of calls with a hardware index.
    let fields = TID | READ | RAW | BRANCH_STACK | STACK_USER;
    let layout = Layout { read_format: 0b11101, branch_sample_type: 1 << 11 | 1 << 17, ..Layout::of(fields) };
    let (counts, raw, branches) = ([2, 999, 50, 7, 0, 60, 8, 0], [12, 0], [1, 999, 0xa, 0xb, 0]);
    let words = record(9, 2, &[&[TASK_WORD], &counts, &raw, &branches, &[8, 42, 8]]);
    let Body::Sample(sample) = layout.parse(&words).unwrap().body else { panic!("not a sample") };
    assert_eq!(layout.counts(&sample).collect::<Vec<_>>(), [(7, 50), (8, 60)]);
    assert_eq!((sample.calls, sample.stack), (&[[0xa, 0xb, 0]][..], &[42][..]));
    assert!((0..words.len()).all(|length| layout.parse(&words[..length]).is_err()));
}

#[test]
fn every_truncation_of_a_sample_is_an_error() {
    let words = sample();
    assert!((0..words.len()).all(|length| LAYOUT.parse(&words[..length]).is_err()));
}

#[test]
fn a_switch_tells_blocked_from_preempted() {
    for (misc, to) in [(0, Activity::Running), (1 << 13, Activity::Blocked), (3 << 13, Activity::Preempted)] {
        let words = record(14, misc, &[&[TASK_WORD, 9, 77]]);
        let body = Body::Switch { task: TASK, to };
        assert_eq!(LAYOUT.parse(&words), Ok(KernelRecord { time: 9, id: 77, body }));
        assert_eq!(Layout::identifier(&words), Layout::identifier(&sample()));
    }
}

#[test]
fn a_mapping_carries_a_build_id_or_an_inode() {
    let identity = [0xcc_bbaa_0000_0003, 42, 0];
    let path = u64::from_le_bytes(*b"/bin/a\0\0");
    for (misc, file) in [(0, MappedFile::Inode(42)), (1 << 14, MappedFile::BuildId(&[0xaa, 0xbb, 0xcc]))] {
        let words = record(
            10,
            misc,
            &[&[TASK_WORD, 0x1000, 0x2000, 0x3000], &identity, &[5, path, TASK_WORD, 9, 77]],
        );
        let (start, length, offset) = (0x1000, 0x2000, 0x3000);
        let mapping =
            RawMapping { task: TASK, start, length, offset, file, executable: true, path: b"/bin/a" };
        assert_eq!(LAYOUT.parse(&words), Ok(KernelRecord { time: 9, id: 77, body: Body::Mapping(mapping) }));
    }
}
