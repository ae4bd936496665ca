//! Names the kernel's addresses, from a list of symbols that is known to be of the recorded kernel.

use std::fs;

use callgrove_format::address::Address;
use callgrove_format::identity::Digest;
use callgrove_format::kallsyms::{KernelSymbols, build_table};
use callgrove_format::record::KernelSymbol;

use super::binaries::perf_cache;
use super::survey::Survey;

const KERNEL: &str = "[kernel.kallsyms]";

pub struct Names {
    table: Vec<u8>,
    /// How much higher the kernel is in the list than it was in the recording, as after a reboot.
    shift: u64,
}

impl Names {
    /// From perf's own copy of the list, or else from the running kernel's if that is the same build.
    pub fn load(Survey { facts, kernel, .. }: &Survey) -> Option<Self> {
        let (symbol, address) = kernel
            .iter()
            .find_map(|part| Some((part.name.strip_prefix(KERNEL.as_bytes())?, part.reference)))?;
        let id = facts.build_ids.get(KERNEL.as_bytes());
        let of_list = |list: Vec<u8>| {
            let ending = [b" ", symbol].concat();
            let line = list.split(|&byte| byte == b'\n').find(|line| line.ends_with(&ending))?;
            let listed =
                u64::from_str_radix(str::from_utf8(line.split(|&byte| byte == b' ').next()?).ok()?, 16)
                    .ok()?;
            Some(Self {
                table: build_table(Digest([0; 16]), &list).filter(|_| address != 0)?,
                shift: listed.wrapping_sub(address),
            })
        };
        let cached = || fs::read(perf_cache()?.join(KERNEL).join(hex::encode(id?)).join("kallsyms")).ok();
        let has_id = |id: &Vec<u8>| {
            fs::read("/sys/kernel/notes")
                .ok()
                .map(|notes| notes.windows(id.len().max(1)).any(|bytes| bytes == id))
        };
        let running = || {
            id.and_then(has_id)
                .unwrap_or(facts.is_of_this_kernel())
                .then(|| fs::read("/proc/kallsyms").ok())?
        };
        cached().and_then(of_list).or_else(|| of_list(running()?))
    }

    /// A module is loaded anywhere, so its names count only if it was there in the recording too.
    pub fn of(self, addresses: &[u64], survey: &Survey) -> Vec<KernelSymbol> {
        let mut symbols = KernelSymbols::new(self.table);
        let was_there = |symbol: &KernelSymbol| {
            let module = String::from_utf8_lossy(&symbol.module);
            let mut parts = survey.kernel.iter().filter(|part| part.range.contains(&symbol.start.0));
            parts.any(|part| match &*module {
                "" => part.name.starts_with(KERNEL.as_bytes()),
                module => {
                    self.shift == 0 && String::from_utf8_lossy(&part.name).replace('-', "_").contains(module)
                }
            })
        };
        let found =
            addresses.iter().filter_map(|address| symbols.first_use(address.wrapping_add(self.shift)));
        let moved = found
            .map(|symbol| KernelSymbol { start: Address(symbol.start.0.wrapping_sub(self.shift)), ..symbol });
        moved.filter(was_there).collect()
    }
}
