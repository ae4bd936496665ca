//! An ELF file, with its unwind tables, code and debug information, as the vDSO of a trace whose stacks point all over it.

#![no_main]

use callgrove_format::address::{Address, FileOffset};
use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::batch::{BatchWriter, Sample, UserState};
use callgrove_format::chunk::{Kind, TraceWriter};
use callgrove_format::record::{Backing, Event, Mapping, Name, Record, Run, Task, Unit, Vdso};
use callgrove_format::stack::{Scrubber, Snapshot};

const CODE: u64 = 0x7000_0000_0000;
const STACK: u64 = 0x7ffd_0000_0000;
const TASK: Task = Task { pid: 1, tid: 1 };
const SAMPLES: u64 = 96;
/// The code of a small binary lies within so many bytes.
const SAMPLED: u64 = 3000;

struct KeepAll;

impl Scrubber for KeepAll {
    fn may_keep(&self, _: u64) -> bool {
        true
    }

    fn scrub(&mut self, _: u64, word: u64) -> u64 {
        word
    }

    fn version(&self) -> u64 {
        0
    }
}

fn state(image: &[u8]) -> Vec<u8> {
    const AARCH64: u8 = 183;
    let arch = if image.get(18) == Some(&AARCH64) { Arch::Aarch64 } else { Arch::X86_64 };
    let events =
        vec![Event { name: "cpu-time".into(), unit: Unit::Nanoseconds, period: 1, user: true, kernel: true }];
    let (command, host, kernel, recorder, cache) = Default::default();
    let (start, length, offset) = (Address(CODE), image.len() as u64, FileOffset(0));
    let records: [Record; 4] = [
        Run {
            arch,
            start: 0,
            start_real: 0,
            command,
            host,
            kernel,
            cpus: 1,
            recorder,
            events,
            stack_window: 0,
            ring_size: 0,
            cache,
        }
        .into(),
        Name { time: 0, task: TASK, name: Vec::new(), exec: true }.into(),
        Mapping { time: 0, pid: TASK.pid, start, length, offset, executable: true, backing: Backing::Vdso }
            .into(),
        Vdso { image: image.to_vec() }.into(),
    ];
    let mut payload = Vec::new();
    records.iter().for_each(|record| record.encode(&mut payload));
    payload
}

fn samples(size: u64) -> Vec<u8> {
    let (mut batch, code) =
        (BatchWriter::default(), |number: u64| CODE + number * 31 % size.clamp(1, SAMPLED));
    for time in 1..SAMPLES {
        let word = |at| if at % 3 == 0 { STACK + 8 * at + 32 } else { code(time + at) };
        let (words, registers) = (Vec::from_iter((0..24).map(word)), &[STACK + 16; REGISTERS]);
        let head = Sample { task: TASK, event: 0, weight: 1, address: None, cpu: 0, user: UserState::Whole };
        batch.push(
            &head,
            time,
            &Snapshot { pc: code(time), sp: STACK, registers, words: &words, kernel: &[] },
            &mut KeepAll,
        );
    }
    batch.take()
}

libfuzzer_sys::fuzz_target!(|image: &[u8]| {
    let mut trace = Vec::new();
    let mut writer = TraceWriter::new(&mut trace).unwrap();
    writer.write(Kind::STATE, &state(image)).unwrap();
    writer.write(Kind::SAMPLES, &samples(image.len() as u64)).unwrap();
    // Lines, assembly and loops.
    callgrove_fuzz::analyze(&trace, [0, 9, 10][image.len() % 3]);
});
