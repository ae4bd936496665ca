//! Reports calls of the program's, such as allocations, with the stacks that they came from.
//!
//! Calls can come tens of millions a second, from few stacks. So `keys` gives each stack a number, the raw
//! stack goes to the recorder the first time only, and a call is a few words. None is ever dropped.

mod cfi;
pub mod heap;
pub mod io;
mod jumps;
pub mod keys;
pub mod libraries;
pub mod operators;
pub mod stdio;
pub mod streams;

use core::cell::Cell;
use core::sync::atomic::{Ordering::SeqCst, compiler_fence};

use crate::arch::{self, REGISTERS, SP};
use crate::shared::{ONE_USE, kind};
use crate::thread::Thread;
use crate::{link, next, stack, sys};

/// Defines functions that stand in for the C library's, and that the recorder turns off together by their section.
macro_rules! stand_ins {
    ($section:literal: $(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {
        $(#[unsafe(no_mangle)]
        #[unsafe(link_section = $section)]
        #[allow(unused_unsafe, reason = "some only call the agent's own functions")]
        pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the arguments are the program's, and go to a function that asks no more of them.
            unsafe { $body }
        })*
    };
}
pub(crate) use stand_ins;

// These show whether their sections are on.
stand_ins! { "callgrove_heap": fn callgrove_has_heap() {} }
stand_ins! { "callgrove_io": fn callgrove_has_io() {} }

/// A thread's part of all this.
pub struct Calls {
    /// The state of its random numbers, which is zero until it first needs one.
    random: Cell<u64>,
    pub heap: heap::Sampler,
    pub path: keys::Path,
    /// How many reports it is in the middle of.
    depth: Cell<u8>,
}

impl Calls {
    /// SplitMix64.
    pub fn random(&self) -> u64 {
        let seed = || sys::now() ^ u64::from(sys::tid()) << 40;
        let state = Some(self.random.get()).filter(|&state| state != 0).unwrap_or_else(seed);
        self.random.set(state.wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mix = |value: u64, shift: u32, factor: u64| (value ^ value >> shift).wrapping_mul(factor);
        mix(mix(mix(self.random.get(), 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
    }

    /// A forked child must not repeat its parent's choices, nor rely on its keys.
    pub fn forked(&self) {
        self.random.set(0);
        self.heap.restart();
        streams::forked();
        keys::renew(self.random());
    }
}

/// Finds the real functions behind those of the agent's that the recorder has left on.
pub fn look_up() {
    if next::is_defined_here(c"callgrove_has_heap") {
        heap::real::look_up();
        operators::look_up();
        jumps::real::look_up();
    }
    if next::is_defined_here(c"callgrove_has_io") {
        io::real::look_up();
        stdio::real::look_up();
        stdio::others::real::look_up();
        streams::look_up();
        jumps::real::look_up();
    }
}

/// Reports a call that the calling thread has made, with its stack.
#[inline(never)]
pub fn report(kind: u8, address: usize, amount: usize) {
    send(kind, address, amount, Some(&arch::own_registers()));
}

/// Sends the calling thread's stack if it is new, and returns its key.
#[inline(never)]
pub fn key_of_caller() -> u64 {
    let key = send(kind::STACK, 0, 0, Some(&arch::own_registers()));
    core::hint::black_box(key)
}

/// Reports a call whose stack is of no interest, or has this key.
#[inline]
pub fn report_plainly(kind: u8, address: usize, amount: usize) {
    send(kind, address, amount, None);
}

/// The analyzer shows this section as the cost of recording. A signal handler may enter it again.
#[inline(never)]
#[unsafe(link_section = "callgrove_work")]
fn send(kind: u8, address: usize, amount: usize, registers: Option<&[u64; REGISTERS]>) -> u64 {
    if link::shared().is_none() {
        return 0;
    }
    Thread::current().as_sender(|thread| {
        let depth = thread.calls.depth.replace(thread.calls.depth.get().saturating_add(1));
        compiler_fence(SeqCst);
        let key = registers.map_or(0, |registers| {
            let key =
                thread.calls.path.key(thread, registers).unwrap_or_else(|| thread.calls.random() | ONE_USE);
            if !keys::is_known(key) {
                send_stack(thread, key, registers);
            }
            key
        });
        if kind != kind::STACK {
            link::send(thread, kind, &[key, address as u64, amount as u64], 0, |_| 0);
        }
        compiler_fence(SeqCst);
        thread.calls.depth.set(depth);
        key
    })
}

#[cold]
fn send_stack(thread: &Thread, key: u64, registers: &[u64; REGISTERS]) {
    let mut fields = [key; 1 + REGISTERS];
    fields[1..].copy_from_slice(registers);
    stack::send_with_stack(thread, kind::STACK, &fields, registers[SP] as usize);
    keys::note_known(key);
}
