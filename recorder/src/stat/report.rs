//! The counts of a run, for a reader and for a program.

use bytesize::ByteSize;
use callgrove_format::text::printable;
use num_format::{Locale, ToFormattedString};
use serde_json::{Value, json};

use super::TIMES;
use super::ratios::{Ratio, ratio};
use crate::count::{Count, Origin, Unit};

pub struct Report {
    /// What was counted.
    pub subject: String,
    /// The command's exit status, if there was a command.
    pub status: Option<u8>,
    pub counts: Vec<Count>,
    /// How many of the counts, from the first, are the events of the run. The others only give times.
    pub chosen: usize,
    pub peak_memory: Option<u64>,
}

fn origin(count: &Count) -> &'static str {
    match count.origin {
        Origin::Perf => "perf",
        Origin::Rusage => "rusage",
        Origin::ProcStat => "/proc/stat",
        Origin::Clock => "clock",
    }
}

fn grouped(number: u64) -> String {
    number.to_formatted_string(&Locale::en)
}

fn milliseconds(nanoseconds: u64) -> String {
    format!("{}.{:03} ms", grouped(nanoseconds / 1_000_000), nanoseconds / 1000 % 1000)
}

fn amount(count: &Count) -> String {
    match (count.value, &count.scale) {
        (None, _) => "not counted".to_owned(),
        (Some(value), Some(scale)) => format!("{:.2} {}", value as f64 * scale.factor, scale.unit),
        (Some(value), None) if count.unit == Unit::Nanoseconds => milliseconds(value),
        (Some(value), None) => grouped(value),
    }
}

/// Whatever makes a count less than an exact one, of just what was asked for, by a perf event.
fn caveats(count: &Count) -> String {
    let share = (count.running * 100.0).min(99.9);
    let caveats = [
        (count.value.is_none(), "it never had a turn on a counter, so count fewer events at once".to_owned()),
        (count.value.is_some() && count.running < 1.0, format!("scaled up from {share:.1}% of the time")),
        (!count.kernel && !count.name.ends_with(":u"), "user code only".to_owned()),
        (count.machine_wide, "whole machine".to_owned()),
        (matches!(count.origin, Origin::Rusage | Origin::ProcStat), format!("from {}", origin(count))),
    ];
    let caveats: Vec<_> = caveats.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
    if caveats.is_empty() { String::new() } else { format!("({})", caveats.join("; ")) }
}

impl Report {
    /// The values of the [`TIMES`]. The kernel's split of CPU time is only a proportion of ticks, and its
    /// total includes the moment before `exec`, so that proportion is applied to the exact total.
    fn times(&self) -> [Option<u64>; 4] {
        let find = |(name, _)| self.counts.iter().find(|count| count.name == name)?.value;
        let [wall, cpu, user, system] = TIMES.map(find);
        let user =
            (|| Some((u128::from(cpu?) * u128::from(user?)).checked_div((user? + system?).into())? as u64))();
        [wall, cpu, user, cpu.zip(user).map(|(cpu, user)| cpu - user)]
    }

    pub fn text(&self) -> String {
        let row = |count: &Count| {
            let ratio = ratio(count, &self.counts).map(|Ratio { value, unit }| {
                let number =
                    if value < 1000.0 { format!("{value:.2}") } else { grouped(value.round() as u64) };
                format!("{number}{}{unit}", if unit.starts_with('%') { "" } else { " " })
            });
            [amount(count), count.name.clone(), ratio.unwrap_or_default(), caveats(count)]
        };
        let plain = |amount, name: &str| [amount, name.to_owned(), String::new(), String::new()];
        let mut rows: Vec<_> = self.counts[..self.chosen].iter().map(row).collect();
        rows.push(Default::default());
        for (time, label) in
            self.times().into_iter().zip(["elapsed", "on a CPU", "in user code", "in the kernel"])
        {
            rows.extend(time.map(|time| plain(milliseconds(time), label)));
        }
        rows.extend(self.peak_memory.map(|peak| plain(ByteSize(peak).to_string(), "peak memory")));

        let [first, second, third] =
            [0, 1, 2].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
        let status = self.status.map(|status| format!(" (exit status {status})")).unwrap_or_default();
        let heading = [format!("rec: counts for {}{status}", self.subject), String::new()];
        let table = rows.iter().map(|[amount, name, ratio, caveats]| {
            format!("  {amount:>first$}  {name:second$}  {ratio:third$}  {caveats}")
        });
        heading.into_iter().chain(table).map(|line| printable(line.trim_end().as_bytes()) + "\n").collect()
    }

    /// Quantities are in base units.
    pub fn json(&self) -> String {
        let chosen = &self.counts[..self.chosen];
        let details = chosen.iter().map(|count| {
            json!({
                "name": count.name,
                "count": count.value,
                "unit": if count.unit == Unit::Nanoseconds { "ns" } else { "count" },
                "scale": count.scale.as_ref().map(|scale| json!({"factor": scale.factor, "unit": scale.unit})),
                "running": count.running,
                "origin": origin(count),
                "user": count.user,
                "kernel": count.kernel,
                "machine_wide": count.machine_wide,
                "ratio": ratio(count, &self.counts).map(|ratio| json!({"value": ratio.value, "unit": ratio.unit})),
            })
        });
        let mut report = json!({
            "subject": self.subject,
            "exit_status": self.status,
            "counts": Value::from_iter(chosen.iter().map(|count| (count.name.clone(), count.value))),
            "events": Value::from_iter(details),
            "peak_memory": self.peak_memory,
        });
        for ((_, key), time) in TIMES.into_iter().zip(self.times()) {
            report[key] = time.into();
        }
        format!("{report:#}\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stat::ratios::tests::count;

    #[test]
    fn a_count_that_is_not_exact_says_so() {
        let counts = vec![
            Count { running: 0.625, ..count("cycles", "cycles", 3_000_000) },
            Count { running: 0.0, value: None, ..count("branches", "branches", 0) },
            Count { kernel: false, ..count("r1a8", "", 7) },
            count("cpu-time", "task-clock", 1_500_000),
        ];
        let report =
            Report { subject: "a\x1bb".into(), status: Some(3), counts, chosen: 3, peak_memory: None };
        assert_eq!(
            report.text(),
            "rec: counts for a\\u{1b}b (exit status 3)

    3,000,000  cycles    2.00 GHz              (scaled up from 62.5% of the time)
  not counted  branches                        (it never had a turn on a counter, so count fewer events at once)
            7  r1a8      4,667 per CPU second  (user code only)

     1.500 ms  on a CPU
"
        );
        let json: Value = serde_json::from_str(&report.json()).unwrap();
        assert_eq!(json["counts"], json!({"cycles": 3_000_000, "branches": null, "r1a8": 7}));
        assert_eq!((&json["events"][0]["running"], &json["cpu_time"]), (&json!(0.625), &json!(1_500_000)));
    }
}
