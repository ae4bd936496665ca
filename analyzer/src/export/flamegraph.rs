//! The flame graph, drawn by inferno.

use std::io::{self, Write};

use callgrove_format::record::Unit;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};

use crate::symbols::Origin;
use crate::views::{Change, Item, View, ViewKind};

/// Narrower frames, as a fraction of the total, are counted in their callers: under a pixel on any screen.
const NARROWEST: f64 = 0.0004;
/// Frames above this height are counted in the last one drawn.
const TALLEST: usize = 4096;
const LONGEST_TITLE: usize = 110;

const SPECIAL: Color = Color { r: 190, g: 190, b: 190 };
const UNCHANGED: Color = Color { r: 225, g: 225, b: 225 };
const KERNEL: Color = Color { r: 130, g: 180, b: 230 };

const EMPTY: &str = r#"<?xml version="1.0"?>
<svg xmlns="http://www.w3.org/2000/svg" width="1200" height="60" style="background:white">
<text x="50%" y="35" text-anchor="middle" font-family="sans-serif">Nothing was sampled</text>
</svg>
"#;

/// Writes items as an interactive SVG image.
pub fn write(view: &View, mut tops: Vec<Item>, out: &mut dyn Write) -> io::Result<()> {
    tops.retain(|item| view.weight(item) > 0);
    if tops.is_empty() {
        return out.write_all(EMPTY.as_bytes());
    }
    let mut colours = PaletteMap::default();
    let lines = fold(view, tops, &mut colours);
    let (profile, mut options) = (view.scope.profile, Options::default());
    let metric = profile.metric(view.query.metric);
    (options.count_name, options.factor) = match metric.unit {
        Unit::Nanoseconds => ("µs".to_owned(), 1e-3),
        Unit::Bytes => ("bytes".to_owned(), 1.0),
        Unit::Count => (metric.name.clone(), 1.0),
    };
    let title = format!("{} of {}", metric.name, profile.info.command);
    options.title = match title.char_indices().nth(LONGEST_TITLE) {
        Some((end, _)) => format!("{}…", &title[..end]),
        None => title,
    };
    let filters = view.scope.selection.filters.iter().map(ToString::to_string);
    let mut headline = profile.quality.headline();
    if let Some(total) = view.weight_change(&view.root()) {
        options.count_name += " in both";
        headline = format!(
            "{}; red grew, blue shrank, grey is within sampling error; widths add both runs",
            view.describe_change(total)
        );
    }
    options.subtitle = Some([headline].into_iter().chain(filters).collect::<Vec<_>>().join("; "));
    options.palette_map = Some(&mut colours);
    options.bgcolors = Some(BackgroundColor::Flat(Color { r: 255, g: 255, b: 255 }));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.deterministic = true;
    options.min_width = 0.0;
    // Only as a chart does inferno take the lines in the order given, last first. Its own order, by
    // bytes, would put `f2` between `f` and `f;g` and draw `f` twice.
    options.flame_chart = true;
    from_lines(&mut options, lines.lines().rev(), out)
}

/// Folded lines with each item's together and siblings in order of name.
fn fold(view: &View, tops: Vec<Item>, colours: &mut PaletteMap) -> String {
    let narrowest = (tops.iter().map(|item| view.weight(item) as f64).sum::<f64>() * NARROWEST) as u64;
    let (mut lines, mut path, mut pending) = (String::new(), String::new(), Vec::new());
    let add = |pending: &mut Vec<_>, mut items: Vec<Item>, prefix: usize, height: usize| {
        if view.query.view != ViewKind::Timeline {
            items.sort_by(|a, b| view.name(a).cmp(&view.name(b)));
        }
        pending.extend(items.into_iter().rev().map(|item| (item, prefix, height)));
    };
    // These are always drawn: they have no caller to be counted in.
    add(&mut pending, tops, 0, 1);
    while let Some((item, prefix, height)) = pending.pop() {
        // inferno colours by name, so in a comparison the name says all that the colour does.
        let change = view.weight_change(&item);
        let label = match change {
            Some(change) => inert(&format!("{} ({})", view.name(&item), view.describe_change(change))),
            None => inert(&view.name(&item)),
        };
        match item.label.and_then(|label| view.scope.origin(label)) {
            _ if change.is_some() => {
                _ = colours.insert(&label, heat_colour(change.map_or(0.0, Change::heat)))
            }
            Some(Origin::Special) => _ = colours.insert(&label, SPECIAL),
            Some(Origin::Kernel(_)) => _ = colours.insert(&label, KERNEL),
            _ => {}
        }
        path.truncate(prefix);
        path.push_str(&label);
        let mut drawn = if height < TALLEST && view.weight(&item) >= narrowest {
            view.weighty_children(&item)
        } else {
            Vec::new()
        };
        drawn.retain(|child| view.weight(child) >= narrowest);
        if let own @ 1.. =
            drawn.iter().fold(view.weight(&item), |own, child| own.saturating_sub(view.weight(child)))
        {
            lines.extend([&path, " ", &own.to_string(), "\n"]);
        }
        path.push(';');
        add(&mut pending, drawn, path.len(), height + 1);
    }
    lines
}

/// Red for what has grown and blue for what has shrunk, deeper with the share that has changed.
fn heat_colour(heat: f64) -> Color {
    let (pale, paler) = ((205.0 - 115.0 * heat.abs()) as u8, (220.0 - 70.0 * heat.abs()) as u8);
    match heat {
        0.0 => UNCHANGED,
        ..0.0 => Color { r: pale, g: paler, b: 255 },
        _ => Color { r: 255, g: pale, b: pale },
    }
}

/// A name that inferno takes for nothing but a name.
fn inert(name: &str) -> String {
    let mut name = name.trim().replace(';', ":");
    // It would read a last word of digits as a second weight, and a line that begins with "# " as a comment.
    let number =
        name.rfind(' ').filter(|&space| name[space + 1..].chars().all(|c| c.is_ascii_digit() || c == '.'));
    for space in number.into_iter().chain(name.starts_with("# ").then_some(1)) {
        if name[space..].starts_with(' ') {
            name.replace_range(space..=space, "\u{a0}");
        }
    }
    if name.is_empty() || name == "#" { format!("[{name}]") } else { name }
}

#[cfg(test)]
mod tests {
    use crate::export::Format;
    use crate::views::testing::{export, profile};

    fn titles(paths: &[(&str, u64)]) -> Vec<String> {
        let svg = export(&profile(paths), Default::default(), Format::Flamegraph);
        let mut titles: Vec<_> = svg
            .split("<title>")
            .skip(1)
            .map(|rest| rest.split("</title>").next().unwrap().to_owned())
            .collect();
        titles.sort();
        titles
    }

    #[test]
    fn each_function_is_one_box_whatever_its_name() {
        assert_eq!(
            titles(&[("f", 1), ("f2", 1), ("f/<T>", 1), ("# worker 1", 1)]),
            [
                "#\u{a0}worker\u{a0}1 (1,000 µs, 25.00%)",
                "&lt;T&gt; (1,000 µs, 25.00%)",
                "all (4,000 µs, 100%)",
                "f (2,000 µs, 50.00%)",
                "f2 (1,000 µs, 25.00%)",
            ]
        );
    }

    #[test]
    fn a_frame_too_narrow_to_draw_still_counts_in_its_caller() {
        assert_eq!(
            titles(&[("f", 99_999), ("f/g", 1)]),
            ["all (100,000,000 µs, 100%)", "f (100,000,000 µs, 100.00%)"]
        );
    }
}
