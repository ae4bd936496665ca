//! One of the recordings that a profile is made of. A pack stores these as JSON, so their names are part of its format.

use std::ops::Range;

use callgrove_format::record::{Rank, System, Trigger, Unit};
use serde::{Deserialize, Serialize};

use crate::ids::id;
use crate::metrics::MetricId;
use crate::quality::Quality;

id! {
    /// A [`Run`] of a profile.
    RunId
}

/// One recording.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Run {
    /// The name of the file that it was first read from.
    pub input: String,
    /// Its place in a parallel job.
    pub rank: Option<Rank>,
    /// What was recorded.
    pub info: RunInfo,
    /// How far to trust it. The totals are only the whole profile's.
    pub quality: Quality,
    /// The metrics that it measured.
    pub metrics: Vec<MetricId>,
    /// The one whose samples show best what ran when.
    pub pacemaker: MetricId,
    /// At some of its own times, how much of the first event had gone unsampled so far.
    pub unsampled: Vec<(u64, u64)>,
    /// Its rank, or else a number that no rank has.
    #[serde(skip)]
    pub number: u32,
    /// When it begins, in the profile's time.
    #[serde(skip)]
    pub offset: u64,
    /// Whether the others are compared with it.
    #[serde(skip)]
    pub is_base: bool,
}

impl Run {
    /// What messages call it.
    pub fn label(&self) -> String {
        self.rank.map_or(self.input.clone(), |rank| format!("rank {}", rank.rank))
    }

    /// The fraction of what went unsampled during `life` that had done so by `time`.
    pub(crate) fn unsampled_by(&self, life: &Range<u64>, time: u64) -> f64 {
        let so_far = |time: u64| {
            let time = time.saturating_sub(self.offset);
            let (before, after) =
                self.unsampled.split_at(self.unsampled.partition_point(|&(at, _)| at <= time));
            let (from, low) = before.last().copied().unwrap_or_default();
            let rise = |&(to, high): &(u64, u64)| {
                high.saturating_sub(low) as f64 * time.saturating_sub(from) as f64
                    / to.saturating_sub(from) as f64
            };
            low as f64 + after.first().map_or(0.0, rise)
        };
        match so_far(life.end) - so_far(life.start) {
            whole if whole > 0.0 => (so_far(time) - so_far(life.start)) / whole,
            _ => (time - life.start) as f64 / (life.end - life.start) as f64,
        }
    }
}

/// Facts about a recording, fit to print.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunInfo {
    /// The command line, quoted for a shell.
    pub command: String,
    /// The command's exit status, if the trace reaches its end.
    pub status: Option<u8>,
    /// Whether the recording ended in good order.
    pub has_end: bool,
    /// For how many nanoseconds it was paused.
    pub paused: u64,
    /// The machine's name.
    pub host: String,
    /// Its kernel's release.
    pub kernel: String,
    /// Its architecture.
    pub arch: String,
    /// Its number of CPUs.
    pub cpus: u32,
    /// Its hardware, and what the user could record on it, where the trace says.
    pub system: Option<System>,
    /// When recording began, in nanoseconds since 1970.
    pub started: u64,
    /// How long it lasted, in nanoseconds.
    pub duration: u64,
    /// Whether its costs have no times.
    pub timeless: bool,
    /// What triggered samples.
    pub events: Vec<EventInfo>,
    /// The input's size in bytes.
    pub size: u64,
}

/// How an event was sampled.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventInfo {
    /// Its name.
    pub name: String,
    /// The amount between two samples.
    pub period: u64,
    /// What the period is in.
    pub unit: Unit,
    /// Whether user code was sampled.
    pub user: bool,
    /// Whether the kernel was sampled.
    pub kernel: bool,
    /// What triggered its samples.
    pub trigger: Trigger,
    /// The kernel's `precise_ip`.
    pub precision: u8,
    /// The fraction of the time for which it had a hardware counter, if that was not all of it.
    pub share: Option<f64>,
}
