//! The PMUs that sysfs describes.

use std::path::{Path, PathBuf};

use super::{Class, Encoding, KernelEvent, Scale, kind};
use crate::sysfs;

/// Something that counts events: a kind of core, a memory controller, or a part of the kernel.
#[derive(Debug)]
pub struct Pmu {
    pub name: String,
    /// Its `perf_event_attr.type`.
    pub kind: u32,
    /// Whether it is a CPU core's own.
    pub core: bool,
    /// The CPUs to open its events on, unless any will do.
    pub cpus: Option<Vec<usize>>,
    folder: PathBuf,
}

impl Pmu {
    /// The PMUs of the machine whose files are under `root`.
    pub fn all(root: &Path) -> Vec<Self> {
        let devices = root.join("sys/bus/event_source/devices");
        let read = |name: String| {
            let folder = devices.join(&name);
            let has_cpus = folder.join("cpus").exists();
            // The list is empty for a kind of core that is wholly offline.
            let cpus = if has_cpus { Some(sysfs::cpus(folder.join("cpus"))?) } else { None };
            Some(Self {
                kind: sysfs::number(folder.join("type"))?,
                core: has_cpus || name == "cpu",
                cpus: cpus.or_else(|| sysfs::cpus(folder.join("cpumask"))),
                name,
                folder,
            })
        };
        let mut pmus: Vec<_> = sysfs::names(&devices).into_iter().filter_map(read).collect();
        pmus.sort_by_key(|pmu| pmu.kind);
        let mut cores = pmus.iter_mut().filter(|pmu| pmu.core);
        if let (Some(only), None) = (cores.next(), cores.next()) {
            only.cpus = None;
        }
        pmus
    }

    /// The names of the fields of its configs.
    pub fn fields(&self) -> Vec<String> {
        sysfs::names(self.folder.join("format"))
    }

    /// Where a field lies, as in `config:0-7,32-35`.
    pub fn field(&self, name: &str) -> Option<String> {
        sysfs::text(self.folder.join("format").join(name))
    }

    /// The events that it has names for.
    pub fn events(&self) -> Vec<String> {
        let mut names = sysfs::names(self.folder.join("events"));
        names.retain(|name| !is_about_another(name));
        names
    }

    /// The terms that a name stands for, as in `event=0x3c`.
    pub fn terms(&self, event: &str) -> Option<String> {
        sysfs::text(self.folder.join("events").join(event)).filter(|_| !is_about_another(event))
    }

    /// What a count of a named event stands for.
    pub fn scale(&self, event: &str) -> Option<Scale> {
        let file = |suffix| self.folder.join(format!("events/{event}.{suffix}"));
        let factor = sysfs::number(file("scale")).filter(|factor: &f64| factor.is_finite())?;
        Some(Scale { factor, unit: sysfs::text(file("unit")).unwrap_or_default() })
    }

    /// These configs on this PMU.
    pub fn encoding(&self, configs: [u64; 4]) -> Encoding {
        Encoding { cpus: self.cpus.clone(), kind: self.kind, configs, core: self.core }
    }

    /// An event that only this PMU counts.
    pub fn event(&self, name: &str, configs: [u64; 4]) -> KernelEvent {
        let mut event = KernelEvent::new(name, Class::Hardware, vec![self.encoding(configs)]);
        event.machine_wide = !self.core && self.cpus.is_some();
        event.address = self.name == "ibs_op";
        event
    }

    /// A generic hardware or cache event on this kind of core.
    pub fn generic(&self, kind: u32, config: u64) -> Encoding {
        // Intel's hybrid PMUs are chosen by the upper half of the config. Arm's understand that only
        // from Linux 6.6, but have always been chosen by the CPU that the event is opened on.
        let selector = if self.name.starts_with("cpu_") { u64::from(self.kind) << 32 } else { 0 };
        Encoding { kind, ..self.encoding([selector | config, 0, 0, 0]) }
    }

    /// A raw code on this kind of core.
    pub fn raw(&self, code: u64) -> Encoding {
        let kind = if self.cpus.is_some() { self.kind } else { kind::RAW };
        Encoding { kind, ..self.encoding([code, 0, 0, 0]) }
    }
}

/// Whether a file in `events/` holds a property of an event, and is none itself.
fn is_about_another(name: &str) -> bool {
    [".scale", ".unit", ".per-pkg", ".snapshot"].iter().any(|suffix| name.ends_with(suffix))
}
