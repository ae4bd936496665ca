//! Receives signals through a descriptor, so that none interrupts or ends the recorder.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ, c_int};

use super::check;

/// Signals that are meant for the command.
const PASSED_ON: [c_int; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];
/// Signals about `rec` itself. Blocking the last two turns them into errors from `write`.
const OUR_OWN: [c_int; 3] = [SIGCHLD, SIGPIPE, SIGXFSZ];

/// The signal state that `rec` was started with.
#[derive(Clone, Copy)]
pub struct Original {
    mask: libc::sigset_t,
    child: libc::sighandler_t,
    pipe: libc::sighandler_t,
}

impl Original {
    /// Puts it back. Safe to call between `fork` and `exec`.
    pub fn restore(&self) {
        // SAFETY: a process starts with each disposition either default or ignored, so no handler
        // is installed here, and the mask is one that the kernel filled in.
        unsafe {
            libc::signal(SIGCHLD, self.child);
            libc::signal(SIGPIPE, self.pipe);
            libc::sigprocmask(libc::SIG_SETMASK, &self.mask, std::ptr::null_mut());
        }
    }
}

/// The descriptor on which the blocked signals arrive.
pub struct Signals {
    descriptor: OwnedFd,
    pub(super) original: Original,
}

impl Signals {
    /// Blocks the signals. Call it before any thread is started.
    pub fn take_over() -> io::Result<Self> {
        let (mut set, mut mask) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are zeroed, which is valid, and outlive the calls; `signalfd` returns a
        // descriptor that nothing else owns.
        unsafe {
            for signal in PASSED_ON.into_iter().chain(OUR_OWN) {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            check(libc::sigprocmask(libc::SIG_BLOCK, set.as_ptr(), mask.as_mut_ptr()))?;
            // With SIGCHLD ignored, the kernel would discard the command's exit status.
            let child = libc::signal(SIGCHLD, libc::SIG_DFL);
            let pipe = libc::signal(SIGPIPE, libc::SIG_DFL);
            let descriptor = check(libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
            Ok(Self {
                descriptor: OwnedFd::from_raw_fd(descriptor),
                original: Original { mask: mask.assume_init(), child, pipe },
            })
        }
    }

    /// Takes the signals that have arrived, and yields those that the command has yet to get.
    pub fn for_command(&self, is_in_our_job: bool) -> impl Iterator<Item = c_int> {
        let arrived = std::iter::from_fn(|| {
            // `signalfd_siginfo` begins with the signal, an error number and the code.
            let mut info = [0; size_of::<libc::signalfd_siginfo>() / size_of::<c_int>()];
            rustix::io::read(&self.descriptor, bytemuck::cast_slice_mut::<c_int, u8>(&mut info)).ok()?;
            Some((info[0], info[2]))
        });
        // The terminal sends Ctrl-C and Ctrl-\ to the whole job, so a command in it has those already.
        let from_keyboard = move |signal, code| {
            is_in_our_job && code == libc::SI_KERNEL && matches!(signal, SIGINT | SIGQUIT)
        };
        arrived.filter_map(move |(signal, code)| {
            (PASSED_ON.contains(&signal) && !from_keyboard(signal, code)).then_some(signal)
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
