//! Hangs each thread's paths under the one that created it, through any number of generations.

use rustc_hash::FxHashMap;

use super::state::State;
use crate::cct::{Bundle, Cct, NodeId, Site, ThreadId};
use crate::ids::Id;

/// `origins` has the stack that each thread was created from. A forked child shares its parent's context.
pub fn hang(state: &State, origins: &FxHashMap<ThreadId, NodeId>, cct: &mut Cct, bundles: &mut [Bundle]) {
    let (mut contexts, mut copies) = (Vec::<NodeId>::new(), FxHashMap::default());
    for (index, (bundle, parent)) in bundles.iter_mut().zip(&state.parents).enumerate() {
        // A parent comes before its children.
        let inherited = parent.and_then(|parent| contexts.get(parent.index())).copied().unwrap_or(Cct::TOP);
        let context = match origins.get(&ThreadId::at(index)) {
            Some(&origin) => cct.graft(None, origin, Cct::TOP, inherited, &mut copies),
            None if bundle.thread.pid == bundle.thread.tid => inherited,
            None => Cct::TOP,
        };
        contexts.push(context);
        if context == Cct::TOP {
            continue;
        }
        let mut nodes: Vec<_> = [&*bundle]
            .into_iter()
            .chain(bundle.data.as_deref())
            .flat_map(|costs| costs.metrics.iter().map(|cost| cost.0))
            .collect();
        nodes.sort_unstable();
        nodes.dedup();
        for node in nodes {
            // Under a variable, it is the path that touched it that is hung.
            let mut ancestors =
                std::iter::successors(Some(node), |&at| (at != Cct::TOP).then(|| cct.node(at).parent));
            let is_variable = |&at: &NodeId| matches!(cct.site(cct.node(at).site), Site::Variable(_));
            let above = bundle.data.as_ref().and_then(|_| ancestors.find(is_variable)).unwrap_or(Cct::TOP);
            if above != node {
                let onto = cct.graft(None, context, Cct::TOP, above, &mut copies);
                bundle.hung.insert(node, cct.graft(None, node, above, onto, &mut copies));
            }
        }
    }
}
