//! The files that the kernel shows on machines that the tests may not be running on.

use std::fs;
use std::io::Write;
use std::path::Path;

use tempfile::TempDir;

use super::Catalog;

const INTEL_FIELDS: &str = "event config:0-7;umask config:8-15;edge config:18;pc config:19;inv config:23;\
                            cmask config:24-31;offcore_rsp config1:0-63;ldlat config1:0-15";

/// Says that a test is skipped. It goes past the test harness, which shows only the output of failures.
pub fn skip(why: &str) {
    let _ =
        writeln!(std::io::stderr(), "SKIPPED {}: {why}", std::thread::current().name().unwrap_or_default());
}

/// A machine's root folder.
pub struct Tree(TempDir);

impl Tree {
    /// A virtual machine with no PMU.
    pub fn bare() -> Self {
        let tree = Self(TempDir::new().unwrap());
        tree.pmu("software", "type 1", "", "");
        tree.pmu("tracepoint", "type 2", "", "");
        tree
    }

    /// A Skylake server with two sockets.
    pub fn intel() -> Self {
        let tree = Self::bare();
        let events =
            "cpu-cycles event=0x3c;mem-loads event=0xcd,umask=0x1,ldlat=3;mem-stores event=0xd0,umask=0x82";
        tree.pmu("cpu", "type 4", &format!("{INTEL_FIELDS};any config:21;frontend config1:0-23"), events);
        tree.pmu("msr", "type 9", "event config:0-63", "tsc event=0x00;aperf event=0x01");
        let energy =
            "energy-pkg event=0x02;energy-pkg.unit Joules;energy-pkg.scale 2.3283064365386962890625e-10";
        tree.pmu("power", "type 11;cpumask 0,28", "event config:0-7", energy);
        for (index, level) in [1, 1, 2, 3].into_iter().enumerate() {
            tree.write(&format!("sys/devices/system/cpu/cpu0/cache/index{index}/level"), &level.to_string());
        }
        tree
    }

    /// A Zen processor.
    pub fn amd() -> Self {
        let tree = Self::bare();
        let fields =
            "event config:0-7,32-35;umask config:8-15;edge config:18;inv config:23;cmask config:24-31";
        tree.pmu("cpu", "type 4", fields, "cpu-cycles event=0x76");
        tree.pmu("ibs_op", "type 11", "cnt_ctl config:19", "");
        tree.pmu("amd_df", "type 12;cpumask 0", "event config:0-7,32-35,59-60;umask config:8-15", "");
        tree
    }

    /// An Alder Lake with two large cores and eight small ones.
    pub fn hybrid() -> Self {
        let tree = Self::bare();
        let large = "mem-loads event=0xcd,umask=0x1,ldlat=3;slots event=0x00,umask=0x4";
        tree.pmu("cpu_core", "type 4;cpus 0-3", INTEL_FIELDS, large);
        tree.pmu("cpu_atom", "type 10;cpus 4-11", INTEL_FIELDS, "mem-loads event=0xd0,umask=0x5,ldlat=3");
        tree
    }

    /// An Arm machine with one or two kinds of core.
    pub fn arm(kinds: usize) -> Self {
        let tree = Self::bare();
        let cores = [("armv8_cortex_a53", "type 7;cpus 0-3"), ("armv8_cortex_a72", "type 8;cpus 4-5")];
        for (name, files) in &cores[..kinds] {
            let events = "cpu_cycles event=0x0011;l1d_cache_refill event=0x0003";
            tree.pmu(name, files, "event config:0-15;long config1:0;rdpmc config1:1", events);
        }
        tree
    }

    /// Each list is of `NAME CONTENT`, with semicolons between.
    pub fn pmu(&self, name: &str, files: &str, fields: &str, events: &str) {
        for (folder, list) in [("", files), ("format/", fields), ("events/", events)] {
            for (file, content) in list.split(';').filter_map(|entry| entry.split_once(' ')) {
                self.write(&format!("sys/bus/event_source/devices/{name}/{folder}{file}"), content);
            }
        }
    }

    pub fn write(&self, path: &str, content: &str) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{content}\n")).unwrap();
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn catalog(&self) -> Catalog {
        Catalog::at(self.root())
    }
}
