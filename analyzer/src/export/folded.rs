//! Folded stacks: `outer;inner WEIGHT` on each line, sorted by their bytes. In a comparison the base's
//! weight comes before the other, as the tools for differential flame graphs expect.

use std::io::{self, Write};

use crate::views::{Item, View};

/// The length of the line so far, what comes next, and the items after that; none if it ends the line.
type Piece = (usize, String, Vec<Item>);

/// Writes a line for each item that has a weight of its own.
pub fn write(view: &View, tops: Vec<Item>, out: &mut dyn Write) -> io::Result<()> {
    // Sorting each item's own line and its children's as two things among its siblings' puts whole
    // lines in byte order without ever holding them all.
    let expand = |pending: &mut Vec<Piece>, items: Vec<Item>, prefix| {
        let first = pending.len();
        for item in items.iter().filter(|item| view.weight(item) > 0) {
            let (name, children) = (view.name(item).replace(';', ":"), view.weighty_children(item));
            let own = |metric| {
                let value = |item: &Item| item.cost(metric).part(view.query.view.weighs_inclusively());
                children.iter().fold(value(item), |own, child| own.saturating_sub(value(child)))
            };
            let line = match (view.scope.profile.twin(view.query.metric).map(own), own(view.query.metric)) {
                (None | Some(0), 0) => None,
                (None, now) => Some(format!("{name} {now}\n")),
                (Some(base), now) => Some(format!("{name} {base} {now}\n")),
            };
            pending.extend(line.map(|line| (prefix, line, Vec::new())));
            pending.extend((!children.is_empty()).then(|| (prefix, name + ";", children)));
        }
        pending[first..].sort_by(|a, b| b.1.cmp(&a.1));
    };
    let (mut pending, mut line) = (Vec::new(), String::new());
    expand(&mut pending, tops, 0);
    while let Some((prefix, text, children)) = pending.pop() {
        line.truncate(prefix);
        line.push_str(&text);
        if children.is_empty() {
            out.write_all(line.as_bytes())?;
        }
        expand(&mut pending, children, line.len());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::export::Format;
    use crate::views::testing::{export, profile};

    #[test]
    fn lines_are_in_byte_order_and_names_keep_no_separator() {
        let profile = profile(&[("f/g", 1), ("f2", 2), ("f", 3), ("f/[u8; 2]", 4)]);
        let expected = "f 3000000\nf2 2000000\nf;[u8: 2] 4000000\nf;g 1000000\n";
        assert_eq!(export(&profile, Default::default(), Format::Folded), expected);
    }
}
