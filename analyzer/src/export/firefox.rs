//! A Firefox Profiler file of the selected threads, weighed by one metric.

use std::io::{self, Write};
use std::time::Duration;

use callgrove_format::record::Unit;
use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, Profile, ReferenceTimestamp,
    SamplingInterval, StackHandle, ThreadHandle, Timestamp, WeightType,
};
use rustc_hash::FxHashMap;

use crate::cct::ThreadId;
use crate::ids::Id;
use crate::metrics::MetricId;
use crate::symbols::Origin;
use crate::views::{InstanceId, Scope};

/// The interval that is assumed where no time was sampled, in nanoseconds.
const USUAL_INTERVAL: u64 = 1_000_000;
/// A weight has 31 bits, and a greater one takes several samples. This bounds how many.
const GREATEST_TOTAL: u64 = 1 << 50;

/// Writes it uncompressed.
pub fn write(scope: &Scope, metric: MetricId, out: &mut dyn Write) -> io::Result<()> {
    let (info, described) = (&scope.profile.info, scope.profile.metric(metric));
    let interval = Some(scope.profile.sample_period()).filter(|&period| period > 0).unwrap_or(USUAL_INTERVAL);
    let (unit, weight_type) = match described.unit {
        Unit::Nanoseconds => (interval, WeightType::Samples),
        Unit::Count => (1, WeightType::Samples),
        Unit::Bytes => (1, WeightType::Bytes),
    };
    if scope
        .profile
        .twin(metric)
        .into_iter()
        .chain([metric])
        .any(|metric| scope.total(metric) / unit > GREATEST_TOTAL)
    {
        return Err(io::Error::other("the format holds totals of up to 2^50; use --pprof"));
    }
    let started = ReferenceTimestamp::from_duration_since_unix_epoch(Duration::from_nanos(info.started));
    let title = format!("{} of {}", described.name, info.command);
    let mut writer =
        Writer::new(scope, Profile::new(&title, started, SamplingInterval::from_nanos(interval)));
    let (mut processes, at) = (FxHashMap::default(), Timestamp::from_nanos_since_reference);
    for (index, bundle) in scope.profile.bundles.iter().enumerate() {
        let (profile, id, thread, file) =
            (scope.profile, ThreadId::at(index), &bundle.thread, &mut writer.file);
        let metric = profile.twin(metric).filter(|_| profile.run_of(id).is_base).unwrap_or(metric);
        let moments = scope.moments(id, metric);
        if moments.is_empty() {
            continue;
        }
        let process = *processes.entry((thread.run, thread.pid)).or_insert_with(|| {
            file.add_process(
                &profile.qualified(id, thread.process_label()),
                thread.pid,
                at(thread.life.start),
            )
        });
        let handle = file.add_thread(process, thread.tid, at(thread.life.start), thread.pid == thread.tid);
        file.set_thread_name(handle, &profile.thread_label(id));
        file.set_thread_end_time(handle, at(thread.life.end));
        file.set_thread_samples_weight_type(handle, weight_type.clone());
        // Weights are whole, so each path carries what rounding left it over to its next sample.
        let (mut stacks, mut carried) = (FxHashMap::default(), FxHashMap::default());
        for moment in moments {
            let stack = writer.stack(handle, moment.instance, &mut stacks);
            let sum = carried.entry(stack).or_insert(unit / 2);
            let mut weight = (*sum + moment.weight) / unit;
            *sum = (*sum + moment.weight) % unit;
            let cpu =
                CpuDelta::from_nanos(if described.unit == Unit::Nanoseconds { moment.weight } else { 0 });
            while weight > 0 {
                let part = i32::try_from(weight).unwrap_or(i32::MAX);
                writer.file.add_sample(handle, at(moment.time), stack, cpu, part);
                weight -= part as u64;
            }
        }
    }
    Ok(serde_json::to_writer(out, &writer.file)?)
}

struct Writer<'a> {
    scope: &'a Scope<'a>,
    file: Profile,
    user: CategoryHandle,
    kernel: CategoryHandle,
}

impl<'a> Writer<'a> {
    fn new(scope: &'a Scope<'a>, mut file: Profile) -> Self {
        file.set_symbolicated(true);
        let user = file.add_category("User", CategoryColor::Yellow);
        let kernel = file.add_category("Kernel", CategoryColor::Blue);
        Self { scope, file, user, kernel }
    }

    /// `known` has the thread's stacks so far.
    fn stack(
        &mut self,
        thread: ThreadHandle,
        instance: InstanceId,
        known: &mut FxHashMap<InstanceId, StackHandle>,
    ) -> Option<StackHandle> {
        let new: Vec<_> = self.scope.path(instance).take_while(|outer| !known.contains_key(outer)).collect();
        let mut stack = self.scope.path(instance).nth(new.len()).map(|outer| known[&outer]);
        for instance in new.into_iter().rev() {
            let label = self.scope.label_of(instance);
            let category = match self.scope.origin(label) {
                Some(Origin::User(_)) => self.user,
                Some(Origin::Kernel(_)) => self.kernel,
                _ => CategoryHandle::OTHER,
            };
            let frame = Frame::Label(self.file.intern_string(&self.scope.name(label)));
            let frame = FrameInfo { frame, category_pair: category.into(), flags: FrameFlags::empty() };
            let frame = self.file.intern_frame(thread, frame);
            stack = Some(*known.entry(instance).or_insert(self.file.intern_stack(thread, stack, frame)));
        }
        stack
    }
}
