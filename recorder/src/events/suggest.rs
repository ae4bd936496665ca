//! Guesses what a misspelt name was meant to be.

use anyhow::anyhow;

use super::vendor;

/// A question that offers the nearest of the `known` names, if any is near.
pub fn did_you_mean(name: &str, known: &[String]) -> Option<String> {
    let name = name.to_lowercase();
    let distance = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        // A name may also be the last part of another, as in `tsc` for `msr/tsc/`.
        let last = candidate.trim_end_matches('/').rsplit([':', '/']).next().unwrap_or_default();
        strsim::osa_distance(&name, &candidate).min(strsim::osa_distance(&name, last) + 1)
    };
    let mut near: Vec<_> = known.iter().map(|candidate| (distance(candidate), candidate.as_str())).collect();
    let least = near.iter().map(|&(distance, _)| distance).min()?;
    near.retain(|&(distance, _)| distance == least);
    near.dedup();
    let names: Vec<_> = near.iter().take(3).map(|&(_, candidate)| candidate).collect();
    (least <= name.len().div_ceil(3).min(5)).then(|| format!("did you mean {}?", names.join(" or ")))
}

/// The error for a name that nothing knows.
pub fn unknown_event(name: &str, known: &[String]) -> anyhow::Error {
    let is_a_vendors = name.contains(['_', '.']) && !name.starts_with("PAPI_");
    let hint = if name.contains(',') {
        Some("give each event an -e of its own.".to_owned())
    } else {
        did_you_mean(name, known).or_else(|| {
            (is_a_vendors && !vendor::is_installed()).then(|| format!("{}.", vendor::NOT_INSTALLED))
        })
    };
    let hint = hint.map_or(".".to_owned(), |hint| format!("; {hint}"));
    anyhow!("there is no event {name:?}{hint} `rec --list` shows the events")
}
