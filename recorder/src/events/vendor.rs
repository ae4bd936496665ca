//! The names that a CPU's maker gives its events, by way of libpfm4.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail, ensure};

use super::pmu::Pmu;
use super::{Class, Encoding, KernelEvent};
use crate::sys::pfm::Pfm;

pub const NOT_INSTALLED: &str = "vendors' names need libpfm4; install the package libpfm4 or libpfm";

pub fn is_installed() -> bool {
    Pfm::get().is_some()
}

/// The names and descriptions of the events of this machine's cores.
pub fn all() -> Vec<(String, String)> {
    let mut seen = HashSet::new();
    // A bare name means the first PMU that has such an event.
    let qualify = |(pmu, name, description): (String, String, String)| {
        let event = name.split(':').next().unwrap_or_default().to_owned();
        let is_shadowed =
            seen.iter().any(|(other, known): &(String, String)| *known == event && *other != pmu);
        seen.insert((pmu.clone(), event));
        (if is_shadowed { format!("{pmu}::{name}") } else { name }, description)
    };
    Pfm::get().map(|pfm| pfm.core_events()).unwrap_or_default().into_iter().map(qualify).collect()
}

/// The event `[PMU::]EVENT[:MASK]...`.
pub fn resolve(pmus: &[Pmu], name: &str) -> Result<Option<KernelEvent>> {
    // The library would stop at a comma, and drop the rest.
    let Some(pfm) = Pfm::get().filter(|_| !name.contains(',')) else { return Ok(None) };
    let malformed =
        |error| anyhow!("libpfm4 says \"{error}\"; `rec --list NAME` shows an event's unit masks");
    let Some(encoded) = pfm.encode(name).map_err(malformed)? else { return Ok(None) };
    let attributes = encoded.event.attrs();
    ensure!(
        attributes.exclude_user() == 0 && attributes.exclude_kernel() == 0,
        "it chooses user or kernel code in the middle; put :u or :k at the end"
    );
    let configs = [attributes.config, attributes.config1, attributes.config2, attributes.config3];
    let mut event = match pmus.iter().find(|pmu| pmu.kind == attributes.type_) {
        Some(pmu) => pmu.event(name, configs),
        None if pmus.iter().any(|pmu| pmu.core && pmu.cpus.is_some()) => bail!(
            "libpfm4 does not say which kind of core it is for; write PMU/config={:#x}/, with a PMU that \
             `rec --system` shows",
            configs[0]
        ),
        None => {
            let encoding = Encoding { cpus: None, kind: attributes.type_, configs, core: encoded.core };
            KernelEvent::new(name, Class::Hardware, vec![encoding])
        }
    };
    event.address |= encoded.precise && encoded.name.starts_with("MEM_");
    Ok(Some(event))
}
