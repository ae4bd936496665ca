//! Feeds the records of hardware events through a ring into the real drain and writer, as no PMU may be at hand.

use std::fs::File;
use std::os::unix::fs::FileExt;

use callgrove_format::arch::Arch;
use callgrove_format::batch::{BatchReader, Sample};
use callgrove_format::chunk::{Kind, TraceFile, TraceWriter};
use callgrove_format::record::{Event, Record, Run, Share, Unit};
use perf_event::Builder;
use perf_event::events::Hardware;

use super::doubles::Origin;
use super::open::layout_of;
use super::plan::Plan;
use super::ring::Ring;
use super::rings::{Slot, Writer as RingWriter};
use super::{Channel, Pace, Rings, Sampled};
use crate::cache::Cache;
use crate::drain::{Drain, Followers};
use crate::keep::Keeper;
use crate::machine::Machine;
use crate::source::Reading;
use crate::track::{Binaries, Tracker};
use crate::writer::Writer;

const PAGE: usize = 4096;
/// No process has this id.
const TASK: u64 = 0x7fff_fff0_7fff_fff0;
const CYCLES: u64 = 70;
const MISSES: u64 = 71;

fn record(kind: u64, fields: &[&[u64]]) -> Vec<u64> {
    let fields = fields.concat();
    [&[kind | (8 * (fields.len() as u64 + 1)) << 48], &fields[..]].concat()
}

/// A sample as perf_event_open(2) lays it out, with no callchain and no stack.
fn sample(id: u64, time: u64, period: &[u64]) -> Vec<u64> {
    let registers = vec![0x1000; Arch::HOST.perf_register_mask().count_ones() as usize];
    record(9, &[&[id, TASK, time], period, &[0, 2], &registers, &[0]])
}

fn ring_with(records: &[Vec<u64>]) -> Slot {
    let (file, words) = (tempfile::tempfile().unwrap(), records.concat());
    file.set_len(2 * PAGE as u64).unwrap();
    file.write_all_at(bytemuck::cast_slice(&words), PAGE as u64).unwrap();
    file.write_all_at(&(8 * words.len()).to_ne_bytes(), 1024).unwrap();
    Slot { channel: Channel::Samples(0), ring: Ring::map(&file, PAGE, PAGE).unwrap(), owner: file.into() }
}

#[test]
fn two_hardware_events_in_one_ring_keep_their_own_weights_losses_and_shares() {
    let event = |name: &str, period| Event {
        name: name.into(),
        unit: Unit::Count,
        period,
        user: true,
        kernel: false,
    };
    let events = vec![event("cycles", 0), event("cache-misses", 5000)];
    let records = [
        sample(CYCLES, 10, &[2_900_000]),
        sample(MISSES, 11, &[]),
        record(2, &[&[MISSES, 3, TASK, 12, MISSES]]),
        sample(CYCLES, 13, &[3_100_000]),
    ];
    let plan = Plan { samples: PAGE, tasks: 0, counts: 0, switches: 0, window: 0 };
    let mut rings = Rings::new(plan, vec![ring_with(&records)]);
    for (index, id, hardware, pace) in [
        (0, CYCLES, Hardware::CPU_CYCLES, Pace::Rate(1000)),
        (1, MISSES, Hardware::CACHE_MISSES, Pace::Period(5000)),
    ] {
        let mut sampled =
            Sampled::new(Builder::new(hardware), None, index, &events[usize::from(index)], pace);
        assert_eq!(sampled.sharpen(|builder| builder.attrs().precise_ip() <= 2), 2);
        let origin = Origin { root: 0, cpu: 0, event: Some(index) };
        rings.expect(vec![(id, RingWriter { origin, layout: layout_of(sampled.builder()) })]);
    }

    let (machine, file) = (Machine::probe().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let (command, host, kernel, recorder, cache) = Default::default();
    let run = Run {
        arch: Arch::HOST,
        start: 0,
        start_real: 0,
        command,
        host,
        kernel,
        cpus: 1,
        recorder,
        events,
        stack_window: 0,
        ring_size: 0,
        cache,
    };
    let writer = Writer::start(TraceWriter::new(file.reopen().unwrap()).unwrap()).unwrap();
    let keeper =
        Keeper::start(Cache { folder: None, owner: None, store_size: 0 }, machine.clock, writer.sender())
            .unwrap();
    let followers = Followers { tracker: Tracker::new(Binaries::new(&machine)), reader: None, waits: None };
    let mut drain = Drain::new(followers, writer.sender(), &keeper, &run, &[Default::default(); 2]);
    assert_eq!(rings.drain(100, |channel, event, record| drain.take(channel, event, record)), records.len());
    drain.reading(100, Reading { event: 1, count: Some(21_000), lost: 3, wanted: 80, running: 20 });
    drain.flush();
    drop(drain);
    keeper.finish();
    writer.finish().unwrap();

    let (trace, mut samples, mut state) =
        (TraceFile::open(File::open(file.path()).unwrap()).unwrap(), Vec::new(), Vec::new());
    for chunk in trace.chunks() {
        let payload = trace.payload(chunk).unwrap();
        let (mut rest, mut reader) = (&payload[..], BatchReader::<Sample>::new(&payload));
        while chunk.kind() == Kind::STATE && !rest.is_empty() {
            state.extend(Record::decode(&mut rest).unwrap());
        }
        while let Some(entry) = reader.read().unwrap() {
            samples.push((entry.time, entry.head.event, entry.head.weight));
        }
    }
    assert_eq!(samples, [(10, 0, 2_900_000), (11, 1, 5000), (13, 0, 3_100_000)]);
    let lost = state.iter().filter_map(|record| {
        if let Record::Lost(lost) = record { Some((lost.event, lost.count)) } else { None }
    });
    assert_eq!(lost.collect::<Vec<_>>(), [(Some(1), 3)]);
    assert!(state.contains(&Share { event: 1, wanted: 80, running: 20 }.into()), "{state:?}");
}
