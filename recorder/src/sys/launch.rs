//! Starts the command in the state that `rec` itself was started in, and waits for it.

use std::ffi::OsString;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::{fmt, io};

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::check;
use super::signals::{Original, Signals};

/// What `rec` changes about its own process, and must change back for the command.
pub struct Inheritance {
    /// Where signals now arrive.
    pub signals: Signals,
    original: Original,
    limits: [(Resource, Rlimit); 2],
    _placeholders: Vec<File>,
}

impl Inheritance {
    /// Notes the process's state, then adapts it for recording.
    pub fn take_over() -> Result<Self> {
        // If a standard descriptor is closed, one of our files must not take its number.
        // The placeholders close on `exec`.
        let null = || File::options().read(true).write(true).open("/dev/null").ok();
        let placeholders = std::iter::from_fn(null).take_while(|file| file.as_raw_fd() <= 2).collect();
        let limits = [Resource::Nofile, Resource::Memlock].map(|resource| {
            let limit = getrlimit(resource);
            let _ = setrlimit(resource, Rlimit { current: limit.maximum, ..limit });
            (resource, limit)
        });
        let (signals, original) = Signals::take_over().context("cannot set up signal handling")?;
        Ok(Self { signals, original, limits, _placeholders: placeholders })
    }

    /// Starts the command. Call it before any thread is started: glibc takes over a signal then.
    pub fn launch(&self, words: &[OsString]) -> Result<Child<'_>, NotStarted> {
        let (original, limits) = (self.original, self.limits);
        let restore = move || {
            original.restore();
            limits.into_iter().try_for_each(|(resource, limit)| Ok(setrlimit(resource, limit)?))
        };
        let mut command = Command::new(&words[0]);
        // SAFETY: `restore` only makes system calls; it neither allocates nor locks.
        unsafe { command.args(&words[1..]).pre_exec(restore) };
        match command.spawn() {
            Ok(child) => Ok(Child { pid: child.id() as libc::pid_t, signals: &self.signals, ended: None }),
            Err(error) => Err(NotStarted { program: words[0].clone(), error }),
        }
    }
}

/// The command could not be started.
#[derive(Debug)]
pub struct NotStarted {
    program: OsString,
    error: io::Error,
}

impl NotStarted {
    /// The exit status that a shell would give.
    pub fn status(&self) -> u8 {
        match self.error.raw_os_error() {
            Some(libc::ENOENT) => 127,
            Some(libc::EAGAIN | libc::ENOMEM | libc::EMFILE) => crate::cli::OWN_FAILURE,
            _ => 126,
        }
    }
}

impl fmt::Display for NotStarted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let next = match self.status() {
            127 => "check its name, and write ./NAME for a program in this folder",
            126 => "check that it is a program that you may execute",
            _ => "check the limits that `ulimit -a` shows",
        };
        write!(f, "cannot run {:?}: {}; {next}", self.program, self.error)
    }
}

impl std::error::Error for NotStarted {}

/// How the command ended.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    /// The exit status as a shell reports it.
    pub status: u8,
    /// Nanoseconds of CPU time, those of the children that it waited for included.
    pub cpu_time: u64,
}

/// The running command.
pub struct Child<'a> {
    pid: libc::pid_t,
    signals: &'a Signals,
    ended: Option<Ended>,
}

impl Child<'_> {
    /// Passes on the signals that have arrived, and says whether the command has ended.
    pub fn attend(&mut self) -> io::Result<Option<Ended>> {
        if self.ended.is_some() {
            return Ok(self.ended);
        }
        for signal in self.signals.for_command() {
            // SAFETY: `kill` touches no memory, and the pid is still the command's until it is reaped below.
            unsafe { libc::kill(self.pid, signal) };
        }
        let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
        // SAFETY: both pointers are to live values, and a zeroed `rusage` is valid.
        let (reaped, usage) = unsafe {
            (
                check(libc::wait4(self.pid, &mut status, libc::WNOHANG, usage.as_mut_ptr()))?,
                usage.assume_init(),
            )
        };
        if reaped != 0 {
            let status = ExitStatus::from_raw(status);
            let status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(0) as u8;
            let nanoseconds = |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec) as u64 * 1000;
            self.ended =
                Some(Ended { status, cpu_time: nanoseconds(usage.ru_utime) + nanoseconds(usage.ru_stime) });
        }
        Ok(self.ended)
    }

    /// Waits for the command to end, passing on signals meanwhile.
    pub fn wait(&mut self) -> io::Result<Ended> {
        loop {
            if let Some(ended) = self.attend()? {
                return Ok(ended);
            }
            rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(self.signals, PollFlags::IN)], None))?;
        }
    }
}
