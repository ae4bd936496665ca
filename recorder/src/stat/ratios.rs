//! What a count means beside the others.

use crate::count::{Count, Unit};

/// One count divided by another.
#[derive(Debug, PartialEq)]
pub struct Ratio {
    pub value: f64,
    /// The words that follow the number.
    pub unit: String,
}

/// The generic event to divide by, a factor, and the unit of the result.
fn divisor(generic: &str) -> Option<(String, f64, String)> {
    let per = |divisor: &str, unit: &str| Some((divisor.to_owned(), 1.0, unit.to_owned()));
    let share_of = |whole: &str| Some((whole.to_owned(), 100.0, format!("% of {whole}")));
    match generic {
        "task-clock" | "cpu-clock" => per("wall-time", "CPUs busy"),
        "cycles" | "ref-cycles" => per("task-clock", "GHz"),
        "instructions" => per("cycles", "per cycle"),
        "branch-misses" => share_of("branches"),
        "cache-misses" => share_of("cache-references"),
        "stalled-cycles-frontend" | "stalled-cycles-backend" => share_of("cycles"),
        _ => match generic.strip_suffix("-misses")? {
            accesses if accesses.ends_with("prefetch") => share_of(&format!("{accesses}es")),
            accesses => share_of(&format!("{accesses}s")),
        },
    }
}

/// The most telling ratio that `all` allows for `count`.
pub fn ratio(count: &Count, all: &[Count]) -> Option<Ratio> {
    let divide = |generic: &str, domains: (bool, bool), factor: f64, unit: String| {
        let fits = |other: &&Count| {
            other.generic.as_deref() == Some(generic) && (other.user, other.kernel) == domains
        };
        let divisor = all.iter().find(fits)?.value.filter(|&value| value > 0)?;
        Some(Ratio { value: count.value? as f64 * factor / divisor as f64, unit })
    };
    let special = count.generic.as_deref().and_then(divisor);
    special
        .and_then(|(generic, factor, unit)| divide(&generic, (count.user, count.kernel), factor, unit))
        .or_else(|| match (&count.scale, count.unit) {
            (Some(scale), _) => divide("wall-time", (true, true), 1e9 * scale.factor, "per second".into()),
            (None, Unit::Count) if count.machine_wide => {
                divide("wall-time", (true, true), 1e9, "per second".into())
            }
            (None, Unit::Count) => divide("task-clock", (true, true), 1e9, "per CPU second".into()),
            (None, _) => None,
        })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::count::Origin;

    pub fn count(name: &str, generic: &str, value: u64) -> Count {
        let is_time = generic.ends_with("-clock") || generic.ends_with("-time");
        Count {
            name: name.into(),
            value: Some(value),
            unit: if is_time { Unit::Nanoseconds } else { Unit::Count },
            scale: None,
            running: 1.0,
            origin: Origin::Perf,
            user: true,
            kernel: !name.ends_with(":u"),
            machine_wide: false,
            generic: Some(generic.into()),
        }
    }

    #[test]
    fn counts_are_divided_by_their_partner_under_any_name_but_not_across_domains() {
        let all = [
            count("wall-time", "wall-time", 1_000_000_000),
            count("cpu-time", "task-clock", 2_000_000_000),
            count("PAPI_TOT_CYC", "cycles", 6_000_000_000),
            count("instructions", "instructions", 9_000_000_000),
            count("instructions:u", "instructions", 800),
            count("LLC-loads", "LLC-loads", 200),
            count("LLC-load-misses", "LLC-load-misses", 50),
        ];
        let ratios =
            all.each_ref().map(|count| ratio(count, &all).map(|it| format!("{} {}", it.value, it.unit)));
        let expected = [
            "",
            "2 CPUs busy",
            "3 GHz",
            "1.5 per cycle",
            "400 per CPU second",
            "100 per CPU second",
            "25 % of LLC-loads",
        ];
        assert_eq!(ratios.map(Option::unwrap_or_default), expected);
    }

    #[test]
    fn nothing_is_divided_by_zero() {
        let all = [count("cpu-time", "task-clock", 0), count("cycles", "cycles", 5)];
        assert_eq!(ratio(&all[1], &all), None);
    }
}
