//! Folded stacks of addresses instead of names, for checking the unwinder against other tools.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::cct::Site;
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::profile::Profile;
use crate::text::printable;

/// Writes a line for each distinct path of instructions. A frame in a binary is its path, `+`, and
/// the link-time address of the sampled instruction, or of the last byte of a caller's call.
pub fn write(profile: &Profile, metric: MetricId, out: &mut dyn Write) -> io::Result<()> {
    let describe = |(id, &site)| match site {
        Site::Code(module, offset) => {
            let module = &profile.modules[module.index()];
            let address = module.binary().and_then(|elf| elf.address_of(offset));
            Some(format!(
                "{}+{}",
                printable(&module.path),
                address.map_or("?".to_owned(), |address| format!("{:#x}", address.0))
            ))
        }
        Site::Kernel(address) => Some(format!("[kernel]+{:#x}", address.0)),
        Site::Joint => Some("[joint]".to_owned()),
        _ => profile
            .symbols
            .frames(id)
            .first()
            .map(|frame| profile.symbols.function(frame.function).name.clone()),
    };
    let frames: Vec<_> =
        profile.cct.sites().map(|site| describe(site).map(|frame| frame.replace(';', ":"))).collect();
    let mut weights = BTreeMap::<_, u64>::new();
    for (node, _, value) in
        profile.bundles.iter().flat_map(|bundle| bundle.metrics.iter()).filter(|value| value.1 == metric)
    {
        let weight = weights.entry(node).or_default();
        *weight = weight.saturating_add(value);
    }
    weights.into_iter().try_for_each(|(node, weight)| {
        let mut path: Vec<_> =
            profile.cct.path(node).filter_map(|site| frames[site.index()].as_deref()).collect();
        path.reverse();
        writeln!(out, "{} {weight}", path.join(";"))
    })
}
