//! The events that the kernel defines for every CPU, under perf's names for them.

use super::{Class, Encoding, KernelEvent, kind};

/// One of the kernel's portable events.
#[derive(Clone, Debug)]
pub struct Generic {
    /// The usual name, and then its aliases.
    pub names: Vec<String>,
    pub description: String,
    pub kind: u32,
    pub config: u64,
}

/// The config, the names and what it counts.
type Row = (u64, &'static str, &'static str);

const HARDWARE: [Row; 10] = [
    (0, "cycles cpu-cycles", "cycles of the core's clock"),
    (1, "instructions", "instructions completed"),
    (2, "cache-references", "accesses to a cache, whose level depends on the CPU"),
    (3, "cache-misses", "misses of that cache"),
    (4, "branches branch-instructions", "branches completed"),
    (5, "branch-misses", "mispredicted branches"),
    (6, "bus-cycles", "cycles of the bus clock"),
    (7, "stalled-cycles-frontend idle-cycles-frontend", "cycles stalled in fetching and decoding"),
    (8, "stalled-cycles-backend idle-cycles-backend", "cycles stalled in execution"),
    (9, "ref-cycles", "cycles at a constant reference rate"),
];

const SOFTWARE: [Row; 10] = [
    (0, "cpu-clock", "nanoseconds on a CPU, by the CPU's clock"),
    (1, "task-clock", "nanoseconds on a CPU, by the task's clock"),
    (2, "page-faults faults", "page faults"),
    (3, "context-switches cs", "times that a thread left its CPU"),
    (4, "cpu-migrations migrations", "moves of a thread to another CPU"),
    (5, "minor-faults", "page faults served from memory"),
    (6, "major-faults", "page faults that waited for storage"),
    (7, "alignment-faults", "unaligned accesses that the kernel fixed up"),
    (8, "emulation-faults", "instructions that the kernel emulated"),
    (11, "cgroup-switches", "switches to a thread of another cgroup"),
];

/// In the kernel's order: the names, the description, and how many of the operations make sense.
const CACHES: [(&str, &str, &[usize]); 7] = [
    ("L1-dcache l1-d l1d L1-data", "the level 1 data cache", &[0, 1, 2]),
    ("L1-icache l1-i l1i L1-instruction", "the level 1 instruction cache", &[0, 2]),
    ("LLC", "the last-level cache", &[0, 1, 2]),
    ("dTLB d-tlb Data-TLB", "the data TLB", &[0, 1, 2]),
    ("iTLB i-tlb Instruction-TLB", "the instruction TLB", &[0]),
    ("branch bpu btb bpc", "the branch predictor", &[0]),
    ("node", "the local NUMA node", &[0, 1, 2]),
];
const OPERATIONS: [&[&str]; 3] = [
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: [&[&str]; 2] = [&["refs", "Reference", "ops", "access"], &["misses", "miss"]];

fn rows(kind: u32, rows: &'static [Row]) -> impl Iterator<Item = Generic> {
    rows.iter().map(move |&(config, names, description)| Generic {
        names: names.split(' ').map(str::to_owned).collect(),
        description: description.to_owned(),
        kind,
        config,
    })
}

fn cache_event(cache: usize, operation: usize, result: usize) -> Generic {
    let (names, place, _) = CACHES[cache];
    let (prefix, words) = (names.split(' ').next().unwrap_or(names), OPERATIONS[operation]);
    let (name, description) = match result {
        0 => (format!("{prefix}-{}", words[1]), format!("{} that go to {place}", words[1])),
        _ => (format!("{prefix}-{}-misses", words[0]), format!("{} that miss {place}", words[1])),
    };
    let config = (cache | operation << 8 | result << 16) as u64;
    Generic { names: vec![name], description, kind: kind::CACHE, config }
}

/// Every one of them.
pub fn all() -> impl Iterator<Item = Generic> {
    let caches = CACHES.iter().enumerate().flat_map(|(cache, (.., operations))| {
        operations
            .iter()
            .flat_map(move |&operation| [0, 1].map(|result| cache_event(cache, operation, result)))
    });
    rows(kind::SOFTWARE, &SOFTWARE).chain(rows(kind::HARDWARE, &HARDWARE)).chain(caches)
}

/// The one with this name or alias.
pub fn find(name: &str) -> Option<Generic> {
    all().find(|event| event.names.iter().any(|known| known == name)).or_else(|| spell_cache_event(name))
}

/// Reads `CACHE[-OPERATION][-RESULT]`. What is left out means loads, and all of them.
fn spell_cache_event(name: &str) -> Option<Generic> {
    /// Takes off `-WORD` for a word of one of the groups, and says which group.
    fn take(rest: &mut &str, groups: &[&[&str]]) -> Option<usize> {
        groups.iter().position(|words| {
            let after = words.iter().find_map(|word| after_word(rest.strip_prefix('-')?, word));
            after.map(|after| *rest = after).is_some()
        })
    }
    fn after_word<'a>(text: &'a str, word: &str) -> Option<&'a str> {
        text.strip_prefix(word).filter(|after| after.is_empty() || after.starts_with('-'))
    }
    let (cache, mut rest) = CACHES.iter().enumerate().find_map(|(cache, (names, ..))| {
        Some((cache, names.split(' ').find_map(|word| after_word(name, word))?))
    })?;
    // `branch` and `branch-miss` are more likely slips for the hardware events than meant for the predictor.
    let operation = take(&mut rest, &OPERATIONS).or((!name.starts_with("branch")).then_some(0))?;
    let result = take(&mut rest, &RESULTS).unwrap_or(0);
    (rest.is_empty() && CACHES[cache].2.contains(&operation)).then(|| cache_event(cache, operation, result))
}

impl Generic {
    /// The event under `name`, given its encodings.
    pub fn event(&self, name: &str, encodings: Vec<Encoding>) -> KernelEvent {
        let is = |names: &[&str]| names.contains(&self.names[0].as_str());
        let class = match self.kind {
            kind::SOFTWARE if is(&["cpu-clock", "task-clock"]) => Class::Clock,
            kind::SOFTWARE => Class::Software,
            _ => Class::Hardware,
        };
        let mut event = KernelEvent::new(name, class, encodings);
        event.kernel_only = is(&["context-switches", "cpu-migrations", "cgroup-switches"]);
        event.address = is(&["page-faults", "minor-faults", "major-faults"]);
        if is(&["cycles", "instructions", "branches", "ref-cycles"]) {
            event.witness = event.encodings.first().cloned();
        }
        event
    }
}
