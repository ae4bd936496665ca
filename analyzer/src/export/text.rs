//! A view as plain text.

use std::io::{self, Write};

use crate::text::{counted, percent, quantity, share};
use crate::views::{Cost, Outline, Tree};

/// Writes the tree. Callees under `least` percent of the total are summed up in one row.
pub fn write(tree: &Tree, least: f64, out: &mut dyn Write) -> io::Result<()> {
    let (profile, total) = (tree.profile, tree.total());
    let metric = profile.metric(tree.metric);
    writeln!(out, "{} of {}: {}", metric.name, profile.info.command, quantity(total, metric.unit))?;
    writeln!(out, "{}\n", profile.quality.headline())?;
    writeln!(out, "{:>16} {:>16}  function", "inclusive", "exclusive")?;

    let large =
        |&child: &_| tree.cost(child).inclusive > 0 && percent(tree.cost(child).inclusive, total) >= least;
    let outline = Outline::new(tree, |item| tree.children(item).partition_point(large));
    let column = |value| {
        if value == 0 {
            String::new()
        } else {
            format!("{} {:>6}", quantity(value, metric.unit), share(value, total))
        }
    };
    for (index, row) in outline.rows.iter().enumerate() {
        let (cost, name) = match row.rest.clone().map(|rest| &tree.children(row.item)[rest]) {
            Some(rest) => {
                let inclusive =
                    rest.iter().map(|&child| tree.cost(child).inclusive).fold(0, u64::saturating_add);
                (
                    Cost { inclusive, exclusive: 0 },
                    format!("({})", counted(rest.len() as u64, "smaller callee")),
                )
            }
            None => {
                let note = if tree.item(row.item).inlined { "inlined" } else { tree.module(row.item) };
                let note = if note.is_empty() {
                    String::new()
                } else {
                    format!("  ({})", note.trim_matches(['[', ']']))
                };
                (
                    tree.cost(row.item),
                    format!(
                        "{}{note}{}",
                        tree.label(row.item),
                        if tree.item(row.item).joint { "  [joint]" } else { "" }
                    ),
                )
            }
        };
        writeln!(
            out,
            "{:>16} {:>16}  {}{name}",
            column(cost.inclusive),
            column(cost.exclusive),
            outline.guides(index, 0)
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::views::{Query, testing::profile};

    #[test]
    fn small_callees_are_summed_up_rather_than_dropped() {
        let profile = profile(&[("main/+big", 96), ("main/a", 2), ("main/b", 2)]);
        let mut out = Vec::new();
        write(&Tree::top_down(&profile, &Query::default()), 5.0, &mut out).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap().lines().skip(4).collect::<Vec<_>>(),
            [
                "   100 ms   100%                   main  (app)",
                "  96.0 ms  96.0%   96.0 ms  96.0%  ├─big  (inlined)",
                "  4.00 ms   4.0%                   └─(2 smaller callees)",
            ]
        );
    }
}
