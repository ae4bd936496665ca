//! Reads perf.data, twice: first for its tasks and mappings, which may follow the samples that need them,
//! and then for the samples, which go through the same unwinder as a trace's.

mod binaries;
mod events;
mod file;
mod kernel;
mod stream;
mod survey;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use binaries::Binaries;
use callgrove_format::arch::Arch;
use callgrove_format::identity::Stamp;
use callgrove_format::kernel::Body;
use callgrove_format::record::{End, Method, Record, Run};
use file::PerfFile;
pub use file::is_perf_data;
use rustc_hash::FxHashMap;
use stream::Stream;
use survey::Survey;

use crate::module::Library;
use crate::profile::Profile;
use crate::replay::{Batch, Import, Progress};
use crate::text::{counted, printable, share};

fn damaged(how: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("the perf.data file is damaged: {how}; copy or record it again")
}

fn cut_off(place: &str) -> anyhow::Error {
    anyhow!("the perf.data file is cut off in {place}; copy or record it again")
}

pub fn read(path: &Path, file: &File, library: &Library, progress: Progress) -> Result<Profile> {
    let (source, facts) = PerfFile::open(path, file)?;
    let mut survey = Survey::of(&source, facts)?;
    let facts = &survey.facts;
    ensure!(!facts.is_stat, "it holds the counts of `perf stat`, and no samples; record with `perf record`");
    ensure!(
        survey.samples > 0 || !survey.has_hardware_trace,
        "it holds a hardware trace; turn that into samples with `perf inject --itrace`"
    );
    let arch = match &facts.arch[..] {
        b"" => Some(Arch::HOST),
        b"arm64" => Some(Arch::Aarch64),
        name => [Arch::X86_64, Arch::Aarch64].into_iter().find(|arch| arch.name().as_bytes() == name),
    };
    let (described, numbers) = facts.events.describe();
    let stamp = Stamp::of(&file.metadata()?);
    let mut binaries = Binaries::new(path, stamp.modified, &library.search);
    let mut records = binaries.identify(std::mem::take(&mut survey.records), &survey.facts);
    let (facts, times) = (&survey.facts, survey.times.start.min(survey.times.end)..survey.times.end);
    records.extend(
        described.iter().zip(0..).map(|(&(_, method), event)| Record::from(Method { event, ..method })),
    );
    records.push(End { time: times.end, status: None, charged_cpu_time: None }.into());
    let run = Run {
        arch: arch.unwrap_or(Arch::HOST),
        start: times.start,
        // perf's clock is tied to no other, but the file was last written when the recording ended.
        start_real: (stamp.modified.max(0) as u64).saturating_sub(times.end - times.start),
        command: facts
            .workload()
            .map_or_else(|| vec![path.as_os_str().as_encoded_bytes().to_vec()], <[_]>::to_vec),
        host: facts.host.clone(),
        kernel: facts.release.clone(),
        cpus: facts.cpus,
        recorder: String::new(),
        events: described.into_iter().map(|(event, _)| event).collect(),
        stack_window: facts.events.stack_window(),
        ring_size: 0,
        cache: Vec::new(),
    };

    let mut samples = Samples {
        stream: Stream::new(&source)?,
        survey: &survey,
        numbers,
        arch,
        counts: FxHashMap::default(),
        read: 0,
    };
    let mut failure = Ok(());
    let batches = std::iter::from_fn(|| {
        progress(samples.read as usize, survey.samples.max(1) as usize);
        samples.batch().map_err(|error| failure = Err(error)).ok().filter(|batch| !batch.is_empty())
    });
    let import = Import { run, records, folders: binaries.folders.clone(), size: source.size() };
    let mut kernel_is_unnamed = false;
    let mut profile = std::thread::scope(|scope| {
        // The kernel takes as long to list its symbols as a short run takes to unwind.
        let list = survey.has_kernel_samples.then(|| scope.spawn(|| kernel::Names::load(&survey)));
        import.replay(library, batches, |addresses| {
            let names = list.and_then(|list| list.join().ok()?);
            kernel_is_unnamed = names.is_none() && !addresses.is_empty();
            names.map_or(Vec::new(), |names| names.of(&addresses, &survey))
        })
    });
    failure?;
    name_processes(&mut profile, facts.events.tells_exec());

    let run = &mut profile.runs[0];
    run.info.timeless = !facts.events.has_times();
    if !facts.arch.is_empty() {
        run.info.arch = printable(&facts.arch);
    }
    let quality = &mut run.quality;
    (quality.by_perf, quality.lost) = (true, survey.lost());
    quality.damage.extend(
        source
            .is_unfinished
            .then(|| "perf was killed or is still running, so the last part is missing".to_owned()),
    );
    let all = quality.lost.saturating_add(quality.samples);
    let caveats = [
        (quality.lost > all / 100).then(|| format!("perf lost {} of the samples, and the totals lack them; give it a larger -m", share(quality.lost, all))),
        (survey.strays > 0).then(|| format!("{} of no known event are left out", counted(survey.strays, "sample"))),
        survey.has_hardware_trace.then(|| "its hardware trace is left out; `perf inject --itrace` turns that into samples".to_owned()),
        (arch.is_none() && quality.stack_window.is_some()).then(|| format!("stacks of {} cannot be unwound; record with `perf record -g`", run.info.arch)),
        kernel_is_unnamed.then(|| "the kernel has no names: its symbols are hidden, or it is not this machine's; analyse it where it was recorded".to_owned()),
    ];
    quality.caveats.extend(caveats.into_iter().flatten().chain(binaries.caveats));
    Ok(profile)
}

/// Old kernels do not say that a name came from `exec`, and perf does not for what was running before it.
/// Process 0 is the CPUs when they are idle.
fn name_processes(profile: &mut Profile, tells_exec: bool) {
    let threads = || profile.bundles.iter().map(|bundle| &bundle.thread);
    let leaders: FxHashMap<_, _> = threads()
        .filter(|thread| thread.pid == thread.tid)
        .map(|thread| (thread.pid, thread.name.clone()))
        .collect();
    for thread in profile.bundles.iter_mut().map(|bundle| &mut bundle.thread) {
        if let Some(name) = leaders.get(&thread.pid).filter(|_| !tells_exec || thread.process.is_empty()) {
            thread.process.clone_from(name);
        }
        if thread.pid == 0 {
            (thread.name, thread.process) = ("swapper".to_owned(), "swapper".to_owned());
        }
    }
}

/// The second reading.
struct Samples<'a> {
    stream: Stream<'a>,
    survey: &'a Survey,
    /// By event, its position in the run.
    numbers: Vec<u16>,
    arch: Option<Arch>,
    /// The last count that a sample read, by the counter's id and, if each has its own, the thread.
    counts: FxHashMap<(u64, u32), u64>,
    read: u64,
}

impl Samples<'_> {
    fn batch(&mut self) -> Result<Batch> {
        let (mut batch, events) = (Batch::default(), &self.survey.facts.events);
        while !batch.is_full() {
            let Some(record) = self.stream.next()? else { break };
            let Some(words) = record.words().filter(|_| record.header.is_sample()) else { continue };
            let Some(event) = events.of_record(words) else { continue };
            let attributes = &events.all[event];
            let parsed =
                attributes.layout.parse(words).map_err(|_| damaged("a sample does not fit its event"))?;
            let (Body::Sample(raw), time) =
                (parsed.body, if events.has_times() { parsed.time } else { record.number })
            else {
                continue;
            };
            self.read += 1;
            let mut counts = attributes.layout.counts(&raw).peekable();
            if counts.peek().is_none() {
                batch.push(
                    &raw,
                    time,
                    self.numbers[event],
                    raw.period.unwrap_or(attributes.period),
                    self.arch,
                );
            }
            // One event of a group samples, and each is charged with what it has counted since the last time.
            for (id, count) in counts {
                let Some(member) = events.of_id(id) else { continue };
                let last =
                    self.counts.insert((id, if attributes.is_inherited { raw.task.tid } else { 0 }), count);
                if let weight @ 1.. = count.saturating_sub(last.unwrap_or(0)) {
                    batch.push(&raw, time, self.numbers[member], weight, self.arch);
                }
            }
        }
        Ok(batch)
    }
}
