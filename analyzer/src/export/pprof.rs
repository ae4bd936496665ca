//! A pprof profile of the selected paths, with every metric.

use std::io::{self, Write};

use callgrove_format::record::Unit;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::ids::{Id, Interner, id};
use crate::metrics::MetricId;
use crate::pprof::{Function, Line, Location, Mapping, Profile, Sample, ValueType};
use crate::symbols::{self, TextId};
use crate::views::{InstanceId, LabelId, Scope};

id! {
    /// A string's position.
    StringId
}

/// Writes it uncompressed. Messages that follow one another merge, so the samples go out one by one.
pub fn write(scope: &Scope, default: MetricId, out: &mut dyn Write) -> io::Result<()> {
    let (profile, mut tables) = (scope.profile, Tables::default());
    tables.string("");
    let metrics: Vec<_> = profile.named_costs().collect();
    // By instance: its location, which ends with the frames that it is inlined in, and the caller of those.
    let mut places = vec![(0, Scope::ROOT); scope.size()];
    for instance in (1..scope.size()).map(InstanceId::at) {
        let parent = scope.path(instance).nth(1).unwrap_or(Scope::ROOT);
        let is_within = scope.is_inlined(instance)
            && scope.module(scope.label_of(parent)) == scope.module(scope.label_of(instance));
        let (outer, caller) = if is_within { places[parent.index()] } else { (0, parent) };
        places[instance.index()] = (tables.location(scope, instance, outer), caller);
        let own = |&(metric, _): &_| scope.cost(instance, metric).exclusive.try_into().unwrap_or(i64::MAX);
        if metrics.iter().map(own).any(|value| value > 0) {
            let path =
                std::iter::successors(Some(places[instance.index()]), |place| Some(places[place.1.index()]));
            let locations = path.map(|place| place.0).take_while(|&id| id != 0).collect();
            let samples = vec![Sample { locations, values: metrics.iter().map(own).collect() }];
            out.write_all(&Profile { samples, ..Profile::default() }.encode_to_vec())?;
        }
    }
    let describe = |(metric, name): (_, String)| ValueType {
        name: tables.string(&name),
        unit: tables.string(match profile.metric(metric).unit {
            Unit::Count => "count",
            Unit::Nanoseconds => "nanoseconds",
            Unit::Bytes => "bytes",
        }),
    };
    let sample_types = metrics.into_iter().map(describe).collect();
    // pprof names the profile after its first mapping.
    let program = profile.bundles.iter().map(|bundle| &bundle.thread).find(|thread| thread.pid != 0);
    let program = tables.string(program.map_or("", |thread| &thread.process));
    tables.written.mappings.sort_by_key(|mapping| mapping.path != program);
    let filters = scope.selection.filters.iter().map(ToString::to_string);
    let comments = [profile.info.command.clone(), profile.quality.headline()].into_iter().chain(filters);
    let rest = Profile {
        sample_types,
        comments: comments.map(|comment| tables.string(&comment)).collect(),
        default_sample_type: tables.string(&profile.metric(default).name),
        started: profile.info.started,
        duration: profile.info.duration,
        strings: tables.strings.into_values().into_iter().map(String::into_bytes).collect(),
        ..tables.written
    };
    out.write_all(&rest.encode_to_vec())
}

#[derive(Default)]
struct Tables {
    written: Profile,
    strings: Interner<StringId, String>,
    mappings: FxHashMap<u64, u64>,
    functions: FxHashMap<(LabelId, Option<TextId>), u64>,
    locations: FxHashMap<(u64, LabelId, Option<symbols::Location>), u64>,
}

impl Tables {
    fn string(&mut self, text: &str) -> u64 {
        self.strings.intern(text.to_owned()).index() as u64
    }

    /// The location of an instance that is inlined at `outer`, or is called if that is 0.
    fn location(&mut self, scope: &Scope, instance: InstanceId, outer: u64) -> u64 {
        let (label, place) = (scope.label_of(instance), scope.location(instance));
        let id = self.written.locations.len() as u64 + 1;
        let known = *self.locations.entry((outer, label, place)).or_insert(id);
        if known == id {
            let function = self.function(scope, label, place.map(|place| place.file));
            let mut lines = vec![Line { function, line: place.map_or(0, |place| place.line.into()) }];
            if let Some(outer) = outer.checked_sub(1) {
                lines.extend_from_slice(&self.written.locations[outer as usize].lines);
            }
            let mapping = self.mapping(scope.module(label));
            self.written.locations.push(Location { id, mapping, address: 0, lines });
        }
        known
    }

    fn function(&mut self, scope: &Scope, label: LabelId, file: Option<TextId>) -> u64 {
        let id = self.written.functions.len() as u64 + 1;
        let known = *self.functions.entry((label, file)).or_insert(id);
        if known == id {
            // pprof strips what is in angle brackets from a name that equals its symbol, so there is no symbol.
            let (name, file) = (
                self.string(&scope.name(label)),
                self.string(file.map_or("", |file| scope.symbols.text(file))),
            );
            self.written.functions.push(Function { id, name, system_name: 0, file });
        }
        known
    }

    fn mapping(&mut self, module: &str) -> u64 {
        let (id, path) = (self.written.mappings.len() as u64 + 1, self.string(module));
        if path == 0 {
            return 0;
        }
        let known = *self.mappings.entry(path).or_insert(id);
        if known == id {
            let named = Mapping {
                has_functions: true,
                has_files: true,
                has_lines: true,
                has_inlined_frames: true,
                ..Mapping::default()
            };
            self.written.mappings.push(Mapping { id, path, ..named });
        }
        known
    }
}
