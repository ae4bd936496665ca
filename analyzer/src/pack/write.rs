//! Writes a pack: only what its costs lead to, and in an order that does not depend on any id.

use std::io::{self, Write};

use callgrove_format::address::Address;
use callgrove_format::pack::PackWriter;
use rustc_hash::FxHashMap;

use super::*;
use crate::cct::{Bundle, Cct, NodeId, SiteId, Span, ThreadId};
use crate::ids::Id;
use crate::metrics::Kind;
use crate::profile::Profile;
use crate::symbols::{Frame, FunctionId, Loop, Origin, Symbols};

/// Strings are written in records of this many.
const TEXTS_AT_ONCE: usize = 256;

/// Distinct values, numbered in order.
struct Sorted<T>(Vec<T>);

impl<T: Ord> FromIterator<T> for Sorted<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_unstable();
        values.dedup();
        Self(values)
    }
}

impl<T: Ord> Sorted<T> {
    fn number(&self, value: &T) -> u64 {
        self.0.partition_point(|other| other < value) as u64
    }
}

/// Writes a profile that has been merged and finished, and has no base.
pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut symbols = profile.symbols.clone();
    symbols.find_loops(&profile.cct, &profile.modules);
    let mut pack = PackWriter::new(out)?;
    let Profile { metrics, addressed, quality, presets, .. } = profile;
    let (metrics, addressed) = (metrics.clone(), addressed.clone());
    let head = Head { metrics, addressed, missing: quality.missing.clone(), presets: presets.clone() };
    pack.bytes(HEAD, &serde_json::to_vec(&head)?)?;
    let mut runs: Vec<_> = profile.runs.iter().enumerate().collect();
    runs.sort_by_key(|(_, run)| run.rank.map_or(u32::MAX, |rank| rank.rank));
    let mut places = vec![0; runs.len()];
    for (place, &(index, run)) in (0..).zip(&runs) {
        pack.bytes(RUN, &serde_json::to_vec(run)?)?;
        places[index] = place;
    }

    let used = used_nodes(profile);
    let nodes = || profile.cct.nodes().filter(|(id, _)| used[id.index()]);
    let sites: Sorted<_> = nodes().map(|(_, node)| node.site).collect();
    let (texts, sites) = write_sites(profile, &symbols, &sites.0, &mut pack)?;
    let nodes = write_nodes(&profile.cct, &used, &sites, &mut pack)?;

    let mut threads: Vec<_> = profile.bundles.iter().zip((0..).map(ThreadId::at)).collect();
    threads.sort_by_key(|(bundle, _)| places[bundle.thread.run.index()]);
    for (bundle, id) in threads {
        let (thread, offset) = (&bundle.thread, profile.run_of(id).offset);
        let [name, process] = [&thread.name, &thread.process].map(|name| texts.number(&name.as_str()));
        let (start, length) = (thread.life.start - offset, thread.life.end - thread.life.start);
        let row =
            [places[thread.run.index()], thread.pid.into(), thread.tid.into(), name, process, start, length];
        pack.rows(THREADS, [row])?;
        let hung: Sorted<_> =
            bundle.hung.iter().map(|(from, to)| [from, to].map(|id| nodes[id.index()])).collect();
        pack.rows(HUNG, hung.0)?;
        write_costs(profile, id, bundle, &nodes, &mut pack)?;
        if let Some(data) = &bundle.data {
            pack.bytes(DATA, &[])?;
            write_costs(profile, id, data, &nodes, &mut pack)?;
        }
    }
    pack.finish()
}

/// By node, whether a cost is at it or below it.
fn used_nodes(profile: &Profile) -> Vec<bool> {
    let mut used = vec![false; profile.cct.nodes().len()];
    used[Cct::TOP.index()] = true;
    for bundle in &profile.bundles {
        bundle.hung.iter().flat_map(|(from, to)| [from, to]).for_each(|node| used[node.index()] = true);
        for costs in [bundle].into_iter().chain(bundle.data.as_deref()) {
            let valued =
                costs.metrics.iter().chain(costs.unsampled.iter().copied()).filter(|cost| cost.2 > 0);
            let spans = costs.waits.iter().chain(&costs.spread).map(|span| span.node);
            let nodes =
                valued.map(|cost| cost.0).chain(costs.samples.iter().map(|sample| sample.node)).chain(spans);
            nodes.for_each(|node| used[node.index()] = true);
        }
    }
    profile.cct.nodes().rev().for_each(|(id, node)| used[node.parent.index()] |= used[id.index()]);
    used
}

/// Writes the sites with all that they name. Returns the strings, and each site's number.
fn write_sites<'a>(
    profile: &'a Profile,
    symbols: &'a Symbols,
    sites: &[SiteId],
    pack: &mut PackWriter<&mut dyn Write>,
) -> io::Result<(Sorted<&'a str>, FxHashMap<SiteId, u64>)> {
    let loops: FxHashMap<_, _> = sites.iter().flat_map(|&site| symbols.nest(site)).collect();
    let frames = || {
        sites
            .iter()
            .flat_map(|&site| symbols.frames(site))
            .chain(loops.values().flat_map(|found| &found.branch))
    };
    let functions: Sorted<_> = frames().map(|frame| frame.function).collect();
    let files: Sorted<_> = frames().filter_map(|frame| Some(frame.location?.file)).collect();
    let strings = |&id: &FunctionId| {
        let function = symbols.function(id);
        [&function.name[..], symbols.module(id), function.scope.map_or("", |scope| symbols.text(scope))]
    };
    let names = profile.bundles.iter().flat_map(|bundle| [&bundle.thread.name[..], &bundle.thread.process]);
    let texts: Sorted<_> = functions
        .0
        .iter()
        .flat_map(strings)
        .chain(files.0.iter().map(|&file| symbols.text(file)))
        .chain(names)
        .collect();
    for some in texts.0.chunks(TEXTS_AT_ONCE) {
        pack.bytes(TEXTS, some.iter().flat_map(|text| [*text, "\n"]).collect::<String>().as_bytes())?;
    }

    let function_row = |id: &FunctionId| {
        let ([name, module, scope], function) =
            (strings(id).map(|text| texts.number(&text)), symbols.function(*id));
        let origin = match function.origin {
            Origin::User(_) => 0,
            Origin::Kernel(_) => 1,
            Origin::Special => 2,
        };
        (*id, [name, origin, module, function.scope.map_or(0, |_| scope + 1)])
    };
    let rows: FxHashMap<_, _> = functions.0.iter().map(function_row).collect();
    let functions: Sorted<_> = rows.values().copied().collect();
    pack.rows(FUNCTIONS, functions.0.iter().copied())?;
    let files: FxHashMap<_, _> =
        files.0.into_iter().map(|file| (file, texts.number(&symbols.text(file)) + 1)).collect();
    let frame_rows = |frames: &[Frame]| {
        Vec::from_iter(frames.iter().map(|frame| {
            let (file, line) = frame.location.map_or((0, 0), |at| (files[&at.file], at.line.into()));
            let link = LINKS.iter().take_while(|&&link| link != frame.link).count() as u64;
            [functions.number(&rows[&frame.function]), file, line, link]
        }))
    };

    let module_of =
        |&site| if let Site::Code(module, _) = profile.cct.site(site) { Some(module) } else { None };
    let mut described = FxHashMap::default();
    for module in sites.iter().filter_map(module_of).chain(loops.values().map(|found| found.module)) {
        if let std::collections::hash_map::Entry::Vacant(new) = described.entry(module) {
            new.insert(serde_json::to_vec(&profile.modules[module.index()].as_packed())?);
        }
    }
    let binaries: Sorted<_> = described.values().collect();
    binaries.0.iter().try_for_each(|binary| pack.bytes(BINARY, binary))?;
    let numbers: FxHashMap<_, _> =
        described.iter().map(|(&module, binary)| (module, binaries.number(&binary))).collect();

    // A loop's key begins with that of the loop around it, which therefore sorts first.
    let key = |found: &Loop| {
        let nest: Vec<_> = std::iter::successors(Some(found), |found| Some(loops[&found.outer?])).collect();
        Vec::from_iter(
            nest.iter().rev().map(|found| (numbers[&found.module], found.address, frame_rows(&found.branch))),
        )
    };
    let keys: FxHashMap<_, _> = loops.iter().map(|(&id, found)| (id, key(found))).collect();
    let nests: Sorted<_> = keys.values().map(Vec::as_slice).collect();
    let site_row = |&id: &SiteId| {
        let place = match profile.cct.site(id) {
            Site::Code(module, offset) => [CODE, numbers[&module], offset.0],
            Site::Kernel(_) | Site::Jit(_) | Site::Gpu(_) | Site::Named(_) => [NAMED, 0, 0],
            Site::Variable(_) => [VARIABLE, 0, 0],
            site => {
                [VARIABLE + 1 + FIXED_SITES.iter().take_while(|&&fixed| fixed != site).count() as u64, 0, 0]
            }
        };
        let innermost = symbols.known_loop(id).flatten().map_or(0, |id| nests.number(&&keys[&id][..]) + 1);
        (id, (place, frame_rows(symbols.frames(id)), innermost))
    };
    let rows: Vec<_> = sites.iter().map(site_row).collect();
    let sites: Sorted<_> = rows.iter().map(|(_, row)| row).collect();
    let loops = || nests.0.iter().filter_map(|nest| nest.split_last());
    let frames =
        loops().flat_map(|((.., branch), _)| branch).chain(sites.0.iter().flat_map(|(_, frames, _)| frames));
    pack.rows(FRAMES, frames.copied())?;
    let loop_row = |((binary, address, branch), outer): (&(u64, u64, Vec<_>), &[_])| {
        [if outer.is_empty() { 0 } else { nests.number(&outer) + 1 }, *binary, *address, branch.len() as u64]
    };
    pack.rows(LOOPS, loops().map(loop_row))?;
    let site_rows = sites.0.iter().map(|&&([kind, binary, offset], ref frames, innermost)| {
        [kind, binary, offset, frames.len() as u64, innermost]
    });
    pack.rows(SITES, site_rows)?;
    Ok((texts, rows.iter().map(|(id, row)| (*id, sites.number(&row))).collect()))
}

/// Writes the tree in preorder, with siblings in the order of their sites. Returns each used node's number.
fn write_nodes(
    cct: &Cct,
    used: &[bool],
    sites: &FxHashMap<SiteId, u64>,
    pack: &mut PackWriter<&mut dyn Write>,
) -> io::Result<Vec<u64>> {
    // Sites that have become one make their nodes one.
    let (mut tree, mut copies) = (Cct::default(), vec![Cct::TOP; used.len()]);
    let mut edges = Vec::new();
    for (id, node) in cct.nodes().skip(1).filter(|(id, _)| used[id.index()]) {
        let (parent, number) = (copies[node.parent.index()], sites[&node.site]);
        let site = tree.site_id(Site::Kernel(Address(number)));
        copies[id.index()] = tree.child(parent, site);
        edges.push((parent, number, copies[id.index()]));
    }
    let Sorted(edges) = edges.into_iter().collect();
    let children = |parent: NodeId, depth: u64| {
        let edges = edges[edges.partition_point(|edge| edge.0 < parent)..].chunk_by(|a, b| a.0 == b.0).next();
        edges
            .filter(|edges| edges[0].0 == parent)
            .unwrap_or_default()
            .iter()
            .rev()
            .map(move |edge| (edge.1, edge.2, depth))
    };
    let (mut numbers, mut rows, mut last_depth) = (vec![0; tree.nodes().len()], Vec::new(), 0);
    let mut pending: Vec<_> = children(Cct::TOP, 1).collect();
    while let Some((site, node, depth)) = pending.pop() {
        rows.push([std::mem::replace(&mut last_depth, depth) + 1 - depth, site]);
        numbers[node.index()] = rows.len() as u64;
        pending.extend(children(node, depth + 1));
    }
    pack.rows(NODES, rows)?;
    Ok(copies.into_iter().map(|copy| numbers[copy.index()]).collect())
}

fn write_costs(
    profile: &Profile,
    thread: ThreadId,
    costs: &Bundle,
    nodes: &[u64],
    pack: &mut PackWriter<&mut dyn Write>,
) -> io::Result<()> {
    let (offset, counter) = (profile.run_of(thread).offset, profile.sample_counter_of(thread));
    let place = |node: NodeId, metric: MetricId| (nodes[node.index()], metric.index() as u64);
    let mut rest = FxHashMap::<_, u64>::default();
    for (node, metric, value) in costs.metrics.iter() {
        let sum = rest.entry(place(node, metric)).or_default();
        *sum = if profile.metric(metric).kind == Kind::Cost {
            sum.saturating_add(value)
        } else {
            value.max(*sum)
        };
    }
    for sample in &costs.samples {
        for (metric, value) in
            [(sample.metric, sample.weight)].into_iter().chain(counter.map(|counter| (counter, 1)))
        {
            let sum = rest.entry(place(sample.node, metric)).or_default();
            *sum = sum.wrapping_sub(value);
        }
    }
    let samples = costs.samples.iter().map(|sample| (sample, place(sample.node, sample.metric)));
    pack.rows(
        SAMPLES,
        samples.map(|(sample, (node, metric))| [sample.time - offset, sample.weight, node, metric]),
    )?;
    let row = |((node, metric), value)| Some([node, metric, value]).filter(|_| value != 0);
    pack.rows(REST, Sorted::from_iter(rest.into_iter().filter_map(row)).0)?;
    pack.rows(
        UNSAMPLED,
        costs.unsampled.iter().filter_map(|&(node, metric, value)| row((place(node, metric), value))),
    )?;
    let row = |Span { time, node, metric, weight }: &Span| {
        let (node, metric) = place(*node, *metric);
        [time.start - offset, time.end.saturating_sub(time.start), node, metric, *weight]
    };
    pack.rows(WAITS, costs.waits.iter().map(row))?;
    let mut spread: Vec<_> = costs.spread.iter().map(row).collect();
    spread.sort_unstable();
    pack.rows(SPREAD, spread)
}
