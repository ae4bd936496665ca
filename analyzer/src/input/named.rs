//! Builds a profile from paths whose frames have their names already.

use anyhow::{Context, Result};
use smallvec::SmallVec;

use crate::cct::{Bundle, Cct, NodeId, SiteId};
use crate::ids::Id;
use crate::metrics::{Metric, MetricId};
use crate::profile::{NamedSites, Profile, Run};
use crate::symbols::{Frame, Function, FunctionId, Origin};

/// A profile of one bundle, with no times.
pub struct Builder {
    pub profile: Profile,
    pub run: Run,
    sites: NamedSites,
    costs: Bundle,
    /// By metric, the total and the least amount.
    amounts: Vec<(u64, u64)>,
}

impl Builder {
    /// `format` is what the input is, as in "read from FORMAT".
    pub fn new(format: &str) -> Self {
        let (mut profile, mut run) = (Profile::default(), Run::default());
        (run.quality.foreign, run.info.timeless) = (Some(format.to_owned()), true);
        profile.symbols.set_frames(profile.cct.node(Cct::TOP).site, []);
        Self { profile, run, sites: NamedSites::default(), costs: Bundle::default(), amounts: Vec::new() }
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
        self.sites.site(&mut self.profile, frames, false)
    }

    /// Adds to a node's cost.
    pub fn charge(&mut self, node: NodeId, metric: MetricId, amount: u64) -> Result<()> {
        self.amounts.resize(self.amounts.len().max(metric.index() + 1), (0, u64::MAX));
        let (total, least) = &mut self.amounts[metric.index()];
        *total = total.checked_add(amount).context("its weights add up to over 2^64; scale them down")?;
        if amount > 0 {
            *least = amount.min(*least);
            self.costs.metrics.increment(node, metric, amount);
        }
        Ok(())
    }

    pub fn finish(self, mut metrics: Vec<Metric>) -> Profile {
        // Such a file does not say what a sample weighs, but that is no more than its least amount.
        for (metric, (total, least)) in metrics.iter_mut().zip(self.amounts) {
            metric.grain = if metric.name == Metric::SAMPLES { 1 } else { least.min(total) };
        }
        let Profile { cct, symbols, .. } = self.profile;
        Profile { cct, symbols, bundles: vec![self.costs], ..Profile::of_run(self.run, metrics) }
    }
}
