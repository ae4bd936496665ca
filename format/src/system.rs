//! The machine that a trace was recorded on, as `rec --system` and `analyze --summary` both show it.

use bincode::{Decode, Encode};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::text::printable;

/// A machine's hardware, and what one user may record on it. A number that it does not reveal is 0.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode, Serialize, Deserialize)]
pub struct System {
    /// The CPUs that are online.
    pub cpu: Cpu,
    /// Their caches.
    pub caches: Vec<Cache>,
    /// The memory.
    pub memory: Memory,
    /// The hardware that the kernel tells the time by, such as `tsc`.
    pub clock_source: String,
    /// The clocks.
    pub clocks: Vec<Clock>,
    /// The names of whatever can count events.
    pub pmus: Vec<String>,
    /// What the user may record.
    pub access: Access,
}

/// A machine's processors.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode, Serialize, Deserialize)]
pub struct Cpu {
    /// The maker's name for the first.
    pub model: String,
    /// How many sockets are filled.
    pub packages: u32,
    /// How many cores they have together.
    pub cores: u32,
    /// How many hardware threads, each of which the kernel calls a CPU.
    pub threads: u32,
    /// The kinds of core, if there are several.
    pub kinds: Vec<CoreKind>,
}

/// One kind of core in a hybrid CPU.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize, Deserialize)]
pub struct CoreKind {
    /// The name of its PMU.
    pub name: String,
    /// How many hardware threads are of this kind.
    pub threads: u32,
}

/// Caches that are all alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, Serialize, Deserialize)]
pub struct Cache {
    /// 1 for those nearest to a core.
    pub level: u32,
    /// `data`, `instruction` or `unified`.
    pub holds: String,
    /// The bytes in each.
    pub size: u64,
    /// The bytes in a line.
    pub line_size: u32,
    /// How many there are.
    pub count: u32,
}

/// A machine's memory.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode, Serialize, Deserialize)]
pub struct Memory {
    /// The bytes that the kernel can use.
    pub total: u64,
    /// The bytes in a page.
    pub page_size: u32,
    /// How many NUMA nodes it is in.
    pub nodes: u32,
}

/// One of the kernel's clocks.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize, Deserialize)]
pub struct Clock {
    /// Its name, such as `monotonic`.
    pub name: String,
    /// Its step in nanoseconds, as the kernel states it.
    pub resolution: u64,
}

/// What a user may record.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode, Serialize, Deserialize)]
pub struct Access {
    /// Perf events in the user's own programs.
    pub user: Permission,
    /// Perf events in the kernel, on their behalf.
    pub kernel: Permission,
    /// Perf events in every process.
    pub whole_machine: Permission,
    /// The setting, if the kernel has perf events.
    pub perf_event_paranoid: Option<i64>,
    /// The most bytes that rings may take, if there is a limit.
    pub locked_memory: Option<u64>,
    /// Yama's setting, if the kernel has it.
    pub ptrace_scope: Option<i64>,
}

/// The kernel's answer to one request.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode, Serialize, Deserialize)]
pub struct Permission {
    /// Whether it agreed.
    pub available: bool,
    /// If not, why not, and what would change that.
    pub reason: Option<String>,
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    let items: Vec<_> = items.into_iter().collect();
    if items.is_empty() { "none known".to_owned() } else { items.join(", ") }
}

fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Access {
    /// Each permission, with what it is for.
    pub fn permissions(&self) -> [(&'static str, &Permission); 3] {
        [("user code", &self.user), ("the kernel", &self.kernel), ("the whole machine", &self.whole_machine)]
    }

    fn lines(&self) -> [String; 3] {
        let answers = (self.permissions())
            .map(|(what, permission)| format!("{what}: {}", if permission.available { "yes" } else { "no" }));
        let paranoid = self.perf_event_paranoid.map(|level| format!(" (perf_event_paranoid {level})"));
        let locked = self.locked_memory.map_or("no limit".to_owned(), |bytes| ByteSize(bytes).to_string());
        let ptrace = match self.ptrace_scope {
            None => "not restricted by Yama".to_owned(),
            Some(0) => "any of the user's processes (ptrace_scope 0)".to_owned(),
            Some(1) => "descendants, or any process as root (ptrace_scope 1)".to_owned(),
            Some(2) => "only as root (ptrace_scope 2)".to_owned(),
            Some(scope) => format!("never (ptrace_scope {scope})"),
        };
        [
            format!("perf events in {}{}", list(answers), paranoid.unwrap_or_default()),
            format!("locked memory: {locked}"),
            format!("reading stacks: {ptrace}"),
        ]
    }
}

impl System {
    /// The facts as pairs of a heading, which may be empty, and a line that is fit to print.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let Self { cpu, memory, .. } = self;
        let parts = [(cpu.packages, "package"), (cpu.cores, "core"), (cpu.threads, "thread")];
        let kinds = cpu.kinds.iter().map(|kind| format!("{} of {}", kind.threads, kind.name));
        let kinds = if cpu.kinds.is_empty() { String::new() } else { format!(" ({})", list(kinds)) };
        let caches = self.caches.iter().map(|Cache { level, holds, size, count, .. }| {
            let side = holds.get(..1).filter(|_| holds != "unified").unwrap_or_default();
            format!("L{level}{side} {count} × {}", ByteSize(*size).to_string().replace(".0 ", " "))
        });
        let clocks = self.clocks.iter().map(|clock| format!("{} {} ns", clock.name, clock.resolution));
        let page = ByteSize(memory.page_size.into());
        let mut lines = vec![
            (
                "CPU",
                format!("{}: {}{kinds}", cpu.model, list(parts.map(|(count, noun)| counted(count, noun)))),
            ),
            ("Caches", list(caches)),
            (
                "Memory",
                format!("{} in {}, pages of {page}", ByteSize(memory.total), counted(memory.nodes, "node")),
            ),
            ("Clocks", format!("from {}: {}", self.clock_source, list(clocks))),
            ("PMUs", list(self.pmu_families())),
        ];
        lines.extend(["Access", "", ""].into_iter().zip(self.access.lines()));
        lines.into_iter().map(|(heading, line)| (heading, printable(line.as_bytes()))).collect()
    }

    /// The PMUs, with the numbered ones of a large machine taken together, as in `uncore_cha_* (56)`.
    fn pmu_families(&self) -> Vec<String> {
        let stem = |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
        let mut names = self.pmus.clone();
        names.sort();
        let family = |alike: &[String]| match alike {
            [only] => only.clone(),
            _ => format!("{}* ({})", stem(&alike[0]), alike.len()),
        };
        names.chunk_by(|one, other| stem(one) == stem(other)).map(family).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Record;

    #[test]
    fn the_record_has_the_specified_bytes() {
        let refused = Permission { available: false, reason: Some("r".into()) };
        let system = System {
            cpu: Cpu {
                model: "m".into(),
                packages: 1,
                cores: 2,
                threads: 3,
                kinds: vec![CoreKind { name: "k".into(), threads: 4 }],
            },
            caches: vec![Cache { level: 5, holds: "d".into(), size: 6, line_size: 7, count: 8 }],
            memory: Memory { total: 9, page_size: 10, nodes: 11 },
            clock_source: "s".into(),
            clocks: vec![Clock { name: "c".into(), resolution: 12 }],
            pmus: vec!["p".into()],
            access: Access {
                user: Permission { available: true, reason: None },
                kernel: refused.clone(),
                whole_machine: refused,
                perf_event_paranoid: Some(-1),
                locked_memory: Some(13),
                ptrace_scope: None,
            },
        };
        let mut payload = Vec::new();
        Record::from(system).encode(&mut payload);
        let fields = b"\x01m\x01\x02\x03\x01\x01k\x04\x01\x05\x01d\x06\x07\x08\x09\x0a\x0b\x01s\x01\x01c\x0c\
                       \x01\x01p\x01\x00\x00\x01\x01r\x00\x01\x01r\x01\x01\x01\x0d\x00";
        assert_eq!(payload, [&[17, fields.len() as u8], &fields[..]].concat());
    }

    #[test]
    fn names_stay_text_and_numbered_pmus_are_taken_together() {
        let system = System {
            cpu: Cpu { model: "a\x1b[2Jb".into(), ..Cpu::default() },
            pmus: ["imc_1", "cpu", "imc_0", "l3_0"].map(String::from).to_vec(),
            ..System::default()
        };
        let lines = system.lines();
        assert!(lines[0].1.starts_with("a\\u{1b}[2Jb: "), "{lines:?}");
        assert!(lines.contains(&("PMUs", "cpu, imc_* (2), l3_0".into())), "{lines:?}");
    }
}
