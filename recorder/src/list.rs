//! `rec --list`.

use anyhow::Result;
use callgrove_format::text::printable;
use serde_json::{Value, json};

use crate::events::Offer;
use crate::modes::print;
use crate::report::say;

/// Without a pattern, a source with more events than this is only counted.
const MOST_OF_A_SOURCE: usize = 60;
/// Without a pattern, this many of the events that one cause makes unavailable are named.
const EXAMPLES: usize = 5;

/// Prints the offers that match `pattern`, and gives the status to exit with.
pub fn show(offers: Vec<Offer>, pattern: Option<&str>, json: bool) -> Result<u8> {
    let offers = select(offers, pattern.unwrap_or_default());
    if json {
        let entry = |Offer { name, source, description, reason }| {
            let available = reason.is_none();
            json!({"name": name, "source": source, "description": description, "available": available, "reason": reason})
        };
        return print(format!("{:#}\n", Value::from_iter(offers.into_iter().map(entry))));
    }
    if offers.is_empty() {
        say(format_args!("no event matches {:?}; `rec --list` shows them all", pattern.unwrap_or_default()));
    }
    print(text(&offers, pattern.is_none()))
}

/// Those of the source `pattern`, and those with it in their name; failing that, in their description.
fn select(offers: Vec<Offer>, pattern: &str) -> Vec<Offer> {
    let pattern = pattern.to_lowercase();
    let is_in = |text: &str| {
        let text = text.to_lowercase();
        pattern.split('*').try_fold(&text[..], |rest, part| Some(rest.split_once(part)?.1)).is_some()
    };
    let (named, mut others): (Vec<_>, Vec<_>) =
        offers.into_iter().partition(|offer| offer.source == pattern || is_in(&offer.name));
    // Where tracepoints cannot be listed, one entry stands for them all and has the reason.
    others.retain(|offer| {
        is_in(&offer.description)
            || (pattern.contains(':') && offer.name == "SUBSYSTEM:NAME" && offer.reason.is_some())
    });
    if named.is_empty() { others } else { named }
}

/// Groups in the order in which they first appear.
fn group<'a>(offers: &[&'a Offer], key: impl Fn(&'a Offer) -> &'a str) -> Vec<Vec<&'a Offer>> {
    let mut groups: Vec<Vec<&Offer>> = Vec::new();
    for &offer in offers {
        match groups.iter_mut().find(|group| key(group[0]) == key(offer)) {
            Some(group) => group.push(offer),
            None => groups.push(vec![offer]),
        }
    }
    groups
}

fn text(offers: &[Offer], brief: bool) -> String {
    fn reason(offer: &Offer) -> &str {
        offer.reason.as_deref().unwrap_or_default()
    }
    let rows = |offers: &[&Offer]| -> Vec<String> {
        let width = offers.iter().map(|offer| offer.name.len()).fold(24, usize::max).min(48);
        offers.iter().map(|offer| format!("  {:width$}  {}", offer.name, offer.description)).collect()
    };
    let (available, unavailable): (Vec<_>, Vec<_>) = offers.iter().partition(|offer| offer.reason.is_none());
    let mut sections = Vec::new();
    for offers in group(&available, |offer| offer.source) {
        let source = offers[0].source;
        let body = match offers.len() {
            count if brief && count > MOST_OF_A_SOURCE => {
                vec![format!("  {count} events, which `rec --list {source}` shows")]
            }
            _ => rows(&offers),
        };
        sections.push((source.to_owned(), body));
    }
    // A reason is a cause and then a next step, which can differ from event to event.
    let cause =
        |offer| if brief { reason(offer).split(';').next().unwrap_or_default() } else { reason(offer) };
    for offers in group(&unavailable, cause) {
        let general = offers.iter().map(|offer| reason(offer)).min_by_key(|reason| reason.len());
        let mut names: Vec<_> = offers.iter().take(EXAMPLES).map(|offer| offer.name.clone()).collect();
        names.extend((offers.len() > EXAMPLES).then(|| format!("and {} more", offers.len() - EXAMPLES)));
        let body = if brief { vec![format!("  {}", names.join(", "))] } else { rows(&offers) };
        sections.push((format!("unavailable: {}", general.unwrap_or_default()), body));
    }
    if brief {
        let hint = "-e also takes raw codes (r1a8) and a PMU's terms (cpu/event=0x3c/). `rec --list '*'` shows everything.";
        sections.push((hint.to_owned(), Vec::new()));
    }
    let section = |(heading, body): (String, Vec<String>)| -> String {
        [heading].iter().chain(&body).map(|line| printable(line.as_bytes()) + "\n").collect()
    };
    sections.into_iter().map(section).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(name: &str, source: &'static str, reason: Option<&str>) -> Offer {
        Offer { name: name.into(), source, description: "of pages".into(), reason: reason.map(Into::into) }
    }

    #[test]
    fn a_pattern_is_a_source_or_part_of_a_name_and_only_then_of_a_description() {
        let offers =
            [offer("page-faults", "software", None), offer("sched:sched_switch", "tracepoint", None)];
        let found =
            |pattern| Vec::from_iter(select(offers.to_vec(), pattern).into_iter().map(|offer| offer.name));
        assert_eq!(found("PAGE"), ["page-faults"]);
        assert_eq!(found("sched:*tch"), ["sched:sched_switch"]);
        assert_eq!(found("tracepoint"), ["sched:sched_switch"]);
        assert_eq!(found("of pages").len(), 2);
        assert!(found("tch*sched").is_empty());
    }

    #[test]
    fn a_thousand_unavailable_events_take_two_lines_unless_they_are_asked_for() {
        let mut offers: Vec<_> =
            (0..1000).map(|n| offer(&format!("e{n}"), "cache", Some("no PMU"))).collect();
        offers.push(offer("odd\x1b[0m", "software", None));
        let brief = text(&offers, true);
        assert!(brief.starts_with("software\n  odd\\u{1b}[0m "), "{brief}");
        assert!(brief.contains("unavailable: no PMU\n  e0, e1, e2, e3, e4, and 995 more\n\n"), "{brief}");
        assert!(text(&offers, false).contains("\n  e999 "));
    }
}
