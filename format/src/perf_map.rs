//! The text in which JIT compilers name their code.

/// Splits `START SIZE NAME`.
pub fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut rest = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    let mut number = || {
        let (word, after) = rest.split_at(rest.iter().position(u8::is_ascii_whitespace)?);
        rest = after.trim_ascii_start();
        u64::from_str_radix(str::from_utf8(word).ok()?.trim_start_matches("0x"), 16).ok()
    };
    Some((number()?, number()?, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_perf_map_reads_the_same_however_it_was_saved() {
        for line in ["10 2a fib (x y)\n", "0x10 0x2A  fib (x y)\r\n", "\u{feff}10\t2a fib (x y)"] {
            assert_eq!(parse_line(line.as_bytes()), Some((0x10, 0x2a, &b"fib (x y)"[..])));
        }
        assert_eq!([&b"\n"[..], b"10 2a\n", b"zz 1 name\n"].map(parse_line), [None; 3]);
    }
}
