//! Matches the base's metrics, functions and files with the other runs'.
//!
//! A rebuild moves addresses and lines, and may be in another folder or under another name. So what only
//! one side has is paired by ever looser keys, each time only if that leaves no choice.

use std::collections::BTreeSet;
use std::hash::Hash;

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Profile, Run, RunInfo};
use crate::cct::{Bundle, Site};
use crate::ids::Id;
use crate::metrics::{Metric, MetricId};
use crate::module::Binary;
use crate::quality::Quality;
use crate::symbols::{FunctionId, Origin, TextId};
use crate::text::base_name;

/// What tools call CPU time.
const CPU_TIME: [&str; 4] = ["cpu-time", "cpu-clock", "task-clock", "cpu"];

/// Which sides have a thing, as bits.
type Sides = u8;
const OWN: Sides = 1;
const BASE: Sides = 2;

/// What a profile is compared with.
pub struct Comparison {
    /// What the base recorded.
    pub info: RunInfo,
    /// How far to trust it.
    pub quality: Quality,
    /// Whether some binary is another build in the base.
    pub is_rebuilt: bool,
    /// For each metric that is not the base's, the base's.
    pub(super) twins: Vec<Option<MetricId>>,
    functions: FxHashMap<FunctionId, FunctionId>,
    files: FxHashMap<TextId, TextId>,
    mismatches: BTreeSet<String>,
}

impl Comparison {
    pub(super) fn new(profile: &Profile, info: RunInfo, quality: Quality) -> Result<Self> {
        let (twins, symbols) = (twins(profile)?, &profile.symbols);
        let (mut functions, mut texts) = (FxHashMap::<_, Sides>::default(), FxHashMap::<_, Sides>::default());
        let mut binaries = vec![0; profile.modules.len()];
        let sides = sides_of_sites(profile);
        for ((id, site), &sides) in profile.cct.sites().zip(&sides) {
            for frame in symbols.frames(id) {
                *functions.entry(frame.function).or_default() |= sides;
                frame.location.into_iter().for_each(|at| *texts.entry(at.file).or_default() |= sides);
            }
            if let Site::Code(module, _) = site {
                binaries[module.index()] |= sides;
            }
        }
        let mut modules = FxHashMap::<_, Sides>::default();
        functions.iter().for_each(|(&id, sides)| *modules.entry(symbols.module(id)).or_default() |= sides);
        let name = |id| &symbols.function(id).name;
        let file = |id| symbols.function(id).scope.map(|scope| without_line(symbols.text(scope)));
        // Two libraries that both sides have may each have an `init`, but one that only one has may be renamed.
        let module = |id| {
            let is_kernel = matches!(symbols.function(id).origin, Origin::Kernel(_));
            Some(symbols.module(id)).filter(|module| modules[module] == OWN | BASE).ok_or(is_kernel)
        };
        let mut pairs = Pairs::new(functions.iter());
        pairs.join(|id| (name(id), module(id), file(id)));
        pairs.join(|id| (name(id), module(id), file(id).map(|file| last_components(file, 2))));
        pairs.join(|id| (name(id), module(id), file(id).map(base_name)));
        // It may have become static, or lost its debug information. In two files that both sides have, it is two.
        let mut homes = FxHashMap::<_, Sides>::default();
        functions.iter().for_each(|(&id, sides)| *homes.entry(file(id).map(base_name)).or_default() |= sides);
        pairs.join_if(
            |id| (name(id), module(id)),
            |own, base| {
                [own, base]
                    .into_iter()
                    .any(|id| file(id).is_none_or(|file| homes[&Some(base_name(file))] != OWN | BASE))
            },
        );
        let mut files = Pairs::new(texts.iter());
        (1..=3).rev().for_each(|count| files.join(|file| last_components(symbols.text(file), count)));

        let replaced = replaced_binaries(profile, &binaries);
        let is_rebuilt = !replaced.is_empty() || !pairs.joined.is_empty();
        let mismatches = mismatches(profile, &replaced, &sides);
        Ok(Self {
            info,
            quality,
            is_rebuilt,
            twins,
            functions: pairs.joined,
            files: files.joined,
            mismatches,
        })
    }

    /// The function that stands for one of the base's.
    pub fn function(&self, function: FunctionId) -> FunctionId {
        self.functions.get(&function).copied().unwrap_or(function)
    }

    /// The same for a source file.
    pub fn file(&self, file: TextId) -> TextId {
        self.files.get(&file).copied().unwrap_or(file)
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let own = self.quality.warnings().into_iter().map(|warning| format!("in the base: {warning}"));
        own.chain(self.mismatches.iter().cloned())
    }
}

/// What keeps the code of a rebuilt binary from being matched.
fn mismatches(profile: &Profile, replaced: &FxHashSet<String>, sides: &[Sides]) -> BTreeSet<String> {
    let (symbols, programs) = (&profile.symbols, program_names(&profile.runs, &profile.bundles));
    // A thread's name is the first fifteen bytes of its program's.
    let is_renamed = |module: &str| {
        programs.iter().any(|(name, &sides)| {
            sides != OWN | BASE && (module == name || (name.len() == 15 && module.starts_with(name)))
        })
    };
    let (mut found, mut present, mut inlining) = (BTreeSet::new(), 0, [0; 2]);
    for ((site, _), sides) in profile.cct.sites().zip(sides) {
        let Some(outer) = symbols.frames(site).first() else { continue };
        let (name, module) = (&symbols.function(outer.function).name, symbols.module(outer.function));
        if replaced.contains(module) || is_renamed(module) {
            present |= sides;
            inlining[0] |= if outer.location.is_some() { *sides } else { 0 };
            inlining[1] |= if symbols.frames(site).len() > 1 { *sides } else { 0 };
            found.extend(name.strip_prefix(module).filter(|rest| rest.starts_with("+0x")).map(|_| {
                format!("{module} is another build on the other side, so its functions that have no symbols cannot be matched; keep its symbols")
            }));
        }
    }
    let is_lopsided = present == OWN | BASE && inlining[0] != present && inlining[1] != 0;
    found.extend(is_lopsided.then(|| {
        "only one side has debug information, and so inlined frames; compare with --no-inline".to_owned()
    }));
    found
}

fn program_names(runs: &[Run], bundles: &[Bundle]) -> FxHashMap<String, Sides> {
    let mut names = FxHashMap::default();
    for thread in bundles.iter().map(|bundle| &bundle.thread).filter(|thread| !thread.process.is_empty()) {
        *names.entry(thread.process.clone()).or_default() |=
            if runs[thread.run.index()].is_base { BASE } else { OWN };
    }
    names
}

/// If each side has one program that the other has not, gives the base's threads the other's name.
pub(super) fn follow_renaming(runs: &[Run], bundles: &mut [Bundle]) {
    let names = program_names(runs, bundles);
    let only = |side| Vec::from_iter(names.iter().filter(|(_, sides)| **sides == side).map(|(name, _)| name));
    if let (&[old], &[new]) = (&only(BASE)[..], &only(OWN)[..]) {
        let threads =
            bundles.iter_mut().map(|bundle| &mut bundle.thread).filter(|thread| thread.process == *old);
        threads
            .flat_map(|thread| [&mut thread.name, &mut thread.process])
            .filter(|name| *name == old)
            .for_each(|name| name.clone_from(new));
    }
}

fn twins(profile: &Profile) -> Result<Vec<Option<MetricId>>> {
    let of_base = profile.runs.iter().filter(|run| run.is_base).flat_map(|run| &run.metrics);
    let (own, base) = profile.metrics.split_at(of_base.min().map_or(0, |first| first.index()));
    let twin = |metric: &Metric| {
        let find = |fits: &dyn Fn(&str) -> bool| {
            base.iter().position(|other| other.unit == metric.unit && fits(&other.name))
        };
        let is_cpu_time = |name: &str| CPU_TIME.contains(&name) && CPU_TIME.contains(&metric.name.as_str());
        find(&|name| name == metric.name)
            .or_else(|| find(&is_cpu_time))
            .map(|at| MetricId::at(own.len() + at))
    };
    let twins: Vec<_> = own.iter().map(twin).collect();
    let is_only_a_count = |(at, metric): (usize, &Metric)| at > 0 && metric.name == Metric::SAMPLES;
    if own.iter().enumerate().all(|(at, metric)| twins[at].is_none() || is_only_a_count((at, metric))) {
        bail!(
            "the base measured {}, and the input {}; compare recordings of the same event",
            base[0].name,
            own[0].name
        );
    }
    Ok(twins)
}

/// The names of the binaries that are one build on one side, and another on the other.
fn replaced_binaries(profile: &Profile, sides: &[Sides]) -> FxHashSet<String> {
    let mut builds = FxHashMap::<_, FxHashMap<_, Sides>>::default();
    for (module, sides) in profile.modules.iter().zip(sides) {
        let Binary { identity, digest, .. } = module.essence();
        *builds.entry(module.name()).or_default().entry((identity, digest)).or_default() |= sides;
    }
    builds.retain(|_, builds| [OWN, BASE].iter().all(|side| builds.values().any(|sides| sides == side)));
    builds.into_keys().collect()
}

/// By site.
fn sides_of_sites(profile: &Profile) -> Vec<Sides> {
    let (mut nodes, mut sites) = (vec![0; profile.cct.nodes().len()], vec![0; profile.cct.sites().len()]);
    for bundle in &profile.bundles {
        let side = if profile.runs[bundle.thread.run.index()].is_base { BASE } else { OWN };
        let costs = [bundle].into_iter().chain(bundle.data.as_deref()).flat_map(|costs| costs.metrics.iter());
        costs
            .map(|cost| cost.0)
            .chain(bundle.hung.values().copied())
            .for_each(|node| nodes[node.index()] |= side);
    }
    for (id, node) in profile.cct.nodes().rev() {
        nodes[node.parent.index()] |= nodes[id.index()];
        sites[node.site.index()] |= nodes[id.index()];
    }
    sites
}

fn without_line(place: &str) -> &str {
    place.rsplit_once(':').filter(|(_, line)| line.parse::<u32>().is_ok()).map_or(place, |(file, _)| file)
}

fn last_components(path: &str, count: usize) -> &str {
    path.rmatch_indices('/').nth(count - 1).map_or(path, |(slash, _)| &path[slash + 1..])
}

/// Things that only one side has, and which of the base's have been paired with one of the others.
struct Pairs<T> {
    single: Vec<(T, Sides)>,
    joined: FxHashMap<T, T>,
}

impl<T: Copy + Eq + Hash> Pairs<T> {
    fn new<'a>(all: impl Iterator<Item = (&'a T, &'a Sides)>) -> Self
    where
        T: 'a,
    {
        let single =
            all.map(|(&thing, &sides)| (thing, sides)).filter(|(_, sides)| matches!(*sides, OWN | BASE));
        Self { single: single.collect(), joined: FxHashMap::default() }
    }

    fn join<K: Eq + Hash>(&mut self, key: impl Fn(T) -> K) {
        self.join_if(key, |_, _| true);
    }

    fn join_if<K: Eq + Hash>(&mut self, key: impl Fn(T) -> K, may_be_one: impl Fn(T, T) -> bool) {
        let mut alike = FxHashMap::<K, Vec<_>>::default();
        self.single.drain(..).for_each(|single| alike.entry(key(single.0)).or_default().push(single));
        for things in alike.into_values() {
            match things[..] {
                [(own, OWN), (base, BASE)] | [(base, BASE), (own, OWN)] if may_be_one(own, base) => {
                    self.joined.insert(base, own);
                }
                _ => self.single.extend(things),
            }
        }
    }
}
