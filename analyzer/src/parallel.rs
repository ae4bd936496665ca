//! Parallel work whose results are taken in order, so that they do not depend on the number of workers.

use rayon::prelude::*;

/// Does `work` on a batch of jobs in parallel, while the last batch's results are merged and the next is made.
pub fn in_order<J: Send, T: Send>(
    mut jobs: impl Iterator<Item = J> + Send,
    work: impl Fn(J) -> T + Sync,
    mut merge: impl FnMut(T) + Send,
) {
    let size = 8 * rayon::current_num_threads();
    let (mut batch, mut results): (Vec<_>, _) = (jobs.by_ref().take(size).collect(), Vec::new());
    while !batch.is_empty() {
        (batch, results) = rayon::join(
            || {
                results.into_iter().for_each(&mut merge);
                jobs.by_ref().take(size).collect()
            },
            || batch.into_par_iter().with_max_len(1).map(&work).collect(),
        );
    }
    results.into_iter().for_each(merge);
}
