//! Reads a pprof profile.

use std::io::Read;

use anyhow::{Context, Result, anyhow, ensure};
use callgrove_format::record::Unit;
use prost::Message;
use prost::encoding::{decode_key, skip_field};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::named::Builder;
use super::{UNKNOWN, unreadable};
use crate::cct::{Cct, SiteId};
use crate::ids::Id;
use crate::limits::{DEEPEST, Limits};
use crate::metrics::{Metric, MetricId};
use crate::pprof;
use crate::profile::Profile;
use crate::symbols::{Frame, Link, Location, readable};
use crate::text::{base_name, printable};

const LARGEST: u64 = 256 << 20;
const LARGEST_SAMPLE: usize = 16 << 20;
/// A long entry counts once more for each this many bytes.
const ENTRY_BYTES: usize = 16;
/// Tags of [`pprof::Profile`].
const SAMPLE: u32 = 2;
const STRING: u32 = 6;
const MOST_TYPES: usize = 256;
const MOST_INLINED: usize = 4096;

pub fn read(source: impl Read, limits: Limits) -> Result<Profile> {
    let mut bytes = Vec::new();
    source.take(LARGEST + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    ensure!(bytes.len() as u64 <= LARGEST, "it holds over 256 MiB, which is the limit for a pprof profile");
    let (input, samples) = outline(&bytes, limits.most_entries())?;
    let mut builder = Builder::new("a pprof profile");
    let (columns, sites) = (columns(&input)?, sites(&input, &mut builder, limits.most_text())?);
    let function = builder.function("[unknown]".to_owned(), None);
    let no_stack = builder.site(smallvec![Frame { function, location: None, link: Link::Called }]);
    for mut field in samples {
        ensure!(field.len() <= LARGEST_SAMPLE, "a sample is over 16 MiB, which is the limit");
        let sample = decode_key(&mut field)
            .and_then(|_| pprof::Sample::decode_length_delimited(field))
            .map_err(|_| unknown())?;
        ensure!(sample.values.len() == columns.len(), damaged("a sample lacks a value for each type"));
        ensure!(sample.locations.len() <= DEEPEST, "a sample has over {DEEPEST} frames, which is the limit");
        let cct = &mut builder.profile.cct;
        limits.check_paths(cct)?;
        let node = sample
            .locations
            .iter()
            .try_rfold(Cct::TOP, |parent, id| Some(cct.child(parent, *sites.get(id)?)));
        let node = node.ok_or_else(|| damaged("a sample has a location that is not defined"))?;
        let node = if node == Cct::TOP { cct.child(node, no_stack) } else { node };
        for (at, column) in columns.iter().enumerate() {
            let value = u64::try_from(sample.values[column.position])
                .ok()
                .context("it has negative values, so it is a difference; open the two profiles themselves")?;
            builder.charge(
                node,
                MetricId::at(at),
                value.checked_mul(column.scale).context("a value is over 2^64")?,
            )?;
        }
    }
    (builder.run.info.started, builder.run.info.duration) = (input.started, input.duration);
    let unnamed = input.locations.iter().filter(|location| location.lines.is_empty()).count();
    builder.run.quality.caveats.extend((unnamed > 0).then(|| {
        format!("{unnamed} of its addresses have no names; add them with `pprof -proto BINARY PROFILE`")
    }));
    Ok(builder.finish(columns.into_iter().map(|column| column.metric).collect()))
}

/// Decodes all but the samples, whose fields are returned. Anything but a string takes far more room once it is decoded.
fn outline(mut bytes: &[u8], most_entries: usize) -> Result<(pprof::Profile, Vec<&[u8]>)> {
    let (mut input, mut samples, mut entries) = (pprof::Profile::default(), Vec::new(), 0);
    while let rest @ [_, ..] = bytes {
        let (tag, kind) = decode_key(&mut bytes).map_err(|_| unknown())?;
        skip_field(kind, tag, &mut bytes, Default::default()).map_err(|_| unknown())?;
        let field = &rest[..rest.len() - bytes.len()];
        entries += 1 + if matches!(tag, SAMPLE | STRING) { 0 } else { field.len() / ENTRY_BYTES };
        ensure!(
            entries <= most_entries,
            "it has more entries than a pprof profile of its size may; if you trust it, gunzip it first"
        );
        match tag {
            SAMPLE => samples.push(field),
            _ => input.merge(field).map_err(|_| unknown())?,
        }
    }
    ensure!(input.strings.first().is_some_and(Vec::is_empty) && !input.sample_types.is_empty(), unknown());
    Ok((input, samples))
}

fn unknown() -> anyhow::Error {
    anyhow!("{UNKNOWN}, or it is damaged; copy or make it again")
}

fn damaged(how: &str) -> anyhow::Error {
    anyhow!("the pprof profile is damaged: {how}; copy or make it again")
}

fn string(input: &pprof::Profile, position: u64) -> Result<&[u8]> {
    input.strings.get(position as usize).map(Vec::as_slice).ok_or_else(|| damaged("a string is missing"))
}

/// A type of value.
struct Column {
    position: usize,
    metric: Metric,
    /// Its unit, in the metric's.
    scale: u64,
}

/// The default comes first, and a count of samples last.
fn columns(input: &pprof::Profile) -> Result<Vec<Column>> {
    ensure!(
        input.sample_types.len() <= MOST_TYPES,
        "it has over {MOST_TYPES} types of value, which is the limit"
    );
    let mut columns = Vec::<Column>::new();
    for (position, kind) in input.sample_types.iter().enumerate() {
        let unit = string(input, kind.unit)?.to_ascii_lowercase();
        let (unit, scale) = match &unit[..] {
            b"nanoseconds" | b"nanosecond" | b"ns" => (Unit::Nanoseconds, 1),
            b"microseconds" | b"microsecond" | b"us" => (Unit::Nanoseconds, 1000),
            b"milliseconds" | b"millisecond" | b"ms" => (Unit::Nanoseconds, 1_000_000),
            b"seconds" | b"second" | b"s" => (Unit::Nanoseconds, 1_000_000_000),
            b"bytes" | b"byte" => (Unit::Bytes, 1),
            b"kilobytes" | b"kb" => (Unit::Bytes, 1 << 10),
            b"megabytes" | b"mb" => (Unit::Bytes, 1 << 20),
            _ => (Unit::Count, 1),
        };
        let mut name = printable(string(input, kind.name)?);
        while name.is_empty() || columns.iter().any(|column| column.metric.name == name) {
            name += &format!("_{}", position + 1);
        }
        columns.push(Column { position, metric: Metric::cost(&name, unit), scale });
    }
    let wanted = printable(string(input, input.default_sample_type)?);
    let default = columns.iter().position(|column| column.metric.name == wanted).unwrap_or(columns.len() - 1);
    columns.sort_by_key(|column| (column.position != default, column.metric.name == Metric::SAMPLES));
    Ok(columns)
}

/// The site of each location, by its id.
fn sites(input: &pprof::Profile, builder: &mut Builder, most_text: u64) -> Result<FxHashMap<u64, SiteId>> {
    let mut copied = 0;
    let mut string = |input, position| {
        let text = string(input, position)?;
        copied += text.len() as u64;
        ensure!(copied <= most_text, "its names add up to more than those of a file of its size may");
        Ok(text)
    };
    let mut modules = FxHashMap::default();
    for mapping in &input.mappings {
        modules.insert(mapping.id, (mapping, base_name(&printable(string(input, mapping.path)?)).to_owned()));
    }
    let described: FxHashMap<_, _> = input.functions.iter().map(|function| (function.id, function)).collect();
    let (mut functions, mut sites) = (FxHashMap::default(), FxHashMap::default());
    for place in &input.locations {
        ensure!(
            place.lines.len() <= MOST_INLINED,
            "a location has over {MOST_INLINED} frames, which is the limit"
        );
        let mapped = modules.get(&place.mapping).filter(|(_, name)| !name.is_empty());
        let (module, mut frames) = (mapped.map(|(_, name)| name.as_str()), SmallVec::new());
        // Each function has its module's name too.
        mapped.map(|(mapping, _)| string(input, mapping.path)).transpose()?;
        for line in place.lines.iter().rev() {
            let (function, file) = match functions.get(&(line.function, place.mapping)) {
                Some(&known) => known,
                None => {
                    let found =
                        described.get(&line.function).ok_or_else(|| damaged("a function is not defined"))?;
                    let names = [string(input, found.name)?, string(input, found.system_name)?];
                    let name =
                        readable(names.into_iter().find(|name| !name.is_empty()).unwrap_or(b"[unknown]"));
                    let file = Some(string(input, found.file)?).filter(|file| !file.is_empty());
                    let file = file.map(|file| builder.profile.symbols.add_text(printable(file)));
                    *functions
                        .entry((line.function, place.mapping))
                        .or_insert((builder.function(name, module), file))
                }
            };
            let line = u32::try_from(line.line).ok().filter(|&line| line > 0);
            let link = if frames.is_empty() { Link::Called } else { Link::Inlined };
            frames.push(Frame {
                function,
                location: file.zip(line).map(|(file, line)| Location { file, line }),
                link,
            });
        }
        if frames.is_empty() {
            let name = mapped.map_or(format!("{:#x}", place.address), |(mapping, name)| {
                format!(
                    "{name}+{:#x}",
                    place.address.wrapping_sub(mapping.start).wrapping_add(mapping.offset)
                )
            });
            frames.push(Frame {
                function: builder.function(name, module),
                location: None,
                link: Link::Called,
            });
        }
        sites.insert(place.id, builder.site(frames));
    }
    Ok(sites)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::export::Format;
    use crate::pprof::{Function, Line, Mapping, Sample, ValueType};
    use crate::views::testing::export;

    fn example() -> pprof::Profile {
        let strings = ["", "samples", "count", "cpu", "milliseconds", "/bin/app", "main", "_Z4workv"];
        let lines = [2, 1].map(|function| Line { function, line: 0 }).into();
        pprof::Profile {
            sample_types: vec![ValueType { name: 1, unit: 2 }, ValueType { name: 3, unit: 4 }],
            samples: vec![
                Sample { locations: vec![9, 5], values: vec![1, 10] },
                Sample { locations: vec![], values: vec![2, 20] },
            ],
            mappings: vec![Mapping { id: 1, start: 0x4000, offset: 0x100, path: 5, ..Mapping::default() }],
            locations: vec![
                pprof::Location { id: 5, mapping: 1, address: 0, lines },
                pprof::Location { id: 9, mapping: 1, address: 0x4010, lines: Vec::new() },
            ],
            functions: vec![
                Function { id: 1, name: 6, ..Function::default() },
                Function { id: 2, system_name: 7, ..Function::default() },
            ],
            strings: strings.map(Vec::from).into(),
            ..pprof::Profile::default()
        }
    }

    #[test]
    fn the_last_type_is_the_default_and_no_sample_is_dropped() {
        let profile = read(&example().encode_to_vec()[..], Limits(0)).unwrap().finish(true).unwrap();
        assert_eq!(
            export(&profile, Default::default(), Format::Folded),
            "[unknown] 20000000\nmain;work();app+0x110 10000000\n"
        );
        assert_eq!(profile.sample_counter(), Some(MetricId::at(1)));
    }

    #[test]
    fn each_kind_of_damage_is_named() {
        let refuses = |cause: &str, change: fn(&mut pprof::Profile)| {
            let mut input = example();
            change(&mut input);
            let error = read(&input.encode_to_vec()[..], Limits(0)).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        };
        refuses("more entries", |input| input.strings.resize(3 << 20, Vec::new()));
        refuses("more entries", |input| input.comments = vec![u64::MAX; 4 << 20]);
        refuses("16 MiB", |input| input.samples[0].locations = vec![u64::MAX; 2 << 20]);
        refuses("its names", |input| {
            input.strings[5] = vec![b'x'; 1 << 20];
            input.mappings = (0..100).map(|_| Mapping { path: 5, ..Mapping::default() }).collect();
        });
        refuses("negative", |input| input.samples[0].values[0] = -1);
        refuses("2^64", |input| input.samples[0].values[1] = i64::MAX);
        refuses("each type", |input| input.samples[0].values.clear());
        refuses("location", |input| input.locations.clear());
        refuses("function", |input| input.functions.clear());
        refuses("string", |input| input.strings.truncate(6));
        refuses("not a Callgrove trace", |input| input.sample_types.clear());
    }
}
