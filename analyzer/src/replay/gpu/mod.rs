//! Puts each piece of a GPU's work under the host path that issued it, in a bundle for its stream.

mod idle;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use callgrove_format::record::GpuWork;
use idle::Device;
use rustc_hash::FxHashMap;

use super::layout::{GpuMetrics, Layout};
use super::state::State;
use crate::cct::{Bundle, Cct, NodeId, Sample, Site, Span, Special, Thread, ThreadId};
use crate::ids::Id;
use crate::module::Module;
use crate::quality::{Cause, Quality};
use crate::text::counted;

/// A device's times are converted to the host's clock, and may be early by up to this much.
const SKEW: u64 = 10_000_000;

/// A call that gave a device work.
pub struct Issue {
    pub pid: u32,
    pub correlation: u32,
    pub time: u64,
    pub thread: ThreadId,
    pub node: NodeId,
    pub partial: Option<Cause>,
}

/// What the work is added to. The bundles' samples must be in order, and their waits charged.
pub struct Target<'a> {
    pub cct: &'a mut Cct,
    pub bundles: &'a mut Vec<Bundle>,
    pub quality: &'a mut Quality,
}

pub fn charge(
    state: &State,
    layout: &Layout,
    modules: &[Arc<Module>],
    mut issues: Vec<Issue>,
    mut target: Target,
) {
    let Some(metrics) = layout.gpu else { return };
    issues.sort_by_key(|issue| (issue.pid, issue.correlation, issue.time));
    let since_start = |time: u64| time.saturating_sub(state.run.start);
    let pauses: Vec<_> =
        state.paused().map(|pause| since_start(pause.start)..since_start(pause.end)).collect();
    let (mut devices, mut streams) = (BTreeMap::<(u32, u32), Device>::new(), BTreeMap::new());
    let (mut callers, mut mistimed) = (FxHashMap::default(), 0);
    let mut answered = FxHashMap::<ThreadId, u64>::default();
    for work in &state.gpu.work {
        let time = since_start(work.time)..since_start(work.time.saturating_add(work.duration));
        if work.time.saturating_add(SKEW) < state.run.start
            || (state.end.is_some() && time.end > since_start(state.last_time) + SKEW)
        {
            mistimed += 1;
            continue;
        }
        let (device, issue) = (devices.entry((work.pid, work.device)).or_default(), issue_of(&issues, work));
        device.busy.push((time.clone(), issue.map(|issue| issue.thread)));
        if let Some(issue) = issue {
            let last = answered.entry(issue.thread).or_default();
            *last = issue.time.max(*last);
        }
        if pauses.iter().any(|pause| pause.contains(&time.start)) {
            continue;
        }
        let caller = match issue {
            Some(issue) => {
                *callers.entry(issue.node).or_insert_with(|| without_tools(target.cct, modules, issue.node))
            }
            None => target.cct.root(Site::Special(Special::Partial)),
        };
        let site = target.cct.site_id(Site::Gpu(work.name));
        let piece = Piece { node: target.cct.child(caller, site), time, bytes: work.bytes };
        streams.entry((work.pid, work.device, work.stream)).or_insert_with(Vec::new).push(piece);
        target.quality.count_calls(1, issue.map_or(Some(Cause::NoIssue), |issue| issue.partial));
    }

    let (processes, cuts) = (processes(target.bundles), cuts(state, &issues, &answered));
    for ((pid, number), mut device) in devices {
        let (process, mut life) = processes.get(&pid).cloned().unwrap_or_default();
        life.end = life.end.min(since_start(state.last_time));
        let last = device.busy.iter().map(|(time, _)| time.end).max().unwrap_or(0);
        life.end = if state.gpu.is_flushed(pid) { life.end.max(last) } else { last };
        // Work that was not reported would pass for idleness.
        let idle_until = cuts.get(&pid).map_or(life.end, |&cut| since_start(cut).min(life.end));
        life.start = device.busy.iter().map(|(time, _)| time.start).fold(life.start, u64::min);
        let first_stream = ThreadId::at(target.bundles.len());
        for (&(.., stream), pieces) in streams.range_mut((pid, number, 0)..=(pid, number, u32::MAX)) {
            let (name, process, life) =
                (format!("GPU {number} stream {stream}"), process.clone(), life.clone());
            target.bundles.push(stream_bundle(
                Thread { pid, name, process, life, ..Thread::default() },
                pieces,
                metrics,
                layout,
            ));
        }
        device.busy.extend(pauses.iter().map(|pause| (pause.clone(), None)));
        let owner = Some(first_stream).filter(|first| first.index() < target.bundles.len());
        device.blame(life.start..idle_until, owner, metrics.idle, layout.waits, &mut target);
    }
    target.quality.caveats.extend(caveats(state, &cuts, mistimed));
}

/// By pid, the first issue from which on no work is known. `answered` has each thread's last that has some.
///
/// Some calls rightly give none, such as those that a graph captures. So where CUPTI has handed over all that it had,
/// only those after the process's last work count. Otherwise it may have kept any one thread's records.
fn cuts(state: &State, issues: &[Issue], answered: &FxHashMap<ThreadId, u64>) -> BTreeMap<u32, u64> {
    let cut = |issues: &[Issue]| {
        let (pid, of_thread) = (issues[0].pid, |issue: &Issue| answered.get(&issue.thread).copied());
        let of_process = issues.iter().filter_map(of_thread).max().filter(|_| state.gpu.is_flushed(pid));
        let later = issues.iter().filter(|issue| Some(issue.time) > of_process.or(of_thread(issue)));
        Some((pid, later.map(|issue| issue.time).min()?))
    };
    issues.chunk_by(|first, next| first.pid == next.pid).filter_map(cut).collect()
}

/// The last with that id before the work. A program's ids start anew after `exec`.
fn issue_of<'a>(issues: &'a [Issue], work: &GpuWork) -> Option<&'a Issue> {
    let key = (work.pid, work.correlation, work.time.saturating_add(SKEW));
    let before =
        issues[..issues.partition_point(|issue| (issue.pid, issue.correlation, issue.time) <= key)].last();
    before.filter(|issue| (issue.pid, issue.correlation) == (work.pid, work.correlation))
}

/// A path down to where it entered the driver. What follows is only the way to the agent.
fn without_tools(cct: &Cct, modules: &[Arc<Module>], mut node: NodeId) -> NodeId {
    let is_in = |node: NodeId, name: &str| match cct.site(cct.node(node).site) {
        Site::Code(module, _) => modules[module.index()].name().starts_with(name),
        _ => false,
    };
    let is_tool = |node| is_in(node, Module::AGENT) || is_in(node, "libcupti.so");
    let is_inner = |node| is_tool(node) || is_in(node, "libcuda.so");
    while is_tool(node) || (is_inner(node) && is_inner(cct.node(node).parent)) {
        node = cct.node(node).parent;
    }
    node
}

/// By pid, the name and the life.
fn processes(bundles: &[Bundle]) -> FxHashMap<u32, (String, Range<u64>)> {
    let mut processes = FxHashMap::default();
    for Thread { pid, process, life, .. } in bundles.iter().map(|bundle| &bundle.thread) {
        let (name, whole) = processes.entry(*pid).or_insert((String::new(), life.clone()));
        (*name, *whole) = (process.clone(), whole.start.min(life.start)..whole.end.max(life.end));
    }
    processes
}

struct Piece {
    node: NodeId,
    time: Range<u64>,
    bytes: u64,
}

fn stream_bundle(thread: Thread, pieces: &mut [Piece], metrics: GpuMetrics, layout: &Layout) -> Bundle {
    let mut bundle = Bundle { thread, ..Bundle::default() };
    pieces.sort_by_key(|piece| piece.time.start);
    for &mut Piece { node, ref time, bytes } in pieces {
        let span = |metric, weight| Span { time: time.clone(), node, metric, weight };
        bundle.metrics.increment(node, metrics.time, time.end - time.start);
        bundle.metrics.increment(node, layout.counter, 1);
        bundle.samples.push(Sample { time: time.start, weight: 0, node, metric: metrics.time });
        // A graph's branches can overlap within one stream.
        let follows = bundle.waits.last().is_none_or(|last| last.time.end <= time.start);
        if follows { &mut bundle.waits } else { &mut bundle.spread }
            .push(span(metrics.time, time.end - time.start));
        if bytes > 0 {
            bundle.metrics.increment(node, metrics.bytes, bytes);
            bundle.spread.push(span(metrics.bytes, bytes));
        }
    }
    bundle
}

fn caveats(state: &State, cuts: &BTreeMap<u32, u64>, mistimed: u64) -> impl Iterator<Item = String> {
    let gpu = &state.gpu;
    let is_silent = cuts.keys().any(|&pid| gpu.is_flushed(pid));
    let is_cut = gpu.flushed.values().any(|flushed| !flushed);
    let dropped = state
        .counts
        .iter()
        .filter(|counts| counts.method.trigger == callgrove_format::record::Trigger::Issue);
    let dropped =
        dropped.flat_map(|counts| &counts.lost).fold(mistimed, |sum, lost| lost.1.saturating_add(sum));
    let caveats = [
        (gpu.flushed.is_empty() && state.unentered.is_empty()).then(|| "no process used CUDA; for its time on the host, use --metric wall-time".to_owned()),
        is_silent.then(|| "CUPTI reported nothing for a process's last GPU calls, so its GPU metrics stop there; if it has a profiler of its own, such as torch.profiler, turn that off".to_owned()),
        is_cut.then(|| "a process ended before its last GPU work was reported, so its GPU metrics stop early".to_owned()),
        (dropped > 0).then(|| {
            format!("{} of GPU work went missing or had no times, so gpu-time is too low and gpu-idle too high; leave some device memory free, and synchronise before the program ends", counted(dropped, "record"))
        }),
    ];
    caveats.into_iter().flatten()
}
