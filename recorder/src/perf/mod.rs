//! The kernel's perf events and their rings.
//!
//! Events are opened on the recorder's own thread, disabled and inheritable, and `exec` enables the
//! command's copies. The command is thus an heir like its descendants, and the kernel reports its
//! final count as it does theirs.

mod access;
mod plan;
mod ring;
mod rings;
mod sampler;

use std::io;

pub use access::check_access;
use callgrove_format::arch::Arch;
use callgrove_format::kernel::{Layout, sample_type};
use perf_event::{Builder, Clock, Counter, SampleFlag};
pub use plan::FULL_WINDOW;
pub use rings::{Channel, Rings};
pub use sampler::Sampler;

/// The shape of every event's records. A callchain is empty where the kernel is not sampled.
pub const LAYOUT: Layout = {
    use sample_type::*;
    Layout {
        sample_type: IDENTIFIER | TID | TIME | CALLCHAIN | REGS_USER | STACK_USER,
        register_mask: Arch::HOST.perf_register_mask(),
    }
};

/// Gives an event the clock and the record trailer that all events share.
fn stamp<'a, 'b>(event: &'a mut Builder<'b>) -> &'a mut Builder<'b> {
    event.sample(SampleFlag::IDENTIFIER | SampleFlag::TID | SampleFlag::TIME);
    event.sample_id_all(true).clockid(Clock::MONOTONIC)
}

/// Makes an event begin with the command and follow its threads and children.
fn follow<'a, 'b>(event: &'a mut Builder<'b>) -> &'a mut Builder<'b> {
    stamp(event).inherit(true).enable_on_exec(true)
}

/// Opens an event with an `extra` that older kernels do not know, or else without it.
fn open_with<'a>(event: &Builder<'a>, extra: impl FnOnce(&mut Builder<'a>)) -> io::Result<Counter> {
    let mut newer = event.clone();
    extra(&mut newer);
    match newer.build() {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => event.build(),
        opened => opened,
    }
}
