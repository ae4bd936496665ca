//! Makes text from a recorded machine safe to show.

/// Text that no terminal or viewer can take as a command: what it would obey is spelled out instead.
pub fn printable(bytes: &[u8]) -> String {
    let obeyed = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    let text = String::from_utf8_lossy(bytes);
    if !text.contains(obeyed) {
        return text.into_owned();
    }
    text.chars().map(|c| if obeyed(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_shown_and_other_text_is_kept() {
        assert_eq!(printable(b"a\x1b[2J\nb\xff"), "a\\u{1b}[2J\\nb\u{fffd}");
        assert_eq!(printable("größe<T>\u{202e}".as_bytes()), "größe<T>\\u{202e}");
    }
}
