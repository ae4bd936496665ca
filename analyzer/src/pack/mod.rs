//! Packed profiles, which hold names, lines, loops, threads and times, and need no binaries.
//!
//! `docs/format.md` specifies the tables. Each is sorted by its content, so the bytes depend only on
//! the runs that were packed, and not on the packs that they came by.

mod read;
#[cfg(test)]
mod tests;
mod write;

use std::collections::BTreeSet;

use callgrove_format::pack::Column::{Bends, Plain, Steps};
use callgrove_format::pack::Table;
pub use read::read;
use serde::{Deserialize, Serialize};
pub use write::write;

use crate::cct::{Site, Special};
use crate::metrics::{Metric, MetricId};
use crate::profile::Presets;
use crate::symbols::Link;

/// The records that are JSON.
const HEAD: u64 = 1;
const RUN: u64 = 2;
const BINARY: u64 = 3;
/// Strings, each ended by a newline.
const TEXTS: u64 = 4;
/// Name, origin, module, scope.
const FUNCTIONS: Table<4> = Table { tag: 5, columns: [Steps, Plain, Plain, Plain] };
/// Function, file, line, link. The loops and then the sites take theirs in order.
const FRAMES: Table<4> = Table { tag: 6, columns: [Steps, Steps, Steps, Plain] };
/// Outer loop, binary, address, frames.
const LOOPS: Table<4> = Table { tag: 7, columns: [Plain, Steps, Steps, Plain] };
/// Kind, binary, offset, frames, loop.
const SITES: Table<5> = Table { tag: 8, columns: [Plain, Steps, Steps, Plain, Steps] };
/// How far above the last node the parent is, and the site.
const NODES: Table<2> = Table { tag: 9, columns: [Plain, Plain] };
/// Run, process id, thread id, name, process, start, length. The tables below are of the last thread.
const THREADS: Table<7> = Table { tag: 10, columns: [Plain; 7] };
/// Time, weight, node, metric.
const SAMPLES: Table<4> = Table { tag: 11, columns: [Bends, Steps, Plain, Plain] };
/// Node, metric, value: what the thread's costs have beyond its samples; and its costs that have no times.
const REST: Table<3> = Table { tag: 12, columns: [Steps, Plain, Plain] };
const UNSAMPLED: Table<3> = Table { tag: 13, ..REST };
/// Start, length, node, metric, weight.
const WAITS: Table<5> = Table { tag: 14, columns: [Steps, Plain, Plain, Plain, Plain] };
const SPREAD: Table<5> = Table { tag: 15, ..WAITS };
/// A node, and the same under the thread's creator.
const HUNG: Table<2> = Table { tag: 16, columns: [Steps, Steps] };
/// From here to the next thread, the costs are those by variable.
const DATA: u64 = 17;

/// The kinds of site that have more to them than their number.
const CODE: u64 = 0;
const NAMED: u64 = 1;
const VARIABLE: u64 = 2;
/// The others, from 3 on. New ones go at the end.
const FIXED_SITES: [Site; 18] = [
    Site::Top,
    Site::ProgramStart,
    Site::ThreadStart,
    Site::Joint,
    Site::Anonymous,
    Site::Unknown,
    Site::Special(Special::Partial),
    Site::Special(Special::KernelNotSampled),
    Site::Special(Special::UserNotSampled),
    Site::Special(Special::TooShort),
    Site::Special(Special::Lost),
    Site::Special(Special::Throttled),
    Site::Special(Special::NotObserved),
    Site::Special(Special::Idle),
    Site::Special(Special::Preempted),
    Site::Special(Special::Data),
    Site::Special(Special::Mapped),
    Site::Special(Special::GpuIdle),
];
const LINKS: [Link; 3] = [Link::Called, Link::Inlined, Link::Part];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Head {
    metrics: Vec<Metric>,
    addressed: BTreeSet<MetricId>,
    missing: Vec<String>,
    presets: Presets,
}
