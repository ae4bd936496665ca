//! Folded stacks: `outer;inner WEIGHT` on each line, sorted by their bytes.

use std::io::{self, Write};

use crate::views::{ItemId, Tree};

/// Writes a line for each item that has a cost of its own.
pub fn write(tree: &Tree, out: &mut dyn Write) -> io::Result<()> {
    let mut lines = Vec::new();
    // Sorting each item's own line and its callees' as two things among its siblings' puts whole lines
    // in byte order without ever holding them all.
    let mut expand = |pending: &mut Vec<(usize, String, Option<ItemId>)>, item, prefix| {
        for &child in tree.children(item) {
            let (label, cost) = (tree.label(child).replace(';', ":"), tree.cost(child));
            if cost.exclusive > 0 {
                lines.push((prefix, format!("{label} {}\n", cost.exclusive), None));
            }
            if cost.inclusive > cost.exclusive {
                lines.push((prefix, label + ";", Some(child)));
            }
        }
        lines.sort_unstable();
        pending.extend(lines.drain(..).rev());
    };
    let (mut pending, mut line) = (Vec::new(), String::new());
    expand(&mut pending, Tree::ROOT, 0);
    while let Some((prefix, text, callees_of)) = pending.pop() {
        line.truncate(prefix);
        line.push_str(&text);
        match callees_of {
            Some(item) => expand(&mut pending, item, line.len()),
            None => out.write_all(line.as_bytes())?,
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::views::{Query, testing::profile};

    #[test]
    fn lines_are_in_byte_order_and_names_keep_no_separator() {
        let profile = profile(&[("f/g", 1), ("f2", 2), ("f", 3), ("f/[u8; 2]", 4)]);
        let mut out = Vec::new();
        write(&Tree::top_down(&profile, &Query::default()), &mut out).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "f 3000000\nf2 2000000\nf;[u8: 2] 4000000\nf;g 1000000\n"
        );
    }
}
