//! Makes a whole of a profile's runs: numbers them, lines them up in time, and sums up what they say.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use super::{Comparison, Profile, Run, RunInfo};
use crate::ids::Id;
use crate::metrics::{Metric, MetricId};
use crate::quality::Quality;
use crate::text::counted;

impl Profile {
    /// The start of a profile of one recording.
    pub(crate) fn of_run(run: Run, metrics: Vec<Metric>) -> Self {
        let run = Run { metrics: (0..metrics.len()).map(MetricId::at).collect(), ..run };
        Self { runs: vec![run], metrics, ..Self::default() }
    }

    /// Names the code, and fills in what is about all runs. With `whole_jobs`, ranks that are absent get a warning.
    pub fn finish(mut self, whole_jobs: bool) -> Result<Self> {
        let first_base = self.runs.partition_point(|run| !run.is_base);
        let is_comparison = first_base < self.runs.len();
        let (own, base) = self.runs.split_at_mut(first_base);
        for side in [own, base] {
            refuse_leftovers(side)?;
            if let Some(mixture) = mixture(side).filter(|_| is_comparison) {
                bail!(
                    "on one side of the comparison, {mixture}; give --base a folder, as a pattern gives it only one file"
                );
            }
            number(side);
            line_up(side);
        }
        for bundle in &mut self.bundles {
            if let offset @ 1.. = self.runs[bundle.thread.run.index()].offset {
                bundle.delay(offset);
            }
        }
        let mut missing = std::mem::take(&mut self.quality.missing);
        missing.extend(self.symbols.name_code(&self.cct, &self.modules));
        crate::limits::check_frames(&self.cct, &self.symbols)?;
        missing.sort();
        missing.dedup();

        let (own, base) = self.runs.split_at(first_base);
        let quality = |runs: &[Run], default| {
            let mut sum = Quality::sum(&Vec::from_iter(runs.iter().map(|run| (run.label(), &run.quality))));
            sum.weigh(default, &self.metrics, &self.cct, &self.bundles);
            sum.caveats.extend(
                caveats(runs, &self.metrics)
                    .chain(absent_ranks(runs).filter(|_| whole_jobs && (is_comparison || runs.len() > 1))),
            );
            sum
        };
        let mut whole = Quality { missing, ..quality(own, MetricId::at(0)) };
        self.info = describe(own);
        if let Some(first) = base.first() {
            let comparison = Comparison::new(&self, describe(base), quality(base, first.metrics[0]))?;
            whole.caveats.extend(comparison.warnings());
            super::comparison::follow_renaming(&self.runs, &mut self.bundles);
            self.info.duration = self.info.duration.max(comparison.info.duration);
            self.info.timeless |= comparison.info.timeless;
            self.comparison = Some(comparison);
        }
        Ok(Self { quality: whole, ..self })
    }
}

/// A job replaces only the traces of its own ranks, so those of a larger one stay, and would pass for its.
fn refuse_leftovers(runs: &[Run]) -> Result<()> {
    let ranks = || runs.iter().filter_map(|run| Some((run.rank?.rank, run.rank?.size?, &run.input)));
    let Some(size) = ranks().map(|(_, size, _)| size).min() else { return Ok(()) };
    let mut strays = ranks().filter(|&(_, other, _)| other != size).peekable();
    match strays.peek().copied() {
        Some((_, other, input)) if strays.all(|(rank, ..)| rank >= size) => bail!(
            "{input} is of a job of {other} ranks, and others are of a job of {size}; \
             remove what the earlier job left, or name only one job's files"
        ),
        _ => Ok(()),
    }
}

fn mixture(runs: &[Run]) -> Option<String> {
    let sized = || runs.iter().filter_map(|run| Some((run.rank?.size?, &run.input)));
    let (size, input) = sized().next()?;
    let (other, second) = sized().find(|&(other, _)| other != size)?;
    Some(format!("{input} is of a job of {size} ranks and {second} of a job of {other}"))
}

fn number(runs: &mut [Run]) {
    let taken: BTreeSet<_> = runs.iter().filter_map(|run| Some(run.rank?.rank)).collect();
    let mut free = (0..).filter(|number| !taken.contains(number));
    runs.iter_mut()
        .for_each(|run| run.number = run.rank.map(|rank| rank.rank).or_else(|| free.next()).unwrap_or(0));
}

/// Runs that overlap keep their distances, by their machines' clocks. Each such group starts at zero.
fn line_up(runs: &mut [Run]) {
    let mut runs: Vec<_> = runs.iter_mut().filter(|run| !run.info.timeless).collect();
    runs.sort_by_key(|run| run.info.started);
    let mut group = 0..0;
    for run in runs {
        let RunInfo { started, duration, .. } = run.info;
        group.start = if started < group.end { group.start } else { started };
        group.end = group.end.max(started.saturating_add(duration));
        run.offset = started - group.start;
    }
}

fn describe(runs: &[Run]) -> RunInfo {
    let mut all =
        runs.iter().min_by_key(|run| run.number).map(|first| first.info.clone()).unwrap_or_default();
    all.size = 0;
    for Run { info, offset, .. } in runs {
        (all.status, all.has_end) = (all.status.max(info.status), all.has_end && info.has_end);
        (all.started, all.paused) = (all.started.min(info.started), all.paused.max(info.paused));
        all.duration = all.duration.max(offset.saturating_add(info.duration));
        (all.size, all.timeless) = (all.size.saturating_add(info.size), all.timeless || info.timeless);
        for event in &info.events {
            if all.events.iter().all(|known| known.name != event.name) {
                all.events.push(event.clone());
            }
        }
    }
    all
}

fn caveats(runs: &[Run], metrics: &[Metric]) -> impl Iterator<Item = String> {
    let mut measured = vec![0; metrics.len()];
    runs.iter().flat_map(|run| &run.metrics).for_each(|metric| measured[metric.index()] += 1);
    let uneven = metrics.iter().zip(measured).filter(|(_, count)| (1..runs.len()).contains(count)).map(
        |(metric, count)| {
            format!(
                "only {count} of {} inputs measured {}, and the others count as 0",
                runs.len(),
                metric.name
            )
        },
    );
    let mut seen = BTreeSet::new();
    let dated = runs.iter().filter(|run| run.info.started > 0);
    let repeats = dated.filter(|run| {
        !seen.insert((run.info.started, run.info.size, &run.info.host, run.rank.map(|rank| rank.rank)))
    });
    let repeats: Vec<_> = repeats.collect();
    let stray =
        runs.iter().find(|run| run.rank.is_none()).filter(|_| runs.iter().any(|run| run.rank.is_some()));
    let mixed = mixture(runs).or(stray.map(|run| format!("{} is of no rank, and others are", run.input)));
    uneven
        .chain(mixed.map(|mixed| format!("{mixed}, yet they are merged; to compare them, use --base")))
        .chain(repeats.first().map(|first| {
            let count = counted(repeats.len() as u64, "input");
            format!(
                "the same recording is counted again in {count}, such as {}; name each only once",
                first.input
            )
        }))
}

fn absent_ranks(runs: &[Run]) -> Option<String> {
    let size = runs.iter().filter_map(|run| run.rank?.size).max()?;
    let present: BTreeSet<_> = runs.iter().filter_map(|run| Some(run.rank?.rank)).collect();
    let absent = (0..size).find(|rank| !present.contains(rank))?;
    Some(format!(
        "only {} of the job's {size} ranks are here; the first that is not is rank {absent}",
        present.len()
    ))
}
