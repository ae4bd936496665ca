//! What stands between the slashes of `PMU/TERM,TERM=VALUE/`.

use anyhow::{Context, Result, bail, ensure};

use super::pmu::Pmu;
use super::suggest::did_you_mean;
use super::{KernelEvent, generic, kind};

const CONFIGS: [&str; 4] = ["config", "config1", "config2", "config3"];

/// The code in `r1a8` or `r0x1a8`.
pub fn raw_code(name: &str) -> Option<u64> {
    let digits = name.strip_prefix("r0x").or(name.strip_prefix('r'))?;
    u64::from_str_radix(digits, 16).ok().filter(|_| !digits.starts_with('+'))
}

/// The event that `terms` describe on `pmu`.
pub fn resolve(pmu: &Pmu, name: &str, terms: &str) -> Result<KernelEvent> {
    let split = |terms: &str| -> Vec<String> {
        terms.split(',').map(|term| term.trim().to_owned()).filter(|term| !term.is_empty()).collect()
    };
    let (named, own): (Vec<_>, Vec<_>) = split(terms).into_iter().partition(|term| pmu.terms(term).is_some());
    ensure!(named.len() <= 1, "it names {} events; give each an -e of its own", named.len());
    let named = named.first();
    if named.is_none()
        && pmu.core
        && let Some(generic) = generic::find(terms).filter(|generic| generic.kind != kind::SOFTWARE)
    {
        return Ok(generic.event(name, vec![pmu.generic(generic.kind, generic.config)]));
    }

    let mut configs = [0; 4];
    let implied = split(&named.and_then(|event| pmu.terms(event)).unwrap_or_default());
    for term in &implied {
        match term.strip_suffix("=?") {
            Some(field) => ensure!(
                own.iter().any(|term| term.split('=').next() == Some(field)),
                "it needs a value for {field}; add the term {field}=VALUE"
            ),
            None => apply(pmu, term, &mut configs)?,
        }
    }
    own.iter().try_for_each(|term| apply(pmu, term, &mut configs))?;

    // Under whatever name, a software event keeps its unit and its limits.
    let same = |generic: &generic::Generic| (generic.kind, generic.config) == (pmu.kind, configs[0]);
    if let Some(generic) = generic::all().find(same) {
        return Ok(generic.event(name, vec![pmu.encoding(configs)]));
    }
    ensure!(pmu.kind != kind::TRACEPOINT, "write a tracepoint as SUBSYSTEM:NAME");
    let mut event = pmu.event(name, configs);
    event.scale = named.and_then(|named| pmu.scale(named));
    event.address |= named.is_some_and(|named| named == "mem-loads" || named == "mem-stores");
    Ok(event)
}

/// Sets the field that a term names. One with no value is a flag.
fn apply(pmu: &Pmu, term: &str, configs: &mut [u64; 4]) -> Result<()> {
    let (field, text) = term.split_once('=').map_or((term, "1"), |(field, text)| (field.trim(), text.trim()));
    let whole = CONFIGS.contains(&field).then(|| format!("{field}:0-63"));
    let Some(place) = pmu.field(field).or(whole) else {
        if let Some(code) = raw_code(term) {
            configs[0] = code;
            return Ok(());
        }
        let fields = [pmu.fields(), CONFIGS.map(str::to_owned).to_vec()].concat();
        let guess = did_you_mean(field, &[fields.clone(), pmu.events()].concat());
        bail!(
            "{} has no term or event {field:?}{} Its terms are {}; `rec --list {0}/` shows its events",
            pmu.name,
            guess.map_or(".".to_owned(), |guess| format!("; {guess}")),
            fields.join(", ")
        );
    };
    let value = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let value =
        value.ok().with_context(|| format!("{field} takes a number such as 60 or 0x3c, not {text:?}"))?;
    let (config, bits) = parse_place(&place)
        .with_context(|| format!("sysfs puts {field} at {place:?}, which rec cannot set; use config=CODE"))?;
    let width = bits.count_ones();
    ensure!(
        value.checked_shr(width).unwrap_or(0) == 0,
        "{field} has {width} bits, so it is at most {:#x}",
        u64::MAX >> (64 - width)
    );
    configs[config] &= !bits;
    for (from, to) in (0..64).filter(|bit| bits >> bit & 1 == 1).enumerate() {
        configs[config] |= (value >> from & 1) << to;
    }
    Ok(())
}

/// Which config a field is in, and its bits there, of which it has at least one.
fn parse_place(place: &str) -> Option<(usize, u64)> {
    let (config, ranges) = place.split_once(':')?;
    let mut bits = 0;
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        let (low, high) = (low.parse::<u32>().ok()?, high.parse::<u32>().ok()?);
        bits |= (low <= high && high < 64).then(|| u64::MAX << low & u64::MAX >> (63 - high))?;
    }
    Some((CONFIGS.iter().position(|&name| name == config)?, bits))
}
