//! Reads a blocked thread's place and stack. They hold still until it runs again.

use std::fs::File;
use std::io::{self, ErrorKind, Read};

use callgrove_format::record::{ReadRefused, Task};
use rustc_hash::FxHashSet;

use super::ledger::Ledger;
use crate::machine::Clock;
use crate::target;
use crate::track::Tracker;

/// A blocked thread's stack. It is true only if the thread did not run between its blocking and `time`.
pub struct Caught {
    pub task: Task,
    pub time: u64,
    pub pc: u64,
    pub sp: u64,
    pub words: Vec<u64>,
}

pub enum Found {
    /// It has a CPU, or wants one.
    Awake,
    Blocked(Caught),
    /// It may not be looked at, or has ended.
    Hidden,
}

pub struct Catcher<'a> {
    pub tracker: &'a Tracker,
    pub clock: Clock,
    pub deadline: u64,
    pub refused: &'a mut FxHashSet<u32>,
}

/// Reads one of a thread's short files in `/proc`.
pub fn read_line<'a>(task: Task, name: &str, buffer: &'a mut [u8; 256]) -> io::Result<&'a str> {
    let length = File::open(target::thread_file(task, name))?.read(buffer)?;
    str::from_utf8(&buffer[..length]).map_err(io::Error::other)
}

pub fn is_refused(pid: u32) -> bool {
    read_line(Task { pid, tid: pid }, "syscall", &mut [0; 256])
        .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

impl Catcher<'_> {
    pub fn has_time(&self) -> bool {
        self.clock.now() < self.deadline
    }

    pub fn catch(&mut self, ledger: &mut Ledger, task: Task) -> Found {
        if self.refused.contains(&task.pid) {
            return Found::Hidden;
        }
        self.read(task).unwrap_or_else(|error| {
            if error.kind() == ErrorKind::PermissionDenied
                && target::name_and_state(task).is_some_and(|(_, state)| state == b'S')
            {
                self.refused.insert(task.pid);
                ledger.records.push(ReadRefused { time: self.clock.now(), task }.into());
            }
            Found::Hidden
        })
    }

    fn read(&self, task: Task) -> io::Result<Found> {
        // The line is `running`, or else ends with the two registers. The call's arguments are the program's data.
        let mut buffer = [0; 256];
        let fields = read_line(task, "syscall", &mut buffer)?.split_whitespace().rev();
        let mut numbers = fields.map_while(|field| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok());
        let (Some(pc), Some(sp)) = (numbers.next(), numbers.next()) else { return Ok(Found::Awake) };
        if sp == 0 || !sp.is_multiple_of(8) {
            return Ok(Found::Hidden);
        }
        let mut words = vec![0; self.tracker.stack_words(task, pc, sp)];
        let length = crate::sys::read_memory(task.tid, sp, &mut words)?;
        words.truncate(length);
        Ok(Found::Blocked(Caught { task, time: self.clock.now(), pc, sp, words }))
    }
}
