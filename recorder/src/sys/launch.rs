//! Starts the command in the state that `rec` itself was started in, and waits for it.

use std::ffi::OsString;
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::{fmt, io};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::check;
use super::signals::Signals;
use super::usage::Usage;

/// What `rec` changes about its own process, and must change back for the command.
pub struct Inheritance {
    limits: [(Resource, Rlimit); 2],
    /// The open descriptors, other than stderr.
    descriptors: Vec<RawFd>,
    null: Option<File>,
    _placeholders: Vec<File>,
}

impl Inheritance {
    /// Notes the process's state, then adapts it for recording. Call it before any file is opened.
    pub fn take_over() -> Self {
        let listed = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let mut descriptors: Vec<RawFd> =
            listed.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        // The listing's own has closed by now.
        descriptors
            .retain(|&number| number != 2 && fs::symlink_metadata(format!("/proc/self/fd/{number}")).is_ok());
        // If a standard descriptor is closed, one of our files must not take its number.
        // The placeholders close on `exec`.
        let null = || File::options().read(true).write(true).open("/dev/null").ok();
        let placeholders = std::iter::from_fn(null).take_while(|file| file.as_raw_fd() <= 2).collect();
        let limits = [Resource::Nofile, Resource::Memlock].map(|resource| {
            let limit = getrlimit(resource);
            let _ = setrlimit(resource, Rlimit { current: limit.maximum, ..limit });
            (resource, limit)
        });
        Self { limits, descriptors, null: null(), _placeholders: placeholders }
    }

    /// Starts the command.
    pub fn launch<'a>(&self, words: &[OsString], signals: &'a Signals) -> Result<Child<'a>, NotStarted> {
        self.launch_with(words, signals, |mut command| command.spawn())
    }

    /// Has `spawn` start the command.
    pub fn launch_with<'a>(
        &self,
        words: &[OsString],
        signals: &'a Signals,
        spawn: impl FnOnce(Command) -> io::Result<std::process::Child>,
    ) -> Result<Child<'a>, NotStarted> {
        let (original, limits) = (signals.original, self.limits);
        let restore = move || {
            original.restore();
            limits.into_iter().try_for_each(|(resource, limit)| Ok(setrlimit(resource, limit)?))
        };
        let mut command = Command::new(&words[0]);
        // SAFETY: `restore` only makes system calls; it neither allocates nor locks.
        unsafe { command.args(&words[1..]).pre_exec(restore) };
        let early: Vec<_> = signals.for_command(false).collect();
        let started = spawn(command).map_err(|error| NotStarted { program: words[0].clone(), error })?;
        let child = Child { pid: started.id() as libc::pid_t, signals, ended: None };
        early.into_iter().for_each(|signal| child.signal(signal));
        // Whoever waits for the command to close a pipe must not be kept waiting by our copy.
        for (&descriptor, null) in self.descriptors.iter().zip(self.null.iter().cycle()) {
            // SAFETY: nothing in this process owns an inherited descriptor, and its number stays in use.
            unsafe { libc::dup2(null.as_raw_fd(), descriptor) };
        }
        Ok(child)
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
    /// The most bytes that it, or one of those, had resident.
    pub peak_memory: u64,
}

/// The running command.
pub struct Child<'a> {
    pid: libc::pid_t,
    signals: &'a Signals,
    ended: Option<Ended>,
}

impl Child<'_> {
    fn signal(&self, signal: libc::c_int) {
        // SAFETY: `kill` touches no memory, and the pid is the command's until it is reaped.
        unsafe { libc::kill(self.pid, signal) };
    }

    /// Passes on the signals that have arrived, and says whether the command has ended.
    pub fn attend(&mut self) -> io::Result<Option<Ended>> {
        if self.ended.is_some() {
            return Ok(self.ended);
        }
        // SAFETY: neither touches memory. A group whose leader is outside our pid namespace is 0, which rustix refuses.
        let is_in_our_job = unsafe { libc::getpgid(self.pid) == libc::getpgrp() };
        self.signals.for_command(is_in_our_job).for_each(|signal| self.signal(signal));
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
            let Usage { user_time, system_time, peak_memory, .. } = usage.into();
            self.ended = Some(Ended { status, cpu_time: user_time + system_time, peak_memory });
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
