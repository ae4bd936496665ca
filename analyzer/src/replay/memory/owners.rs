//! Finds the variable that owned a sample's data address, and charges the sample under it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use callgrove_format::address::{FileOffset, LinkAddress};
use callgrove_format::calls::Call;
use callgrove_format::regions::Regions;
use rustc_hash::{FxHashMap, FxHashSet};

use super::heap::Heap;
use super::tally::{SlotId, Tally};
use super::{Change, Touch, What};
use crate::cct::{Cct, NodeId, Sample, Site, Special, ThreadId};
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::module::{Module, ModuleId};
use crate::replay::layout::HeapMetrics;
use crate::replay::sums::Accumulator;
use crate::symbols::{DataSymbols, Variables};
use crate::text::printable;

/// A thread may touch its stack this far below its stack pointer, and above it while the mapping grows.
const STACK_REACH: Range<u64> = 64 << 10..16 << 20;
/// An allocator keeps its own words this close to a block.
const BLOCK_MARGIN: u64 = 32;
/// An allocator's frames, and the kernel's below them, are at most this many.
const ALLOCATOR_DEPTH: usize = 48;

#[derive(Clone)]
enum Region {
    Anonymous,
    Heap,
    /// The stack of this thread, or else of the first.
    Stack(Option<ThreadId>),
    File(Arc<str>),
}

#[derive(Clone, Default)]
struct Space {
    regions: Regions<Region>,
    images: Regions<Image>,
}

/// All that a binary takes.
#[derive(Clone)]
struct Image {
    module: ModuleId,
    /// The difference between its addresses here and in the file.
    bias: u64,
    code: Range<u64>,
}

pub struct Owners<'a> {
    modules: &'a [Arc<Module>],
    heap: Option<HeapMetrics>,
    size: MetricId,
    root: NodeId,
    spaces: FxHashMap<u32, Space>,
    symbols: FxHashMap<ModuleId, DataSymbols>,
    variables: Variables,
    /// The threads that have had a sample.
    seen: FxHashSet<ThreadId>,
    copies: FxHashMap<(NodeId, NodeId), NodeId>,
    /// Each sample's variable, and that variable's size if it has one.
    found: Vec<(ThreadId, usize, NodeId, u64)>,
    /// By thread, the addresses that it has touched within the allocator, whose block may be about to be reported.
    unclaimed: FxHashMap<u32, Vec<(usize, u64)>>,
}

impl<'a> Owners<'a> {
    pub fn new(
        modules: &'a [Arc<Module>],
        heap: Option<HeapMetrics>,
        size: MetricId,
        sums: &mut Accumulator,
    ) -> Self {
        let (spaces, symbols, variables, seen, copies, found, unclaimed) = Default::default();
        Self {
            modules,
            heap,
            size,
            root: sums.cct.root(Site::Special(Special::Data)),
            spaces,
            symbols,
            variables,
            seen,
            copies,
            found,
            unclaimed,
        }
    }

    pub fn change(&mut self, change: &Change) {
        match &change.what {
            What::Began(parent) => {
                let space = parent.and_then(|parent| self.spaces.get(&parent)).cloned().unwrap_or_default();
                self.spaces.insert(change.pid, space);
            }
            What::Code(range, module, offset) => self.load(change.pid, range.clone(), *module, *offset),
            What::Data(range, path) => {
                let space = self.spaces.entry(change.pid).or_default();
                // Of the loader's own mappings only the zeroed data is anonymous. It lies above the code,
                // and is reported again from its own start when it merges with what is above it.
                let overlaps = |code: &Range<u64>| range.start < code.end && code.start < range.end;
                let has_zeroed = space
                    .regions
                    .overlapping(range)
                    .any(|(old, region)| matches!(region, Region::Anonymous) && old.start > range.start);
                let replaces = |code: &Range<u64>| {
                    (code.start >= range.start && code.end <= range.end)
                        || (path.is_empty() && (overlaps(code) || has_zeroed))
                };
                let unloaded = space
                    .images
                    .overlapping(range)
                    .filter(|(_, image)| replaces(&image.code))
                    .map(|(image, _)| image);
                Vec::from_iter(unloaded).into_iter().for_each(|image| space.images.remove(image));
                let region = match &path[..] {
                    b"[heap]" => Region::Heap,
                    b"[stack]" => Region::Stack(None),
                    [] | [b'[', ..] => Region::Anonymous,
                    path => Region::File(printable(path).into()),
                };
                space.regions.insert(range.clone(), region);
            }
            What::ThreadBegan | What::ThreadEnded => {}
        }
    }

    fn load(&mut self, pid: u32, code: Range<u64>, module: ModuleId, offset: FileOffset) {
        if let Some((extent, bias)) =
            self.modules[module.index()].binary().and_then(|elf| elf.placed(offset, code.start))
        {
            self.spaces.entry(pid).or_default().images.insert(extent, Image { module, bias, code });
        }
    }

    pub fn end_process(&mut self, pid: u32) {
        self.spaces.remove(&pid);
    }

    fn variable(&mut self, cct: &mut Cct, parent: NodeId, name: String, module: Option<ModuleId>) -> NodeId {
        let site = cct.site_id(Site::Variable(self.variables.intern((name, module))));
        cct.child(parent, site)
    }

    fn block(&mut self, cct: &mut Cct, allocation: NodeId) -> NodeId {
        let path = cct.graft(None, allocation, Cct::TOP, self.root, &mut self.copies);
        self.variable(cct, path, "<heap block>".to_owned(), None)
    }

    pub fn touch(&mut self, touch: &Touch, heap: &Heap, tally: &Tally, sums: &mut Accumulator) {
        // A thread begins on its own stack, which may have been another's. Any later one is a coroutine's.
        if self.seen.insert(touch.thread)
            && sums.bundles[touch.thread.index()].thread.tid != touch.pid
            && heap.find(touch.pid, touch.sp).is_none()
            && let Some(space) = self.spaces.get_mut(&touch.pid)
            && let Some((stack, Region::Anonymous | Region::Stack(Some(_)))) = space.regions.find(touch.sp)
        {
            space.regions.insert(stack, Region::Stack(Some(touch.thread)));
        }
        let (node, size) = match heap.find(touch.pid, touch.address) {
            Some(block) => (self.block(&mut sums.cct, tally.node(block.slot)), block.size),
            None => {
                let (bundle, cct) = (&sums.bundles[touch.thread.index()], &sums.cct);
                let is_agent = |site| matches!(cct.site(site), Site::Code(module, _) if self.modules[module.index()].is_agent());
                let unclaimed = self.unclaimed.entry(bundle.thread.tid).or_default();
                if cct.path(bundle.samples[touch.sample].node).take(ALLOCATOR_DEPTH).any(is_agent) {
                    unclaimed.push((self.found.len(), touch.address));
                } else {
                    unclaimed.clear();
                }
                let (name, module, size) = self.name(touch, sums);
                (self.variable(&mut sums.cct, self.root, name, module), size)
            }
        };
        self.found.push((touch.thread, touch.sample, node, size));
    }

    /// An allocator clears a block, or copies to it, before the block is reported.
    pub fn allocated(&mut self, call: &Call, slot: SlotId, tally: &Tally, sums: &mut Accumulator) {
        let reach = call.address.saturating_sub(BLOCK_MARGIN)
            ..call.address.saturating_add(call.amount).saturating_add(BLOCK_MARGIN);
        for (at, _) in self
            .unclaimed
            .remove(&call.task.tid)
            .into_iter()
            .flatten()
            .filter(|(_, address)| reach.contains(address))
        {
            (self.found[at].2, self.found[at].3) = (self.block(&mut sums.cct, tally.node(slot)), call.amount);
        }
    }

    /// The name, the binary and the size of what holds an address outside the known blocks.
    fn name(
        &mut self,
        &Touch { pid, thread, address, sp, .. }: &Touch,
        sums: &Accumulator,
    ) -> (String, Option<ModuleId>, u64) {
        let space = self.spaces.entry(pid).or_default();
        if let Some((_, &Image { module: id, bias, .. })) = space.images.find(address) {
            let module = &self.modules[id.index()];
            let symbol = self
                .symbols
                .entry(id)
                .or_insert_with(|| DataSymbols::read(module))
                .find(LinkAddress(address.wrapping_sub(bias)));
            let (name, size) = symbol.unwrap_or_else(|| (format!("<unnamed in {}>", module.name()), 0));
            return (name, Some(id), size);
        }
        let near_sp =
            (sp.saturating_sub(STACK_REACH.start)..sp.saturating_add(STACK_REACH.end)).contains(&address);
        let stack_of = |thread: ThreadId| format!("<stack of {}>", sums.bundles[thread.index()].thread.name);
        let (name, size) = match (space.regions.find(address), self.heap) {
            (Some((_, &Region::Stack(Some(owner)))), _) => (stack_of(owner), 0),
            (Some((_, Region::Stack(None))), _) => {
                (format!("<stack of {}>", sums.bundles[thread.index()].thread.process), 0)
            }
            (None, _) if near_sp => (stack_of(thread), 0),
            (Some((range, Region::File(path))), _) => (format!("<file {path}>"), range.end - range.start),
            (Some(_), Some(heap)) if heap.period > 1 => ("<small heap blocks>".to_owned(), 0),
            (Some(_), Some(_)) => ("<heap, between blocks>".to_owned(), 0),
            (Some((_, Region::Heap)), None) => ("<heap>".to_owned(), 0),
            (Some(_), None) => ("<anonymous memory>".to_owned(), 0),
            (None, _) => (Self::UNKNOWN.to_owned(), 0),
        };
        (name, None, size)
    }

    const UNKNOWN: &'static str = "<unknown>";

    /// Gives each bundle its second set of costs. What has no sample has no address, and so is of no known variable.
    pub fn finish(mut self, sums: &mut Accumulator) -> (Variables, BTreeSet<MetricId>) {
        let (cct, mut addressed) = (&mut sums.cct, BTreeSet::new());
        let unknown = self.variable(cct, self.root, Self::UNKNOWN.to_owned(), None);
        let mut sizes = FxHashMap::<_, u64>::default();
        for &(thread, at, variable, size) in &self.found {
            let bundle = &mut sums.bundles[thread.index()];
            let (sample, data) = (bundle.samples[at], bundle.data.get_or_insert_default());
            let node = cct.graft(None, sample.node, Cct::TOP, variable, &mut self.copies);
            data.metrics.increment(node, sample.metric, sample.weight);
            data.metrics.increment(node, sums.counter, 1);
            data.samples.push(Sample { node, ..sample });
            addressed.insert(sample.metric);
            sizes.entry((thread, variable)).and_modify(|known| *known = size.max(*known)).or_insert(size);
        }
        for ((thread, variable), size) in sizes.into_iter().filter(|&(_, size)| size > 0) {
            sums.bundles[thread.index()].data.get_or_insert_default().metrics.set(variable, self.size, size);
        }
        for bundle in &mut sums.bundles {
            for &(node, metric, value) in bundle.unsampled.iter().filter(|cost| addressed.contains(&cost.1)) {
                let (node, data) = (
                    cct.graft(None, node, Cct::TOP, unknown, &mut self.copies),
                    bundle.data.get_or_insert_default(),
                );
                data.metrics.increment(node, metric, value);
                data.unsampled.push((node, metric, value));
            }
        }
        (self.variables, addressed)
    }
}
