//! Reads a pack, and checks everything in it: it may have come from anywhere.

use std::collections::VecDeque;

use anyhow::{Result, anyhow, ensure};
use callgrove_format::Malformed;
use callgrove_format::address::FileOffset;
use callgrove_format::chunk::TraceFile;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde_json::Value;
use smallvec::SmallVec;

use super::*;
use crate::cct::{Bundle, Cct, NodeId, Sample, SiteId, Span, Thread, ThreadId, VariableId};
use crate::ids::Id;
use crate::module::{Library, ModuleId};
use crate::profile::{Profile, Run, RunId};
use crate::symbols::{Frame, Function, FunctionId, Location, Loop, LoopId, Origin, TextId};
use crate::text::printable;

/// The most frames of one site, loops around one, and metrics.
const DEEPEST: u64 = 4096;
const MOST_METRICS: usize = 4096;

/// Reads it as a profile that is still to be finished.
pub fn read(file: &TraceFile, library: &Library) -> Result<Profile> {
    let mut reader = Reader { nodes: vec![Cct::TOP], ..Reader::default() };
    let mut is_later = false;
    callgrove_format::pack::read(file, |tag, body| {
        is_later |= tag > DATA;
        reader.take(tag, body, library).ok_or(Malformed::Record)
    })
    .map_err(|error| anyhow!("{error}; copy or pack it again"))?;
    reader.close_costs();
    let mut profile = reader.profile;
    ensure!(!profile.runs.is_empty(), "the packed profile has no runs; pack it again");
    if is_later {
        let note =
            "the pack holds data that this release does not know and leaves out; use a newer Callgrove";
        profile.runs[0].quality.damage.push(note.to_owned());
    }
    Ok(profile)
}

/// The lists give the id here of each thing, by its number in the pack.
#[derive(Default)]
struct Reader {
    profile: Profile,
    texts: Vec<TextId>,
    functions: Vec<FunctionId>,
    frames: VecDeque<Frame>,
    /// Each with its depth.
    loops: Vec<(LoopId, u64)>,
    sites: Vec<SiteId>,
    nodes: Vec<NodeId>,
    /// The last node's path.
    path: Vec<NodeId>,
    /// The costs of the last thread, or of its data, so far.
    sums: FxHashMap<(NodeId, MetricId), u64>,
}

fn at<T: Copy>(list: &[T], number: u64) -> Option<T> {
    list.get(number as usize).copied()
}

/// Zero stands for none.
fn optional<T: Copy>(list: &[T], number: u64) -> Option<Option<T>> {
    number.checked_sub(1).map_or(Some(None), |number| at(list, number).map(Some))
}

fn json<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    fn make_printable(value: &mut Value) {
        match value {
            Value::String(text) => *text = printable(text.as_bytes()),
            Value::Array(values) => values.iter_mut().for_each(make_printable),
            Value::Object(fields) => fields.values_mut().for_each(make_printable),
            _ => {}
        }
    }
    let mut value = serde_json::from_slice(body).ok()?;
    make_printable(&mut value);
    serde_json::from_value(value).ok()
}

impl Reader {
    fn take(&mut self, tag: u64, body: &[u8], library: &Library) -> Option<()> {
        match tag {
            HEAD => return self.head(json(body)?),
            RUN => return self.run(json(body)?),
            BINARY => self.profile.modules.push(library.packed(json(body)?)),
            TEXTS => {
                let lines = body.strip_suffix(b"\n")?.split(|&byte| byte == b'\n');
                self.texts.extend(lines.map(|line| self.profile.symbols.add_text(printable(line))));
            }
            DATA => {
                self.close_costs();
                self.profile.bundles.last_mut().filter(|bundle| bundle.data.is_none())?.data =
                    Some(Box::default());
            }
            _ => {
                self.each(FUNCTIONS, tag, body, Self::function)?;
                self.each(FRAMES, tag, body, Self::frame)?;
                self.each(LOOPS, tag, body, Self::found_loop)?;
                self.each(SITES, tag, body, Self::site)?;
                self.each(NODES, tag, body, Self::node)?;
                self.each(THREADS, tag, body, Self::thread)?;
                return self.costs_of_thread(tag, body);
            }
        }
        Some(())
    }

    fn each<const N: usize>(
        &mut self,
        table: Table<N>,
        tag: u64,
        body: &[u8],
        mut take: impl FnMut(&mut Self, [u64; N]) -> Option<()>,
    ) -> Option<()> {
        let rows = if tag == table.tag { table.rows(body).ok()? } else { Vec::new() };
        rows.into_iter().try_for_each(|row| take(self, row))
    }

    fn head(&mut self, Head { metrics, addressed, missing, presets }: Head) -> Option<()> {
        let referred = metrics.iter().flat_map(|metric| metric.part_of.into_iter().chain(metric.follows));
        let is_sound = referred.chain(addressed.iter().copied()).all(|id| id.index() < metrics.len());
        (is_sound && metrics.len() <= MOST_METRICS && self.profile.metrics.is_empty()).then(|| {
            (self.profile.metrics, self.profile.addressed) = (metrics, addressed);
            (self.profile.quality.missing, self.profile.presets) = (missing, presets);
        })
    }

    fn run(&mut self, run: Run) -> Option<()> {
        let is_known = |id: &MetricId| id.index() < self.profile.metrics.len();
        let is_sound = !run.metrics.is_empty() && run.metrics.iter().chain([&run.pacemaker]).all(is_known);
        is_sound.then(|| self.profile.runs.push(run))
    }

    fn function(&mut self, [name, origin, module, scope]: [u64; 4]) -> Option<()> {
        let (symbols, module) = (&mut self.profile.symbols, at(&self.texts, module)?);
        let origin = at(&[Origin::User(module), Origin::Kernel(module), Origin::Special], origin)?;
        let (name, scope) = (symbols.text(at(&self.texts, name)?).to_owned(), optional(&self.texts, scope)?);
        self.functions.push(symbols.add_function(Function { name, origin, scope }));
        Some(())
    }

    fn frame(&mut self, [function, file, line, link]: [u64; 4]) -> Option<()> {
        let line = line.try_into().ok()?;
        let location = optional(&self.texts, file)?.map(|file| Location { file, line });
        self.frames.push_back(Frame {
            function: at(&self.functions, function)?,
            location,
            link: at(&LINKS, link)?,
        });
        Some(())
    }

    fn next_frames(&mut self, count: u64) -> Option<SmallVec<[Frame; 2]>> {
        (count <= DEEPEST.min(self.frames.len() as u64))
            .then(|| self.frames.drain(..count as usize).collect())
    }

    fn module(&self, number: u64) -> Option<ModuleId> {
        (number < self.profile.modules.len() as u64).then(|| ModuleId::at(number as usize))
    }

    fn found_loop(&mut self, [outer, binary, address, frames]: [u64; 4]) -> Option<()> {
        let (outer, depth) = optional(&self.loops, outer)?.unzip();
        let depth = Some(depth.unwrap_or(0) + 1).filter(|&depth| depth <= DEEPEST && frames > 0)?;
        let found = Loop { outer, module: self.module(binary)?, address, branch: self.next_frames(frames)? };
        self.loops.push((self.profile.symbols.add_loop(found), depth));
        Some(())
    }

    fn site(&mut self, [kind, binary, offset, frames, innermost]: [u64; 5]) -> Option<()> {
        let site = match kind {
            CODE => Site::Code(self.module(binary)?, FileOffset(offset)),
            NAMED => Site::Named(self.sites.len() as u32),
            VARIABLE => Site::Variable(VariableId::at(self.sites.len())),
            _ => at(&FIXED_SITES, kind - VARIABLE - 1)?,
        };
        let (site, frames) = (self.profile.cct.site_id(site), self.next_frames(frames)?);
        self.profile.symbols.set_frames(site, frames);
        self.profile.symbols.set_loop(site, optional(&self.loops, innermost)?.map(|(id, _)| id));
        self.sites.push(site);
        Some(())
    }

    fn node(&mut self, [up, site]: [u64; 2]) -> Option<()> {
        self.path.truncate(self.path.len().checked_sub(up as usize)?);
        let node =
            self.profile.cct.child(self.path.last().copied().unwrap_or(Cct::TOP), at(&self.sites, site)?);
        self.path.push(node);
        self.nodes.push(node);
        Some(())
    }

    fn thread(&mut self, [run, pid, tid, name, process, start, length]: [u64; 7]) -> Option<()> {
        self.close_costs();
        let duration = self.profile.runs.get(run as usize)?.info.duration;
        let text = |number| Some(self.profile.symbols.text(at(&self.texts, number)?).to_owned());
        let thread = Thread {
            run: RunId::at(run as usize),
            pid: pid.try_into().ok()?,
            tid: tid.try_into().ok()?,
            name: text(name)?,
            process: text(process)?,
            life: start..start.checked_add(length).filter(|&end| end <= duration)?,
        };
        self.profile.bundles.push(Bundle { thread, ..Bundle::default() });
        Some(())
    }

    /// The last thread's costs, or its data's.
    fn costs(&mut self) -> Option<&mut Bundle> {
        let bundle = self.profile.bundles.last_mut()?;
        if bundle.data.is_some() { bundle.data.as_deref_mut() } else { Some(bundle) }
    }

    fn place(&self, node: u64, metric: u64) -> Option<(NodeId, MetricId)> {
        let metric = (metric < self.profile.metrics.len() as u64).then(|| MetricId::at(metric as usize))?;
        Some((at(&self.nodes, node)?, metric))
    }

    fn add(&mut self, place: (NodeId, MetricId), value: u64) {
        let sum = self.sums.entry(place).or_default();
        *sum = sum.wrapping_add(value);
    }

    fn span(&self, [start, length, node, metric, weight]: [u64; 5]) -> Option<Span> {
        let (node, metric) = self.place(node, metric)?;
        Some(Span { time: start..start.checked_add(length)?, node, metric, weight })
    }

    fn costs_of_thread(&mut self, tag: u64, body: &[u8]) -> Option<()> {
        let thread = self.profile.bundles.len().checked_sub(1).map(ThreadId::at);
        let counter = thread.and_then(|thread| self.profile.sample_counter_of(thread));
        self.each(SAMPLES, tag, body, |reader, [time, weight, node, metric]| {
            let (node, metric) = reader.place(node, metric)?;
            reader.add((node, metric), weight);
            counter.into_iter().for_each(|counter| reader.add((node, counter), 1));
            reader.costs().map(|costs| costs.samples.push(Sample { time, weight, node, metric }))
        })?;
        self.each(REST, tag, body, |reader, [node, metric, value]| {
            thread.and(reader.place(node, metric)).map(|place| reader.add(place, value))
        })?;
        self.each(UNSAMPLED, tag, body, |reader, [node, metric, value]| {
            let (node, metric) = reader.place(node, metric)?;
            reader.costs().map(|costs| costs.unsampled.push((node, metric, value)))
        })?;
        self.each(WAITS, tag, body, |reader, row| {
            reader.span(row).zip(reader.costs()).map(|(span, costs)| costs.waits.push(span))
        })?;
        self.each(SPREAD, tag, body, |reader, row| {
            reader.span(row).zip(reader.costs()).map(|(span, costs)| costs.spread.push(span))
        })?;
        self.each(HUNG, tag, body, |reader, [from, to]| {
            let (from, to) = (at(&reader.nodes, from)?, at(&reader.nodes, to)?);
            reader.profile.bundles.last_mut().map(|bundle| _ = bundle.hung.insert(from, to))
        })
    }

    fn close_costs(&mut self) {
        let sums = std::mem::take(&mut self.sums);
        if let Some(costs) = self.costs() {
            costs.metrics =
                Vec::from_iter(sums.into_iter().map(|((node, metric), value)| (node, metric, value))).into();
            costs.samples.sort_by_key(|sample| sample.time);
            costs.samples.shrink_to_fit();
        }
    }
}
