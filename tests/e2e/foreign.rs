//! Unwinding on aarch64, from any host. A program is stepped through in an emulator, every instruction
//! becomes a sample, and each path must be the calls that the program was seen to make.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::process::Child;

use callgrove_format::address::{Address, FileOffset};
use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::batch::{BatchWriter, Sample, UserState};
use callgrove_format::chunk::{Kind, TraceWriter};
use callgrove_format::identity::{Identity, Stamp};
use callgrove_format::record::{Backing, End, Event, Mapping, Name, Record, Run, Task, Unit};
use callgrove_format::stack::{Scrubber, Snapshot};

use crate::support::{Folded, Lab, eventually, spawn};

const COMPILER: &str = "aarch64-linux-gnu-gcc";
const EMULATOR: &str = "qemu-aarch64";
const TASK: Task = Task { pid: 7, tid: 7 };
const LINK: usize = 30;
/// The debugger protocol's numbers for the signals.
const SIGTRAP: &str = "05";
const SIGUSR1: &str = "1e";
const SIGUSR2: &str = "1f";

const PARTIAL: &str = "<partial call paths>";
const GENERATED: &str = "[generated code]";

/// The emulator, driven by GDB's remote protocol.
struct Emulator {
    process: Child,
    socket: BufReader<UnixStream>,
}

impl Emulator {
    fn start(lab: &Lab) -> Self {
        let libraries = format!("$(dirname $({COMPILER} -print-file-name=ld-linux-aarch64.so.1))/..");
        // The default cipher for signatures is slow to emulate.
        let script = format!("exec {EMULATOR} -cpu max,pauth-impdef=on -L {libraries} -g socket ./app");
        let process = spawn(&mut lab.shell(&script));
        let socket = eventually("the emulator's socket", || UnixStream::connect(lab.path("socket")).ok());
        Self { process, socket: BufReader::new(socket) }
    }

    fn ask(&mut self, request: &str) -> String {
        let checksum = request.bytes().fold(0, u8::wrapping_add);
        self.socket.get_mut().write_all(format!("${request}#{checksum:02x}").as_bytes()).unwrap();
        let mut reply = Vec::new();
        self.socket.skip_until(b'$').unwrap();
        self.socket.read_until(b'#', &mut reply).unwrap();
        assert_eq!(reply.pop(), Some(b'#'), "no reply to {request}");
        self.socket.get_mut().write_all(b"+").unwrap();
        String::from_utf8(reply).unwrap()
    }

    fn words(&mut self, request: &str) -> Vec<u64> {
        let word = |digits: &[u8; 16]| hex(str::from_utf8(digits).unwrap()).swap_bytes();
        self.ask(request).as_bytes().as_chunks().0.iter().map(word).collect()
    }

    /// Resumes as `action` says, and returns the signal that stopped the program.
    fn resume(&mut self, action: &str) -> String {
        self.ask(&format!("vCont;{action}"))[1..3].to_owned()
    }

    /// The general registers, the last of which is the stack pointer, and the pc.
    fn registers(&mut self) -> ([u64; REGISTERS], u64) {
        let words = self.words("g");
        (*words.first_chunk().unwrap(), words[REGISTERS])
    }

    fn memory(&mut self, range: Range<u64>) -> Vec<u64> {
        const MOST: u64 = 2048;
        let starts = range.clone().step_by(MOST as usize);
        starts
            .flat_map(|start| self.words(&format!("m{start:x},{:x}", MOST.min(range.end - start))))
            .collect()
    }
}

impl Drop for Emulator {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn hex(digits: &str) -> u64 {
    u64::from_str_radix(digits, 16).unwrap()
}

/// The executable mappings in a copy of `/proc/PID/maps`.
fn code_mappings(maps: &str) -> Vec<Mapping> {
    let mapping = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-').unwrap();
        let file = fields.get(5).and_then(|path| {
            let identity = Identity::Stamp(Stamp::of(&fs::metadata(path).ok()?));
            Some(Backing::File { path: path.as_bytes().to_vec(), identity })
        });
        fields[1].contains('x').then(|| Mapping {
            time: 1,
            pid: TASK.pid,
            start: Address(hex(start)),
            length: hex(end) - hex(start),
            offset: FileOffset(hex(fields[2])),
            executable: true,
            backing: file.unwrap_or(Backing::Anonymous),
        })
    };
    maps.lines().filter_map(mapping).collect()
}

/// An address as `--addresses` gives it. In these files, code is linked at its offset.
fn describe(mappings: &[Mapping], address: u64) -> String {
    let mapping = mappings.iter().find(|mapping| address.wrapping_sub(mapping.start.0) < mapping.length);
    let Some(Mapping { backing: Backing::File { path, .. }, start, offset, .. }) = mapping else {
        return GENERATED.to_owned();
    };
    format!("{}+{:#x}", str::from_utf8(path).unwrap(), address - start.0 + offset.0)
}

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

fn write_trace(lab: &Lab, mappings: Vec<Mapping>, samples: &[u8]) {
    let event =
        Event { name: "instructions".into(), unit: Unit::Count, period: 1, user: true, kernel: false };
    let run = Run {
        arch: Arch::Aarch64,
        start: 0,
        start_real: 0,
        command: vec![b"app".into()],
        host: Vec::new(),
        kernel: Vec::new(),
        cpus: 1,
        recorder: String::new(),
        events: vec![event],
        stack_window: 0,
        ring_size: 0,
        cache: Vec::new(),
    };
    let mut records: Vec<Record> =
        vec![run.into(), Name { time: 0, task: TASK, name: b"app".into(), exec: true }.into()];
    records.extend(mappings.into_iter().map(Record::from));
    records.push(End { time: 3, status: Some(0), charged_cpu_time: None }.into());
    let mut state = Vec::new();
    records.iter().for_each(|record| record.encode(&mut state));
    let mut trace = TraceWriter::new(File::create(lab.path("out.trace")).unwrap()).unwrap();
    trace.write(Kind::STATE, &state).unwrap();
    trace.write(Kind::SAMPLES, samples).unwrap();
}

/// A frame that is waiting for control to come back.
struct Caller {
    shown_at: u64,
    sp: u64,
    /// `None` if it was interrupted: the step over the return from a signal may run on into it.
    returns_to: Option<u64>,
}

/// How many samples have each path, as `outer;inner`, from `main` inwards.
type Paths = BTreeMap<String, u64>;

/// Writes a trace of every instruction of `shapes.c`, and returns the true paths.
fn step_through(lab: &Lab, flags: &str) -> Paths {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/foreign/shapes.c");
    lab.run(&format!("{COMPILER} -O2 -fPIE -pie {flags} '{source}' -o app"));
    let mut emulator = Emulator::start(lab);
    assert_eq!(emulator.resume("c"), SIGUSR2);
    let mappings = code_mappings(&fs::read_to_string(lab.path("maps")).unwrap());
    let (mut registers, mut pc) = emulator.registers();
    // Enough for the frames above `main`.
    let top = registers[Arch::Aarch64.sp()] + 768;
    let head = Sample { task: TASK, event: 0, weight: 1, address: None, cpu: 0, user: UserState::Whole };
    let (mut batch, mut truth, mut callers) = (BatchWriter::default(), Paths::new(), Vec::<Caller>::new());
    loop {
        let sp = registers[Arch::Aarch64.sp()];
        // Generated code is unwound by its frame pointer, which is not its own at its first and last instructions.
        if describe(&mappings, pc) != GENERATED {
            let words = emulator.memory(sp..top);
            let snapshot = Snapshot { pc, sp, registers: &registers, words: &words, kernel: &[] };
            batch.push(&head, 2, &snapshot, &mut KeepAll);
            let addresses = callers.iter().map(|caller| caller.shown_at).chain([pc]);
            let frames: Vec<_> = addresses.map(|address| describe(&mappings, address)).collect();
            *truth.entry(frames.join(";")).or_default() += 1;
        }

        let (signal, next) = (emulator.resume("s"), pc + 4);
        (registers, pc) = emulator.registers();
        match &*signal {
            SIGTRAP if pc != next && registers[LINK] == next => {
                callers.push(Caller { shown_at: next - 1, sp, returns_to: Some(next) });
            }
            SIGTRAP => {
                let sp = registers[Arch::Aarch64.sp()];
                callers.pop_if(|caller| sp >= caller.sp && caller.returns_to.is_none_or(|to| to == pc));
            }
            SIGUSR1 => {
                callers.push(Caller { shown_at: pc, sp, returns_to: None });
                assert_eq!(emulator.resume(&format!("S{SIGUSR1}")), SIGTRAP);
                (registers, pc) = emulator.registers();
                let restorer = Arch::Aarch64.strip_signature(registers[LINK]);
                callers.push(Caller { shown_at: restorer, sp: 0, returns_to: Some(restorer) });
            }
            _ => break assert_eq!((&*signal, callers.len()), (SIGUSR2, 0)),
        }
    }
    write_trace(lab, mappings, &batch.take());
    truth
}

/// Checks that every path is true, or is marked as partial and true as far as it goes.
fn checked_profile(flags: &str) -> Folded {
    let lab = Lab::new();
    let mut truth = step_through(&lab, flags);
    let found = lab.run("analyze --addresses");
    let mut found: Vec<_> = found.lines().map(|line| line.rsplit_once(' ').unwrap()).collect();
    // A partial path can be the end of several, so the whole ones take theirs first.
    found.sort_by_key(|(path, _)| path.starts_with(PARTIAL));
    let first = truth.keys().find(|path| !path.contains(';')).unwrap();
    let above_main = found.iter().find_map(|(path, _)| path.strip_suffix(first)).unwrap();

    let mut invented = Vec::new();
    for &(path, count) in &found {
        for _ in 0..count.parse().unwrap() {
            let left = match path.strip_prefix(PARTIAL) {
                Some(end) => {
                    let fits = |(real, left): &(&String, &mut u64)| **left > 0 && real.ends_with(end);
                    truth.iter_mut().find(fits).map(|(_, left)| left)
                }
                None => path.strip_prefix(above_main).and_then(|path| truth.get_mut(path)),
            };
            match left {
                Some(left @ 1..) => *left -= 1,
                _ => invented.push(path.strip_prefix(above_main).unwrap_or(path)),
            }
        }
    }
    truth.retain(|_, left| *left > 0);
    assert!(invented.is_empty() && truth.is_empty(), "invented {invented:#?}, missed {truth:#?}");

    let profile = lab.folded("");
    for path in [
        "^;_start;.*;main;shapes;interrupted_leaf;restorer;handler;tail_call;leaf;",
        r";shapes;through_generated_code;\[generated code\];tail_call;leaf;",
        ";through_libc;qsort.*;compare;leaf;",
        ";through_libc;snprintf@plt;",
    ] {
        assert!(profile.ms(path) > 0.0, "no {path}: {profile:#?}");
    }
    profile
}

const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

#[test]
fn tables_unwind_every_instruction_without_frame_pointers() {
    needs!(COMPILER, EMULATOR);
    checked_profile("-fomit-frame-pointer").assert_never(PARTIAL);
}

#[test]
fn signed_return_addresses_are_followed() {
    needs!(COMPILER, EMULATOR);
    checked_profile("-mbranch-protection=standard").assert_never(PARTIAL);
}

#[test]
fn code_with_no_tables_is_followed_to_its_return() {
    needs!(COMPILER, EMULATOR);
    for flags in ["-fomit-frame-pointer", "-march=armv8.3-a -mbranch-protection=pac-ret"] {
        checked_profile(&format!("{NO_TABLES} {flags}")).assert_never(PARTIAL);
    }
}
