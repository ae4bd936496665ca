//! Divides locked memory among the rings, and fits the stack window to them.
//!
//! A sample takes the window's full size in its ring however little is copied, so the two are
//! chosen together.

/// The largest stack copy that the kernel makes.
pub const FULL_WINDOW: u32 = 65_528;

/// A smaller window holds hardly a frame.
const SMALLEST_WINDOW: usize = 1024;
/// A ring should hold this many samples, and this many nanoseconds of them.
const LEAST_SAMPLES: usize = 32;
const LEAST_SPAN: u64 = 5_000_000;
/// Where memory is no object, a ring holds this long.
const AMPLE_SPAN: u64 = 64_000_000;
const LARGEST_SAMPLE_RING: usize = 16 << 20;
const LARGEST_TASK_RING: usize = 512 << 10;
/// All rings together, even with no limit: zeroing them delays the start.
const LARGEST_TOTAL: usize = 288 << 20;

/// What the rings have to carry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    /// About how many samples a busy CPU takes in a second.
    pub rate: u64,
    /// Whether switches are recorded.
    pub switches: bool,
}

/// Sizes in bytes. Each ring is a power of two, and takes one more page for its header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// Each CPU's ring of samples.
    pub samples: usize,
    /// Each CPU's ring of task and mapping records.
    pub tasks: usize,
    /// Each CPU's ring of final counts.
    pub counts: usize,
    /// Each CPU's ring of switches; zero for none.
    pub switches: usize,
    /// The stack copy.
    pub window: u32,
}

impl Plan {
    /// Every plan that fits in `budget`, best first.
    pub fn candidates(
        budget: Option<usize>,
        cpus: usize,
        page: usize,
        demand: Demand,
    ) -> impl Iterator<Item = Self> {
        let period = (1_000_000_000 / demand.rate.max(1)).max(1);
        let budget = budget.unwrap_or(usize::MAX).min(LARGEST_TOTAL);
        let ample = ((AMPLE_SPAN / period) as usize).max(LEAST_SAMPLES) << 16;
        let largest = ample.next_power_of_two().min(LARGEST_SAMPLE_RING);
        let halves = move |from: usize| {
            std::iter::successors(Some(from), |size| Some(size / 2)).take_while(move |&size| size >= page)
        };
        halves(largest).filter_map(move |samples| {
            let least = (samples / 32).min(64 << 10);
            let mut options =
                halves((samples / 4).clamp(page, LARGEST_TASK_RING)).take_while(|&tasks| tasks >= least);
            let counts = |tasks: usize| (tasks / 2).max(page);
            let switches = |tasks: usize| if demand.switches { tasks } else { 0 };
            let pages = 3 + usize::from(demand.switches);
            let tasks = options.find(|&tasks| {
                cpus * (samples + tasks + counts(tasks) + switches(tasks) + pages * page) <= budget
            })?;
            let held = LEAST_SAMPLES.max((LEAST_SPAN / period) as usize);
            let window = (samples / held).clamp(SMALLEST_WINDOW, FULL_WINDOW as usize) as u32 & !7;
            Some(Self { samples, tasks, counts: counts(tasks), switches: switches(tasks), window })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: usize = 1024;

    fn best(memlock: usize, cpus: usize) -> (usize, u32) {
        let plan = Plan::candidates(
            Some(516 * KIB * cpus + memlock),
            cpus,
            4096,
            Demand { rate: 1000, switches: false },
        )
        .next()
        .unwrap();
        (plan.samples, plan.window)
    }

    #[test]
    fn the_usual_limit_gives_two_cpus_full_stacks() {
        assert_eq!(best(8192 * KIB, 2), (4096 * KIB, FULL_WINDOW));
    }

    #[test]
    fn short_memory_shrinks_the_window_to_keep_32_samples() {
        assert_eq!(best(8192 * KIB, 64), (512 * KIB, 16 << 10));
        assert_eq!(best(64 * KIB, 64), (256 * KIB, 8 << 10));
    }

    #[test]
    fn every_candidate_fits_its_budget() {
        for (budget, cpus, page) in [(64 * KIB, 2, 4096), (9 << 20, 2, 65_536), (140 << 20, 256, 4096)] {
            let plans: Vec<_> =
                Plan::candidates(Some(budget), cpus, page, Demand { rate: 10_000, switches: true }).collect();
            let total =
                |plan: &Plan| cpus * (plan.samples + plan.tasks + plan.counts + plan.switches + 4 * page);
            assert!(!plans.is_empty() && plans.iter().all(|plan| total(plan) <= budget), "{plans:?}");
        }
    }
}
