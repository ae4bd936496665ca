//! The expressions of `--derive` and `--time`.

#![no_main]

use callgrove_analyzer::metrics::Metric;
use callgrove_analyzer::views::{Derived, parse_time_range};
use callgrove_format::record::Unit;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (metrics, mut earlier) = (["a", "cpu-time"].map(|name| Metric::cost(name, Unit::Count)), Vec::new());
    for line in input.lines() {
        assert!(parse_time_range(line).ok().is_none_or(|range| range.start < range.end));
        if let Ok(derived) = Derived::parse(line, &metrics, &earlier) {
            assert!(derived.evaluate(|_| Some(3)).is_none_or(f64::is_finite));
            earlier.push(derived);
        }
    }
});
