//! Finds the event behind a name.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};

use super::generic::{self, Generic};
use super::papi::{self, Match};
use super::pmu::Pmu;
use super::probe::{NO_PMU, refusal};
use super::tracepoints::Tracepoints;
use super::{Class, Encoding, KernelEvent, kind, terms, vendor};
use crate::sysfs;

/// The events of a machine. It reads nothing until a name calls for it.
#[derive(Debug)]
pub struct Catalog {
    root: PathBuf,
    pmus: OnceLock<Vec<Pmu>>,
}

impl Default for Catalog {
    fn default() -> Self {
        Self::new()
    }
}

impl Catalog {
    /// The events of this machine.
    pub fn new() -> Self {
        Self::at("/")
    }

    /// The events of the machine whose `sys` folder is in `root`.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), pmus: OnceLock::new() }
    }

    /// The event of this name, or `None` if there is none. An error says why a name is malformed, or
    /// is known but not to be had here. Whether the kernel will open it is for [`KernelEvent::check`].
    pub fn resolve(&self, name: &str) -> Result<Option<KernelEvent>> {
        self.find(name).with_context(|| refusal(name))
    }

    pub(crate) fn pmus(&self) -> &[Pmu] {
        self.pmus.get_or_init(|| Pmu::all(&self.root))
    }

    pub(super) fn tracepoints(&self) -> Result<Tracepoints> {
        Tracepoints::find(&self.root)
    }

    fn cores(&self) -> impl Iterator<Item = &Pmu> {
        self.pmus().iter().filter(|pmu| pmu.core)
    }

    fn find(&self, name: &str) -> Result<Option<KernelEvent>> {
        if let Some(generic) = generic::find(name) {
            return Ok(Some(self.generic(name, &generic)));
        }
        if let Some(preset) = papi::find(name) {
            return self.preset(name, preset.generic);
        }
        if let Some(code) = terms::raw_code(name) {
            let encodings = self.on_each_core(kind::RAW, code, |pmu| pmu.raw(code));
            return Ok(Some(KernelEvent::new(name, Class::Hardware, encodings)));
        }
        if let Some((pmu, rest)) = name.split_once('/') {
            return self.with_terms(name, pmu, rest).map(Some);
        }
        let Some((first, _)) = name.split_once(':') else {
            return match self.named_by_cores(name)? {
                None => vendor::resolve(self.pmus(), name),
                found => Ok(found),
            };
        };
        ensure!(
            generic::find(first).is_none() && papi::find(first).is_none(),
            "the only modifiers are :u and :k; write {first}, {first}:u or {first}:k"
        );
        match self.tracepoints().and_then(|tracepoints| tracepoints.resolve(name)) {
            Ok(Some(event)) => Ok(Some(event)),
            otherwise => match vendor::resolve(self.pmus(), name)? {
                // Vendors write in capitals, and the kernel's subsystems do not.
                None if !name.contains("::") && !first.contains(char::is_uppercase) => otherwise,
                found => Ok(found),
            },
        }
    }

    /// An encoding for each kind of core. If sysfs shows none, the kernel is still the one to say no.
    fn on_each_core(&self, kind: u32, config: u64, encode: impl Fn(&Pmu) -> Encoding) -> Vec<Encoding> {
        let encodings: Vec<_> = self.cores().map(encode).collect();
        if encodings.is_empty() {
            vec![Encoding { core: true, ..Encoding::new(kind, config) }]
        } else {
            encodings
        }
    }

    fn generic(&self, name: &str, generic: &Generic) -> KernelEvent {
        let &Generic { kind, config, .. } = generic;
        let encodings = match kind {
            kind::SOFTWARE => vec![Encoding::new(kind, config)],
            _ => self.on_each_core(kind, config, |pmu| pmu.generic(kind, config)),
        };
        KernelEvent { generic: generic.names.first().cloned(), ..generic.event(name, encodings) }
    }

    fn preset(&self, name: &str, found: Match) -> Result<Option<KernelEvent>> {
        const INEXPRESSIBLE: &str =
            "no generic event of the kernel counts exactly this; use the vendor's event";
        let generic = match found {
            Match::Exact(generic) => generic,
            Match::LastLevel(generic) => {
                let caches = self.root.join("sys/devices/system/cpu/cpu0/cache");
                let level = |index: String| sysfs::number::<u8>(caches.join(index).join("level"));
                ensure!(
                    sysfs::names(&caches).into_iter().filter_map(level).max() == Some(3),
                    "the kernel counts the last cache, which is not of level 3 here; use {generic}"
                );
                generic
            }
            Match::Near(generic) => bail!("{INEXPRESSIBLE}, or {generic}, which comes close"),
            Match::None => bail!("{INEXPRESSIBLE}"),
        };
        Ok(generic::find(generic).map(|generic| self.generic(name, &generic)))
    }

    fn with_terms(&self, name: &str, pmu: &str, rest: &str) -> Result<KernelEvent> {
        let terms = rest.strip_suffix('/').filter(|terms| !terms.contains('/'));
        let terms =
            terms.context("write a PMU's event as PMU/TERM,TERM=VALUE/, with any :u or :k after it")?;
        let Some(pmu) = self.pmus().iter().find(|known| known.name == pmu) else {
            ensure!(pmu != "cpu" || self.cores().next().is_some(), NO_PMU);
            let names: Vec<_> = self.pmus().iter().map(|pmu| pmu.name.as_str()).collect();
            bail!("this machine has no PMU {pmu:?}; choose from {}", names.join(", "));
        };
        terms::resolve(pmu, name, terms)
    }

    /// An event that sysfs names for the cores, such as `mem-loads`.
    fn named_by_cores(&self, name: &str) -> Result<Option<KernelEvent>> {
        let (having, lacking): (Vec<_>, Vec<_>) = self.cores().partition(|pmu| pmu.terms(name).is_some());
        let Some((first, others)) = having.split_first() else { return Ok(None) };
        if let Some(lacking) = lacking.first() {
            bail!("{} does not have it; for the cores that do, write {}/{name}/", lacking.name, first.name);
        }
        let mut event = terms::resolve(first, name, name)?;
        for pmu in others {
            event.encodings.extend(terms::resolve(pmu, name, name)?.encodings);
        }
        Ok(Some(event))
    }
}
