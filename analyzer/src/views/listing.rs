//! An item's costs by source line and by instruction.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use callgrove_format::address::LinkAddress;
use rustc_hash::FxHashMap;

use super::item::{Member, group};
use super::{Cost, Item, View};
use crate::cct::Site;
use crate::ids::Id;
use crate::module::ModuleId;
use crate::sources::SourceFile;
use crate::symbols::{Location, TextId};

/// Code to read, with the costs of some of its rows.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The file or the function.
    pub title: String,
    /// Why it is not all that it should be.
    pub warning: Option<String>,
    /// The source text, if that is what this is and it was found.
    pub file: Option<Arc<SourceFile>>,
    /// The instructions, with their addresses, if that is what this is.
    pub instructions: Vec<(u64, String)>,
    /// By row, from 0.
    pub costs: BTreeMap<usize, Cost>,
    /// Whether a row is hot for its exclusive cost, as the view's items are.
    by_exclusive: bool,
}

/// One row of a listing.
pub struct ListingRow<'a> {
    /// Its line number or address.
    pub place: String,
    /// Its text.
    pub text: &'a str,
    /// Its cost, with inlined code and callees.
    pub cost: Cost,
}

impl Listing {
    fn unavailable(why: &str) -> Self {
        Self { warning: Some(why.to_owned()), ..Self::default() }
    }

    /// How many rows it has. With no text, it has those that have costs.
    pub fn size(&self) -> usize {
        match &self.file {
            Some(file) => file.lines.len().max(self.costs.keys().next_back().map_or(0, |last| last + 1)),
            None if self.instructions.is_empty() => self.costs.len(),
            None => self.instructions.len(),
        }
    }

    /// A row.
    pub fn row(&self, index: usize) -> ListingRow<'_> {
        let has_text = self.file.is_some() || !self.instructions.is_empty();
        let index = if has_text { index } else { self.costs.keys().nth(index).copied().unwrap_or(0) };
        let line = || {
            (
                (index + 1).to_string(),
                self.file.as_ref().and_then(|file| file.lines.get(index)).map_or("", String::as_str),
            )
        };
        let (place, text) =
            self.instructions.get(index).map_or_else(line, |(address, text)| (format!("{address:x}"), text));
        ListingRow { place, text, cost: self.costs.get(&index).copied().unwrap_or_default() }
    }

    /// The rows that have costs, costliest first.
    pub fn hottest(&self) -> Vec<usize> {
        let has_text = self.file.is_some() || !self.instructions.is_empty();
        let mut rows: Vec<_> = self
            .costs
            .iter()
            .enumerate()
            .map(|(at, (&row, cost))| {
                ((cost.part(!self.by_exclusive), cost.inclusive), if has_text { row } else { at })
            })
            .collect();
        rows.sort_by_key(|&(cost, _)| std::cmp::Reverse(cost));
        rows.into_iter().map(|(_, row)| row).collect()
    }
}

impl View<'_> {
    fn by_line(&self, item: &Item) -> Vec<(Location, Item)> {
        let located = |member: Member| Some((self.scope.location(member.shown)?, member));
        group(&self.scope, item.members(&self.scope).filter_map(located))
    }

    fn by_address(&self, item: &Item) -> Vec<((ModuleId, LinkAddress), Item)> {
        let coded = |member: Member| {
            if let Site::Code(module, offset) = self.scope.site(member.shown) {
                Some(((module, offset), member))
            } else {
                None
            }
        };
        let linked = |((module, offset), item): ((ModuleId, _), Item)| {
            Some(((module, self.scope.profile.modules[module.index()].binary()?.address_of(offset)?), item))
        };
        let mut sites: Vec<_> = group(&self.scope, item.members(&self.scope).filter_map(coded))
            .into_iter()
            .filter_map(linked)
            .collect();
        sites.sort_by_key(|(site, _)| *site);
        sites
    }

    /// Of the parts of some code, the one with the greatest cost.
    fn costliest<K: Clone + Eq + std::hash::Hash>(
        &self,
        parts: impl Iterator<Item = (K, Cost)>,
    ) -> Option<K> {
        let mut sums = indexmap::IndexMap::<K, u64>::new();
        parts.for_each(|(key, cost)| *sums.entry(key).or_default() += cost.inclusive);
        sums.into_iter().max_by_key(|&(_, sum)| sum).map(|(key, _)| key)
    }

    /// The source file in which an item has most of its cost.
    pub fn source(&self, item: &Item) -> Listing {
        let (lines, metric) = (self.by_line(item), self.query.metric);
        let Some(file) = self.costliest(lines.iter().map(|(at, line)| (at.file, line.cost(metric)))) else {
            return Listing::unavailable("no lines are known here; build with -g, or see the instructions");
        };
        let in_file = lines.iter().filter(|(at, _)| at.file == file && at.line > 0);
        let costs = in_file.map(|(at, line)| (at.line as usize - 1, line.cost(metric))).collect();
        let (text, warning) = self.read(file, item);
        Listing {
            title: self.scope.symbols.text(file).to_owned(),
            warning,
            file: text,
            instructions: Vec::new(),
            costs,
            by_exclusive: !self.query.view.weighs_inclusively(),
        }
    }

    /// A source file of the code that `item` is in, and what to say about it.
    fn read(&self, file: TextId, item: &Item) -> (Option<Arc<SourceFile>>, Option<String>) {
        let profile = self.scope.profile;
        let built = item.members(&self.scope).find_map(|member| match self.scope.site(member.shown) {
            Site::Code(module, _) => Some(profile.modules[module.index()].built()),
            _ => None,
        });
        let built = built.flatten().unwrap_or(u64::MAX).min(profile.info.started);
        match self.sources.read(self.scope.symbols.text(file)) {
            Ok(text) if text.modified > built => {
                (Some(text), Some("changed since the build, so the lines may be wrong".to_owned()))
            }
            Ok(text) => (Some(text), None),
            Err(why) => (
                None,
                Some(format!(
                    "{} {why}; give its folder's place with --source-map OLD=NEW",
                    self.scope.symbols.text(file)
                )),
            ),
        }
    }

    pub(super) fn source_items(&self, item: &Item) -> Vec<Item> {
        let (mut lines, mut files) = (self.by_line(item), FxHashMap::default());
        lines.sort_by_key(|(at, _)| (self.scope.symbols.text(at.file), at.line));
        let named = |(at, line): (Location, Item)| {
            let (file, warning) = files.entry(at.file).or_insert_with(|| self.read(at.file, item));
            let text = file.as_ref().and_then(|file| file.lines.get((at.line as usize).wrapping_sub(1)));
            let flag = if warning.is_some() { " [changed since the build]" } else { "" };
            let text = text.map_or_else(
                || format!("  [{} cannot be read]", self.scope.symbols.text(at.file)),
                |text| format!("{flag}  {}", text.trim()),
            );
            Item {
                label: None,
                text: Some(format!("{}{text}", self.scope.place(at)).into()),
                inlined: false,
                ..line
            }
        };
        lines.into_iter().map(named).collect()
    }

    fn extent(&self, (module, address): (ModuleId, LinkAddress)) -> (ModuleId, Range<LinkAddress>) {
        (
            module,
            self.scope.profile.modules[module.index()]
                .function_extent(address)
                .unwrap_or(address..LinkAddress(address.0 + 1)),
        )
    }

    /// The machine code in which an item has most of its cost.
    pub fn assembly(&self, item: &Item) -> Listing {
        let (sites, metric) = (self.by_address(item), self.query.metric);
        let Some((id, extent)) =
            self.costliest(sites.iter().map(|(site, part)| (self.extent(*site), part.cost(metric))))
        else {
            return Listing::unavailable("its code is in no binary that can be read");
        };
        let module = &self.scope.profile.modules[id.index()];
        let (instructions, mut costs) = (module.disassemble(extent.clone()), BTreeMap::<_, Cost>::new());
        for ((_, address), part) in
            sites.iter().filter(|((module, address), _)| *module == id && extent.contains(address))
        {
            let cost = costs
                .entry(instructions.partition_point(|&(start, _)| start <= address.0).saturating_sub(1))
                .or_default();
            *cost = Cost {
                inclusive: cost.inclusive + part.cost(metric).inclusive,
                exclusive: cost.exclusive + part.cost(metric).exclusive,
            };
        }
        Listing {
            title: format!("{} in {}", module.name_at(extent.start), module.name()),
            warning: None,
            file: None,
            instructions,
            costs,
            by_exclusive: !self.query.view.weighs_inclusively(),
        }
    }

    pub(super) fn assembly_items(&self, item: &Item) -> Vec<Item> {
        let mut functions = FxHashMap::default();
        // A call is sampled at its first byte, and is a caller at its last.
        let mut instruction = |member: Member| {
            let Site::Code(id, offset) = self.scope.site(member.shown) else { return None };
            let module = &self.scope.profile.modules[id.index()];
            let address = module.binary()?.address_of(offset)?;
            let extent = self.extent((id, address));
            let code =
                functions.entry(extent.clone()).or_insert_with(|| module.disassemble(extent.1.clone()));
            Some((
                (
                    id,
                    extent.1.start,
                    extent.1.end,
                    code.partition_point(|&(start, _)| start <= address.0).checked_sub(1)?,
                ),
                member,
            ))
        };
        let mut grouped = group(&self.scope, item.members(&self.scope).filter_map(&mut instruction));
        grouped.sort_by_key(|(key, _)| *key);
        let named = |((id, start, end, at), part): ((_, _, _, usize), Item)| {
            let (address, text) = &functions[&(id, start..end)][at];
            Item { label: None, text: Some(format!("{address:#x}  {text}").into()), inlined: false, ..part }
        };
        grouped.into_iter().map(named).collect()
    }
}
