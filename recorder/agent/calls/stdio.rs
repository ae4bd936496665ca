//! Stands in for stdio. Bytes count when the program hands them over or takes them, not when a buffer is moved.

use core::ffi::{CStr, c_char, c_int};

use super::stand_ins;
use super::streams::{self, Stream, standard_input, standard_output};
use crate::arch::Arguments;
use crate::shared::kind::{READ, WRITE};

type Text = *const c_char;
type List = *mut Arguments;

unsafe fn length(text: Text) -> isize {
    // SAFETY: the caller has a string, or nothing.
    unsafe { text.as_ref().map_or(0, |start| CStr::from_ptr(start).count_bytes() as isize) }
}

/// So many bytes, unless `result` is an error.
fn unless_failed(result: c_int, bytes: isize) -> Option<isize> {
    Some(if result >= 0 { bytes } else { 0 })
}

fn whole(items: usize, size: usize) -> Option<isize> {
    Some(items.wrapping_mul(size) as isize)
}

fn by_pointers(_: c_int) -> Option<isize> {
    None
}

/// Defines stand-ins that say which stream they use, which way, and how many bytes their `result` stands for.
macro_rules! streaming {
    ($result:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $returned:ty => $stream:expr, $kind:expr, $bytes:expr;)*) => {
        next! { $(fn $name($($argument: $type),*) -> $returned;)* }
        stand_ins! { "callgrove_io":
            $(fn $name($($argument: $type),*) -> $returned {
                streams::transfer($stream, $kind, || real::$name($($argument),*), |$result| $bytes)
            })*
        }
    };
}

streaming! { result;
    fn fread(to: usize, size: usize, count: usize, stream: Stream) -> usize => stream, READ, whole(result, size);
    fn fread_unlocked(to: usize, size: usize, count: usize, stream: Stream) -> usize => stream, READ, whole(result, size);
    fn __fread_chk(to: usize, room: usize, size: usize, count: usize, stream: Stream) -> usize => stream, READ, whole(result, size);
    fn __fread_unlocked_chk(to: usize, room: usize, size: usize, count: usize, stream: Stream) -> usize
        => stream, READ, whole(result, size);
    fn fgets(to: usize, size: c_int, stream: Stream) -> Text => stream, READ, Some(length(result));
    fn fgets_unlocked(to: usize, size: c_int, stream: Stream) -> Text => stream, READ, Some(length(result));
    fn __fgets_chk(to: usize, room: usize, size: c_int, stream: Stream) -> Text => stream, READ, Some(length(result));
    fn __fgets_unlocked_chk(to: usize, room: usize, size: c_int, stream: Stream) -> Text => stream, READ, Some(length(result));
    fn getline(line: usize, size: usize, stream: Stream) -> isize => stream, READ, Some(result.max(0));
    fn getdelim(line: usize, size: usize, end: c_int, stream: Stream) -> isize => stream, READ, Some(result.max(0));
    fn __getdelim(line: usize, size: usize, end: c_int, stream: Stream) -> isize => stream, READ, Some(result.max(0));
    fn fgetc(stream: Stream) -> c_int => stream, READ, unless_failed(result, 1);
    fn getc(stream: Stream) -> c_int => stream, READ, unless_failed(result, 1);
    fn _IO_getc(stream: Stream) -> c_int => stream, READ, unless_failed(result, 1);
    fn fgetc_unlocked(stream: Stream) -> c_int => stream, READ, unless_failed(result, 1);
    fn getc_unlocked(stream: Stream) -> c_int => stream, READ, unless_failed(result, 1);
    fn getchar() -> c_int => standard_input(), READ, unless_failed(result, 1);
    fn getchar_unlocked() -> c_int => standard_input(), READ, unless_failed(result, 1);
    fn __uflow(stream: Stream) -> c_int => streams::inlined(stream), READ, unless_failed(result, 1);
    fn ungetc(byte: c_int, stream: Stream) -> c_int => stream, READ, unless_failed(result, -1);
    fn vfscanf(stream: Stream, format: Text, list: List) -> c_int => stream, READ, by_pointers(result);
    fn __isoc99_vfscanf(stream: Stream, format: Text, list: List) -> c_int => stream, READ, by_pointers(result);
    fn __isoc23_vfscanf(stream: Stream, format: Text, list: List) -> c_int => stream, READ, by_pointers(result);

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
    fn vfprintf(stream: Stream, format: Text, list: List) -> c_int => stream, WRITE, Some(result as isize);
    fn __vfprintf_chk(stream: Stream, level: c_int, format: Text, list: List) -> c_int => stream, WRITE, Some(result as isize);

    fn fseek(stream: Stream, offset: i64, whence: c_int) -> c_int => stream, READ, unless_failed(result, 0);
    fn fseeko(stream: Stream, offset: i64, whence: c_int) -> c_int => stream, READ, unless_failed(result, 0);
    fn fseeko64(stream: Stream, offset: i64, whence: c_int) -> c_int => stream, READ, unless_failed(result, 0);
}

/// The functions that move a stream's pointers, and have no bytes of their own or no stream.
pub mod others {
    use super::super::io::moved;
    use super::*;

    next! {
        fn fflush(stream: Stream) -> c_int;
        fn fflush_unlocked(stream: Stream) -> c_int;
        fn rewind(stream: Stream) -> ();
        fn fclose(stream: Stream) -> c_int;
        fn pclose(stream: Stream) -> c_int;
        fn vdprintf(file: c_int, format: Text, list: List) -> c_int;
        fn __vdprintf_chk(file: c_int, level: c_int, format: Text, list: List) -> c_int;
    }

    #[inline(always)]
    fn written(bytes: c_int) -> c_int {
        moved(WRITE, bytes as isize);
        bytes
    }

    stand_ins! { "callgrove_io":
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
    fn vscanf(format: Text, list: List) -> c_int { vfscanf(standard_input(), format, list) }
    fn __isoc99_vscanf(format: Text, list: List) -> c_int { __isoc99_vfscanf(standard_input(), format, list) }
    fn __isoc23_vscanf(format: Text, list: List) -> c_int { __isoc23_vfscanf(standard_input(), format, list) }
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
    fscanf(stream, format) => vfscanf;
    __isoc99_fscanf(stream, format) => __isoc99_vfscanf;
    __isoc23_fscanf(stream, format) => __isoc23_vfscanf;
}
