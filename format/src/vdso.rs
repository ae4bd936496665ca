//! The running kernel's vDSO, which exists in no file.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

/// Its ELF image, which the kernel maps into every 64-bit process alike.
pub fn image() -> Option<Vec<u8>> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let line = maps.lines().find(|line| line.split_ascii_whitespace().nth(5) == Some("[vdso]"))?;
    let mut bounds = line.split(['-', ' ']).map(|bound| u64::from_str_radix(bound, 16).ok());
    let (start, end) = (bounds.next()??, bounds.next()??);
    let mut image = vec![0; (end - start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, start).ok()?;
    Some(image)
}
