//! Trims, scrubs and encodes samples.

use callgrove_format::address::Address;
use callgrove_format::arch::{Arch, REGISTERS};
use callgrove_format::batch::{Sample, UserState};
use callgrove_format::kernel::{Abi, RawSample};
use callgrove_format::stack::Snapshot;

use super::Drain;
use crate::keep::JitFile;
use crate::source::EventIndex;
use crate::track::{Extent, StackCopy};
use crate::waits::Caught;

impl Drain<'_> {
    pub fn sample(&mut self, time: u64, cpu: usize, event: EventIndex, raw: &RawSample) {
        // Zero is an idle CPU, or a process outside our pid namespace.
        if raw.task.pid == 0 {
            return;
        }
        if Some(event) == self.cpu_time {
            self.with_waits(|waits, _| waits.sampled(raw.task, time));
        }
        self.meet(time, raw.task.pid);
        if !self.tracker.knows(raw.task.pid) {
            self.rescan(time, raw.task.pid);
        }
        let kernel = raw.kernel_frames();
        for (depth, &address) in kernel.iter().enumerate() {
            if self.kernel_addresses.insert(address) {
                // A return address may already be in the next function.
                self.new_kernel_addresses.push(address.wrapping_sub(u64::from(depth > 0)));
            }
        }
        let weight = raw.period.unwrap_or(self.events[usize::from(event)].period);
        let user = match raw.abi {
            Abi::Native => UserState::Whole,
            Abi::Compat => UserState::Compat,
            Abi::None => UserState::None,
        };
        let head = Sample {
            task: raw.task,
            event,
            weight,
            address: raw.address.map(Address),
            cpu: cpu as u32,
            user,
        };
        let (pc, registers) = raw.user_registers(Arch::HOST);
        let extent = self.store(time, head, pc, registers, raw.stack, kernel);
        if raw.abi == Abi::Native && !self.holds_stacks[usize::from(event)] {
            self.reader.iter_mut().for_each(|reader| reader.note(raw.task, time, &extent));
        }
    }

    /// Stores the stack of a blocked thread, of whose registers only two are known.
    pub(super) fn blocked_sample(
        &mut self,
        event: EventIndex,
        &Caught { task, time, pc, sp, ref words }: &Caught,
    ) {
        let mut registers = [0; REGISTERS];
        registers[Arch::HOST.sp()] = sp;
        let head = Sample { task, event, weight: 0, address: None, cpu: 0, user: UserState::Whole };
        self.store(time, head, pc, registers, words, &[]);
    }

    #[inline]
    fn store(
        &mut self,
        time: u64,
        mut head: Sample,
        pc: u64,
        mut registers: [u64; REGISTERS],
        stack: &[u64],
        kernel: &[u64],
    ) -> Extent {
        if !self.samples.has_room(&head, stack.len()) {
            self.flush();
        }
        let (sp, fp) = (registers[Arch::HOST.sp()], registers[Arch::HOST.fp()]);
        let native = head.user == UserState::Whole;
        let copy = StackCopy { pc, sp, fp, words: if native && sp.is_multiple_of(8) { stack } else { &[] } };
        let (extent, mut filter) = self.tracker.survey(head.task, &copy);
        filter.is_code(pc);
        if native {
            head.user = if extent.is_cut { UserState::Cut } else { UserState::Whole };
            filter.scrub_registers(sp, &mut registers);
        } else {
            registers = [0; REGISTERS];
        }
        let snapshot = Snapshot { pc, sp, registers: &registers, words: &copy.words[..extent.words], kernel };
        self.samples.push(&head, time, &snapshot, &mut filter);
        self.tallies[usize::from(head.event)].samples +=
            u64::from(!self.holds_stacks[usize::from(head.event)]);
        if let Some(since) = self.tracker.newly_jitting(head.task.pid) {
            self.keeper.follow(head.task.pid, JitFile::perf_map(head.task.pid, since));
        }
        extent
    }
}
