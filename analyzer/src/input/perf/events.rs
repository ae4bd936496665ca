//! A recording's events: the shape of their records, and their names.

use anyhow::{Result, ensure};
use callgrove_format::kernel::{Layout, sample_type};
use callgrove_format::record::{Event, Method, Trigger, Unit};
use rustc_hash::FxHashMap;

use super::damaged;
use super::file::Cursor;

const MOST_EVENTS: usize = 4096;

/// Bits of `perf_event_attr`'s flags.
const INHERIT: u32 = 1;
const EXCLUDE_USER: u32 = 4;
const EXCLUDE_KERNEL: u32 = 5;
const FREQUENCY: u32 = 10;
const PRECISION: u32 = 15;
const SAMPLE_ID_ALL: u32 = 18;
const COMM_EXEC: u32 = 24;

/// For files that do not name their events: the kernel's hardware and software ones, by number.
const GENERIC: [&str; 2] = [
    "cycles instructions cache-references cache-misses branches branch-misses bus-cycles \
     stalled-cycles-frontend stalled-cycles-backend ref-cycles",
    "cpu-clock task-clock page-faults context-switches cpu-migrations minor-faults major-faults \
     alignment-faults emulation-faults dummy",
];
const SOFTWARE: u32 = 1;
const DUMMY: u64 = 9;

pub struct Attributes {
    pub layout: Layout,
    /// What a sample weighs unless it says.
    pub period: u64,
    pub is_inherited: bool,
    pub has_samples: bool,
    kind: u32,
    config: u64,
    rate: Option<u32>,
    flags: u64,
    window: u32,
    name: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Events {
    pub all: Vec<Attributes>,
    by_id: FxHashMap<u64, usize>,
}

impl Attributes {
    fn has(&self, flag: u32) -> bool {
        self.flags >> flag & 1 != 0
    }

    fn whole_name(&self) -> String {
        let generic =
            || Some(GENERIC.get(self.kind as usize)?.split(' ').nth(self.config as usize)?.to_owned());
        let given = self
            .name
            .as_ref()
            .filter(|name| !name.is_empty())
            .map(|name| String::from_utf8_lossy(name).into_owned());
        given.or_else(generic).unwrap_or_else(|| format!("event-{}-{:#x}", self.kind, self.config))
    }
}

/// Without modifiers such as `:ppp`, which perf adds by itself.
fn short_name(name: &str) -> String {
    let is_modifier = |letters: &str| letters.chars().all(|letter| "ukhpPGHSDIWebR".contains(letter));
    let before = |name, mark| {
        str::rsplit_once(name, mark).filter(|(rest, letters)| !rest.is_empty() && is_modifier(letters))
    };
    let (name, end) = before(name, '/').map_or((name, ""), |(name, _)| (name, "/"));
    [before(name, ':').map_or(name, |(name, _)| name), end].concat()
}

impl Events {
    /// Later fields are zero where an older perf has none.
    pub fn add(&mut self, attributes: &[u8], ids: &[u8]) -> Result<()> {
        ensure!(self.all.len() < MOST_EVENTS, "it has over {MOST_EVENTS} events, which is the limit");
        ensure!(attributes.len() >= 48, damaged("an event is too short"));
        let word = |at| Cursor::at(attributes, at).word().unwrap_or(0);
        let (flags, pace) = (word(40), word(16));
        let rate = (flags >> FREQUENCY & 1 != 0).then_some(pace as u32);
        let layout = Layout {
            sample_type: word(24),
            read_format: word(32),
            branch_sample_type: word(72),
            register_mask: word(80),
            lacks_trailer: flags >> SAMPLE_ID_ALL & 1 == 0,
        };
        self.by_id.extend(ids.as_chunks().0.iter().map(|&id| (u64::from_le_bytes(id), self.all.len())));
        self.all.push(Attributes {
            layout,
            period: if rate.is_some() { 1 } else { pace.max(1) },
            is_inherited: flags >> INHERIT & 1 != 0,
            has_samples: false,
            kind: word(0) as u32,
            config: word(8),
            rate,
            flags,
            window: if layout.has(sample_type::STACK_USER) { word(88) as u32 } else { 0 },
            name: None,
        });
        Ok(())
    }

    /// Reads the feature that describes each event again, with its name.
    pub fn take_names(&mut self, mut fields: Cursor) -> Option<()> {
        let (count, size) = (fields.half()?, fields.half()?);
        for position in 0..count as usize {
            let (_, ids, name) = (fields.bytes(size as usize)?, fields.half()?, fields.string()?);
            let id = Cursor(fields.bytes(8 * ids as usize)?).word();
            let event = id.and_then(|id| self.of_id(id)).unwrap_or(position);
            self.all.get_mut(event).into_iter().for_each(|event| event.name = Some(name.to_vec()));
        }
        Some(())
    }

    pub fn set_name(&mut self, id: u64, name: &[u8]) {
        self.of_id(id).into_iter().for_each(|event| self.all[event].name = Some(name.to_vec()));
    }

    pub fn of_id(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// The event that wrote a record. Those that perf makes up have no id, and the shape of the first event's.
    pub fn of_record(&self, words: &[u64]) -> Option<usize> {
        match self.all.first()?.layout.id(words) {
            Some(id @ 1..) if self.all.len() > 1 => self.of_id(id),
            _ => Some(0),
        }
    }

    pub fn has_times(&self) -> bool {
        self.all.iter().all(|event| event.layout.has(sample_type::TIME))
    }

    pub fn tells_exec(&self) -> bool {
        self.all.iter().any(|event| event.has(COMM_EXEC))
    }

    pub fn stack_window(&self) -> u32 {
        self.all.iter().map(|event| event.window).max().unwrap_or(0)
    }

    /// The events that are to be metrics, those with samples first; and for each of the file's, its position among them.
    pub fn describe(&self) -> (Vec<(Event, Method)>, Vec<u16>) {
        let is_idle_dummy =
            |event: &Attributes| (event.kind, event.config, event.has_samples) == (SOFTWARE, DUMMY, false);
        let mut order: Vec<_> = self.all.iter().enumerate().collect();
        order.sort_by_key(|(_, event)| (!event.has_samples, is_idle_dummy(event)));
        order.truncate(order.iter().filter(|(_, event)| !is_idle_dummy(event)).count().max(1));
        let names: Vec<_> =
            order.iter().map(|(_, event)| event.whole_name()).map(|name| (short_name(&name), name)).collect();
        let (mut described, mut numbers) = (Vec::<(Event, Method)>::new(), vec![0; self.all.len()]);
        for (&(index, event), (short, whole)) in order.iter().zip(&names) {
            let is_clear = names.iter().all(|other| other.1 == *whole || other.0 != *short);
            let mut name = if is_clear { short } else { whole }.clone();
            while name == crate::metrics::Metric::SAMPLES
                || described.iter().any(|(known, _)| known.name == name)
            {
                name += &format!("_{}", index + 1);
            }
            let unit =
                if event.kind == SOFTWARE && event.config <= 1 { Unit::Nanoseconds } else { Unit::Count };
            let period = match event.rate {
                Some(rate @ 1..) if unit == Unit::Nanoseconds => 1_000_000_000 / u64::from(rate),
                Some(_) => 0,
                None => event.period,
            };
            let (user, kernel) = (!event.has(EXCLUDE_USER), !event.has(EXCLUDE_KERNEL));
            let (trigger, precision) =
                (event.rate.map_or(Trigger::Period, Trigger::Rate), (event.flags >> PRECISION & 3) as u8);
            numbers[index] = described.len() as u16;
            described
                .push((Event { name, unit, period, user, kernel }, Method { event: 0, trigger, precision }));
        }
        (described, numbers)
    }
}
