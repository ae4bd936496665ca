//! Merges profiles. The result does not depend on how the inputs are bracketed, only on their order.

use std::sync::Arc;

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Profile, RunId};
use crate::cct::{Site, SiteId, VariableId};
use crate::ids::Id;
use crate::metrics::{Metric, MetricId};
use crate::module::{Binary, Module, ModuleId};
use crate::symbols::{Frame, Loop, LoopId};

/// The sites that are known by their frames alone.
#[derive(Default)]
pub struct NamedSites(FxHashMap<(bool, SmallVec<[Frame; 1]>), SiteId>);

impl NamedSites {
    /// The site that has these frames, outermost first.
    pub fn site(&mut self, profile: &mut Profile, frames: SmallVec<[Frame; 1]>, is_variable: bool) -> SiteId {
        let number = self.0.len();
        *self.0.entry((is_variable, frames)).or_insert_with_key(|(_, frames)| {
            let site =
                if is_variable { Site::Variable(VariableId::at(number)) } else { Site::Named(number as u32) };
            let site = profile.cct.site_id(site);
            profile.symbols.set_frames(site, frames.iter().copied());
            site
        })
    }
}

/// A profile that others are added to.
#[derive(Default)]
pub struct Merger {
    profile: Profile,
    modules: FxHashMap<Binary, ModuleId>,
    named: NamedSites,
    /// Where the base's metrics begin, once it does.
    base: Option<usize>,
}

impl Merger {
    /// Makes the profiles from here on the base. They share paths with the others, but no metric.
    pub fn begin_base(&mut self) {
        self.base = Some(self.profile.metrics.len());
    }

    /// The profile, which is still to be finished.
    pub fn into_profile(self) -> Profile {
        self.profile
    }

    /// Adds one that has not been finished.
    pub fn add(&mut self, mut part: Profile) -> Result<()> {
        let metrics = self.add_metrics(&part.metrics)?;
        let (sites, metric) = (self.add_sites(&part), |id: MetricId| metrics[id.index()]);
        let profile = &mut self.profile;
        let node = profile.cct.absorb_as(&part.cct, &sites);
        for bundle in &mut part.bundles {
            bundle.renumber(&node, metric);
            bundle.thread.run = RunId::at(profile.runs.len() + bundle.thread.run.index());
        }
        for run in &mut part.runs {
            run.metrics.iter_mut().for_each(|id| *id = metric(*id));
            (run.pacemaker, run.is_base) = (metric(run.pacemaker), self.base.is_some());
        }
        profile.bundles.append(&mut part.bundles);
        profile.runs.append(&mut part.runs);
        profile.addressed.extend(part.addressed.into_iter().map(metric));
        profile.presets.add(part.presets);
        profile.quality.missing.append(&mut part.quality.missing);
        Ok(())
    }

    fn add_metrics(&mut self, metrics: &[Metric]) -> Result<Vec<MetricId>> {
        let (all, first) = (&mut self.profile.metrics, self.base.unwrap_or(0));
        let known = all.len();
        let mut id_of = |metric: &Metric| {
            let found = all[first..].iter().position(|other| other.name == metric.name).map(|at| first + at);
            MetricId::at(found.unwrap_or_else(|| {
                all.push(metric.clone());
                all.len() - 1
            }))
        };
        let ids: Vec<_> = metrics.iter().map(&mut id_of).collect();
        for (metric, id) in metrics.iter().zip(&ids) {
            let [part_of, follows] =
                [metric.part_of, metric.follows].map(|other| other.map(|other| ids[other.index()]));
            let merged = &mut all[id.index()];
            if id.index() >= known {
                (merged.part_of, merged.follows) = (part_of, follows);
            } else if (merged.unit, merged.kind) != (metric.unit, metric.kind) {
                bail!(
                    "its {} is in another unit than that of the inputs before it; open it alone",
                    metric.name
                );
            } else if merged.part_of != part_of {
                bail!("only some of the inputs have wall-time; merge recordings of the same events");
            }
            (merged.grain, merged.follows) = (merged.grain.max(metric.grain), merged.follows.or(follows));
        }
        Ok(ids)
    }

    fn add_module(&mut self, module: &Arc<Module>) -> ModuleId {
        let modules = &mut self.profile.modules;
        let id = *self.modules.entry(module.essence()).or_insert_with(|| {
            modules.push(module.clone());
            ModuleId::at(modules.len() - 1)
        });
        // A trace's knows where the file is, and has sites that are still to be named.
        if modules[id.index()].is_packed {
            modules[id.index()] = module.clone();
        }
        id
    }

    /// Returns the id here of each site. A kernel's addresses differ from boot to boot, so only their names are kept.
    fn add_sites(&mut self, part: &Profile) -> Vec<SiteId> {
        let modules: Vec<_> = part.modules.iter().map(|module| self.add_module(module)).collect();
        let (profile, mut loops) = (&mut self.profile, Vec::<LoopId>::new());
        let frame = profile.symbols.absorb(&part.symbols);
        for (_, found) in part.symbols.loops() {
            let (outer, module) =
                (found.outer.map(|outer| loops[outer.index()]), modules[found.module.index()]);
            let branch = found.branch.iter().map(&frame).collect();
            loops.push(profile.symbols.add_loop(Loop { outer, module, address: found.address, branch }));
        }
        let add = |(id, &site): (SiteId, &Site)| {
            let frames = part.symbols.known_frames(id).map(|frames| frames.iter().map(&frame));
            let merged = match site {
                Site::Kernel(_) | Site::Jit(_) | Site::Gpu(_) | Site::Named(_) | Site::Variable(_) => {
                    let frames = frames.into_iter().flatten().collect();
                    return self.named.site(profile, frames, matches!(site, Site::Variable(_)));
                }
                Site::Code(module, offset) => {
                    profile.cct.site_id(Site::Code(modules[module.index()], offset))
                }
                site => profile.cct.site_id(site),
            };
            if let (Some(frames), None) = (frames, profile.symbols.known_frames(merged)) {
                profile.symbols.set_frames(merged, frames);
                if let Some(innermost) = part.symbols.known_loop(id) {
                    profile.symbols.set_loop(merged, innermost.map(|id| loops[id.index()]));
                }
            }
            merged
        };
        part.cct.sites().map(add).collect()
    }
}
