//! Folded stacks of addresses instead of names, for checking the unwinder against other tools.

use std::io::{self, Write};

use crate::cct::Site;
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::text::printable;
use crate::views::Scope;

/// Writes a line for each distinct path of instructions. A frame in a binary is its path, `+`, and
/// the link-time address of the sampled instruction, or of the last byte of a caller's call.
pub fn write(scope: &Scope, metric: MetricId, out: &mut dyn Write) -> io::Result<()> {
    let profile = scope.profile;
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
    scope.node_costs(metric).into_iter().try_for_each(|(node, weight)| {
        let mut path: Vec<_> =
            profile.cct.path(node).filter_map(|site| frames[site.index()].as_deref()).collect();
        path.reverse();
        writeln!(out, "{} {weight}", path.join(";"))
    })
}
