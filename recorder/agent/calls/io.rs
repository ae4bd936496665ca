//! Stands in for the functions that read and write descriptors. The C library's own calls do not come here.

use core::ffi::{c_int, c_uint};

use super::{report, stand_ins};
use crate::shared::kind;

const MSG_PEEK: c_int = 2;

/// Reports that many bytes as read or as written, unless they are an error.
#[inline(always)]
pub fn moved(kind: u8, bytes: isize) {
    if bytes > 0 {
        report(kind, 0, bytes as usize);
    }
}

/// The bytes of the first `count` of an array of `mmsghdr`.
unsafe fn bytes_of_messages(messages: *const [c_uint; 16], count: c_int) -> isize {
    // SAFETY: the kernel has filled in that many.
    (0..count.max(0) as usize).map(|at| unsafe { (*messages.add(at))[14] } as isize).sum()
}

/// Defines stand-ins that call the real function, and then do something with its `result`.
macro_rules! then {
    ($result:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $returned:ty => $after:expr;)*) => {
        next! { $(fn $name($($argument: $type),*) -> $returned;)* }
        stand_ins! { "callgrove_io":
            $(fn $name($($argument: $type),*) -> $returned {
                let $result = real::$name($($argument),*);
                $after;
                $result
            })*
        }
    };
}

#[inline(always)]
fn received(bytes: isize, flags: c_int) {
    moved(kind::READ, if flags & MSG_PEEK == 0 { bytes } else { 0 });
}

#[inline(always)]
fn copied(bytes: isize) {
    moved(kind::READ, bytes);
    moved(kind::WRITE, bytes);
}

then! { bytes;
    fn read(file: c_int, to: usize, size: usize) -> isize => moved(kind::READ, bytes);
    fn __read_chk(file: c_int, to: usize, size: usize, room: usize) -> isize => moved(kind::READ, bytes);
    fn pread(file: c_int, to: usize, size: usize, offset: i64) -> isize => moved(kind::READ, bytes);
    fn pread64(file: c_int, to: usize, size: usize, offset: i64) -> isize => moved(kind::READ, bytes);
    fn __pread_chk(file: c_int, to: usize, size: usize, offset: i64, room: usize) -> isize => moved(kind::READ, bytes);
    fn __pread64_chk(file: c_int, to: usize, size: usize, offset: i64, room: usize) -> isize => moved(kind::READ, bytes);
    fn readv(file: c_int, parts: usize, count: c_int) -> isize => moved(kind::READ, bytes);
    fn preadv(file: c_int, parts: usize, count: c_int, offset: i64) -> isize => moved(kind::READ, bytes);
    fn preadv64(file: c_int, parts: usize, count: c_int, offset: i64) -> isize => moved(kind::READ, bytes);
    fn preadv2(file: c_int, parts: usize, count: c_int, offset: i64, flags: c_int) -> isize => moved(kind::READ, bytes);
    fn preadv64v2(file: c_int, parts: usize, count: c_int, offset: i64, flags: c_int) -> isize => moved(kind::READ, bytes);
    fn recv(file: c_int, to: usize, size: usize, flags: c_int) -> isize => received(bytes.min(size as isize), flags);
    fn __recv_chk(file: c_int, to: usize, size: usize, room: usize, flags: c_int) -> isize => received(bytes.min(size as isize), flags);
    fn recvfrom(file: c_int, to: usize, size: usize, flags: c_int, peer: usize, length: usize) -> isize
        => received(bytes.min(size as isize), flags);
    fn __recvfrom_chk(file: c_int, to: usize, size: usize, room: usize, flags: c_int, peer: usize, length: usize) -> isize
        => received(bytes.min(size as isize), flags);
    fn recvmsg(file: c_int, message: usize, flags: c_int) -> isize => received(bytes, flags);
    fn recvmmsg(file: c_int, messages: *const [c_uint; 16], count: c_uint, flags: c_int, limit: usize) -> c_int
        => received(bytes_of_messages(messages, bytes), flags);

    fn write(file: c_int, from: usize, size: usize) -> isize => moved(kind::WRITE, bytes);
    fn pwrite(file: c_int, from: usize, size: usize, offset: i64) -> isize => moved(kind::WRITE, bytes);
    fn pwrite64(file: c_int, from: usize, size: usize, offset: i64) -> isize => moved(kind::WRITE, bytes);
    fn writev(file: c_int, parts: usize, count: c_int) -> isize => moved(kind::WRITE, bytes);
    fn pwritev(file: c_int, parts: usize, count: c_int, offset: i64) -> isize => moved(kind::WRITE, bytes);
    fn pwritev64(file: c_int, parts: usize, count: c_int, offset: i64) -> isize => moved(kind::WRITE, bytes);
    fn pwritev2(file: c_int, parts: usize, count: c_int, offset: i64, flags: c_int) -> isize => moved(kind::WRITE, bytes);
    fn pwritev64v2(file: c_int, parts: usize, count: c_int, offset: i64, flags: c_int) -> isize => moved(kind::WRITE, bytes);
    fn send(file: c_int, from: usize, size: usize, flags: c_int) -> isize => moved(kind::WRITE, bytes);
    fn sendto(file: c_int, from: usize, size: usize, flags: c_int, peer: usize, length: c_uint) -> isize => moved(kind::WRITE, bytes);
    fn sendmsg(file: c_int, message: usize, flags: c_int) -> isize => moved(kind::WRITE, bytes);
    fn sendmmsg(file: c_int, messages: *const [c_uint; 16], count: c_uint, flags: c_int) -> c_int
        => moved(kind::WRITE, bytes_of_messages(messages, bytes));

    fn sendfile(to: c_int, from: c_int, offset: usize, size: usize) -> isize => copied(bytes);
    fn sendfile64(to: c_int, from: c_int, offset: usize, size: usize) -> isize => copied(bytes);
    fn splice(from: c_int, at: usize, to: c_int, place: usize, size: usize, flags: c_uint) -> isize => copied(bytes);
    fn copy_file_range(from: c_int, at: usize, to: c_int, place: usize, size: usize, flags: c_uint) -> isize => copied(bytes);
}
