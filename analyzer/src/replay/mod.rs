//! Replays a trace into a profile.
//!
//! The small state chunks are read first, into the history of every process. With that, chunks of
//! samples are independent: they are unwound in parallel, a batch at a time, and merged in file
//! order, so the result does not depend on the number of workers and memory follows the tree.

mod code;
mod conserve;
mod history;
mod samples;
mod spaces;
mod state;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use callgrove_format::chunk::{Chunk, Damage, Kind, OpenError, TraceFile};
use callgrove_format::record::Unit;
use rayon::prelude::*;
use samples::{Accumulator, Piece};
use state::State;

use crate::cct::Site;
use crate::ids::Id;
use crate::metrics::{self, Metric};
use crate::module::{Module, Search};
use crate::profile::{EventInfo, Profile, RunInfo};
use crate::symbols::Symbols;
use crate::text::printable;

/// Reported as a load goes on.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// This many chunks of that many are unwound.
    Unwinding(usize, usize),
    /// The code that was hit is being named.
    Naming,
}

/// Reads, unwinds and names a trace.
pub fn load(path: &Path, search: &Search, progress: &(dyn Fn(Progress) + Sync)) -> Result<Profile> {
    let trace = open(path)?;
    let mut damage = trace.damage().to_vec();
    let state =
        State::read(&trace, &mut damage).context("no record of the run is left in it; record again")?;
    let mut search = search.clone();
    search.caches.extend(state.recorded_cache().filter(|cache| !search.caches.contains(cache)));
    let modules = state.modules(&search);

    let mut sums = unwind_all(&trace, &state, &modules, progress);
    damage.append(&mut sums.damage);
    conserve::fill_gaps(&state, !damage.is_empty(), &mut sums);
    let Accumulator { cct, bundles, mut quality, .. } = sums;

    progress(Progress::Naming);
    let symbols = Symbols::resolve(&cct, &modules, &state.kernel_symbols);
    let mut hit = vec![false; modules.len()];
    for (_, site) in cct.sites() {
        if let Site::Code(module, _) = site {
            hit[module.index()] = true;
        }
    }
    let missing = modules.iter().zip(hit).filter(|(module, hit)| *hit && module.binary().is_none());
    quality.missing = missing.map(|(module, _)| module.describe_missing()).collect();
    quality.damage = describe_damage(damage, &state);
    quality.stack_window = Some(state.run.stack_window);
    quality.lost = state
        .counts
        .iter()
        .flat_map(|counts| &counts.lost)
        .map(|&(_, count)| count)
        .fold(0, u64::saturating_add);
    quality.lost_mappings = state.lost_mappings;
    Ok(Profile {
        info: run_info(&state, trace.size()),
        metrics: metrics(&state),
        cct,
        bundles,
        symbols,
        quality,
    })
}

fn open(path: &Path) -> Result<TraceFile> {
    match path.metadata() {
        Err(error) => bail!("{error}; name a trace, or make one with `rec -- COMMAND`"),
        Ok(metadata) if metadata.is_dir() => bail!("it is a folder; name a trace"),
        Ok(metadata) if !metadata.is_file() => bail!("it is not a regular file; save the trace to one first"),
        Ok(_) => {}
    }
    let file = File::open(path)
        .map_err(|error| anyhow!("{error}; a trace is private to the user who recorded it"))?;
    TraceFile::open(file).map_err(|error| match error {
        OpenError::Version(_) => anyhow!("{error}; it is damaged, or needs a newer Callgrove"),
        OpenError::Io(error) => error.into(),
        _ => anyhow!("{error}; make a trace with `rec -- COMMAND`"),
    })
}

fn unwind_all(
    trace: &TraceFile,
    state: &State,
    modules: &[Module],
    progress: &(dyn Fn(Progress) + Sync),
) -> Accumulator {
    let chunks: Vec<&Chunk> = trace.chunks().iter().filter(|chunk| chunk.kind() == Kind::SAMPLES).collect();
    let mut sums = Accumulator::new(state);
    let (mut pieces, batch_size) = (Vec::<Piece>::new(), 8 * rayon::current_num_threads());
    for (number, batch) in chunks.chunks(batch_size).enumerate() {
        progress(Progress::Unwinding(number * batch_size, chunks.len()));
        let earlier = std::mem::take(&mut pieces);
        let unwind = || {
            batch
                .par_iter()
                .with_max_len(1)
                .map(|chunk| Piece::unwind(trace, chunk, state, modules))
                .collect()
        };
        pieces = rayon::join(|| earlier.into_iter().for_each(|piece| sums.merge(piece)), unwind).1;
    }
    pieces.into_iter().for_each(|piece| sums.merge(piece));
    sums
}

/// Each event is a metric with its own index, and `samples` follows them.
fn metrics(state: &State) -> Vec<Metric> {
    let events = state.run.events.iter().map(|event| (printable(event.name.as_bytes()), event.unit));
    let all = events.chain([("samples".to_owned(), Unit::Count)]);
    all.map(|(name, unit)| Metric { name, unit, kind: metrics::Kind::Cost }).collect()
}

fn describe_damage(mut damage: Vec<Damage>, state: &State) -> Vec<String> {
    const LISTED: usize = 5;
    damage.sort_by_key(|damage| damage.bytes.start);
    let describe = |Damage { bytes, cause }: &Damage| {
        format!(
            "the trace is damaged from byte {} to {} ({cause}), and what was there is left out",
            bytes.start, bytes.end
        )
    };
    let mut lines: Vec<_> = damage.iter().take(LISTED).map(describe).collect();
    if damage.len() > LISTED {
        lines.push(format!("the trace is damaged in {} more places", damage.len() - LISTED));
    }
    if state.end.is_none() {
        lines.push("the trace has no end: the recording was cut short or is still running, so its last part is missing".into());
    }
    if state.has_later_kinds {
        lines.push(
            "the trace holds data that this release does not know and leaves out; use a newer Callgrove"
                .into(),
        );
    }
    lines
}

fn run_info(state: &State, size: u64) -> RunInfo {
    let run = &state.run;
    let words: Vec<_> = run.command.iter().map(|word| printable(word)).collect();
    let events = run.events.iter().map(|event| EventInfo {
        name: printable(event.name.as_bytes()),
        period: event.period,
        unit: event.unit,
        user: event.user,
        kernel: event.kernel,
    });
    RunInfo {
        command: shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default(),
        status: state.end.as_ref().and_then(|end| end.status),
        host: printable(&run.host),
        kernel: printable(&run.kernel),
        arch: run.arch.name().to_owned(),
        cpus: run.cpus,
        started: run.start_real,
        duration: state.last_time.saturating_sub(run.start),
        events: events.collect(),
        size,
    }
}
