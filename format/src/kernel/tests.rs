use super::sample_type::*;
use super::{Abi, Activity, Body, KernelRecord, Layout, MappedFile, RawMapping};
use crate::arch::Arch;
use crate::record::Task;

const TASK: Task = Task { pid: 10, tid: 11 };
const TASK_WORD: u64 = 11 << 32 | 10;
const LAYOUT: Layout = Layout {
    sample_type: IDENTIFIER | TID | TIME | CALLCHAIN | REGS_USER | STACK_USER,
    register_mask: Arch::X86_64.perf_register_mask(),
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
