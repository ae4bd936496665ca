//! Replays a trace into a profile.
//!
//! The small state chunks are read first, into the history of every process. With that, chunks of
//! samples are independent: they are unwound in parallel, a few at a time, and merged in file
//! order, so the result does not depend on the number of workers and memory follows the tree.

mod code;
mod conserve;
mod creation;
mod deep;
mod facts;
mod gpu;
mod history;
mod import;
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
use callgrove_format::record::{KernelSymbol, Trigger};
use deep::Ballot;
use facts::{caveats, describe_damage, run_info};
pub(crate) use import::{Batch, Import};
use layout::Layout;
use rayon::prelude::*;
use samples::Piece;
use state::State;
use sums::Accumulator;

use crate::module::{Library, Module};
use crate::parallel::in_order;
use crate::profile::{Profile, Run};
use crate::symbols::Symbols;

/// Told that so many parts of that many are done.
pub type Progress<'a> = &'a (dyn Fn(usize, usize) + Sync);

/// A worker unwinds chunks together until they make this many bytes, with what it has learnt of their code.
const LARGEST_PIECE: u64 = 512 << 10;

/// How to replay.
#[derive(Clone, Copy)]
pub struct Settings {
    /// Whether to complete stacks that are deeper than their copy.
    pub use_reads: bool,
    /// How many pieces to cut a small trace into, which is wasted work if other inputs keep the workers busy.
    pub pieces: u64,
}

/// Reads and unwinds a trace.
pub fn load(trace: &TraceFile, library: &Library, settings: Settings, progress: Progress) -> Result<Profile> {
    crate::limits::check_trace(trace)?;
    let mut damage = trace.damage().to_vec();
    let state =
        State::read(trace, &mut damage).context("no record of the run is left in it; record again")?;
    let (modules, layout) = (state.modules(library, Vec::new()), Layout::of(&state));
    let mut sums = unwind_all(trace, &state, &modules, &layout, settings, progress);
    damage.append(&mut sums.damage);
    conserve::fill_gaps(&state, !damage.is_empty(), &mut sums);
    let found = memory::replay(trace, &state, &modules, &layout, &mut sums);
    damage.append(&mut sums.damage);
    sums.quality.damage = describe_damage(damage, &state);
    Ok(assemble(&state, &state.kernel_symbols, modules, layout, sums, found, trace.size()))
}

/// Makes a profile of the sums, with every site named but those in binaries.
fn assemble(
    state: &State,
    kernel: &[KernelSymbol],
    modules: Vec<Arc<Module>>,
    layout: Layout,
    sums: Accumulator,
    found: memory::Findings,
    size: u64,
) -> Profile {
    let Accumulator { mut cct, mut bundles, mut quality, .. } = sums;
    bundles.par_iter_mut().for_each(|bundle| bundle.samples.sort_by_key(|sample| sample.time));
    if let Some(metrics) = layout.waits {
        waits::charge(state, metrics, &mut cct, &mut bundles);
    }
    let target = gpu::Target { cct: &mut cct, bundles: &mut bundles, quality: &mut quality };
    gpu::charge(state, &layout, &modules, found.issues, target);
    creation::hang(state, &found.origins, &mut cct, &mut bundles);
    let mut info = run_info(state, size);
    let last_samples =
        bundles.iter().filter_map(|bundle| bundle.samples.last()).map(|sample| sample.time.saturating_add(1));
    let streams = bundles.iter().map(|bundle| &bundle.thread).filter(|thread| thread.is_stream());
    info.duration = last_samples.chain(streams.map(|stream| stream.life.end)).fold(info.duration, u64::max);
    for life in bundles.iter_mut().map(|bundle| &mut bundle.thread.life) {
        *life = life.start.min(info.duration)..life.end.min(info.duration);
    }
    quality.stack_window = Some(state.run.stack_window).filter(|&window| window > 0);
    let lost = state.counts.iter().flat_map(|counts| &counts.lost);
    quality.lost = lost.map(|&(_, count)| count).fold(0, u64::saturating_add);
    quality.lost_mappings = state.lost_mappings;
    quality.by_agent = info.events.iter().any(|event| event.trigger == Trigger::Timer);
    quality.caveats.extend(caveats(state, &info));
    let run = Run {
        rank: state.rank,
        info,
        quality,
        pacemaker: layout.first[state.clock_event().unwrap_or(0)],
        unsampled: conserve::unsampled_through_time(state, &layout.first, &bundles),
        ..Run::default()
    };
    let symbols =
        Symbols::of_recording(&cct, &modules, kernel, &state.jit_names, &state.gpu.names, &found.variables);
    let (metrics, addressed) = (layout.into_grained(state, &bundles), found.addressed);
    Profile { addressed, cct, bundles, symbols, modules, ..Profile::of_run(run, metrics) }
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
    modules: &[Arc<Module>],
    layout: &Layout,
    Settings { use_reads, pieces }: Settings,
    progress: Progress,
) -> Accumulator<'a> {
    let of_kind = |kind| trace.chunks().iter().filter(|chunk| chunk.kind() == kind).collect::<Vec<_>>();
    let (samples, reads) =
        (of_kind(Kind::SAMPLES), if use_reads { of_kind(Kind::READS) } else { Vec::new() });
    let size = samples
        .iter()
        .map(|chunk| chunk.payload_size())
        .sum::<u64>()
        .div_ceil(pieces)
        .clamp(1, LARGEST_PIECE);
    let mut before = 0;
    let is_last = |chunk: &&Chunk| {
        before += chunk.payload_size();
        before >= size && std::mem::take(&mut before) > 0
    };
    let samples: Vec<_> = samples.split_inclusive(is_last).collect();
    let (all, mut done) = (samples.len() + reads.len(), 0);
    let mut report = || {
        done += 1;
        progress(done, all);
    };
    let mut sums = Accumulator::new(state, layout, !reads.is_empty());
    let unwind = |chunks| Piece::unwind(trace, chunks, state, modules);
    in_order(samples.into_iter().inspect(|_| report()), unwind, |piece| sums.merge(piece));
    if let Some(anchors) = sums.anchors.take().filter(|anchors| !anchors.is_empty()) {
        let mut ballot = Ballot::default();
        let poll = |chunk| anchors.poll(trace, chunk, state, modules);
        in_order(reads.into_iter().inspect(|_| report()), poll, |votes| ballot.merge(votes));
        sums.settle(ballot);
    }
    sums.add_up();
    sums
}
