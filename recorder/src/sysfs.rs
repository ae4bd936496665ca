//! Reads the kernel's small text files, any of which may be missing.

use std::fs;
use std::path::Path;
use std::str::FromStr;

/// A file's text, without the space around it.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).trim().to_owned())
}

/// The number in a file.
pub fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path)?.parse().ok()
}

/// The CPUs that a file lists.
pub fn cpus(path: impl AsRef<Path>) -> Option<Vec<usize>> {
    crate::machine::parse_cpu_list(&text(path)?)
}

/// The names in a folder, sorted.
pub fn names(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
