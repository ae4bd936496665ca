//! The lives of threads, and the code of their processes.

use callgrove_format::arch::Arch;
use callgrove_format::kernel::{Activity, RawMapping, RawSample};
use callgrove_format::record::{Exit, Fork, Name, Task};

use super::Drain;
use crate::keep::JitFile;
use crate::target;
use crate::track::{open_jitdump, parse_maps};
use crate::waits::activity_of;

impl Drain<'_> {
    pub fn fork(&mut self, time: u64, task: Task, parent: Task) {
        self.meet(time, parent.pid);
        if !self.adopted.remove(&task) {
            self.tracker.fork(time, task, parent);
            self.note(Fork { time, task, parent });
            self.with_waits(|waits, _| waits.begin(task, time, Activity::Preempted));
        }
    }

    pub fn name(&mut self, time: u64, task: Task, name: &[u8], exec: bool) {
        if exec {
            self.with_waits(|waits, _| waits.exec(task, time));
            self.process_ended(task.pid);
            self.tracker.exec(time, task);
        } else {
            self.meet(time, task.pid);
        }
        self.note(Name { time, task, name: name.to_vec(), exec });
    }

    /// Stops following a thread's time off the CPU.
    pub fn ignore_waits(&mut self, time: u64, task: Task) {
        self.with_waits(|waits, _| waits.end(task, time));
    }

    pub fn exit(&mut self, time: u64, task: Task) {
        self.ignore_waits(time, task);
        self.adopted.remove(&task);
        self.tracker.exit(task);
        self.samples.release(task);
        self.reader.iter_mut().for_each(|reader| reader.release(task));
        if !self.tracker.knows(task.pid) {
            self.process_ended(task.pid);
        }
        self.note(Exit { time, task });
    }

    /// Notes the exact CPU time of a thread that has just begun, is sampled or is about to end.
    pub fn thread_clock(&mut self, task: Task, clock: u64) {
        self.with_waits(|waits, _| waits.thread_clock(task, clock));
    }

    fn process_ended(&mut self, pid: u32) {
        self.reader.iter_mut().for_each(|reader| reader.forget(pid));
        self.keeper.process_ended(pid);
    }

    pub fn mapping(&mut self, time: u64, raw: &RawMapping) {
        self.meet(time, raw.task.pid);
        if let Some(file) = open_jitdump(raw) {
            self.keeper.follow(raw.task.pid, JitFile::jitdump(file, time));
        } else if let Some(mapping) = self.tracker.map(time, raw) {
            self.note(mapping);
        }
    }

    /// Adopts a process that was running before the recording, the first time that it shows.
    #[inline]
    pub(super) fn meet(&mut self, time: u64, pid: u32) {
        if self.meets_strangers && !self.tracker.knows(pid) {
            self.adopt(time, pid, time);
        }
    }

    /// Writes the records that a running process would have had, if it had started at `time`.
    /// Its switches are recorded from `followed` on.
    pub fn adopt(&mut self, time: u64, pid: u32, followed: u64) {
        let first = Task { pid, tid: pid };
        // Its JIT compiler may have named code at any time before.
        self.tracker.exec(0, first);
        for task in target::threads(pid) {
            let Some((name, state)) = target::name_and_state(task) else { continue };
            if task != first {
                self.tracker.fork(time, task, first);
                self.note(Fork { time, task, parent: first });
            }
            self.note(Name { time, task, name, exec: task == first });
            self.adopted.insert(task);
            if !b"ZX".contains(&state) {
                self.with_waits(|waits, _| waits.begin(task, followed, activity_of(state)));
            }
        }
        parse_maps(&target::maps(pid), pid).for_each(|raw| self.mapping(time, &raw));
    }

    /// Reads a process's threads and mappings again, for when records of them were lost.
    pub(super) fn rescan(&mut self, time: u64, pid: u32) {
        self.state.extend(self.tracker.rescan(time, pid));
    }

    /// The agent does not see what a program maps with system calls of its own, so a sample in
    /// memory that it has not told of makes the recorder look, now and then.
    pub fn look_up_strange_code(&mut self, time: u64, sample: &RawSample) {
        let (pc, registers) = sample.user_registers(Arch::HOST);
        if self.tracker.should_rescan(time, sample.task, pc, registers[Arch::HOST.sp()]) {
            self.rescan(time, sample.task.pid);
        }
    }
}
