//! How far a profile can be trusted, and what would make it better.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::cct::{Bundle, Cct, Site, Special};
use crate::ids::Id;
use crate::metrics::{Metric, MetricId};
use crate::text::{counted, percent, share};

/// From this percentage on, a gap in the data is worth a warning.
const LARGE_SHARE: f64 = 5.0;
/// How many warnings of one kind are given.
const LISTED: usize = 12;
/// The largest stack copy that a kernel makes.
const FULL_WINDOW: u32 = 65_528;

/// Why a stack could not be followed to its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Cause {
    /// It goes on beyond the copy.
    TooDeep,
    /// The same, and the reads of the stack disagree on its callers.
    CallersVary,
    /// The same, and the recorder was not allowed to read the stack.
    ReadRefused,
    /// It goes on in another stack, as a signal handler's can.
    OtherStack,
    /// It reaches code with no unwind tables.
    NoUnwindInfo,
    /// It reaches a binary that cannot be found.
    MissingBinary,
    /// It reaches an address outside every known mapping.
    UnknownCode,
    /// The unwind tables lead to something that is no caller.
    BadFrame,
    /// It is a blocked thread's, and reaches a frame that only the frame pointer gives the size of.
    NoFramePointer,
    /// It is a 32-bit program's.
    Compat,
    /// The thread had no user stack at the time, as during `exec`.
    NoUserStack,
    /// perf had the kernel or the processor follow it, and they stopped.
    ShortChain,
    /// perf recorded only the instruction.
    NoStack,
    /// It is GPU work that no recorded call issued.
    NoIssue,
}

impl Cause {
    /// The name in JSON, the cause in words, and what would help.
    pub fn describe(self) -> (&'static str, &'static str, Option<&'static str>) {
        match self {
            Self::TooDeep => (
                "too_deep",
                "deeper than the stack copy, and not completed from reads",
                Some("a longer run gives more reads, unless --no-stack-reads is given"),
            ),
            Self::CallersVary => (
                "callers_vary",
                "deeper than the stack copy, with callers that vary",
                Some("only a shallower stack helps, as a guess could name the wrong caller"),
            ),
            Self::ReadRefused => (
                "read_refused",
                "deeper than the stack copy, and not allowed to be read",
                Some("lower kernel.yama.ptrace_scope to 1, or record with CAP_SYS_PTRACE"),
            ),
            Self::OtherStack => ("other_stack", "continued on another stack", None),
            Self::NoUnwindInfo => (
                "no_unwind_info",
                "code with no unwind tables",
                Some(
                    "give it tables (-fasynchronous-unwind-tables) or frame pointers (for Java, -XX:+PreserveFramePointer)",
                ),
            ),
            Self::MissingBinary => {
                ("missing_binary", "a binary is missing", Some("give its place with --symbols or --sysroot"))
            }
            Self::UnknownCode => ("unknown_code", "an address in no known mapping", None),
            Self::BadFrame => ("bad_frame", "unwind tables that lead to no caller", None),
            Self::NoFramePointer => (
                "no_frame_pointer",
                "blocked in a frame of varying size, whose pointer the kernel does not tell",
                None,
            ),
            Self::Compat => ("32_bit", "a 32-bit program", Some("build it for 64 bits")),
            Self::NoUserStack => ("no_user_stack", "in the middle of exec", None),
            Self::NoIssue => ("no_issue", "GPU work that no recorded call issued", None),
            Self::ShortChain => (
                "short_chain",
                "followed without unwind tables, which can also skip a caller",
                Some("record with `perf record --call-graph dwarf`, or with `rec`"),
            ),
            Self::NoStack => (
                "no_stack",
                "recorded with no stack",
                Some("record with `perf record --call-graph dwarf`, or with `rec`"),
            ),
        }
    }
}

/// Counts of what is whole and what is not.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Quality {
    /// What it was read from, if that is another tool's file, which has none of these counts.
    pub foreign: Option<String>,
    /// The samples that were stored and read.
    pub samples: u64,
    /// The samples that the kernel dropped.
    pub lost: u64,
    /// The task and mapping records that the kernel dropped.
    pub lost_mappings: u64,
    /// The samples whose stacks were completed from separate reads.
    pub completed: u64,
    /// The samples with partial stacks.
    pub partial: BTreeMap<Cause, u64>,
    /// How many of the samples, and of the partial ones, are the program's calls.
    pub calls: (u64, BTreeMap<Cause, u64>),
    /// The default metric's total.
    #[serde(skip)]
    pub total: u64,
    /// The part of that total which has no sample.
    #[serde(skip)]
    pub unsampled: BTreeMap<Special, u64>,
    /// Whether the agent took the samples of time.
    pub by_agent: bool,
    /// Whether perf took them.
    pub by_perf: bool,
    /// The size of the stack copy in bytes.
    pub stack_window: Option<u32>,
    /// What is missing from the trace itself.
    pub damage: Vec<String>,
    /// The files that were needed and could not be found.
    pub missing: Vec<String>,
    /// What the way of recording left out, or had to estimate.
    pub caveats: Vec<String>,
}

impl Quality {
    /// That of several recordings together, each with its name.
    pub fn sum(parts: &[(String, &Self)]) -> Self {
        let add = |sum: &mut u64, part: u64| *sum = sum.saturating_add(part);
        let mut sum = Self::default();
        for (_, part) in parts {
            add(&mut sum.samples, part.samples);
            add(&mut sum.lost, part.lost);
            add(&mut sum.lost_mappings, part.lost_mappings);
            add(&mut sum.completed, part.completed);
            add(&mut sum.calls.0, part.calls.0);
            for (sums, counts) in [(&mut sum.partial, &part.partial), (&mut sum.calls.1, &part.calls.1)] {
                counts.iter().for_each(|(&cause, &count)| add(sums.entry(cause).or_default(), count));
            }
            (sum.by_agent, sum.by_perf) = (sum.by_agent || part.by_agent, sum.by_perf || part.by_perf);
            sum.stack_window = sum.stack_window.into_iter().chain(part.stack_window).min();
        }
        if parts.iter().all(|(_, part)| part.foreign.is_some()) {
            sum.foreign = parts.first().and_then(|(_, first)| first.foreign.clone());
        }
        // A thousand ranks may all have the same to say.
        let attributed = |lines: fn(&Self) -> &Vec<String>| {
            let mut sayers = indexmap::IndexMap::<&str, Vec<&str>>::new();
            for (name, part) in parts {
                lines(part).iter().for_each(|line| sayers.entry(line).or_default().push(name));
            }
            let line = |(line, names): (&str, Vec<_>)| match names[..] {
                _ if names.len() == parts.len() => line.to_owned(),
                [only] => format!("{only}: {line}"),
                _ => format!("{} and {}: {line}", names[0], counted(names.len() as u64 - 1, "other")),
            };
            sayers.into_iter().map(line).collect()
        };
        (sum.damage, sum.caveats) = (attributed(|part| &part.damage), attributed(|part| &part.caveats));
        sum
    }

    /// Finds the default metric's total, and the part of it that has no call path.
    pub fn weigh(&mut self, default: MetricId, metrics: &[Metric], cct: &Cct, bundles: &[Bundle]) {
        let counts = |metric: MetricId| metric == default || metrics[metric.index()].part_of == Some(default);
        for (node, _, value) in
            bundles.iter().flat_map(|bundle| bundle.metrics.iter()).filter(|cost| counts(cost.1))
        {
            self.total = self.total.saturating_add(value);
            if cct.node(node).parent == Cct::TOP
                && let Site::Special(special) = cct.site(cct.node(node).site)
                && special != Special::Partial
            {
                let unsampled = self.unsampled.entry(special).or_default();
                *unsampled = unsampled.saturating_add(value);
            }
        }
    }

    /// Counts calls from one stack as samples.
    pub fn count_calls(&mut self, calls: u64, partial: Option<Cause>) {
        (self.samples, self.calls.0) = (self.samples + calls, self.calls.0 + calls);
        if let Some(cause) = partial {
            [&mut self.partial, &mut self.calls.1]
                .into_iter()
                .for_each(|counts| *counts.entry(cause).or_default() += calls);
        }
    }

    /// The true samples and then the calls, where there are any, each with what they are and their partial stacks.
    /// Calls are so many that they would hide the faults of the others.
    fn populations(&self) -> impl Iterator<Item = (&'static str, u64, BTreeMap<Cause, u64>)> {
        let (calls, of_calls) = self.calls.clone();
        let others = self
            .partial
            .iter()
            .map(|(&cause, count)| (cause, count.saturating_sub(*of_calls.get(&cause).unwrap_or(&0))))
            .collect();
        [("stacks", self.samples.saturating_sub(calls), others), ("calls' stacks", calls, of_calls)]
            .into_iter()
            .filter(|&(_, count, _)| count > 0)
    }

    /// How many samples have partial stacks.
    pub fn partial_samples(&self) -> u64 {
        self.partial.values().fold(0, |sum, &count| count.saturating_add(sum))
    }

    /// How many samples have stacks that reach their root.
    pub fn complete(&self) -> u64 {
        self.samples.saturating_sub(self.partial_samples())
    }

    /// How complete the data is, in one line.
    pub fn headline(&self) -> String {
        if let Some(format) = &self.foreign {
            return format!("read from {format}; losses and partial stacks are not known");
        }
        let mut parts = vec![counted(self.samples, "sample"), format!("{} lost", self.lost)];
        for (stacks, count, partial) in self.populations() {
            parts.push(format!(
                "{} complete {stacks}",
                share(partial.values().fold(count, |whole, &part| whole.saturating_sub(part)), count)
            ));
        }
        let unsampled = self.unsampled.values().sum();
        if percent(unsampled, self.total) >= 1.0 {
            parts.push(format!("{} of the total not sampled", share(unsampled, self.total)));
        }
        if !self.missing.is_empty() {
            parts.push(format!("{} missing", counted(self.missing.len() as u64, "file")));
        }
        if !self.damage.is_empty() {
            parts.insert(0, "INCOMPLETE TRACE".to_owned());
        }
        parts.join(", ")
    }

    /// What would give more complete stacks, where this cause cut them.
    pub fn remedy(&self, cause: Cause) -> Option<String> {
        match (cause, self.stack_window) {
            (Cause::TooDeep, Some(..FULL_WINDOW)) if self.by_perf => {
                Some("record with `perf record --call-graph dwarf,65528`, or with `rec`".to_owned())
            }
            (Cause::TooDeep, _) if self.by_perf => {
                Some("record with `rec`, which follows deeper stacks".to_owned())
            }
            (Cause::TooDeep | Cause::CallersVary, Some(window @ ..FULL_WINDOW)) => Some(format!(
                "locked memory allowed copies of only {}, so raise `ulimit -l` or lower -F",
                ByteSize(window.into())
            )),
            _ => cause.describe().2.map(str::to_owned),
        }
    }

    /// Everything that makes the result less trustworthy, each with its next step.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for lines in [&self.damage, &self.missing, &self.caveats] {
            warnings.extend(lines.iter().take(LISTED).cloned());
            warnings.extend(
                (lines.len() > LISTED).then(|| format!("and {} more of that kind", lines.len() - LISTED)),
            );
        }
        if self.lost_mappings > 0 {
            let lost = counted(self.lost_mappings, "record");
            warnings.push(format!(
                "{lost} of mappings were lost, so some code may have no name; raise `ulimit -l`"
            ));
        }
        for (&special, &amount) in
            self.unsampled.iter().filter(|(_, amount)| percent(**amount, self.total) >= LARGE_SHARE)
        {
            let advice = match special {
                Special::KernelNotSampled => {
                    "to see what causes it, record as root or with kernel.perf_event_paranoid at 1, and without :u"
                }
                Special::UserNotSampled => "to see it, record without :k",
                Special::TooShort if self.by_agent => {
                    "threads and processes ended between the scheduler's ticks; perf events can sample more often"
                }
                Special::TooShort => {
                    "threads and processes ended between samples, so record with a higher -F"
                }
                Special::Lost => "the recorder fell behind, so lower -F or raise `ulimit -l`",
                Special::Throttled => "lower -F, or raise kernel.perf_event_max_sample_rate",
                Special::Idle => {
                    "these waits ended before their stacks could be read; a higher -F catches shorter ones"
                }
                Special::Preempted => {
                    "threads wanted a CPU and had none, at places that no sample stands for"
                }
                _ if self.by_agent => {
                    "the agent sees nothing of a program before it is loaded and after it exits, nor a thread \
                     that it did not see start, that blocks SIGURG by itself or that runs only between the scheduler's ticks"
                }
                Special::NotObserved
                | Special::Partial
                | Special::Data
                | Special::Mapped
                | Special::GpuIdle => {
                    "no sample fires in process teardown, in a setuid program or on a paused virtual CPU, \
                     and kernels before 6.12 miss a thread that keeps starting short ones"
                }
            };
            warnings.push(format!(
                "{} of the total is under {}: {advice}",
                share(amount, self.total),
                special.name()
            ));
        }
        for (stacks, all, partial) in self.populations() {
            // A handful of samples says nothing about a run, whatever their share.
            for (cause, count) in
                partial.into_iter().filter(|&(_, count)| count >= 5 && percent(count, all) >= LARGE_SHARE)
            {
                let remedy = self.remedy(cause).map(|remedy| format!("; {remedy}")).unwrap_or_default();
                warnings.push(format!(
                    "{} of {stacks} are partial: {}{remedy}",
                    share(count, all),
                    cause.describe().1
                ));
            }
        }
        warnings
    }
}
