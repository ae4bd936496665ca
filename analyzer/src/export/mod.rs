//! The outputs. Each only draws what [`views`](crate::views) computed.

pub mod addresses;
mod firefox;
mod flamegraph;
mod folded;
mod pprof;
pub mod summary;
mod table;
mod text;

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::metrics::MetricId;
use crate::views::{Item, Query, Scope, View};

/// Another tool that shows profiles. It gets a selection's paths, and arranges them itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Viewer {
    /// pprof.
    Pprof,
    /// The Firefox Profiler.
    Firefox,
}

impl Viewer {
    /// Writes its file.
    pub fn write(self, scope: &Scope, metric: MetricId, out: &mut dyn Write) -> io::Result<()> {
        let mut plain = BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::new(3)));
        match self {
            Self::Pprof => pprof::write(scope, metric, &mut plain),
            Self::Firefox => firefox::write(scope, metric, &mut plain),
        }?;
        plain.into_inner()?.try_finish()
    }
}

/// A way to write a view.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// A tree for reading, in which items under this percentage of the total are summed up.
    Text(f64),
    /// A row for each item.
    Csv,
    /// The same rows.
    Json,
    /// A line for each path.
    Folded,
    /// An SVG image.
    Flamegraph,
}

impl Format {
    /// The percentage under which text sums items up, unless told otherwise.
    pub const LEAST_PERCENT: f64 = 0.5;

    /// The format that a file's extension stands for.
    pub fn of_extension(extension: &str) -> Option<Self> {
        let known = [
            ("txt", Self::Text(Self::LEAST_PERCENT)),
            ("csv", Self::Csv),
            ("json", Self::Json),
            ("folded", Self::Folded),
            ("svg", Self::Flamegraph),
        ];
        known.into_iter().find(|(name, _)| extension.eq_ignore_ascii_case(name)).map(|(_, format)| format)
    }

    /// Changes a query so that it keeps apart only what this format can tell apart.
    pub fn adapt(self, query: &mut Query) {
        if matches!(self, Self::Folded | Self::Flamegraph) {
            (query.selection.by_name, query.call_sites) = (true, false);
        }
    }

    /// Writes `tops`, which are items of `view`, and everything below them.
    pub fn write(self, view: &View, tops: Vec<Item>, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Text(least) => text::write(view, tops, least, out),
            Self::Csv => table::write_csv(view, tops, out),
            Self::Json => table::write_json(view, tops, out),
            Self::Folded => folded::write(view, tops, out),
            Self::Flamegraph => flamegraph::write(view, tops, out),
        }
    }
}
