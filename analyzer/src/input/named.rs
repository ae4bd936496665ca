//! Builds a profile from paths whose frames have their names already.

use std::collections::hash_map::Entry;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::cct::{Bundle, Cct, NodeId, Site, SiteId};
use crate::ids::Id;
use crate::metrics::{Metric, MetricId};
use crate::profile::Profile;
use crate::symbols::{Frame, Function, FunctionId, Origin};

/// A profile of one bundle, with no times.
pub struct Builder {
    pub profile: Profile,
    sites: FxHashMap<SmallVec<[Frame; 1]>, SiteId>,
    costs: Bundle,
    totals: Vec<u64>,
}

impl Builder {
    /// `format` is what the input is, as in "read from FORMAT".
    pub fn new(format: &'static str) -> Self {
        let mut profile = Profile::default();
        profile.quality.foreign = Some(format);
        profile.symbols.set_frames(profile.cct.node(Cct::TOP).site, []);
        Self { profile, sites: FxHashMap::default(), costs: Bundle::default(), totals: Vec::new() }
    }

    /// With no module, a name in angle brackets is a special node's.
    pub fn function(&mut self, name: String, module: Option<&str>) -> FunctionId {
        let symbols = &mut self.profile.symbols;
        let origin = match module {
            None if name.starts_with('<') && name.ends_with('>') && !name.contains("::") => Origin::Special,
            _ => Origin::User(symbols.add_text(module.unwrap_or("[unknown]").to_owned())),
        };
        symbols.add_function(Function { name, origin, scope: None })
    }

    /// The site that has these frames, outermost first.
    pub fn site(&mut self, frames: SmallVec<[Frame; 1]>) -> SiteId {
        let number = self.sites.len() as u32;
        match self.sites.entry(frames) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                let site = self.profile.cct.site_id(Site::Named(number));
                self.profile.symbols.set_frames(site, new.key().iter().copied());
                *new.insert(site)
            }
        }
    }

    /// Adds to a node's cost.
    pub fn charge(&mut self, node: NodeId, metric: MetricId, amount: u64) -> Result<()> {
        self.totals.resize(self.totals.len().max(metric.index() + 1), 0);
        let total = &mut self.totals[metric.index()];
        *total = total.checked_add(amount).context("its weights add up to over 2^64; scale them down")?;
        if amount > 0 {
            self.costs.metrics.increment(node, metric, amount);
        }
        Ok(())
    }

    pub fn finish(self, metrics: Vec<Metric>) -> Profile {
        let mut profile = Profile { metrics, bundles: vec![self.costs], ..self.profile };
        profile.quality.weigh(&profile.metrics, &profile.cct, &profile.bundles);
        profile
    }
}
