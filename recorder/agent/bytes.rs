//! The agent's own copies of the functions that compiled code calls by itself.
//!
//! A sanitizer stands in for the C library's, and would object to the copying of a stack. The accesses are
//! volatile so that the compiler does not turn these loops back into calls.

unsafe extern "C" fn copy(to: *mut u8, from: *const u8, length: usize) -> *mut u8 {
    let words = if (to.addr() | from.addr()).is_multiple_of(8) { length / 8 } else { 0 };
    // SAFETY: the caller gives two ranges of that length, and whole words are aligned.
    unsafe {
        (0..words).for_each(|at| {
            to.cast::<u64>().add(at).write_volatile(from.cast::<u64>().add(at).read_volatile())
        });
        (8 * words..length).for_each(|at| to.add(at).write_volatile(from.add(at).read_volatile()));
    }
    to
}

unsafe extern "C" fn fill(to: *mut u8, byte: u8, length: usize) -> *mut u8 {
    // SAFETY: the caller gives a range of that length.
    (0..length).for_each(|at| unsafe { to.add(at).write_volatile(byte) });
    to
}

unsafe extern "C" fn differ(one: *const u8, other: *const u8, length: usize) -> i32 {
    // SAFETY: the caller gives two ranges of that length.
    (0..length).any(|at| unsafe { one.add(at).read_volatile() != other.add(at).read_volatile() }).into()
}

unsafe extern "C" fn measure(text: *const u8) -> usize {
    // SAFETY: the text ends with a zero.
    (0..).take_while(|&at| unsafe { text.add(at).read_volatile() } != 0).count()
}

macro_rules! hidden {
    ($($name:literal => $function:path),*) => {
        $(core::arch::global_asm!(
            ".pushsection .text", ".balign 4",
            concat!(".globl ", $name), concat!(".hidden ", $name), concat!($name, ":"),
            ".cfi_startproc", jump!(), ".cfi_endproc", ".popsection",
            sym $function,
        );)*
    };
}

hidden!("memcpy" => copy, "memset" => fill, "bcmp" => differ, "strlen" => measure);
