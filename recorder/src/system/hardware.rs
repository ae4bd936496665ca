//! Reads the processors and their caches from sysfs. Every recording does this, and a machine can have
//! hundreds of CPUs, so what CPUs share is read for only one of them.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use callgrove_format::system::{Cache, CoreKind, Cpu};

use crate::events::Catalog;
use crate::sysfs;

fn folder(root: &Path, cpu: usize) -> PathBuf {
    root.join(format!("sys/devices/system/cpu/cpu{cpu}"))
}

/// One CPU for each of the groups that `file`, in each CPU's folder, lists.
fn leaders(root: &Path, cpus: &[usize], file: &str) -> Vec<usize> {
    let mut seen = HashSet::new();
    let leads = |&cpu: &usize| {
        !seen.contains(&cpu)
            && sysfs::cpus(folder(root, cpu).join(file)).map(|group| seen.extend(group)).is_some()
    };
    cpus.iter().copied().filter(leads).collect()
}

/// The processors that `cpus` belong to.
pub fn cpu(root: &Path, cpus: &[usize], catalog: &Catalog) -> Cpu {
    let kinds = catalog.pmus().iter().filter(|pmu| pmu.core).filter_map(|pmu| {
        Some(CoreKind { name: pmu.name.clone(), threads: pmu.cpus.as_ref()?.len() as u32 })
    });
    Cpu {
        model: model(root).unwrap_or_else(|| "an unknown model".to_owned()),
        packages: leaders(root, cpus, "topology/core_siblings_list").len() as u32,
        cores: leaders(root, cpus, "topology/thread_siblings_list").len() as u32,
        threads: cpus.len() as u32,
        kinds: kinds.collect(),
    }
}

fn model(root: &Path) -> Option<String> {
    // The kernel writes this file CPU by CPU as it is read, so a small buffer stops it after the first.
    let lines = BufReader::with_capacity(256, File::open(root.join("proc/cpuinfo")).ok()?).lines();
    let mut maker = None;
    for line in lines.map_while(Result::ok) {
        match line.split_once(':').map(|(key, value)| (key.trim(), value.trim())) {
            Some(("model name", name)) => return Some(name.to_owned()),
            Some(("CPU implementer", code)) => maker = Some(code.to_owned()),
            Some(("CPU part", part)) => return Some(format!("Arm implementer {}, part {part}", maker?)),
            _ => {}
        }
    }
    None
}

/// The caches of `cpus`, from the innermost.
pub fn caches(root: &Path, cpus: &[usize]) -> Vec<Cache> {
    let Some(&first) = cpus.first() else { return Vec::new() };
    let mut counts = BTreeMap::new();
    let indices = sysfs::names(folder(root, first).join("cache"));
    for index in indices.iter().filter(|name| name.starts_with("index")) {
        // Those of one index differ in size on a hybrid CPU.
        for cpu in leaders(root, cpus, &format!("cache/{index}/shared_cpu_list")) {
            let folder = folder(root, cpu).join("cache").join(index);
            let kibibytes =
                sysfs::text(folder.join("size")).and_then(|size| size.strip_suffix('K')?.parse().ok());
            let key = (index, kibibytes.unwrap_or(0u64));
            counts.entry(key).or_insert((folder, 0)).1 += 1;
        }
    }
    let describe = |((_, kibibytes), (folder, count)): ((_, u64), (PathBuf, u32))| Cache {
        level: sysfs::number(folder.join("level")).unwrap_or(0),
        holds: sysfs::text(folder.join("type")).unwrap_or_default().to_lowercase(),
        size: kibibytes.saturating_mul(1024),
        line_size: sysfs::number(folder.join("coherency_line_size")).unwrap_or(0),
        count,
    };
    let mut caches: Vec<_> = counts.into_iter().map(describe).collect();
    caches.sort();
    caches
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::testing::Tree;

    #[test]
    fn a_hybrid_cpu_has_two_kinds_of_core_and_of_cache() {
        let tree = Tree::hybrid();
        tree.write("proc/cpuinfo", "processor\t: 0\nmodel\t\t: 154\nmodel name\t: Core i5-1235U\n");
        let cpus: Vec<_> = (0..12).collect();
        for &cpu in &cpus {
            let span = |width| format!("{}-{}", cpu / width * width, cpu / width * width + width - 1);
            let (core, first, second, sharing) =
                if cpu < 4 { (span(2), "48K", "1280K", span(2)) } else { (span(1), "32K", "2048K", span(4)) };
            let write =
                |file: &str, text: &str| tree.write(&format!("sys/devices/system/cpu/cpu{cpu}/{file}"), text);
            write("topology/thread_siblings_list", &core);
            write("topology/core_siblings_list", "0-11");
            for (index, values) in
                [["1", "Data", first, &core], ["2", "Unified", second, &sharing]].iter().enumerate()
            {
                for (file, value) in ["level", "type", "size", "shared_cpu_list"].iter().zip(values) {
                    write(&format!("cache/index{index}/{file}"), value);
                }
            }
        }
        let found = cpu(tree.root(), &cpus, &tree.catalog());
        assert_eq!(
            (&found.model[..], found.packages, found.cores, found.threads),
            ("Core i5-1235U", 1, 10, 12)
        );
        let kinds: Vec<_> = found.kinds.iter().map(|kind| (&kind.name[..], kind.threads)).collect();
        assert_eq!(kinds, [("cpu_core", 4), ("cpu_atom", 8)]);
        let sizes: Vec<_> = caches(tree.root(), &cpus)
            .iter()
            .map(|cache| (cache.level, cache.size >> 10, cache.count))
            .collect();
        assert_eq!(sizes, [(1, 32, 8), (1, 48, 2), (2, 1280, 2), (2, 2048, 2)]);
    }

    #[test]
    fn an_arm_cpu_is_known_by_its_numbers() {
        let tree = Tree::arm(1);
        tree.write(
            "proc/cpuinfo",
            "processor\t: 0\nCPU implementer\t: 0x41\nCPU variant\t: 0x3\nCPU part\t: 0xd0c\n",
        );
        assert_eq!(model(tree.root()).unwrap(), "Arm implementer 0x41, part 0xd0c");
    }
}
