//! Reads folded stacks: `outer;inner WEIGHT` on each line.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, bail};
use callgrove_format::record::Unit;
use encoding_rs_io::DecodeReaderBytesBuilder;
use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::named::Builder;
use super::{UNKNOWN, unreadable};
use crate::cct::{Cct, NodeId, SiteId};
use crate::ids::Id;
use crate::limits::{DEEPEST, Limits};
use crate::metrics::{Metric, MetricId};
use crate::profile::Profile;
use crate::symbols::{Frame, Link};
use crate::text::printable;

const LONGEST_LINE: u64 = 64 << 20;
/// Weights with fractions are kept in these parts of one.
const PARTS: u128 = 1_000_000;

pub fn read(source: impl Read, limits: Limits) -> Result<Profile> {
    let mut text =
        BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(source));
    let (mut paths, mut weights, mut line) = (Paths::new(), FxHashMap::<_, u128>::default(), Vec::new());
    let mut all_have_two = true;
    for number in 1u64.. {
        line.clear();
        match text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).map_err(unreadable)? as u64 {
            0 => break,
            LONGEST_LINE => bail!("line {number} is over 64 MiB long, which is the limit"),
            _ => {}
        }
        if line.trim_ascii().contains(&b'\r') {
            bail!("line {number} has a carriage return within it; save the file with LF or CRLF line ends");
        }
        if line.len() > DEEPEST && line.iter().filter(|&&byte| byte == b';').count() >= DEEPEST {
            bail!("line {number} has over {DEEPEST} frames, which is the limit");
        }
        match (line.trim_ascii(), split(line.trim_ascii())) {
            ([] | [b'#'] | [b'#', b' ', ..], _) => {}
            (_, Some((path, weight))) => {
                all_have_two = all_have_two && split(path).is_some();
                *weights.entry(paths.add(path)).or_default() += weight;
                limits.check_paths(&paths.builder.profile.cct)?;
            }
            _ if weights.is_empty() => bail!("{UNKNOWN}; make a trace with `rec -- COMMAND`"),
            _ => bail!(
                "line {number} is not `outer;inner WEIGHT` with a weight of 0 or more; mend or remove it"
            ),
        }
    }
    if weights.is_empty() {
        bail!("it has no stacks; check the command that made it");
    }
    paths.builder.run.quality.caveats.extend((all_have_two && weights.len() > 1).then(|| {
        "each line ends in two numbers, and the first is read as part of a name; to compare, give --base one file and analyze the other".to_owned()
    }));
    let are_whole = weights.values().all(|weight| weight % PARTS == 0);
    let (name, unit) = if are_whole { ("weight", PARTS) } else { ("microweight", 1) };
    for (node, weight) in weights {
        let Ok(weight) = (weight / unit).try_into() else { bail!("a weight is too large; scale them down") };
        paths.builder.charge(node, MetricId::at(0), weight)?;
    }
    Ok(paths.builder.finish(vec![Metric::cost(name, Unit::Count)]))
}

/// A line's path, and its weight in [`PARTS`].
fn split(line: &[u8]) -> Option<(&[u8], u128)> {
    let (path, weight) = line.split_at(line.iter().rposition(u8::is_ascii_whitespace)?);
    let weight = str::from_utf8(weight).ok()?.trim_ascii_start();
    let inexact = || weight.parse::<f64>().ok().filter(|weight| (0.0..2e19).contains(weight));
    let parts = match weight.parse::<u64>() {
        Ok(whole) => u128::from(whole) * PARTS,
        Err(_) => f64::round(inexact()? * PARTS as f64) as u128,
    };
    Some((path.trim_ascii_end(), parts))
}

struct Paths {
    builder: Builder,
    sites: FxHashMap<Box<[u8]>, SiteId>,
}

impl Paths {
    fn new() -> Self {
        Self { builder: Builder::new("folded stacks"), sites: FxHashMap::default() }
    }

    fn add(&mut self, path: &[u8]) -> NodeId {
        path.split(|&byte| byte == b';').fold(Cct::TOP, |parent, name| {
            let site = self.sites.get(name).copied().unwrap_or_else(|| {
                let shown = if name.is_empty() { "[unknown]".to_owned() } else { printable(name) };
                let function = self.builder.function(shown, None);
                let site =
                    self.builder.site(smallvec![Frame { function, location: None, link: Link::Called }]);
                *self.sites.entry(name.into()).or_insert(site)
            });
            self.builder.profile.cct.child(parent, site)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::export::Format;
    use crate::views::testing::export;

    fn again(text: &[u8]) -> Result<String> {
        Ok(export(&read(text, Limits(0))?.finish(true)?, Default::default(), Format::Folded))
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let text = "\u{feff}# made by a script\r\nmain;größe 1 30\r\n\r\nmain;b \t10 \r\nmain;b 2";
        let wide: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [text.as_bytes(), &wide] {
            assert_eq!(again(saved).unwrap(), "main;b 12\nmain;größe 1 30\n");
        }
    }

    #[test]
    fn fractions_keep_their_proportions() {
        assert_eq!(again(b"a 0.25\nb 1\n").unwrap(), "a 250000\nb 1000000\n");
        assert_eq!(again(b"a 2.0\nb 1e3\n").unwrap(), "a 2\nb 1000\n");
    }

    #[test]
    fn a_bad_line_is_named() {
        for line in ["a;b", "a -1", "a NaN", "a inf", "7", "a 1\rb 2"] {
            let error = again(format!("a 1\n\n{line}\n").as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("line 3 "), "{line}: {error}");
        }
        assert!(
            again(format!("a {0}\nb {0}\n", u64::MAX).as_bytes()).unwrap_err().to_string().contains("2^64")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(7), ..Default::default() })]

        #[test]
        fn what_is_read_is_written(paths in prop::collection::btree_map("[a-c]{1,2}(;[a-c]( [0-9])?){0,4}", 1..1u64 << 50, 1..20)) {
            let mut lines: Vec<_> = paths.iter().map(|(path, weight)| format!("{path} {weight}\n")).collect();
            let written = again(lines.concat().as_bytes()).unwrap();
            let mut written: Vec<_> = written.split_inclusive('\n').collect();
            lines.sort();
            written.sort_unstable();
            prop_assert_eq!(written, lines);
        }
    }
}
