//! Turns the names of events into the kernel's encodings, and finds out who may have them.
//!
//! A [`Catalog`] tries each family of names in turn: `generic` (the kernel's portable events), `papi`,
//! raw codes, a PMU's own `terms`, `tracepoints` and `vendor` names. `probe` then asks the kernel.

mod catalog;
mod generic;
mod offers;
mod papi;
mod pmu;
mod probe;
mod suggest;
mod terms;
#[cfg(test)]
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod tracepoints;
mod vendor;

pub use catalog::Catalog;
pub use offers::Offer;
use perf_event::Builder;
use perf_event::events::Raw;
pub use probe::check_whole_machine;
pub(crate) use probe::refusal;
pub use suggest::unknown_event;

/// The kernel's fixed numbers for `perf_event_attr.type`. Other PMUs get theirs at boot.
mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const CACHE: u32 = 3;
    pub const RAW: u32 = 4;
}

/// What does the counting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// `task-clock` and `cpu-clock`, which count nanoseconds.
    Clock,
    /// The kernel's other software events.
    Software,
    /// A PMU, whose counters events may have to take turns on.
    Hardware,
    /// A tracepoint.
    Tracepoint,
}

/// An event as `perf_event_open` takes it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Encoding {
    /// The CPUs to open it on, one by one; `None` for any.
    pub cpus: Option<Vec<usize>>,
    /// `perf_event_attr.type`.
    pub kind: u32,
    /// `config`, and `config1` to `config3`.
    pub configs: [u64; 4],
    /// Whether it is on a CPU core's own PMU.
    pub core: bool,
}

impl Encoding {
    fn new(kind: u32, config: u64) -> Self {
        Self { kind, configs: [config, 0, 0, 0], ..Self::default() }
    }

    /// The event, disabled, for user code of the calling thread on any CPU.
    pub fn builder(&self) -> Builder<'static> {
        let mut builder = Builder::new(Raw::new(0));
        let attributes = builder.attrs_mut();
        attributes.type_ = self.kind;
        [attributes.config, attributes.config1, attributes.config2, attributes.config3] = self.configs;
        // Most other PMUs refuse every exclusion, while some cores insist on this one.
        builder.exclude_hv(self.core).exclude_guest(self.core);
        builder
    }
}

/// What one count of an event stands for, where its PMU says.
#[derive(Clone, Debug, PartialEq)]
pub struct Scale {
    /// How many units.
    pub factor: f64,
    /// The unit, such as `Joules`.
    pub unit: String,
}

/// An event that the kernel may be able to count.
#[derive(Clone, Debug)]
pub struct KernelEvent {
    /// The name that it was asked for by.
    pub name: String,
    /// What counts it.
    pub class: Class,
    /// One for each kind of core on a hybrid CPU, and otherwise just one.
    pub encodings: Vec<Encoding>,
    /// Whether it belongs to the machine and to no task, as a memory controller's events do.
    pub machine_wide: bool,
    /// What a count stands for, if not an occurrence.
    pub scale: Option<Scale>,
    /// The usual name of the generic event that it is on every CPU, as `cycles` is for `PAPI_TOT_CYC`.
    pub generic: Option<String>,
    /// Whether it occurs only in kernel mode, so that it would be zero for user code.
    kernel_only: bool,
    address: bool,
    /// An event that any running code causes if this one's PMU works.
    witness: Option<Encoding>,
}

impl KernelEvent {
    fn new(name: &str, class: Class, encodings: Vec<Encoding>) -> Self {
        let cycles = Encoding { core: true, ..Encoding::new(kind::HARDWARE, 0) };
        Self {
            name: name.to_owned(),
            class,
            witness: encodings.iter().any(|encoding| encoding.core).then_some(cycles),
            encodings,
            machine_wide: false,
            scale: None,
            generic: None,
            kernel_only: false,
            address: false,
        }
    }

    /// Whether its samples carry a data address: page faults do, and precise loads and stores.
    pub fn has_address(&self) -> bool {
        self.address
    }
}
