//! Profiles written out as call paths, for tests.

use std::rc::Rc;

use callgrove_format::address::Address;
use callgrove_format::record::Unit;

use super::{Query, Scope, View};
use crate::cct::{Bundle, Sample, Site, Thread};
use crate::export::Format;
use crate::ids::{Id, Interner};
use crate::metrics::{Metric, MetricId};
use crate::profile::{Merger, Profile, Run, RunId};
use crate::sources::Sources;
use crate::symbols::{Frame, Function, Link, Location, Origin, Symbols, TextId};

pub const MS: u64 = 1_000_000;

/// One thread that runs each path for so many milliseconds. See [`threaded`].
pub fn profile(paths: &[(&str, u64)]) -> Profile {
    threaded(&[("app", 0, paths)])
}

/// A thread's name, the millisecond at which it starts, and its paths.
pub type Script<'a> = (&'a str, u64, &'a [(&'a str, u64)]);

/// Frames are separated by `/`. `+name` is inlined, `~name` is a part, `name@file` is static, and
/// `name:7` is at line 7 of `app.c`. There is a sample for each millisecond, up to a thousand a path.
pub fn threaded(threads: &[Script]) -> Profile {
    let metric = |name, unit, grain| Metric { grain, ..Metric::cost(name, unit) };
    let metrics = vec![metric("cpu-time", Unit::Nanoseconds, MS), metric("samples", Unit::Count, 1)];
    let mut profile = Profile::of_run(Run::default(), metrics);
    let [module, file] = ["app", "/src/app.c"].map(|text| profile.symbols.add_text(text.to_owned()));
    let mut distinct = Interner::<TextId, &str>::default();
    let root = profile.cct.root(Site::ProgramStart);
    profile.symbols.set_frames(profile.cct.node(root).site, []);
    for (&(name, start, paths), tid) in threads.iter().zip(100..) {
        let (mut bundle, mut time) = (Bundle::default(), start * MS);
        for &(path, milliseconds) in paths {
            let mut node = root;
            for frame in path.split('/') {
                let site = profile.cct.site_id(Site::Kernel(Address(distinct.intern(frame).index() as u64)));
                node = profile.cct.child(node, site);
                let link = [('+', Link::Inlined), ('~', Link::Part)]
                    .into_iter()
                    .find(|&(mark, _)| frame.starts_with(mark));
                let numbered = frame
                    .rsplit_once(':')
                    .and_then(|(name, line)| Some((name, Location { file, line: line.parse().ok()? })));
                let mut words = numbered
                    .map_or(frame, |found| found.0)
                    .trim_start_matches(['+', '~'])
                    .split('@')
                    .map(str::to_owned);
                let (name, scope) =
                    (words.next().unwrap(), words.next().map(|file| profile.symbols.add_text(file)));
                let function =
                    profile.symbols.add_function(Function { name, origin: Origin::User(module), scope });
                let (location, link) =
                    (numbered.map(|found| found.1), link.map_or(Link::Called, |found| found.1));
                profile.symbols.set_frames(site, [Frame { function, location, link }]);
            }
            bundle.metrics.increment(node, MetricId::at(0), milliseconds * MS);
            bundle.metrics.increment(node, MetricId::at(1), milliseconds);
            let sample = |at| Sample { time: time + at * MS, weight: MS, node, metric: MetricId::at(0) };
            bundle.samples.extend((0..milliseconds.min(1000)).map(sample));
            time += milliseconds * MS;
            profile.quality.samples += milliseconds;
        }
        bundle.thread = Thread {
            run: RunId::at(0),
            pid: 100,
            tid,
            name: name.to_owned(),
            process: "app".to_owned(),
            life: start * MS..time,
        };
        profile.info.duration = profile.info.duration.max(time);
        profile.bundles.push(bundle);
    }
    profile.quality.total = profile.quality.samples * MS;
    (profile.runs[0].info, profile.runs[0].quality) = (profile.info.clone(), profile.quality.clone());
    profile
}

pub fn export(profile: &Profile, mut query: Query, format: Format) -> String {
    format.adapt(&mut query);
    let (sources, mut out) = (Sources::default(), Vec::new());
    let view = View::new(Rc::new(Scope::new(profile, &query.selection)), query, &sources);
    format.write(&view, view.children(&view.root()), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// Merges and finishes profiles, and those of a base.
pub fn merged(own: impl IntoIterator<Item = Profile>, base: impl IntoIterator<Item = Profile>) -> Profile {
    let mut merger = Merger::default();
    own.into_iter().for_each(|part| merger.add(part).unwrap());
    merger.begin_base();
    base.into_iter().for_each(|part| merger.add(part).unwrap());
    merger.into_profile().finish(true).unwrap()
}

/// A profile's symbols, as if it had been built in another folder under another name.
pub fn moved(profile: &Profile, folder: &str) -> Symbols {
    let (old, mut new) = (&profile.symbols, Symbols::default());
    for (site, _) in profile.cct.sites() {
        let mut frames = old.frames(site).to_vec();
        for frame in &mut frames {
            let Function { name, scope, .. } = old.function(frame.function).clone();
            let scope = scope.map(|scope| new.add_text(format!("{folder}{}:9", old.text(scope))));
            let origin = Origin::User(new.add_text("app-old".to_owned()));
            frame.function = new.add_function(Function { name, origin, scope });
            frame
                .location
                .iter_mut()
                .for_each(|at| at.file = new.add_text(format!("{folder}{}", old.text(at.file))));
        }
        new.set_frames(site, frames);
    }
    new
}
