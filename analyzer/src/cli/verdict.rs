//! Whether a comparison is of like with like, and whether it shows a regression.

use std::rc::Rc;

use anyhow::{Result, bail, ensure};

use crate::profile::{Profile, RunInfo};
use crate::sources::Sources;
use crate::text::counted;
use crate::views::{Query, Scaling, Scope, View, ViewKind};

/// What makes even the totals no measure of each other.
fn flaws(profile: &Profile, query: &Query) -> impl Iterator<Item = String> {
    let flaws = profile.comparison.as_ref().map(|base| {
        let [before, now] = Scaling::ranks(profile);
        let domains = |info: &RunInfo| info.events.first().map(|event| (event.user, event.kernel));
        let differ = domains(&base.info).zip(domains(&profile.info)).is_some_and(|(before, now)| before != now);
        [
            base.info.status.zip(profile.info.status).filter(|(before, now)| before != now).map(|(before, now)| {
                format!("the command ended with status {now}, and in the base with {before}; compare runs that did the same")
            }),
            (before != now && query.scaling.is_none()).then(|| {
                format!("{} are summed against {before} in the base; give both as many, or use --scaling", counted(now as u64, "run"))
            }),
            (differ && (base.quality.by_perf || profile.quality.by_perf))
                .then(|| "only one side has both user and kernel code; record both with the same :u or :k, as the same user".to_owned()),
        ]
    });
    flaws.into_iter().flatten().flatten()
}

pub fn warnings(profile: &Profile, query: &Query) -> impl Iterator<Item = String> {
    let by_number = query.selection.lines
        || query.selection.loops
        || matches!(query.view, ViewKind::Source | ViewKind::Assembly);
    let moved = (by_number && profile.comparison.as_ref().is_some_and(|comparison| comparison.is_rebuilt))
        .then_some("lines, loops and instructions go by their numbers, so one that the rebuild moved is gone in one place and new in another");
    let scaling = match (query.scaling, Scaling::ranks(profile)) {
        (Some(Scaling::Weak), [1, 1]) => Some(
            "each run is one rank, so weak scaling is the same as strong; record with `mpirun rec -- COMMAND`",
        ),
        (Some(_), [small, large]) if small > large => {
            Some("the base has more ranks than the other side; give --base the small run")
        }
        _ => None,
    };
    let is_guessed = profile.comparison.is_some()
        && profile.sample_counter().is_none_or(|counter| profile.twin(counter).is_none());
    let guessed = is_guessed.then_some(
        "one side does not count its samples, so the sampling error is a guess, and may be too low",
    );
    flaws(profile, query).chain([moved, scaling, guessed].into_iter().flatten().map(str::to_owned))
}

/// The lines that describe a regression past `percent`, if there is one. A check that could not fail is an error.
pub fn judge(
    profile: &Profile,
    query: &Query,
    sources: &Sources,
    percent: f64,
) -> Result<Option<Vec<String>>> {
    const NONE: &str = "--fail-above has no verdict";
    if let Some(flaw) = flaws(profile, query).next() {
        bail!("{NONE}: {flaw}");
    }
    ensure!(
        profile.runs.iter().all(|run| run.quality.damage.is_empty()),
        "{NONE}: an input is incomplete; record it again"
    );
    let mut query = query.clone();
    query.selection.by = None;
    let view = View::new(Rc::new(Scope::new(profile, &query.selection)), query, sources);
    let is_empty = view.weight_change(&view.root()).is_none_or(|total| total.base == 0 || total.now == 0);
    ensure!(!is_empty, "{NONE}: one side has nothing that passes the filters; check them");
    Ok(view.regression(percent))
}
