//! Profiles written out as call paths, for tests.

use callgrove_format::address::Address;
use callgrove_format::record::Unit;

use crate::cct::{Bundle, Site};
use crate::ids::{Id, Interner};
use crate::metrics::{Kind, Metric, MetricId};
use crate::profile::Profile;
use crate::symbols::{Frame, Function, Link, Origin, TextId};

/// Frames are separated by `/`. `+name` is inlined, `~name` is a part, `name@file` is static.
/// Each path is one thread's, and has one sample for each millisecond.
pub fn profile(paths: &[(&str, u64)]) -> Profile {
    let metric = |name: &str, unit| Metric { name: name.to_owned(), unit, kind: Kind::Cost };
    let metrics = vec![metric("cpu-time", Unit::Nanoseconds), metric("samples", Unit::Count)];
    let mut profile = Profile { metrics, ..Profile::default() };
    let origin = Origin::User(profile.symbols.add_text("app".to_owned()));
    let mut distinct = Interner::<TextId, &str>::default();
    for &(path, milliseconds) in paths {
        let mut node = profile.cct.root(Site::ProgramStart);
        profile.symbols.set_frames(profile.cct.node(node).site, []);
        for frame in path.split('/') {
            let site = profile.cct.site_id(Site::Kernel(Address(distinct.intern(frame).index() as u64)));
            node = profile.cct.child(node, site);
            let link = [('+', Link::Inlined), ('~', Link::Part)]
                .into_iter()
                .find(|&(mark, _)| frame.starts_with(mark));
            let mut words = frame.trim_start_matches(['+', '~']).split('@').map(str::to_owned);
            let (name, scope) =
                (words.next().unwrap(), words.next().map(|file| profile.symbols.add_text(file)));
            let function = profile.symbols.add_function(Function { name, origin, scope });
            profile.symbols.set_frames(
                site,
                [Frame { function, location: None, link: link.map_or(Link::Called, |found| found.1) }],
            );
        }
        let mut bundle = Bundle::default();
        bundle.metrics.increment(node, MetricId::at(0), milliseconds * 1_000_000);
        bundle.metrics.increment(node, MetricId::at(1), milliseconds);
        profile.bundles.push(bundle);
        profile.quality.samples += milliseconds;
    }
    profile
}
