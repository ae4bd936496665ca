//! Stands in for stdio. Bytes count when the program hands them over or takes them, not when a buffer is moved.

use core::ffi::{CStr, c_char, c_int};

use super::stand_ins;
use super::streams::{self, Bytes, Bytes::AtLeast, Bytes::Exactly, Stream, standard_input, standard_output};
use crate::arch::Arguments;
use crate::shared::kind::{READ, WRITE};

type Text = *const c_char;
type List = *mut Arguments;

unsafe fn length(text: Text) -> isize {
    // SAFETY: the caller has a string, or nothing.
    unsafe { text.as_ref().map_or(0, |start| CStr::from_ptr(start).count_bytes() as isize) }
}

/// So many bytes, unless `result` is an error.
fn unless_failed(result: c_int, bytes: isize) -> Bytes {
    Exactly(if result >= 0 { bytes } else { 0 })
}

fn whole(items: usize, size: usize) -> Bytes {
    Exactly(items.wrapping_mul(size) as isize)
}

/// A line that does not end as one may have a zero in it.
unsafe fn line_of(text: Text) -> Bytes {
    // SAFETY: the caller has a string, or nothing.
    unsafe {
        match length(text) {
            length @ 1.. if *text.offset(length - 1) as u8 == b'\n' => Exactly(length),
            length => AtLeast(length),
        }
    }
}

/// Defines stand-ins that say which stream they use, which way, and how many bytes their `result` stands for.
macro_rules! streaming {
    ($result:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $returned:ty => $stream:expr, $kind:expr, $bytes:expr;)*) => {
        next! { $(fn $name($($argument: $type),*) -> $returned;)* }
        stand_ins! { "callgrove_io":
            $(fn $name($($argument: $type),*) -> $returned {
                streams::transfer($stream, $kind, || {
                    let $result = real::$name($($argument),*);
                    ($result, $bytes)
                })
            })*
        }
    };
}

streaming! { result;
    fn fgets(to: usize, size: c_int, stream: Stream) -> Text => stream, READ, line_of(result);
    fn fgets_unlocked(to: usize, size: c_int, stream: Stream) -> Text => stream, READ, line_of(result);
    fn __fgets_chk(to: usize, room: usize, size: c_int, stream: Stream) -> Text => stream, READ, line_of(result);
    fn __fgets_unlocked_chk(to: usize, room: usize, size: c_int, stream: Stream) -> Text => stream, READ, line_of(result);
    fn getline(line: usize, size: usize, stream: Stream) -> isize => stream, READ, Exactly(result.max(0));
    fn getdelim(line: usize, size: usize, end: c_int, stream: Stream) -> isize => stream, READ, Exactly(result.max(0));
    fn __getdelim(line: usize, size: usize, end: c_int, stream: Stream) -> isize => stream, READ, Exactly(result.max(0));
    fn fgetc(stream: Stream) -> c_int => stream, READ, unless_failed(result, 1);
    fn getc(stream: Stream) -> c_int => stream, READ, unless_failed(result, 1);
    fn _IO_getc(stream: Stream) -> c_int => stream, READ, unless_failed(result, 1);
    fn fgetc_unlocked(stream: Stream) -> c_int => stream, READ, unless_failed(result, 1);
    fn getc_unlocked(stream: Stream) -> c_int => stream, READ, unless_failed(result, 1);
    fn getchar() -> c_int => standard_input(), READ, unless_failed(result, 1);
    fn getchar_unlocked() -> c_int => standard_input(), READ, unless_failed(result, 1);
    fn __uflow(stream: Stream) -> c_int => streams::inlined(stream), READ, unless_failed(result, 1);
    fn ungetc(byte: c_int, stream: Stream) -> c_int => stream, READ, unless_failed(result, -1);

    fn fwrite(from: usize, size: usize, count: usize, stream: Stream) -> usize => stream, WRITE, whole(result, size);
    fn fwrite_unlocked(from: usize, size: usize, count: usize, stream: Stream) -> usize => stream, WRITE, whole(result, size);
    fn fputs(text: Text, stream: Stream) -> c_int => stream, WRITE, unless_failed(result, length(text));
    fn fputs_unlocked(text: Text, stream: Stream) -> c_int => stream, WRITE, unless_failed(result, length(text));
    fn puts(text: Text) -> c_int => standard_output(), WRITE, unless_failed(result, length(text) + 1);
    fn fputc(byte: c_int, stream: Stream) -> c_int => stream, WRITE, unless_failed(result, 1);
    fn putc(byte: c_int, stream: Stream) -> c_int => stream, WRITE, unless_failed(result, 1);
    fn _IO_putc(byte: c_int, stream: Stream) -> c_int => stream, WRITE, unless_failed(result, 1);
    fn fputc_unlocked(byte: c_int, stream: Stream) -> c_int => stream, WRITE, unless_failed(result, 1);
    fn putc_unlocked(byte: c_int, stream: Stream) -> c_int => stream, WRITE, unless_failed(result, 1);
    fn putchar(byte: c_int) -> c_int => standard_output(), WRITE, unless_failed(result, 1);
    fn putchar_unlocked(byte: c_int) -> c_int => standard_output(), WRITE, unless_failed(result, 1);
    fn __overflow(stream: Stream, byte: c_int) -> c_int => streams::inlined(stream), WRITE, unless_failed(result.min(byte), 1);
    fn vfprintf(stream: Stream, format: Text, list: List) -> c_int => stream, WRITE, Exactly(result.max(0) as isize);
    fn __vfprintf_chk(stream: Stream, level: c_int, format: Text, list: List) -> c_int => stream, WRITE, Exactly(result.max(0) as isize);
}

/// The functions whose results do not tell their bytes, and those that have no bytes or no stream.
pub mod others {
    use super::super::io::moved;
    use super::*;

    next! {
        fn fread(to: usize, size: usize, count: usize, stream: Stream) -> usize;
        fn fread_unlocked(to: usize, size: usize, count: usize, stream: Stream) -> usize;
        fn __fread_chk(to: usize, room: usize, size: usize, count: usize, stream: Stream) -> usize;
        fn __fread_unlocked_chk(to: usize, room: usize, size: usize, count: usize, stream: Stream) -> usize;
        fn vfscanf(stream: Stream, format: Text, list: List) -> c_int;
        fn __isoc99_vfscanf(stream: Stream, format: Text, list: List) -> c_int;
        fn __isoc23_vfscanf(stream: Stream, format: Text, list: List) -> c_int;
        fn fseek(stream: Stream, offset: i64, whence: c_int) -> c_int;
        fn fseeko(stream: Stream, offset: i64, whence: c_int) -> c_int;
        fn fseeko64(stream: Stream, offset: i64, whence: c_int) -> c_int;
        fn fsetpos(stream: Stream, place: usize) -> c_int;
        fn fsetpos64(stream: Stream, place: usize) -> c_int;
        fn freopen(path: Text, mode: Text, stream: Stream) -> Stream;
        fn freopen64(path: Text, mode: Text, stream: Stream) -> Stream;
        fn fflush(stream: Stream) -> c_int;
        fn fflush_unlocked(stream: Stream) -> c_int;
        fn rewind(stream: Stream) -> ();
        fn fclose(stream: Stream) -> c_int;
        fn pclose(stream: Stream) -> c_int;
        fn vdprintf(file: c_int, format: Text, list: List) -> c_int;
        fn __vdprintf_chk(file: c_int, level: c_int, format: Text, list: List) -> c_int;
    }

    /// Asks for bytes rather than items, which is the same to the C library, so that a last part of one counts.
    #[inline(always)]
    unsafe fn read_items(
        stream: Stream,
        size: usize,
        count: usize,
        read: impl FnOnce(usize, usize) -> usize,
    ) -> usize {
        let Some(wanted @ 1..) = size.checked_mul(count) else { return read(size, count) };
        // SAFETY: the caller has an open stream.
        unsafe {
            streams::transfer(stream, READ, || {
                let bytes = read(1, wanted);
                (bytes / size, whole(bytes, 1))
            })
        }
    }

    #[inline(always)]
    fn written(bytes: c_int) -> c_int {
        moved(WRITE, bytes as isize);
        bytes
    }

    stand_ins! { "callgrove_io":
        fn fread(to: usize, size: usize, count: usize, stream: Stream) -> usize {
            read_items(stream, size, count, |size, count| real::fread(to, size, count, stream))
        }
        fn fread_unlocked(to: usize, size: usize, count: usize, stream: Stream) -> usize {
            read_items(stream, size, count, |size, count| real::fread_unlocked(to, size, count, stream))
        }
        fn __fread_chk(to: usize, room: usize, size: usize, count: usize, stream: Stream) -> usize {
            read_items(stream, size, count, |size, count| real::__fread_chk(to, room, size, count, stream))
        }
        fn __fread_unlocked_chk(to: usize, room: usize, size: usize, count: usize, stream: Stream) -> usize {
            read_items(stream, size, count, |size, count| real::__fread_unlocked_chk(to, room, size, count, stream))
        }
        fn vfscanf(stream: Stream, format: Text, list: List) -> c_int {
            streams::transfer(stream, READ, || streams::measured(stream, || real::vfscanf(stream, format, list)))
        }
        fn __isoc99_vfscanf(stream: Stream, format: Text, list: List) -> c_int {
            streams::transfer(stream, READ, || streams::measured(stream, || real::__isoc99_vfscanf(stream, format, list)))
        }
        fn __isoc23_vfscanf(stream: Stream, format: Text, list: List) -> c_int {
            streams::transfer(stream, READ, || streams::measured(stream, || real::__isoc23_vfscanf(stream, format, list)))
        }
        fn fseek(stream: Stream, offset: i64, whence: c_int) -> c_int {
            streams::moving(stream, false, || real::fseek(stream, offset, whence))
        }
        fn fseeko(stream: Stream, offset: i64, whence: c_int) -> c_int {
            streams::moving(stream, false, || real::fseeko(stream, offset, whence))
        }
        fn fseeko64(stream: Stream, offset: i64, whence: c_int) -> c_int {
            streams::moving(stream, false, || real::fseeko64(stream, offset, whence))
        }
        fn fsetpos(stream: Stream, place: usize) -> c_int {
            streams::moving(stream, false, || real::fsetpos(stream, place))
        }
        fn fsetpos64(stream: Stream, place: usize) -> c_int {
            streams::moving(stream, false, || real::fsetpos64(stream, place))
        }
        fn freopen(path: Text, mode: Text, stream: Stream) -> Stream {
            streams::moving(stream, true, || real::freopen(path, mode, stream))
        }
        fn freopen64(path: Text, mode: Text, stream: Stream) -> Stream {
            streams::moving(stream, true, || real::freopen64(path, mode, stream))
        }
        fn fflush(stream: Stream) -> c_int { streams::moving(stream, false, || real::fflush(stream)) }
        fn fflush_unlocked(stream: Stream) -> c_int { streams::moving(stream, false, || real::fflush_unlocked(stream)) }
        fn rewind(stream: Stream) { streams::moving(stream, false, || real::rewind(stream)) }
        fn fclose(stream: Stream) -> c_int { streams::moving(stream, true, || real::fclose(stream)) }
        fn pclose(stream: Stream) -> c_int { streams::moving(stream, true, || real::pclose(stream)) }
        fn vdprintf(file: c_int, format: Text, list: List) -> c_int { written(real::vdprintf(file, format, list)) }
        fn __vdprintf_chk(file: c_int, level: c_int, format: Text, list: List) -> c_int {
            written(real::__vdprintf_chk(file, level, format, list))
        }
    }
}

stand_ins! { "callgrove_io":
    fn vprintf(format: Text, list: List) -> c_int { vfprintf(standard_output(), format, list) }
    fn __vprintf_chk(level: c_int, format: Text, list: List) -> c_int { __vfprintf_chk(standard_output(), level, format, list) }
    fn vscanf(format: Text, list: List) -> c_int { others::vfscanf(standard_input(), format, list) }
    fn __isoc99_vscanf(format: Text, list: List) -> c_int { others::__isoc99_vfscanf(standard_input(), format, list) }
    fn __isoc23_vscanf(format: Text, list: List) -> c_int { others::__isoc23_vfscanf(standard_input(), format, list) }
}

/// Defines variadic stand-ins that take their fixed arguments off a list, and call their `v` form with the rest.
macro_rules! variadic {
    ($($name:ident($($argument:ident),*) => $target:path;)*) => {
        $(#[unsafe(naked)]
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "callgrove_io")]
        unsafe extern "C" fn $name() {
            unsafe extern "C" fn with_list(list: &mut Arguments) -> c_int {
                // SAFETY: the function has these fixed arguments, all of them in registers.
                unsafe {
                    $(let $argument = list.take();)*
                    $target($($argument as _,)* list)
                }
            }
            with_arguments_in_list!(with_list)
        })*
    };
}

variadic! {
    printf(format) => vprintf;
    __printf_chk(level, format) => __vprintf_chk;
    fprintf(stream, format) => vfprintf;
    __fprintf_chk(stream, level, format) => __vfprintf_chk;
    dprintf(file, format) => others::vdprintf;
    __dprintf_chk(file, level, format) => others::__vdprintf_chk;
    scanf(format) => vscanf;
    __isoc99_scanf(format) => __isoc99_vscanf;
    __isoc23_scanf(format) => __isoc23_vscanf;
    fscanf(stream, format) => others::vfscanf;
    __isoc99_fscanf(stream, format) => others::__isoc99_vfscanf;
    __isoc23_fscanf(stream, format) => others::__isoc23_vfscanf;
}
