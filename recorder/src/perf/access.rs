//! Finds out what this user may record, and explains a refusal.

use std::io;

use anyhow::{Result, anyhow};
use perf_event::Builder;
use perf_event::events::Software;

use crate::machine::Machine;
use crate::source::Domain;

/// Asks the kernel, since capabilities, seccomp and security modules all have a say.
pub fn check_access(machine: &Machine, domain: Domain) -> Result<()> {
    let kernel = domain != Domain::User;
    let refused = |error| anyhow!(explain(&error, machine.setting("perf_event_paranoid"), kernel));
    Builder::new(Software::DUMMY).exclude_kernel(!kernel).build().map(drop).map_err(refused)
}

fn explain(error: &io::Error, paranoid: Option<i64>, kernel: bool) -> String {
    let (what, needed) = if kernel { ("measuring the kernel is", 1) } else { ("perf events are", 2) };
    match (error.raw_os_error(), paranoid) {
        (_, None) => format!("this kernel has no perf events ({error}); it needs CONFIG_PERF_EVENTS"),
        (Some(libc::EACCES | libc::EPERM), Some(level)) if level > needed => format!(
            "{what} not permitted: kernel.perf_event_paranoid is {level}, and must be {needed} or less. \
             Run `sudo sysctl kernel.perf_event_paranoid={needed}`, or run rec as root"
        ),
        (Some(libc::EACCES | libc::EPERM | libc::ENOSYS), Some(level)) => format!(
            "{what} not permitted: kernel.perf_event_paranoid is {level}, which allows it, so a seccomp \
             filter or a security module refuses perf_event_open. Start a container with `--cap-add PERFMON`"
        ),
        _ => open_failure(error),
    }
}

/// Explains a failure to open an event that this user has the right to.
pub fn open_failure(error: &io::Error) -> String {
    let next = match error.raw_os_error() {
        Some(libc::EMFILE) => "; rec needs six or more descriptors for each CPU, so raise `ulimit -n`",
        Some(libc::EACCES | libc::EPERM) => {
            "; only root may record another user's process, or one that has changed its user"
        }
        _ => "",
    };
    format!("cannot open a perf event: {error}{next}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_names_the_setting_its_value_and_the_fix() {
        let message = explain(&io::Error::from_raw_os_error(libc::EACCES), Some(4), false);
        assert!(message.contains("kernel.perf_event_paranoid is 4"), "{message}");
        assert!(message.contains("sysctl kernel.perf_event_paranoid=2"), "{message}");
    }

    #[test]
    fn a_refusal_that_the_setting_cannot_explain_points_to_seccomp() {
        let message = explain(&io::Error::from_raw_os_error(libc::EPERM), Some(2), false);
        assert!(message.contains("seccomp") && !message.contains("sysctl"), "{message}");
    }
}
