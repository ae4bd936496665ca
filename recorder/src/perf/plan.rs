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
    fn candidates(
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
            let options =
                halves((samples / 4).clamp(page, LARGEST_TASK_RING)).take_while(|&tasks| tasks >= least);
            let counts = |tasks: usize| (tasks / 2).max(page);
            let switches = |tasks: usize| if demand.switches { tasks } else { 0 };
            let held = LEAST_SAMPLES.max((LEAST_SPAN / period) as usize);
            let window = (samples / held).clamp(SMALLEST_WINDOW, FULL_WINDOW as usize) as u32 & !7;
            let with =
                |tasks| Self { samples, tasks, counts: counts(tasks), switches: switches(tasks), window };
            options.map(with).find(|plan| cpus * plan.size(page) <= budget)
        })
    }

    /// The same for a rank that is bound to `own` CPUs, each with a plan for the `others`. The program may
    /// yet move to those, so they have rings too, but small ones if memory is short.
    pub fn split_candidates(
        budget: Option<usize>,
        [own, others]: [usize; 2],
        page: usize,
        demand: Demand,
    ) -> impl Iterator<Item = [Self; 2]> {
        let budget = budget.unwrap_or(usize::MAX).min(LARGEST_TOTAL);
        let within = move |budget, cpus| Self::candidates(Some(budget), cpus, page, demand);
        let ideal = within(budget, own).next().map(|plan| plan.samples);
        let even =
            within(budget, own + others).take_while(move |plan| others == 0 || Some(plan.samples) == ideal);
        let smallest = within(usize::MAX, 1).last().map_or(0, |plan| plan.size(page));
        let own_plans = within(budget.saturating_sub(others * smallest), own).filter(move |_| others > 0);
        let uneven = own_plans.filter_map(move |plan| {
            let mut elsewhere = within(budget - own * plan.size(page), others);
            Some([plan, elsewhere.find(|other| other.samples <= (plan.samples / 8).max(page))?])
        });
        even.map(|plan| [plan; 2]).chain(uneven)
    }

    /// The locked memory for one CPU.
    fn size(&self, page: usize) -> usize {
        let rings = [self.samples, self.tasks, self.counts, self.switches];
        rings.into_iter().filter(|&size| size > 0).map(|size| size + page).sum()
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
    fn a_bound_rank_of_a_full_node_keeps_full_stacks_on_its_own_cpu() {
        let (budget, demand) = (8192 * KIB, Demand { rate: 1000, switches: false });
        let plans: Vec<_> = Plan::split_candidates(Some(budget), [1, 127], 4096, demand).collect();
        assert_eq!(plans[0][0].window, FULL_WINDOW);
        assert!(plans.iter().all(|[own, other]| own.size(4096) + 127 * other.size(4096) <= budget));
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
