//! The first reading of a recording: everything but the samples' contents.

use std::ops::Range;

use anyhow::{Result, ensure};
use callgrove_format::address::{Address, FileOffset};
use callgrove_format::kernel::{Body, MappedFile, RawMapping, sample_type};
use callgrove_format::record::{Backing, Exit, Fork, Mapping, Name, Record};

use super::binaries::Clue;
use super::damaged;
use super::file::{Cursor, Facts, PerfFile};
use super::stream::{self, HARDWARE_TRACE, Stream};

/// From here on, records are perf's own.
const ATTRIBUTES: u32 = 64;
const BUILD_ID: u32 = 67;
const EVENT_UPDATE: u32 = 78;
const FEATURE: u32 = 80;
const UPDATE_OF_NAME: u64 = 2;

const IN_KERNEL: u16 = 1;
const IN_GUEST: [u16; 2] = [4, 5];

/// Where the kernel, or one of its modules, was.
pub struct KernelPart {
    pub name: Vec<u8>,
    pub range: Range<u64>,
    /// For the kernel proper, the address of the symbol that ends its name.
    pub reference: u64,
}

#[derive(Default)]
pub struct Survey {
    pub facts: Facts,
    /// In the order of time. A mapping is still to be given its backing.
    pub records: Vec<(u64, Record, Option<Clue>)>,
    pub kernel: Vec<KernelPart>,
    /// Those of the first sample and the last.
    pub times: Range<u64>,
    pub samples: u64,
    /// The samples of events that the file does not describe.
    pub strays: u64,
    /// By the rings' account, and by the events'.
    losses: [u64; 2],
    pub has_kernel_samples: bool,
    pub has_hardware_trace: bool,
}

impl Survey {
    pub fn of(file: &PerfFile, facts: Facts) -> Result<Self> {
        let (mut survey, mut stream) = (Self { facts, ..Self::default() }, Stream::new(file)?);
        survey.times.start = u64::MAX;
        while let Some(record) = stream.next()? {
            if record.header.kind < ATTRIBUTES {
                survey.take_kernels(&record)
            } else {
                survey.take_perfs(&record)
            }?;
        }
        ensure!(!survey.facts.events.all.is_empty(), damaged("it describes no event"));
        survey.records.sort_by_key(|(time, ..)| *time);
        Ok(survey)
    }

    /// A newer perf tells of each loss in both ways.
    pub fn lost(&self) -> u64 {
        self.losses[0].max(self.losses[1])
    }

    fn take_perfs(&mut self, record: &stream::Record) -> Result<()> {
        let (mut fields, short) =
            (Cursor::at(record.bytes, 8), || damaged("one of perf's own records is too short"));
        match record.header.kind {
            ATTRIBUTES => {
                let attributes = Cursor::at(fields.0, 4)
                    .half()
                    .and_then(|size| fields.bytes(if size == 0 { 64 } else { size as usize }));
                self.facts.events.add(attributes.ok_or_else(short)?, fields.0)?;
            }
            BUILD_ID => self.facts.take_build_id(record.bytes).ok_or_else(short)?,
            EVENT_UPDATE if fields.word() == Some(UPDATE_OF_NAME) => {
                self.facts.events.set_name(fields.word().ok_or_else(short)?, fields.text())
            }
            FEATURE => self.facts.take_feature(fields.word().ok_or_else(short)?, fields.0)?,
            HARDWARE_TRACE => self.has_hardware_trace = true,
            _ => {}
        }
        Ok(())
    }

    fn take_kernels(&mut self, record: &stream::Record) -> Result<()> {
        let (events, mode) = (&mut self.facts.events, record.header.misc & 7);
        let words = record.words().ok_or_else(|| damaged("a record has an impossible size"))?;
        ensure!(!events.all.is_empty(), damaged("its records begin before it describes an event"));
        let (event, has_times) = (events.of_record(words), events.has_times());
        let layout = events.all[event.unwrap_or(0)].layout;
        let time = if has_times { layout.time(words).unwrap_or(0) } else { record.number };
        if record.header.is_sample() {
            let Some(event) = event else {
                self.strays += 1;
                return Ok(());
            };
            if !std::mem::replace(&mut events.all[event].has_samples, true)
                && layout.has(sample_type::READ)
                && let Ok(Body::Sample(raw)) = layout.parse(words).map(|parsed| parsed.body)
            {
                let members: Vec<_> = layout.counts(&raw).filter_map(|(id, _)| events.of_id(id)).collect();
                members.into_iter().for_each(|member| events.all[member].has_samples = true);
            }
            (self.samples, self.times) =
                (self.samples + 1, self.times.start.min(time)..self.times.end.max(time));
            self.has_kernel_samples |= mode == IN_KERNEL;
            return Ok(());
        }
        let parsed = layout
            .parse(words)
            .map_err(|_| damaged(format_args!("a record of type {} is too short", record.header.kind)))?;
        let is_made_up = time == 0;
        let noted: Record = match parsed.body {
            Body::Mapping(raw) => {
                self.map(time, mode, &raw, words);
                return Ok(());
            }
            // For a process that was running before it, perf makes up a fork that never copied these mappings.
            Body::Fork { task, .. } if is_made_up && task.pid == task.tid => return Ok(()),
            Body::Fork { task, parent } => Fork { time, task, parent }.into(),
            Body::Name { task, name, exec } => Name { time, task, name: name.to_vec(), exec }.into(),
            Body::Exit { task } => Exit { time, task }.into(),
            Body::Lost { count } | Body::LostSamples { count } => {
                let lost = &mut self.losses[usize::from(matches!(parsed.body, Body::LostSamples { .. }))];
                *lost = lost.saturating_add(count);
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.records.push((time, noted, None));
        Ok(())
    }

    fn map(&mut self, time: u64, mode: u16, raw: &RawMapping, words: &[u64]) {
        /// Which word of the longer kind of record has the inode's generation.
        const GENERATION: usize = 7;
        let &RawMapping { task, start, length, offset, file, executable, path } = raw;
        if mode == IN_KERNEL {
            if let MappedFile::BuildId(id) = file {
                self.facts.build_ids.insert(
                    path.split_inclusive(|&byte| byte == b']').next().unwrap_or(path).to_vec(),
                    id.to_vec(),
                );
            }
            self.kernel.push(KernelPart {
                name: path.to_vec(),
                range: start..start.saturating_add(length),
                reference: offset,
            });
        } else if executable && !IN_GUEST.contains(&mode) {
            let (build_id, inode) = match file {
                MappedFile::BuildId(id) => (Some(id.to_vec()).filter(|id| !id.is_empty()), None),
                MappedFile::Inode(0) => (None, None),
                MappedFile::Inode(inode) => (None, Some((inode, words[GENERATION]))),
            };
            let (start, offset, backing) = (Address(start), FileOffset(offset), Backing::Anonymous);
            let mapping = Mapping { time, pid: task.pid, start, length, offset, executable, backing };
            self.records.push((time, mapping.into(), Some(Clue { path: path.to_vec(), build_id, inode })));
        }
    }
}
