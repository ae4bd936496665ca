//! CUPTI's records of kernels, copies and fills.
//!
//! They have grown with most releases, but in the headers of CUDA 12.0 to 13.5 the fields here have not moved:
//! `CUpti_ActivityKernel9` to `13`, `Memcpy5` to `7`, `Memset4` and `5`, and `MemcpyPtoP4` and `5`.

use callgrove_format::record::{GpuName, GpuWork};
use rustc_hash::FxHashMap;

const COPY: u32 = 1;
const FILL: u32 = 2;
const KERNEL: u32 = 10;
const PEER_COPY: u32 = 22;

/// Where every kind has its times, and where a copy has its direction and its size.
const START: usize = 16;
const END: usize = 24;
const DIRECTION: usize = 4;
const BYTES: usize = 8;

/// By `CUpti_ActivityMemcpyKind`. An array is on a device.
const COPIES: [&str; 11] = [
    "<copy>",
    "<copy host to device>",
    "<copy device to host>",
    "<copy host to device>",
    "<copy device to host>",
    "<copy within device>",
    "<copy within device>",
    "<copy within device>",
    "<copy within device>",
    "<copy host to host>",
    "<copy device to device>",
];

#[derive(Debug, PartialEq)]
pub enum Decoded {
    /// With its name, the first time that has occurred.
    Work(Option<GpuName>, GpuWork),
    /// The work was not finished, or could not be timed.
    Untimed,
    /// The program has asked CUPTI for another kind.
    Other,
}

#[derive(Default)]
pub struct Decoder {
    names: FxHashMap<Vec<u8>, u32>,
}

impl Decoder {
    /// `record` is at least its first 96 bytes, and `kernel` the name that it points to.
    pub fn decode(&mut self, pid: u32, record: &[u8], kernel: &[u8]) -> Decoded {
        let half = |at: usize| bytemuck::pod_read_unaligned::<u32>(&record[at..at + 4]);
        let word = |at: usize| bytemuck::pod_read_unaligned::<u64>(&record[at..at + 8]);
        let copy = || COPIES.get(usize::from(record[DIRECTION])).unwrap_or(&COPIES[0]).as_bytes();
        let (name, bytes, places) = match half(0) {
            KERNEL => (if kernel.is_empty() { b"<kernel>" } else { kernel }, 0, [40, 48, 92]),
            COPY => (copy(), word(BYTES), [32, 40, 44]),
            PEER_COPY => (copy(), word(BYTES), [32, 40, 60]),
            FILL => (&b"<memset>"[..], 0, [32, 40, 44]),
            _ => return Decoded::Other,
        };
        let (time, [device, stream, correlation]) = (word(START), places.map(half));
        let Some(duration) = word(END).checked_sub(time).filter(|_| time > 0) else {
            return Decoded::Untimed;
        };
        let (known, next) = (self.names.get(name).copied(), self.names.len() as u32);
        let new = known.is_none().then(|| GpuName {
            number: *self.names.entry(name.to_vec()).or_insert(next),
            name: name.to_vec(),
        });
        Decoded::Work(
            new,
            GpuWork { time, duration, pid, device, stream, correlation, name: known.unwrap_or(next), bytes },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every field holds its own offset, but for the kind, the direction and the end.
    fn record(kind: u32, end: u64) -> Vec<u8> {
        let mut halves: Vec<u32> =
            (0..28).map(|at| if matches!(at, 3 | 5 | 7) { 0 } else { 4 * at }).collect();
        (halves[0], halves[1], halves[6]) = (kind, 10, end as u32);
        bytemuck::cast_slice(&halves).to_vec()
    }

    #[test]
    fn each_kind_has_its_own_fields_and_a_name_is_given_once() {
        let mut decoder = Decoder::default();
        for (kind, name, number, [device, stream, correlation], bytes) in [
            (KERNEL, Some("_Z1fv"), 0, [40, 48, 92], 0),
            (KERNEL, None, 0, [40, 48, 92], 0),
            (PEER_COPY, Some("<copy device to device>"), 1, [32, 40, 60], 8),
            (FILL, Some("<memset>"), 2, [32, 40, 44], 0),
        ] {
            let work =
                GpuWork { time: 16, duration: 4, pid: 7, device, stream, correlation, name: number, bytes };
            let name = name.map(|name| GpuName { number, name: name.into() });
            assert_eq!(decoder.decode(7, &record(kind, 20), b"_Z1fv"), Decoded::Work(name, work));
        }
        assert_eq!(
            [(COPY, 0), (99, 20)].map(|(kind, end)| decoder.decode(7, &record(kind, end), b"")),
            [Decoded::Untimed, Decoded::Other]
        );
    }
}
