//! Opens the inputs, tells by its content which reader each needs, and merges what those make.

mod files;
mod folded;
mod named;
mod perf;
mod pprof;

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use callgrove_format::chunk::{OpenError, TraceFile};
pub use files::{STDIN, expand};
use flate2::read::MultiGzDecoder;

use crate::limits::{GZIP_RATIO, Limits};
use crate::module::Library;
use crate::parallel::in_order;
use crate::profile::{Merger, Profile};
use crate::text::printable;
use crate::{pack, replay};

const UNKNOWN: &str =
    "it is not a Callgrove trace or packed profile, perf.data, a pprof profile or folded stacks";
/// How many bytes tell the kinds apart.
const HEAD: u64 = 4096;
const GZIP: &[u8] = b"\x1f\x8b";

/// Reported as a load goes on.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    /// This many parts of that many of the only input are unwound.
    Unwinding(usize, usize),
    /// This many inputs of that many are read.
    Merging(usize, usize),
    /// The code that was hit is being named.
    Naming,
}

/// What to read, and what for.
pub struct Request<'a> {
    /// The files.
    pub inputs: &'a [PathBuf],
    /// Those that they are compared with.
    pub base: &'a [PathBuf],
    /// Their binaries.
    pub library: Library,
    /// Whether to complete stacks that are deeper than their copy.
    pub use_reads: bool,
    /// Whether each sample's time is needed, which takes most of the memory.
    pub keeps_times: bool,
    /// Whether it is to be packed.
    pub packs: bool,
    /// Told how far it is.
    pub progress: &'a (dyn Fn(Progress) + Sync),
}

impl Request<'_> {
    /// Reads, merges and names.
    pub fn load(&self) -> Result<Profile> {
        let profile = match (self.inputs, self.base) {
            ([only], []) if !self.packs => {
                self.part(only, &|done, all| (self.progress)(Progress::Unwinding(done, all)))?
            }
            _ => self.merge()?,
        };
        (self.progress)(Progress::Naming);
        // A step of a parallel reduction has only some ranks.
        let mut profile = profile.finish(!self.packs)?;
        profile
            .quality
            .missing
            .extend(self.library.search.debuginfod.iter().flat_map(|client| client.problems()));
        Ok(profile)
    }

    fn merge(&self) -> Result<Profile> {
        let (mut merger, mut done) = (Merger::default(), 0);
        let failure = std::sync::OnceLock::new();
        let paths = self.inputs.iter().chain(self.base).take_while(|_| failure.get().is_none());
        in_order(
            paths,
            |path| (path, self.part(path, &|_, _| {})),
            |(path, part)| {
                if done == self.inputs.len() {
                    merger.begin_base();
                }
                let merged = part.and_then(|part| {
                    merger.add(part).with_context(|| format!("cannot merge {}", shown(path)))
                });
                merged.err().into_iter().for_each(|error| _ = failure.set(error));
                done += 1;
                (self.progress)(Progress::Merging(done, self.inputs.len() + self.base.len()));
            },
        );
        failure.into_inner().map_or(Ok(merger.into_profile()), Err)
    }

    fn part(&self, path: &Path, progress: replay::Progress) -> Result<Profile> {
        let mut part = self.read(path, progress).with_context(|| format!("cannot read {}", shown(path)))?;
        if let [run] = &mut part.runs[..]
            && run.input.is_empty()
        {
            run.input = shown(path.file_name().map_or(path, Path::new));
        }
        if !self.keeps_times {
            part.bundles.iter_mut().for_each(|bundle| bundle.forget_times());
        }
        Ok(part)
    }

    fn read(&self, path: &Path, progress: replay::Progress) -> Result<Profile> {
        let file = files::open(path)?;
        match TraceFile::open(file.try_clone()?) {
            Ok(file) if file.is_pack() => pack::read(&file, &self.library),
            Ok(trace) => {
                let pieces =
                    (4 * rayon::current_num_threads()).div_ceil(self.inputs.len() + self.base.len()) as u64;
                replay::load(
                    &trace,
                    &self.library,
                    replay::Settings { use_reads: self.use_reads, pieces },
                    progress,
                )
            }
            Err(OpenError::NotATrace) => self.read_foreign(path, file, progress),
            Err(error @ OpenError::Version(_)) => bail!("{error}; it is damaged, or needs a newer Callgrove"),
            Err(OpenError::Io(error)) => Err(error.into()),
            Err(error) => bail!("{error}; make a trace with `rec -- COMMAND`"),
        }
    }

    fn read_foreign(&self, path: &Path, mut file: File, progress: replay::Progress) -> Result<Profile> {
        file.rewind()?;
        let (mut head, mut whole) = peek(BufReader::new(&file))?;
        if perf::is_perf_data(&head) {
            return perf::read(path, &file, &self.library, progress);
        }
        let limits = Limits(file.metadata()?.len());
        if head.starts_with(GZIP) {
            (head, whole) = peek(limits.unpacking(MultiGzDecoder::new(whole))).map_err(unreadable)?;
        }
        let mut profile = match head[..] {
            _ if perf::is_perf_data(&head) || files::is_ours(&head) => {
                bail!("it is gzipped; run `zcat FILE | analyze -`")
            }
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => folded::read(whole, limits),
            // A protocol buffer's tags and lengths are mostly bytes that no text has.
            _ if head.iter().any(|&byte| byte < b'\t') => pprof::read(whole, limits),
            _ => folded::read(whole, limits),
        }?;
        let info = &mut profile.runs[0].info;
        (info.size, info.command) = (file.metadata()?.len(), shown(path));
        Ok(profile)
    }
}

fn shown(path: &Path) -> String {
    printable(path.as_os_str().as_encoded_bytes())
}

/// The first bytes, and a reader of the whole.
fn peek<'a>(mut source: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut head = Vec::new();
    source.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(io::Cursor::new(head).chain(source))))
}

fn unreadable(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => anyhow!(
            "it unpacks to over {GZIP_RATIO} times its size, which is the limit; if you trust it, gunzip it first"
        ),
        _ => anyhow!("it is cut off or damaged ({error}); copy or make it again"),
    }
}
