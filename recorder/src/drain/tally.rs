//! Counts what became of an event's samples, and turns its readings into records.

use callgrove_format::record::{Lost, Record, Share, Throttled, Total};

use crate::source::{EventIndex, Reading};

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub samples: u64,
    pub lost: u64,
    /// The losses that the rings have reported; a reading may know of them sooner.
    lost_in_rings: u64,
    /// Nanoseconds throttled since the last reading.
    pub(super) throttled: u64,
    /// The last total, and whether it has yet to be written.
    last_total: Option<(Total, bool)>,
}

impl Tally {
    pub(super) fn lost_in_ring(&mut self, time: u64, event: EventIndex, count: u64) -> Option<Lost> {
        self.lost_in_rings += count;
        self.lost_so_far(time, event, self.lost_in_rings)
    }

    fn lost_so_far(&mut self, time: u64, event: EventIndex, so_far: u64) -> Option<Lost> {
        let count = so_far.saturating_sub(self.lost);
        self.lost += count;
        (count > 0).then_some(Lost { time, event: Some(event), count })
    }

    pub(super) fn read(
        &mut self,
        time: u64,
        Reading { event, count, lost, wanted, running }: Reading,
    ) -> Vec<Record> {
        let mut records = Vec::from_iter(self.lost_so_far(time, event, lost).map(Record::from));
        let duration = std::mem::take(&mut self.throttled);
        records.extend((duration > 0).then(|| Throttled { time, event, duration }.into()));
        records.extend((wanted > 0).then(|| Share { event, wanted, running }.into()));
        let Some(total) = count.map(|count| Total { time, event, count }) else { return records };
        // A command that is waiting should not make the trace grow, but the time when it last was is worth noting.
        let is_new = self.last_total.is_none_or(|(last, _)| last.count != total.count);
        let unsent = self.last_total.replace((total, !is_new)).filter(|&(_, unsent)| unsent);
        if is_new {
            records.extend(unsent.map(|(last, _)| last).into_iter().chain([total]).map(Record::from));
        }
        records
    }
}
