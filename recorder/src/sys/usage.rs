//! What the kernel charges to tasks, which needs no perf events.

use std::mem::MaybeUninit;

/// The running totals of some tasks. Times are in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub user_time: u64,
    pub system_time: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub switches: u64,
    /// The most bytes that any one process had resident.
    pub peak_memory: u64,
}

impl Usage {
    /// Those of the calling thread.
    pub fn of_thread() -> Self {
        // Reading the thread's clock brings its times up to date; otherwise they are those of the last tick.
        crate::machine::Clock::own_cpu_time();
        Self::of(libc::RUSAGE_THREAD)
    }

    /// Those of the children that this process has waited for, with those that they waited for.
    pub fn of_children() -> Self {
        Self::of(libc::RUSAGE_CHILDREN)
    }

    fn of(who: libc::c_int) -> Self {
        let mut usage = MaybeUninit::<libc::rusage>::zeroed();
        // SAFETY: the pointer is to a live value, and a zeroed `rusage` is valid.
        unsafe {
            libc::getrusage(who, usage.as_mut_ptr());
            usage.assume_init().into()
        }
    }
}

impl From<libc::rusage> for Usage {
    fn from(usage: libc::rusage) -> Self {
        let nanoseconds = |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec) as u64 * 1000;
        Self {
            user_time: nanoseconds(usage.ru_utime),
            system_time: nanoseconds(usage.ru_stime),
            minor_faults: usage.ru_minflt as u64,
            major_faults: usage.ru_majflt as u64,
            switches: (usage.ru_nvcsw + usage.ru_nivcsw) as u64,
            peak_memory: usage.ru_maxrss as u64 * 1024,
        }
    }
}
