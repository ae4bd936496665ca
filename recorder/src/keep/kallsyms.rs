//! The kernel takes about 90 ms to list its symbols, longer than many whole runs, so the list is
//! cached until a reboot or a change of modules.

use std::fs::{self, File};

use callgrove_format::identity::Digest;
use callgrove_format::kallsyms::{KernelSymbols, build_table};

use crate::cache::{Cache, write_whole};

pub fn load(cache: &Cache) -> KernelSymbols {
    let key = kernel_key();
    // Machines that share a home folder each have their own file.
    let name = format!("kallsyms-{}", rustix::system::uname().nodename().to_string_lossy().replace('/', "_"));
    if let Ok(cached) = cache.within(|folder| crate::sys::map_cached(&File::open(folder.join(&name))?))
        && cached.starts_with(&key.0)
    {
        return KernelSymbols::new(cached);
    }
    // The next run may be allowed to see addresses that are hidden from this one.
    let table = build_table(key, &fs::read("/proc/kallsyms").unwrap_or_default()).inspect(|table| {
        let _ = cache.within(|folder| write_whole(folder, &name, table));
    });
    KernelSymbols::new(table.unwrap_or_default())
}

/// Changes with each boot, and when a module is loaded, removed or moved.
fn kernel_key() -> Digest {
    let mut facts = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    for module in fs::read_to_string("/proc/modules").unwrap_or_default().lines() {
        // The fields between these are counts of users, which change all the time.
        facts.extend(
            module.split(' ').enumerate().filter_map(|(at, field)| matches!(at, 0 | 1 | 5).then_some(field)),
        );
    }
    Digest::of(facts.as_bytes()).expect("a slice can always be read")
}
