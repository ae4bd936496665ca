//! The parts of a perf.data file, and what its features say, as perf's `perf.data-file-format.txt` lays them out.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use memmap2::Mmap;
use rustc_hash::FxHashMap;

use super::events::Events;
use super::{cut_off, damaged};

const PIPE_HEADER: usize = 16;
/// Where a file's header has its sections, and its bitmap of features.
const ATTRIBUTES_AT: usize = 24;
const DATA_AT: usize = 40;
const FEATURES_AT: usize = 72;

const BUILD_IDS: u64 = 2;
const HOST: u64 = 3;
const RELEASE: u64 = 4;
const ARCH: u64 = 6;
const CPUS: u64 = 7;
const COMMAND: u64 = 11;
const EVENT_NAMES: u64 = 12;
const STAT: u64 = 19;
const FOLDER: u64 = 24;
const COMPRESSION: u64 = 27;

pub fn is_perf_data(head: &[u8]) -> bool {
    [b"PERFILE2", b"2ELIFREP", b"PERFFILE"].iter().any(|magic| head.starts_with(*magic))
}

/// Takes little-endian fields off the front of some bytes.
#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn at(bytes: &'a [u8], offset: usize) -> Self {
        Self(bytes.get(offset..).unwrap_or_default())
    }

    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub fn half(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub fn word(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.bytes(8)?.try_into().ok()?))
    }

    /// The rest, up to a zero.
    pub fn text(self) -> &'a [u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }

    /// Text that follows its length.
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.half()?;
        Some(Self(self.bytes(length as usize)?).text())
    }

    /// A place in the file.
    pub fn section(&mut self) -> Option<Range<usize>> {
        let (start, size) = (self.word()? as usize, self.word()? as usize);
        Some(start..start.checked_add(size)?)
    }
}

/// What perf says of a recording.
#[derive(Default)]
pub struct Facts {
    pub events: Events,
    /// By path.
    pub build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    pub host: Vec<u8>,
    pub release: Vec<u8>,
    pub arch: Vec<u8>,
    pub cpus: u32,
    command: Vec<Vec<u8>>,
    pub is_stat: bool,
    is_folder: bool,
}

impl Facts {
    pub fn take_feature(&mut self, feature: u64, bytes: &[u8]) -> Result<()> {
        ensure!(
            feature != COMPRESSION || matches!(Cursor::at(bytes, 4).half(), None | Some(0 | 1)),
            "it is compressed with something other than zstd; record without -z"
        );
        // perf has written empty features where it had nothing to say.
        let read = self.read_feature(feature, Cursor(bytes)).or(bytes.is_empty().then_some(()));
        read.ok_or_else(|| damaged(format_args!("its feature {feature} cannot be read")))
    }

    fn read_feature(&mut self, feature: u64, mut fields: Cursor) -> Option<()> {
        match feature {
            HOST => self.host = fields.string()?.to_vec(),
            RELEASE => self.release = fields.string()?.to_vec(),
            ARCH => self.arch = fields.string()?.to_vec(),
            CPUS => self.cpus = fields.half().and(fields.half())?,
            COMMAND => {
                self.command =
                    (0..fields.half()?).map(|_| fields.string().map(Vec::from)).collect::<Option<_>>()?
            }
            EVENT_NAMES => self.events.take_names(fields)?,
            BUILD_IDS => {
                while !fields.0.is_empty() {
                    let size = Cursor::at(fields.0, 4).half()? >> 16;
                    self.take_build_id(fields.bytes(size as usize)?)?;
                }
            }
            STAT => self.is_stat = true,
            FOLDER => self.is_folder = true,
            _ => {}
        }
        Some(())
    }

    pub fn take_build_id(&mut self, record: &[u8]) -> Option<()> {
        const HAS_SIZE: u32 = 1 << 15;
        const GUESTS: [u32; 2] = [4, 5];
        let mut fields = Cursor::at(record, 4);
        let (misc, _pid, id) = (fields.half()?, fields.half()?, fields.bytes(24)?);
        // Where it does not give the size, perf pads the shorter hashes with zeroes.
        let padded =
            || [8, 16].into_iter().find(|&size| id[size..20].iter().all(|&byte| byte == 0)).unwrap_or(20);
        let id = id.get(..if misc & HAS_SIZE != 0 { id[20].into() } else { padded() })?;
        if id.iter().any(|&byte| byte != 0) && !GUESTS.contains(&(misc & 7)) {
            self.build_ids.insert(fields.text().to_vec(), id.to_vec());
        }
        Some(())
    }

    /// The command that was recorded, or else perf's own.
    pub fn workload(&self) -> Option<&[Vec<u8>]> {
        let start = self.command.iter().position(|word| word == b"--").map_or(0, |dashes| dashes + 1);
        Some(&self.command[start..]).filter(|words| !words.is_empty())
    }

    /// Whether it was recorded on this machine, as far as names tell.
    pub fn is_of_this_host(&self) -> bool {
        self.host == rustix::system::uname().nodename().to_bytes()
    }

    /// Whether it was recorded under the running kernel, or the same before a reboot.
    pub fn is_of_this_kernel(&self) -> bool {
        self.is_of_this_host() && self.release == rustix::system::uname().release().to_bytes()
    }
}

/// Where a recording's records are.
pub struct PerfFile {
    /// `perf record --threads` writes a folder, with further files of records.
    parts: Vec<(Mmap, Range<usize>)>,
    /// Whether perf never completed the header, so that the last record may not be whole.
    pub is_unfinished: bool,
}

fn map(file: &File) -> Result<Mmap> {
    // SAFETY: the bytes are only read, through checked parsers. perf only appends to its file, and renames an old one.
    Ok(unsafe { Mmap::map(file) }?)
}

impl PerfFile {
    pub fn open(path: &Path, file: &File) -> Result<(Self, Facts)> {
        let (bytes, mut facts) = (map(file)?, Facts::default());
        match &bytes[..8] {
            b"2ELIFREP" => {
                bail!("it is a big-endian machine's perf.data; there, run `perf script` and fold the stacks")
            }
            b"PERFFILE" => {
                bail!("it is in the format of perf before 3.4; run `perf script` and fold the stacks")
            }
            _ => {}
        }
        let header = Cursor::at(&bytes, 8).word().ok_or_else(|| cut_off("its header"))? as usize;
        let (data, is_unfinished) = match header {
            PIPE_HEADER => (PIPE_HEADER..bytes.len(), false),
            FEATURES_AT..=4096 => read_sections(&bytes, header, &mut facts)?,
            _ => return Err(damaged("its header has an impossible size")),
        };
        let mut parts = vec![(bytes, data)];
        if facts.is_folder {
            let more = (0..)
                .map(|number| path.with_file_name(format!("data.{number}")))
                .take_while(|part| part.is_file());
            for part in more {
                let bytes =
                    map(&File::open(&part).with_context(|| format!("cannot open {}", part.display()))?)?;
                let whole = 0..bytes.len();
                parts.push((bytes, whole));
            }
        }
        Ok((Self { parts, is_unfinished }, facts))
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.parts.iter().map(|(bytes, data)| &bytes[data.clone()])
    }

    pub fn size(&self) -> u64 {
        self.parts.iter().map(|(bytes, _)| bytes.len() as u64).sum()
    }
}

/// Returns where the records are, and whether the file is unfinished.
fn read_sections(bytes: &[u8], header: usize, facts: &mut Facts) -> Result<(Range<usize>, bool)> {
    let header = bytes.get(..header).ok_or_else(|| cut_off("its header"))?;
    let section =
        |at| Cursor::at(header, at).section().ok_or_else(|| damaged("a section has an impossible size"));
    let (attributes, data) = (section(ATTRIBUTES_AT)?, section(DATA_AT)?);
    let size = Cursor::at(header, PIPE_HEADER)
        .word()
        .filter(|&size| size >= 80)
        .ok_or_else(|| damaged("its events have an impossible size"))?;
    let mut id_bytes = 0;
    for entry in
        bytes.get(attributes).ok_or_else(|| cut_off("its list of events"))?.chunks_exact(size as usize)
    {
        let (attributes, ids) = entry.split_at(entry.len() - 16);
        let ids =
            Cursor(ids).section().and_then(|ids| bytes.get(ids)).ok_or_else(|| cut_off("its events' ids"))?;
        id_bytes += ids.len();
        ensure!(id_bytes <= bytes.len(), damaged("its events' ids overlap"));
        facts.events.add(attributes, ids)?;
    }
    ensure!(data.end <= bytes.len(), cut_off("its records"));
    if data.is_empty() {
        return Ok((data.start..bytes.len(), true));
    }
    let (bitmap, mut sections) = (&header[FEATURES_AT..], Cursor::at(bytes, data.end));
    for feature in (0..8 * bitmap.len().min(32)).filter(|bit| bitmap[bit / 8] >> (bit % 8) & 1 != 0) {
        let content = sections.section().and_then(|place| bytes.get(place));
        facts.take_feature(feature as u64, content.ok_or_else(|| cut_off("the part after its records"))?)?;
    }
    Ok((data, false))
}
