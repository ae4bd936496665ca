//! Recovers a function's loops from its control flow.
//!
//! A loop is a strongly connected set of blocks. Taking away the edges into the blocks by which it
//! is entered leaves the loops inside it, so loops with several entries are found too.

use std::ops::Range;

use super::{Flow, Instruction};

/// Deeper loops count as part of the one around them.
const DEEPEST: usize = 24;
/// A function with more computed jumps is taken for a threaded interpreter.
const MOST_SWITCHES: usize = 32;

/// A loop of a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    /// The position of the loop around it, which comes earlier.
    pub parent: Option<usize>,
    /// The address of its backward branch.
    pub branch: u64,
}

/// A function's loops.
#[derive(Default)]
pub struct Loops {
    pub loops: Vec<Loop>,
    /// Each block's addresses, and the innermost loop that it is in.
    blocks: Vec<(Range<u64>, Option<usize>)>,
}

impl Loops {
    /// `returns` says whether a call to an address comes back.
    pub fn find(code: &[Instruction], returns: impl Fn(u64) -> bool) -> Self {
        let graph = Graph::new(code, returns);
        let blocks = graph
            .blocks
            .iter()
            .map(|block| (code[block.start].address..code[block.end - 1].next_address(), None));
        let mut found = Self { loops: Vec::new(), blocks: blocks.collect() };
        let mut edges = graph.edges.clone();
        let (mut regions, mut marks) =
            (vec![((0..edges.len()).collect::<Vec<_>>(), None, 0)], vec![usize::MAX; edges.len()]);
        while let Some((region, parent, depth)) = regions.pop() {
            for blocks in cycles(&edges, &region) {
                let id = found.loops.len();
                blocks.iter().for_each(|&block| marks[block] = id);
                let is_entry =
                    |block: usize| block == 0 || graph.sources[block].iter().any(|&from| marks[from] != id);
                let mut entries: Vec<_> = blocks.iter().copied().filter(|&block| is_entry(block)).collect();
                entries.extend(blocks.iter().min().filter(|_| entries.is_empty()));
                entries.sort_unstable();
                blocks.iter().for_each(|&block| edges[block].retain(|to| entries.binary_search(to).is_err()));
                found.loops.push(Loop { parent, branch: 0 });
                blocks
                    .iter()
                    .filter(|&&block| block < graph.blocks.len())
                    .for_each(|&block| found.blocks[block].1 = Some(id));
                regions.extend((depth < DEEPEST).then_some((blocks, Some(id), depth + 1)));
            }
        }
        // A loop's branch is the last that goes back within it and no inner loop; or else its last instruction.
        let mut goes_back = vec![false; found.loops.len()];
        for (from, block) in graph.blocks.iter().enumerate() {
            let address = code[block.end - 1].address;
            let common = |to: usize| {
                found
                    .around(found.blocks[from].1)
                    .find(|&outer| found.around(found.blocks[to].1).any(|other| other == outer))
            };
            let backward: Vec<_> =
                graph.edges[from].iter().filter(|&&to| to <= from).filter_map(|&to| common(to)).collect();
            let unsettled: Vec<_> = found.around(found.blocks[from].1).filter(|&id| !goes_back[id]).collect();
            backward.iter().for_each(|&id| goes_back[id] = true);
            backward.into_iter().chain(unsettled).for_each(|id| found.loops[id].branch = address);
        }
        found
    }

    fn around(&self, innermost: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(innermost, |&id| self.loops[id].parent)
    }

    /// The loops that hold an address, innermost first.
    pub fn at(&self, address: u64) -> impl Iterator<Item = usize> {
        let block = self.blocks.get(self.blocks.partition_point(|(range, _)| range.end <= address));
        self.around(block.filter(|(range, _)| range.contains(&address)).and_then(|&(_, innermost)| innermost))
    }
}

/// Basic blocks, and one more node through which every computed jump reaches every block that
/// nothing else leads to, as a switch reaches its cases.
struct Graph {
    /// Each block's instructions.
    blocks: Vec<Range<usize>>,
    edges: Vec<Vec<usize>>,
    sources: Vec<Vec<usize>>,
}

impl Graph {
    fn new(code: &[Instruction], returns: impl Fn(u64) -> bool) -> Self {
        let position = |address| code.binary_search_by_key(&address, |instruction| instruction.address).ok();
        let exits = |instruction: &Instruction| match instruction.flow {
            Flow::Branch(target) => (true, position(target)),
            Flow::Jump(target) => (false, position(target)),
            Flow::Call(target) => (target.is_none_or(&returns), None),
            flow => (flow == Flow::Next, None),
        };
        let exits: Vec<_> = code.iter().map(exits).collect();
        let mut starts = vec![0, code.len()];
        for (at, &(goes_on, target)) in exits.iter().enumerate() {
            starts.extend(target.into_iter().chain((target.is_some() || !goes_on).then_some(at + 1)));
        }
        starts.sort_unstable();
        starts.dedup();
        let blocks: Vec<_> = starts.windows(2).map(|pair| pair[0]..pair[1]).collect();
        let hub = blocks.len();
        let successors = |(index, block): (usize, &Range<usize>)| {
            let (goes_on, target) = exits[block.end - 1];
            let next = (goes_on && index + 1 < hub).then_some(index + 1);
            let computed = (code[block.end - 1].flow == Flow::Indirect).then_some(hub);
            target
                .and_then(|target| starts.binary_search(&target).ok())
                .into_iter()
                .chain(next)
                .chain(computed)
                .collect()
        };
        let mut edges: Vec<Vec<_>> = blocks.iter().enumerate().map(successors).collect();
        let mut led_to = vec![false; hub + 1];
        edges.iter().flatten().for_each(|&to| led_to[to] = true);
        // Nothing leads to the padding before an aligned block either, and nothing should.
        let is_padding = |block: usize| {
            edges[block] == [block + 1]
                && code[blocks[block].clone()].iter().all(|it| it.flow == Flow::Next && it.effects.is_empty())
        };
        let (padding, cases): (Vec<_>, Vec<_>) =
            (1..hub).filter(|&block| !led_to[block]).partition(|&block| is_padding(block));
        padding.into_iter().for_each(|block| edges[block].clear());
        let jumps: Vec<_> = (0..hub).filter(|&block| edges[block] == [hub]).collect();
        edges.push(Vec::new());
        // A case must not close a cycle by way of a switch that is not its own. Only if it leads on to every
        // computed jump is it in a loop for sure, whichever it belongs to; that is so in threaded interpreters.
        let (sources, mut shared) = (sources_of(&edges), Vec::new());
        let leads_to: Vec<_> = jumps
            .iter()
            .take(if jumps.len() > MOST_SWITCHES { 0 } else { jumps.len() })
            .map(|&jump| reaching(&sources, jump))
            .collect();
        for case in cases {
            let acyclic =
                jumps.iter().zip(&leads_to).filter(|(_, leads)| !leads[case]).map(|(&jump, _)| jump);
            match acyclic.min_by_key(|&jump| case.wrapping_sub(jump)) {
                Some(jump) => edges[jump].push(case),
                // It is an exception handler, and no way into a loop.
                None if jumps.is_empty() => edges[case].clear(),
                None => shared.push(case),
            }
        }
        edges[hub] = shared;
        Self { blocks, sources: sources_of(&edges), edges }
    }
}

fn sources_of(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut sources = vec![Vec::new(); edges.len()];
    edges.iter().enumerate().for_each(|(from, edges)| edges.iter().for_each(|&to| sources[to].push(from)));
    sources
}

/// By block, whether it leads to `target`.
fn reaching(sources: &[Vec<usize>], target: usize) -> Vec<bool> {
    let (mut leads, mut pending) = (vec![false; sources.len()], vec![target]);
    while let Some(block) = pending.pop() {
        if !std::mem::replace(&mut leads[block], true) {
            pending.extend(&sources[block]);
        }
    }
    leads
}

/// The strongly connected sets within `region` that hold a cycle.
fn cycles(edges: &[Vec<usize>], region: &[usize]) -> Vec<Vec<usize>> {
    let mut graph = petgraph::graphmap::DiGraphMap::<usize, (), rustc_hash::FxBuildHasher>::default();
    region.iter().for_each(|&block| _ = graph.add_node(block));
    for &from in region {
        for &to in &edges[from] {
            if graph.contains_node(to) {
                graph.add_edge(from, to, ());
            }
        }
    }
    let sets = petgraph::algo::kosaraju_scc(&graph).into_iter();
    sets.filter(|set| set.len() > 1 || graph.contains_edge(set[0], set[0])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each instruction, whose address is its position, the branches of the loops that it is in.
    fn nests(flows: &[Flow]) -> Vec<Vec<u64>> {
        let instruction = |(&flow, address)| Instruction {
            address,
            length: 1,
            flow,
            effects: smallvec::smallvec![crate::isa::Effect::Clobber(0)],
        };
        let found =
            Loops::find(&flows.iter().zip(0..).map(instruction).collect::<Vec<_>>(), |target| target != 99);
        (0..flows.len() as u64)
            .map(|address| found.at(address).map(|id| found.loops[id].branch).collect())
            .collect()
    }

    #[test]
    fn loops_nest_and_each_has_its_backward_branch() {
        use Flow::*;
        let expected = [vec![], vec![4], vec![3, 4], vec![3, 4], vec![4], vec![]];
        assert_eq!(nests(&[Next, Next, Next, Branch(2), Branch(1), Return]), expected);
    }

    #[test]
    fn a_jump_back_is_no_loop_unless_it_closes_a_cycle() {
        use Flow::*;
        assert!(nests(&[Branch(2), Return, Next, Jump(1)]).iter().all(Vec::is_empty));
        assert!(nests(&[Branch(4), Branch(3), Return, Call(Some(99)), Jump(1)]).iter().all(Vec::is_empty));
    }

    #[test]
    fn one_switch_after_another_is_no_loop() {
        use Flow::*;
        assert!(nests(&[Indirect, Jump(2), Indirect, Return, Jump(2), Return]).iter().all(Vec::is_empty));
    }

    #[test]
    fn the_cases_of_a_switch_are_in_the_loop_around_it() {
        use Flow::*;
        assert_eq!(
            nests(&[Next, Indirect, Jump(1), Jump(1), Return]),
            [vec![], vec![3], vec![3], vec![3], vec![]]
        );
    }
}
