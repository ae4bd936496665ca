//! Follows the files in which JIT compilers name their code: perf maps, and jitdump.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt};

use callgrove_format::address::Address;
use callgrove_format::perf_map::parse_line;
use callgrove_format::record::JitSymbol;
use rustix::fs::{Mode, OFlags};

use crate::machine::Clock;

/// A file is read this many bytes at a time. A name is shorter, or it is skipped.
const BLOCK: usize = 256 << 10;
/// File times lag behind the clock by up to a scheduler tick.
const FILE_CLOCK_LAG: i64 = 20_000_000;

const JITDUMP_MAGIC: u32 = 0x4a69_5444;
const CODE_LOAD: u32 = 0;

/// Gets each symbol that is found.
type Sink<'a> = &'a mut dyn FnMut(JitSymbol);

/// A file that grows, and how far it has been read.
pub struct JitFile {
    format: Format,
    position: u64,
    /// What lies beyond `position` was written after this time.
    since: u64,
}

enum Format {
    /// The file may not exist yet, and may be written anew.
    PerfMap {
        folder: Option<OwnedFd>,
        name: String,
        owner: u32,
        last_line: Vec<u8>,
    },
    Jitdump {
        file: File,
        has_our_clock: bool,
    },
}

impl JitFile {
    /// `/tmp/perf-PID.map` as a process that began at `since` sees it, in its own namespaces.
    pub fn perf_map(pid: u32, since: u64) -> Self {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let last_number = |field| {
            status.lines().find_map(|line| line.strip_prefix(field))?.split_whitespace().last()?.parse().ok()
        };
        let open = |path: &str| {
            rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
        };
        let format = Format::PerfMap {
            folder: open(&format!("/proc/{pid}/root/tmp")).or_else(|| open("/tmp")),
            name: format!("perf-{}.map", last_number("NSpid:").unwrap_or(pid)),
            owner: last_number("Uid:").unwrap_or(rustix::process::geteuid().as_raw()),
            last_line: Vec::new(),
        };
        Self { format, position: 0, since }
    }

    /// A jitdump file that was mapped at `since`.
    pub fn jitdump(file: File, since: u64) -> Self {
        Self { format: Format::Jitdump { file, has_our_clock: false }, position: 0, since }
    }

    /// Takes what has been added. With `last`, a line need not be finished.
    pub fn poll(&mut self, pid: u32, clock: Clock, last: bool, sink: Sink) {
        let (now, since, position) = (clock.now(), self.since, &mut self.position);
        let mut symbol = |time, start, length, name: &[u8]| {
            sink(JitSymbol { time, pid, start: Address(start), length, name: name.to_vec() });
        };
        match &mut self.format {
            Format::PerfMap { folder, name, owner, last_line } => {
                let not_before =
                    if *position == 0 && since > 0 { clock.real(since) - FILE_CLOCK_LAG } else { 0 };
                let Some(file) =
                    folder.as_ref().and_then(|folder| open_map(folder, name, *owner, not_before))
                else {
                    return;
                };
                if read_block(&file, *position - last_line.len() as u64, last_line.len()) != *last_line {
                    (*position, *last_line) = (0, Vec::new());
                }
                while let Some(line) = read_lines(&file, position, last, |start, length, name| {
                    symbol(since, start, length, name)
                }) {
                    *last_line = line;
                }
            }
            Format::Jitdump { file, has_our_clock } => {
                let dated = |time, ours: bool| if ours && time <= clock.now() { time } else { since };
                read_jitdump(file, position, has_our_clock, |time, ours, start, length, name| {
                    symbol(dated(time, ours), start, length, name)
                });
            }
        }
        // A map that is still empty says nothing of when its first names were made.
        if self.position > 0 {
            self.since = now;
        }
    }
}

/// Anyone can put a file or a link in `/tmp`, and an earlier process with this id may have left one.
fn open_map(folder: &OwnedFd, name: &str, owner: u32, not_before: i64) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(folder, name, flags, Mode::empty()).ok()?);
    let facts = file.metadata().ok()?;
    let modified = callgrove_format::identity::Stamp::of(&facts).modified;
    (facts.is_file() && facts.nlink() == 1 && facts.uid() == owner && modified >= not_before).then_some(file)
}

fn read_block(file: &File, position: u64, most: usize) -> Vec<u8> {
    let left = file.metadata().map_or(0, |facts| facts.len().saturating_sub(position));
    let mut block = vec![0; most.min(left as usize)];
    let length = file.read_at(&mut block, position).unwrap_or(0);
    block.truncate(length);
    block
}

/// Takes a block of `START SIZE NAME` lines, and returns the last line, or `None` at the end.
fn read_lines(
    file: &File,
    position: &mut u64,
    last: bool,
    mut take: impl FnMut(u64, u64, &[u8]),
) -> Option<Vec<u8>> {
    let block = read_block(file, *position, BLOCK);
    let whole = block.iter().rposition(|&byte| byte == b'\n').map(|end| end + 1);
    let lines = &block[..whole.or((last || block.len() == BLOCK).then_some(block.len()))?];
    *position += lines.len() as u64;
    let lines = || lines.split_inclusive(|&byte| byte == b'\n');
    lines().filter_map(parse_line).for_each(|(start, length, name)| take(start, length, name));
    lines().next_back().map(<[u8]>::to_vec)
}

/// Takes the code that whole records load: its time, whether that is on our clock, its start, length and name.
fn read_jitdump(
    file: &File,
    position: &mut u64,
    has_our_clock: &mut bool,
    mut take: impl FnMut(u64, bool, u64, u64, &[u8]),
) -> Option<()> {
    let half = |bytes: &[u8], at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    let word = |bytes: &[u8], at: usize| Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    if *position == 0 {
        let header = read_block(file, 0, 40);
        half(&header, 0).filter(|&magic| magic == JITDUMP_MAGIC)?;
        (*has_our_clock, *position) = (word(&header, 32)? & 1 == 0, half(&header, 8)?.into());
    }
    loop {
        let block = read_block(file, *position, BLOCK);
        let mut rest = &block[..];
        // Only a record's start is needed, so one that is larger than a block is taken from that.
        while let Some(size) = half(rest, 4)
            .map(|size| size as usize)
            .filter(|&size| size >= 16 && rest.len() >= size.min(BLOCK))
        {
            if half(rest, 0)? == CODE_LOAD {
                let name = rest.get(56..size.min(BLOCK))?.split(|&byte| byte == 0).next()?;
                take(word(rest, 8)?, *has_our_clock, word(rest, 32)?, word(rest, 40)?, name);
            }
            *position += size as u64;
            rest = rest.get(size..).unwrap_or_default();
        }
        if rest.len() == block.len() {
            return Some(());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_jitdump_record_is_taken_once_and_only_when_whole() {
        let halves = |values: &[u32]| values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>();
        let header = halves(&[JITDUMP_MAGIC, 1, 40, 62, 0, 7, 0, 0, 0, 0]);
        let other = halves(&[2, 16, 0, 0]);
        let load = [
            halves(&[CODE_LOAD, 63, 99, 0, 7, 7, 0, 0, 0x1000, 0, 3, 0, 1, 0]),
            b"fib\0\x90\x90\xc3".to_vec(),
        ]
        .concat();
        let (mut file, mut position, mut ours, mut found) =
            (tempfile::tempfile().unwrap(), 0, false, Vec::new());
        for byte in [header, other, load].concat() {
            assert!(found.is_empty());
            file.write_all(&[byte]).unwrap();
            read_jitdump(&file, &mut position, &mut ours, |time, ours, start, length, name| {
                found.push((time, ours, start, length, name.to_vec()))
            });
        }
        assert_eq!(found, [(99, true, 0x1000, 3, b"fib".to_vec())]);
    }
}
