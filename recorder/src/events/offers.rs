//! Every event that has a name on this machine, and why each unavailable one is so.

use std::collections::HashMap;

use anyhow::Result;

use super::papi::{self, Match};
use super::{Catalog, KernelEvent, generic, kind, vendor};
use crate::machine::Machine;
use crate::source::Domain;

/// A line of `rec --list`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    /// Its name on the command line.
    pub name: String,
    /// The family of events that it belongs to.
    pub source: &'static str,
    /// What it measures.
    pub description: String,
    /// Why it is unavailable, if it is.
    pub reason: Option<String>,
}

const TRACEPOINT: &str = "tracepoint";
const VENDOR: &str = "libpfm4";

fn offer(name: impl Into<String>, source: &'static str, description: impl Into<String>) -> Offer {
    Offer { name: name.into(), source, description: description.into(), reason: None }
}

/// The cause of a refusal, without the event's name, so that events refused alike can be shown together.
fn reason<T>(outcome: Result<T>) -> Option<String> {
    outcome.err().map(|error| error.root_cause().to_string())
}

impl Catalog {
    /// The names that [`Self::resolve`] knows, aliases included.
    pub fn names(&self) -> Vec<String> {
        let aliases = generic::all().flat_map(|generic| generic.names.into_iter().skip(1));
        self.unprobed().into_iter().map(|offer| offer.name).chain(aliases).collect()
    }

    /// The events, each with the kernel's answer for this user. A family of names that cannot be listed
    /// has one entry, in capitals, which says why.
    pub fn offers(&self, machine: &Machine) -> Vec<Offer> {
        let check = |event: &KernelEvent| reason(event.check(machine, Domain::Allowed));
        // Closing a tracepoint takes tens of milliseconds and there are thousands, as there are of vendors'
        // events. One answers for all that the kernel treats alike.
        let mut alike = HashMap::new();
        let mut offers = self.unprobed();
        for offer in &mut offers {
            offer.reason = match self.resolve(&offer.name) {
                Ok(Some(event)) if [TRACEPOINT, VENDOR].contains(&offer.source) => {
                    let key = (event.encodings.first().map(|encoding| encoding.kind), event.kernel_only);
                    alike.entry(key).or_insert_with(|| check(&event)).clone()
                }
                Ok(Some(event)) => check(&event),
                Ok(None) => Some("it is listed, but has no encoding".to_owned()),
                refused => reason(refused),
            };
        }
        let unlisted = [
            ("SUBSYSTEM:NAME", TRACEPOINT, "the kernel's tracepoints", reason(self.tracepoints())),
            (
                "EVENT:MASK",
                VENDOR,
                "the CPU vendor's events",
                (!vendor::is_installed()).then(|| vendor::NOT_INSTALLED.to_owned()),
            ),
        ];
        for (name, source, description, reason) in unlisted.into_iter().filter(|entry| entry.3.is_some()) {
            offers.push(Offer { reason, ..offer(name, source, description) });
        }
        offers
    }

    fn unprobed(&self) -> Vec<Offer> {
        let mut offers = Vec::new();
        for generic in generic::all() {
            let source = match generic.kind {
                kind::SOFTWARE => "software",
                kind::HARDWARE => "hardware",
                _ => "cache",
            };
            let alias = generic.names.get(1).map(|alias| format!(" (also {alias})")).unwrap_or_default();
            offers.push(offer(&generic.names[0], source, generic.description + &alias));
        }
        offers.extend(papi::all().map(|preset| match preset.generic {
            Match::Exact(generic) | Match::LastLevel(generic) => {
                offer(preset.name, "papi", format!("{} (as {generic})", preset.description))
            }
            _ => offer(preset.name, "papi", preset.description),
        }));
        for pmu in self.pmus() {
            let named = |event: String| {
                offer(format!("{}/{event}/", pmu.name), "pmu", pmu.terms(&event).unwrap_or_default())
            };
            offers.extend(pmu.events().into_iter().map(named));
        }
        offers.extend(vendor::all().into_iter().map(|(name, description)| offer(name, VENDOR, description)));
        let tracepoints = self.tracepoints().map(|tracepoints| tracepoints.names()).unwrap_or_default();
        offers.extend(tracepoints.into_iter().map(|name| offer(name, TRACEPOINT, "a kernel tracepoint")));
        offers
    }
}
