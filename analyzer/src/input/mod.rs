//! Opens an input, and tells by its content which reader it needs.

mod folded;
mod named;
mod pprof;

use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use callgrove_format::chunk::{OpenError, TraceFile};
use flate2::read::MultiGzDecoder;

use crate::profile::Profile;
use crate::replay::{self, Progress, Settings};
use crate::text::printable;

/// The name that stands for stdin.
pub const STDIN: &str = "-";

const UNKNOWN: &str = "it is not a Callgrove trace, a pprof profile or folded stacks";
/// How many bytes tell the kinds apart.
const HEAD: u64 = 4096;

/// Reads a trace or another tool's profile.
pub fn load(path: &Path, settings: &Settings, progress: &(dyn Fn(Progress) + Sync)) -> Result<Profile> {
    let file = open(path)?;
    match TraceFile::open(file.try_clone()?) {
        Ok(trace) => replay::load(&trace, settings, progress),
        Err(OpenError::NotATrace) => {
            let mut profile = read_foreign(&file)?;
            profile.info.size = file.metadata()?.len();
            profile.info.command = printable(path.as_os_str().as_encoded_bytes());
            Ok(profile)
        }
        Err(error @ OpenError::Version(_)) => bail!("{error}; it is damaged, or needs a newer Callgrove"),
        Err(OpenError::Io(error)) => Err(error.into()),
        Err(error) => bail!("{error}; make a trace with `rec -- COMMAND`"),
    }
}

fn open(path: &Path) -> Result<File> {
    if path == Path::new(STDIN) {
        return spool_stdin();
    }
    match path.metadata() {
        Err(error) => bail!("{error}; name a trace, or make one with `rec -- COMMAND`"),
        Ok(metadata) if metadata.is_dir() => bail!("it is a folder; name a trace"),
        Ok(metadata) if !metadata.is_file() => bail!("it is not a regular file; pipe it to `analyze -`"),
        Ok(_) => File::open(path)
            .map_err(|error| anyhow!("{error}; a trace is private to the user who recorded it")),
    }
}

/// A trace is read out of order.
fn spool_stdin() -> Result<File> {
    if io::stdin().is_terminal() {
        bail!("stdin is a terminal; pipe a profile in, or name a file");
    }
    let copy = || {
        let mut file = tempfile::tempfile()?;
        io::copy(&mut io::stdin(), &mut file)?;
        file.rewind().map(|()| file)
    };
    copy().context("cannot copy it to a temporary file; set TMPDIR to a folder with room")
}

/// The first bytes, and a reader of the whole.
fn peek<'a>(mut source: impl Read + 'a) -> io::Result<(Vec<u8>, Box<dyn Read + 'a>)> {
    let mut head = Vec::new();
    source.by_ref().take(HEAD).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(io::Cursor::new(head).chain(source))))
}

fn read_foreign(file: &File) -> Result<Profile> {
    let (mut head, mut whole) = peek(BufReader::new(file))?;
    if head.starts_with(b"\x1f\x8b") {
        (head, whole) = peek(MultiGzDecoder::new(whole)).map_err(unreadable)?;
    }
    match head[..] {
        _ if head.starts_with(b"PERFILE2") => {
            bail!("it is perf's; run `perf script | inferno-collapse-perf | analyze -`")
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => folded::read(whole),
        // A protocol buffer's tags and lengths are mostly bytes that no text has.
        _ if head.iter().any(|&byte| byte < b'\t') => pprof::read(whole),
        _ => folded::read(whole),
    }
}

fn unreadable(error: io::Error) -> anyhow::Error {
    anyhow!("it is cut off or damaged ({error}); copy or make it again")
}
