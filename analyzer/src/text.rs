//! Makes text from a profiled program, and quantities, fit to show.

use bytesize::ByteSize;
use callgrove_format::record::Unit;
pub use callgrove_format::text::printable;

/// The last component of a path.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A quantity in at most nine characters.
pub fn quantity(value: u64, unit: Unit) -> String {
    let (scaled, suffix) = match (unit, value as f64) {
        (Unit::Bytes, _) => return ByteSize(value).to_string(),
        (_, 0.0) | (Unit::Count, ..1e6) => return value.to_string(),
        (Unit::Count, value @ ..1e9) => (value / 1e6, "M"),
        (Unit::Count, value @ ..1e12) => (value / 1e9, "G"),
        (Unit::Count, value) => (value / 1e12, "T"),
        (Unit::Nanoseconds, value @ ..999.5e3) => (value / 1e3, "µs"),
        (Unit::Nanoseconds, value @ ..999.5e6) => (value / 1e6, "ms"),
        (Unit::Nanoseconds, value @ ..1e14) => (value / 1e9, "s"),
        (Unit::Nanoseconds, value) => (value / 3.6e12, "h"),
    };
    let decimals = usize::from(scaled < 99.95) + usize::from(scaled < 9.995);
    format!("{scaled:.decimals$} {suffix}")
}

/// A number of no known unit, to three or four digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        1e15.. | ..1e-3 => format!("{value:.2e}"),
        size @ 1e3.. => {
            format!("{}{}", if value < 0.0 { "-" } else { "" }, quantity(size.round() as u64, Unit::Count))
        }
        size => format!("{value:.0$}", if size < 1.0 { 3 } else { 2 }),
    }
}

/// `part` as a percentage of `whole`, which may be zero.
pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// A share such as `12.3%`. It reads as all or nothing only if it is.
pub fn share(part: u64, whole: u64) -> String {
    match percent(part, whole) {
        ..0.05 if part > 0 => "<0.1%".to_owned(),
        share if part < whole => format!("{:.1}%", share.min(99.9)),
        share => format!("{share:.0}%"),
    }
}

/// `1 sample`, `2 samples`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_three_digits() {
        let shown =
            [0, 1500, 999_999, 60_040_000, 12_345_000_000].map(|time| quantity(time, Unit::Nanoseconds));
        assert_eq!(shown, ["0", "1.50 µs", "1.00 ms", "60.0 ms", "12.3 s"]);
    }

    #[test]
    fn a_share_is_never_rounded_to_all_or_nothing() {
        assert_eq!(
            [0, 1, 99_999, 100_000].map(|part| share(part, 100_000)),
            ["0.0%", "<0.1%", "99.9%", "100%"]
        );
    }
}
