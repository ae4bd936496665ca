//! Builds a profile from paths whose frames have their names already.

use std::collections::BTreeSet;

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
    /// By metric.
    totals: Vec<u64>,
}

impl Builder {
    /// `format` is what the input is, as in "read from FORMAT".
    pub fn new(format: &str) -> Self {
        let (mut profile, mut run) = (Profile::default(), Run::default());
        (run.quality.foreign, run.info.timeless) = (Some(format.to_owned()), true);
        profile.symbols.set_frames(profile.cct.node(Cct::TOP).site, []);
        Self { profile, run, sites: NamedSites::default(), costs: Bundle::default(), totals: Vec::new() }
    }

    /// With no module, a name in angle brackets is a special node's.
    pub fn function(&mut self, name: String, module: Option<&str>) -> FunctionId {
        let symbols = &mut self.profile.symbols;
        let origin = match module {
            None if name.starts_with('<') && name.ends_with('>') && !name.contains("::") => Origin::Special,
            Some(name) if name.starts_with("[kernel") => Origin::Kernel(symbols.add_text(name.to_owned())),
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
        self.totals.resize(self.totals.len().max(metric.index() + 1), 0);
        let total = &mut self.totals[metric.index()];
        *total = total.checked_add(amount).context("its weights add up to over 2^64; scale them down")?;
        if amount > 0 {
            self.costs.metrics.increment(node, metric, amount);
        }
        Ok(())
    }

    pub fn finish(self, mut metrics: Vec<Metric>) -> Profile {
        let samples = metrics
            .iter()
            .zip(&self.totals)
            .find(|(metric, _)| metric.name == Metric::SAMPLES)
            .map(|(_, &count)| count);
        for (at, (metric, total)) in metrics.iter_mut().zip(&self.totals).enumerate() {
            let values = self.costs.metrics.iter().filter(|cost| cost.1.index() == at).map(|cost| cost.2);
            metric.grain = samples
                .and_then(|samples| total.checked_div(samples))
                .unwrap_or_else(|| likely_grain(values));
        }
        let Profile { cct, symbols, .. } = self.profile;
        Profile { cct, symbols, bundles: vec![self.costs], ..Profile::of_run(self.run, metrics) }
    }
}

/// What a sample weighs, if these are sums of equal ones. A few round numbers say nothing of that.
fn likely_grain(values: impl Iterator<Item = u64>) -> u64 {
    fn divisor(a: u64, b: u64) -> u64 {
        if b == 0 { a } else { divisor(b, a % b) }
    }
    let values = BTreeSet::from_iter(values);
    if values.len() < 10 { 1 } else { values.into_iter().fold(0, divisor) }
}
