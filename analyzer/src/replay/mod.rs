//! Replays a trace into a profile.
//!
//! The small state chunks are read first, into the history of every process. With that, chunks of
//! samples are independent: they are unwound in parallel, a batch at a time, and merged in file
//! order, so the result does not depend on the number of workers and memory follows the tree.

mod code;
mod conserve;
mod creation;
mod deep;
mod facts;
mod history;
mod layers;
mod layout;
mod memory;
mod samples;
mod spaces;
mod state;
mod sums;
mod waits;

use std::sync::Arc;

use anyhow::{Context, Result};
use callgrove_format::Malformed;
use callgrove_format::chunk::{Chunk, Damage, Kind, TraceFile};
use callgrove_format::record::Trigger;
use deep::Ballot;
use facts::{caveats, describe_damage, run_info};
use layout::Layout;
use rayon::prelude::*;
use samples::Piece;
use state::State;
use sums::Accumulator;

use crate::cct::Site;
use crate::ids::Id;
use crate::module::{Module, Search};
use crate::profile::Profile;
use crate::symbols::Symbols;

/// Reported as a load goes on.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// This many chunks of that many are unwound.
    Unwinding(usize, usize),
    /// The code that was hit is being named.
    Naming,
}

/// How to replay.
#[derive(Clone, Default)]
pub struct Settings {
    /// Where binaries and debug information are.
    pub search: Search,
    /// Leave stacks that are deeper than their copy partial.
    pub ignore_reads: bool,
}

/// Reads, unwinds and names a trace.
pub fn load(trace: &TraceFile, settings: &Settings, progress: &(dyn Fn(Progress) + Sync)) -> Result<Profile> {
    let mut damage = trace.damage().to_vec();
    let state =
        State::read(trace, &mut damage).context("no record of the run is left in it; record again")?;
    let mut search = settings.search.clone();
    search.caches.extend(state.recorded_cache().filter(|cache| !search.caches.contains(cache)));
    let search = Arc::new(search);
    let modules = state.modules(&search);

    let layout = Layout::of(&state);
    let mut sums = unwind_all(trace, &state, &modules, &layout, !settings.ignore_reads, progress);
    damage.append(&mut sums.damage);
    conserve::fill_gaps(&state, !damage.is_empty(), &mut sums);
    let found = memory::replay(trace, &state, &modules, &layout, &mut sums);
    damage.append(&mut sums.damage);
    let Accumulator { mut cct, mut bundles, mut quality, .. } = sums;
    bundles.par_iter_mut().for_each(|bundle| bundle.samples.sort_by_key(|sample| sample.time));
    if let Some(metrics) = layout.waits {
        waits::charge(&state, metrics, &mut cct, &mut bundles);
    }
    creation::hang(&state, &found.origins, &mut cct, &mut bundles);
    quality.weigh(&layout.metrics, &cct, &bundles);
    let mut info = run_info(&state, trace.size());
    let last_samples = bundles.iter().filter_map(|bundle| bundle.samples.last());
    info.duration = last_samples.map(|sample| sample.time.saturating_add(1)).fold(info.duration, u64::max);
    for life in bundles.iter_mut().map(|bundle| &mut bundle.thread.life) {
        *life = life.start.min(info.duration)..life.end.min(info.duration);
    }
    let unsampled = conserve::unsampled_through_time(&state, &layout.first, &bundles);

    progress(Progress::Naming);
    let symbols = Symbols::resolve(&cct, &modules, &state.kernel_symbols, &state.jit_names, &found.variables);
    let mut hit = vec![false; modules.len()];
    for (_, site) in cct.sites() {
        if let Site::Code(module, _) = site {
            hit[module.index()] = true;
        }
    }
    quality.missing =
        modules.iter().zip(hit).filter(|(_, hit)| *hit).filter_map(|(module, _)| module.missing()).collect();
    quality.missing.extend(search.debuginfod.iter().flat_map(|client| client.problems()));
    quality.damage = describe_damage(damage, &state);
    quality.stack_window = Some(state.run.stack_window);
    quality.lost = state
        .counts
        .iter()
        .flat_map(|counts| &counts.lost)
        .map(|&(_, count)| count)
        .fold(0, u64::saturating_add);
    quality.lost_mappings = state.lost_mappings;
    quality.by_agent = info.events.iter().any(|event| event.trigger == Trigger::Timer);
    quality.caveats = caveats(&state, &info);
    let (pacemaker, metrics) = (layout.first[state.clock_event().unwrap_or(0)].index(), layout.metrics);
    Ok(Profile {
        info,
        unsampled,
        pacemaker,
        addressed: found.addressed,
        metrics,
        cct,
        bundles,
        symbols,
        quality,
        modules,
        ..Profile::default()
    })
}

/// Hands a chunk's payload to `read`. Whatever goes wrong is damage to that chunk.
fn with_payload(
    trace: &TraceFile,
    chunk: &Chunk,
    read: impl FnOnce(&[u8]) -> Result<(), Malformed>,
) -> Result<(), Damage> {
    read(&trace.payload(chunk).map_err(|error| chunk.damaged(error))?).map_err(|error| chunk.damaged(error))
}

fn unwind_all<'a>(
    trace: &TraceFile,
    state: &'a State,
    modules: &[Module],
    layout: &Layout,
    use_reads: bool,
    progress: &(dyn Fn(Progress) + Sync),
) -> Accumulator<'a> {
    let of_kind = |kind| trace.chunks().iter().filter(|chunk| chunk.kind() == kind).collect::<Vec<_>>();
    let (samples, reads) =
        (of_kind(Kind::SAMPLES), if use_reads { of_kind(Kind::READS) } else { Vec::new() });
    let report = |done| progress(Progress::Unwinding(done, samples.len() + reads.len()));
    let mut sums = Accumulator::new(state, layout, !reads.is_empty());
    in_order(
        &samples,
        report,
        |chunk| Piece::unwind(trace, chunk, state, modules),
        |piece| sums.merge(piece),
    );
    if let Some(anchors) = sums.anchors.take().filter(|anchors| !anchors.is_empty()) {
        let mut ballot = Ballot::default();
        let poll = |chunk: &Chunk| anchors.poll(trace, chunk, state, modules);
        in_order(&reads, |done| report(samples.len() + done), poll, |votes| ballot.merge(votes));
        sums.settle(ballot);
    }
    sums
}

/// Does `work` on a batch of chunks in parallel while the last batch's results are merged.
fn in_order<T: Send>(
    chunks: &[&Chunk],
    report: impl Fn(usize),
    work: impl Fn(&Chunk) -> T + Sync,
    mut merge: impl FnMut(T) + Send,
) {
    let (mut results, batch_size) = (Vec::new(), 8 * rayon::current_num_threads());
    for (number, batch) in chunks.chunks(batch_size).enumerate() {
        report(number * batch_size);
        let (earlier, all) = (std::mem::take(&mut results), || {
            batch.par_iter().with_max_len(1).map(|chunk| work(chunk)).collect()
        });
        results = rayon::join(|| earlier.into_iter().for_each(&mut merge), all).1;
    }
    results.into_iter().for_each(merge);
}
