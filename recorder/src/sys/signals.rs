//! Receives signals through a descriptor, so that none interrupts or ends the recorder.

use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ, c_int};

use super::check;

/// Signals that are meant for the command.
const PASSED_ON: [c_int; 6] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2];
/// Signals about `rec` itself. Blocking the last two turns them into errors from `write`.
const OUR_OWN: [c_int; 4] = [SIGCHLD, crate::agent::WAKE_SIGNAL, SIGPIPE, SIGXFSZ];
/// The signals whose handling `rec` changes. The C library takes the last two over when a thread is started.
const CHANGED: [c_int; 4] = [SIGCHLD, SIGPIPE, 32, 33];

/// The signals that pause and resume a recording, as `kill -RTMIN` and `kill -RTMIN+1` send them.
const PAUSE: c_int = 34;
const RESUME: c_int = 35;

/// The kernel's `struct sigaction`, which begins with the handler.
type Action = [usize; 4];

/// Gives a signal's action, and sets it. The C library refuses to for its own signals.
fn swap_action(signal: c_int, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    // SAFETY: the kernel reads and writes one action each. A process starts with each signal either
    // default or ignored, so no handler is ever installed here.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigaction,
            signal,
            new.map_or(std::ptr::null(), std::ptr::from_ref),
            &raw mut old,
            8,
        )
    };
    old
}

/// The signal state that `rec` was started with.
#[derive(Clone, Copy)]
pub struct Original {
    mask: libc::sigset_t,
    actions: [Action; CHANGED.len()],
}

impl Original {
    /// Puts it back. Safe to call between `fork` and `exec`.
    pub fn restore(&self) {
        CHANGED
            .into_iter()
            .zip(&self.actions)
            .for_each(|(signal, action)| _ = swap_action(signal, Some(action)));
        // SAFETY: the mask is one that the kernel filled in.
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const self.mask, 0, 8) };
    }
}

/// The descriptor on which the blocked signals arrive.
pub struct Signals {
    descriptor: OwnedFd,
    pub(super) original: Original,
    pause_request: Cell<Option<bool>>,
}

impl Signals {
    /// Blocks the signals. Call it before any thread is started.
    pub fn take_over() -> io::Result<Self> {
        let (mut set, mut mask) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both sets are zeroed, which is valid, and outlive the calls; `signalfd` returns a
        // descriptor that nothing else owns.
        unsafe {
            for signal in PASSED_ON.into_iter().chain(OUR_OWN).chain([PAUSE, RESUME]) {
                libc::sigaddset(set.as_mut_ptr(), signal);
            }
            check(libc::sigprocmask(libc::SIG_BLOCK, set.as_ptr(), mask.as_mut_ptr()))?;
            // With SIGCHLD ignored, the kernel would discard the command's exit status.
            let actions = CHANGED.map(|signal| swap_action(signal, Some(&Action::default())));
            let descriptor = check(libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
            Ok(Self {
                descriptor: OwnedFd::from_raw_fd(descriptor),
                original: Original { mask: mask.assume_init(), actions },
                pause_request: Cell::new(None),
            })
        }
    }

    /// Takes the signals that have arrived, and yields those that the command has yet to get.
    pub fn for_command(&self, is_in_our_job: bool) -> impl Iterator<Item = c_int> {
        let arrived = std::iter::from_fn(|| {
            // `signalfd_siginfo` begins with the signal, an error number and the code.
            let mut info = [0; size_of::<libc::signalfd_siginfo>() / size_of::<c_int>()];
            rustix::io::read(&self.descriptor, bytemuck::cast_slice_mut::<c_int, u8>(&mut info)).ok()?;
            if let PAUSE | RESUME = info[0] {
                self.pause_request.set(Some(info[0] == PAUSE));
            }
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

    /// Takes the signals that have arrived, and says whether one would have ended a program such as `rec`.
    pub fn ask_to_end(&self) -> bool {
        let under_nohup = || swap_action(SIGHUP, None)[0] == libc::SIG_IGN;
        let ends = |&signal: &c_int| {
            matches!(signal, SIGINT | SIGTERM | SIGQUIT) || (signal == SIGHUP && !under_nohup())
        };
        self.for_command(false).filter(ends).count() > 0
    }

    /// Whether the signals taken since the last call ask for a pause, or for its end.
    pub fn take_pause_request(&self) -> Option<bool> {
        self.pause_request.take()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
