//! Decides which files a recording's mappings were of. perf often stores no build id: not with `-z`, nor in a pipe.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use callgrove_format::address::Address;
use callgrove_format::identity::{Identity, Stamp};
use callgrove_format::record::{Backing, JitSymbol, Mapping, Record, Vdso};
use callgrove_format::{perf_map, vdso};
use rustc_hash::FxHashMap;

use super::file::Facts;
use crate::module::{Elf, Search};
use crate::text::printable;

/// How the names of memory that no binary backs begin, where they look like paths.
const ANONYMOUS: [&str; 5] = ["//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "/memfd:"];
const LARGEST_PERF_MAP: u64 = 1 << 30;

/// What a mapping says of its file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Clue {
    pub path: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
    /// With its generation, which tells apart the files that have had the number.
    pub inode: Option<(u64, u64)>,
}

/// Where perf keeps copies of the binaries that it has recorded.
pub fn perf_cache() -> Option<PathBuf> {
    std::env::var_os("PERF_BUILDID_DIR")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".debug")))
}

pub struct Binaries {
    /// The places that the recording adds to the search.
    pub folders: Vec<PathBuf>,
    pub caveats: BTreeSet<String>,
    search: Search,
    /// When the recording ended, in nanoseconds since 1970.
    ended: i64,
    guessed: FxHashMap<Clue, Identity>,
}

impl Binaries {
    pub fn new(input: &Path, ended: i64, search: &Search) -> Self {
        let beside = Path::new(".").join(input).parent().map(Path::to_owned);
        let (folders, mut search): (Vec<_>, _) =
            (beside.into_iter().chain(perf_cache()).collect(), search.clone());
        search.folders.extend_from_slice(&folders);
        Self { folders, caveats: BTreeSet::new(), search, ended, guessed: FxHashMap::default() }
    }

    /// Gives each mapping its backing, and adds the vDSO and the names of generated code.
    pub fn identify(&mut self, records: Vec<(u64, Record, Option<Clue>)>, facts: &Facts) -> Vec<Record> {
        let (mut jitting, mut vdso_id) = (FxHashMap::default(), None);
        let mut identify = |(_, mut record, clue): (u64, Record, Option<Clue>)| {
            if let (Record::Mapping(mapping), Some(mut clue)) = (&mut record, clue) {
                clue.build_id = clue.build_id.take().or_else(|| facts.build_ids.get(&clue.path).cloned());
                let is_file = clue.path.starts_with(b"/")
                    && !ANONYMOUS.iter().any(|name| clue.path.starts_with(name.as_bytes()));
                if is_file {
                    clue.path.truncate(clue.path.strip_suffix(b" (deleted)").unwrap_or(&clue.path).len());
                    mapping.backing =
                        Backing::File { identity: self.identity(&clue, mapping, facts), path: clue.path };
                } else if clue.path == b"[vdso]" && mapping.start.0 > u32::MAX.into() {
                    // It is mapped whole, whatever offset old kernels give.
                    (mapping.backing, mapping.offset.0, vdso_id) = (Backing::Vdso, 0, Some(clue.build_id));
                } else {
                    jitting.insert(mapping.pid, mapping.time);
                }
            }
            record
        };
        let mut records: Vec<_> = records.into_iter().map(&mut identify).collect();
        records.extend(vdso_id.and_then(|id| vdso_image(id, facts)).map(|image| Vdso { image }.into()));
        let mut jitting: Vec<_> = jitting.into_iter().collect();
        jitting.sort_unstable();
        records.extend(
            jitting.into_iter().flat_map(|(pid, time)| self.jit_symbols(pid, time, facts)).map(Record::from),
        );
        records
    }

    fn identity(&mut self, clue: &Clue, mapping: &Mapping, facts: &Facts) -> Identity {
        if let Some(known) =
            clue.build_id.clone().map(Identity::BuildId).or_else(|| self.guessed.get(clue).cloned())
        {
            return known;
        }
        let identity = self.guess(clue, mapping, facts).unwrap_or(Identity::Stamp(Stamp {
            inode: 0,
            size: 0,
            modified: 0,
        }));
        self.guessed.insert(clue.clone(), identity.clone());
        identity
    }

    /// The very file that was mapped if it is unchanged, or else a copy that the user has supplied.
    fn guess(&mut self, clue: &Clue, mapping: &Mapping, facts: &Facts) -> Option<Identity> {
        let path = Path::new(OsStr::from_bytes(&clue.path));
        let mapped = mapping.offset.0..mapping.offset.0.saturating_add(mapping.length);
        let open = |path: &Path| {
            let elf = Elf::open(path).filter(Elf::has_code)?;
            Some((Stamp::of(&elf.origin.as_ref()?.1), elf))
        };
        let identity = |stamp, elf: &Elf| {
            elf.build_id().map_or(Identity::Stamp(stamp), |id| Identity::BuildId(id.to_vec()))
        };
        let here = open(path);
        let is_changed = |stamp: &Stamp| stamp.modified > self.ended;
        if let Some((stamp, elf)) = here.as_ref().filter(|(stamp, _)| !is_changed(stamp)) {
            let is_same = |(inode, then)| {
                stamp.inode == inode && (then == 0 || generation(path).is_none_or(|now| now == then))
            };
            if clue.inode.map_or(facts.is_of_this_host(), is_same) {
                return Some(identity(*stamp, elf));
            }
        }
        // The file that has just been refused does not become a copy by lying in one of the folders.
        let refused =
            here.map(|(stamp, _)| stamp).filter(|stamp| is_changed(stamp) || facts.is_of_this_host());
        let mut places = self.search.places(path);
        places.pop();
        let (stamp, elf) = places
            .iter()
            .filter_map(|place| open(place))
            .find(|(stamp, elf)| Some(*stamp) != refused && elf.has_code_at(mapped.clone()))?;
        self.caveats.insert(format!(
            "perf stored no build id for {}, so {} is taken for it by its name; record with --buildid-mmap to be sure",
            printable(&clue.path),
            printable(elf.origin.as_ref()?.0.as_os_str().as_bytes())
        ));
        Some(identity(stamp, &elf))
    }

    /// A perf map has no times, so an address that was used twice has its last name.
    fn jit_symbols(&self, pid: u32, time: u64, facts: &Facts) -> Vec<JitSymbol> {
        let mut places = self.search.places(format!("/tmp/perf-{pid}.map").as_ref());
        places.truncate(places.len() - usize::from(!facts.is_of_this_host()));
        let Some(file) =
            places.iter().filter(|place| place.is_file()).find_map(|place| File::open(place).ok())
        else {
            return Vec::new();
        };
        let symbol = |line: Vec<u8>| {
            let (start, length, name) = perf_map::parse_line(&line)?;
            Some(JitSymbol { time, pid, start: Address(start), length, name: name.to_vec() })
        };
        BufReader::new(file.take(LARGEST_PERF_MAP))
            .split(b'\n')
            .map_while(Result::ok)
            .filter_map(symbol)
            .collect()
    }
}

fn generation(path: &Path) -> Option<u64> {
    let (file, mut generation) = (File::open(path).ok()?, 0 as libc::c_long);
    // SAFETY: the kernel writes at most one `long`.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &raw mut generation) };
    (status == 0).then_some(u64::from(generation as u32))
}

fn vdso_image(id: Option<Vec<u8>>, facts: &Facts) -> Option<Vec<u8>> {
    let Some(id) = id else { return vdso::image().filter(|_| facts.is_of_this_kernel()) };
    let cached = || fs::read(perf_cache()?.join("[vdso]").join(hex::encode(&id)).join("vdso")).ok();
    let has_id =
        |image: &Vec<u8>| Elf::from_bytes(image.clone()).is_some_and(|elf| elf.build_id() == Some(&id));
    vdso::image().filter(has_id).or_else(|| cached().filter(has_id))
}
