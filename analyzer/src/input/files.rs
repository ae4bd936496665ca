//! Which files the names on the command line stand for.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use callgrove_format::chunk::{MAGIC, PACK_MAGIC};

use super::{perf, shown};

/// The name that stands for stdin.
pub const STDIN: &str = "-";
const DEFAULT: &str = "out.trace";
const FIRST_RANK: &str = "out.0.trace";

/// What a folder may hold. Later kinds may have been made from earlier ones, so only the first that it has is read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Traces,
    PerfData,
    Packs,
    Pprof,
    Folded,
}

pub fn is_ours(head: &[u8]) -> bool {
    head.starts_with(&MAGIC) || head.starts_with(&PACK_MAGIC)
}

/// The files that `names` stand for. With no name, that is `out.trace`, or else the traces of a job's ranks.
/// `note` is told of profiles that are passed over.
pub fn expand(names: &[PathBuf], note: &dyn Fn(&str)) -> Result<Vec<PathBuf>> {
    if names.is_empty() {
        let is_ranks = |path: &PathBuf| {
            let rank = || {
                path.file_name()?.to_str()?.strip_prefix("out.")?.strip_suffix(".trace")?.parse::<u32>().ok()
            };
            rank().is_some()
        };
        let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        return Ok(match (modified(DEFAULT.as_ref()), modified(FIRST_RANK.as_ref())) {
            (None, Some(_)) => list(".".as_ref())?.into_iter().filter(is_ranks).collect(),
            (single, ranks) => {
                if ranks > single {
                    note(
                        "out.trace is older than the ranks' traces here; to see those, run `analyze out.*.trace`",
                    );
                }
                vec![DEFAULT.into()]
            }
        });
    }
    let each = |name: &PathBuf| {
        if name.is_dir() && name != Path::new(STDIN) { in_folder(name, note) } else { Ok(vec![name.clone()]) }
    };
    Ok(names.iter().map(each).collect::<Result<Vec<_>>>()?.concat())
}

/// In the order of the numbers in their names.
fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    let mut paths = entries.with_context(|| format!("cannot list {}", shown(folder)))?;
    paths.sort_by_cached_key(|path| {
        let runs =
            path.as_os_str().as_encoded_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        Vec::from_iter(runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run.to_vec())))
    });
    Ok(paths)
}

fn in_folder(folder: &Path, note: &dyn Fn(&str)) -> Result<Vec<PathBuf>> {
    let mut found: Vec<_> = list(folder)?.into_iter().filter_map(|path| Some((kind(&path)?, path))).collect();
    if let Some(at) = found
        .iter()
        .position(|(_, path)| path.ends_with(DEFAULT))
        .filter(|_| folder.join(FIRST_RANK).exists())
    {
        note(&format!("{} is of no rank, and is left out; name it to add it", shown(&found.remove(at).1)));
    }
    let Some(first) = found.iter().map(|(kind, _)| *kind).min() else {
        bail!(
            "cannot read {}: the folder holds no trace or other profile; name the files, or another folder",
            shown(folder)
        );
    };
    let (taken, passed): (Vec<_>, Vec<_>) = found.into_iter().partition(|(kind, _)| *kind == first);
    if let Some((_, path)) = passed.iter().find(|(kind, _)| *kind <= Kind::Packs) {
        note(&format!(
            "only one kind of file is read from a folder, which leaves out {}; name it to add it",
            shown(path)
        ));
    }
    Ok(taken.into_iter().map(|(_, path)| path).collect())
}

fn kind(path: &Path) -> Option<Kind> {
    let name = path.file_name()?.to_string_lossy();
    if name.starts_with('.') || name.ends_with(".old") || !path.is_file() {
        return None;
    }
    let mut head = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut head));
    let ends = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    match read {
        _ if head == PACK_MAGIC => Some(Kind::Packs),
        _ if perf::is_perf_data(&head) => Some(Kind::PerfData),
        // A trace that is private or empty is an error, and not a rank that is left out in silence.
        _ if head == MAGIC || (name.ends_with(".trace") && MAGIC.starts_with(&head)) => Some(Kind::Traces),
        _ if ends(&[".pb.gz", ".pprof", ".prof"]) => Some(Kind::Pprof),
        _ if ends(&[".folded", ".collapsed", ".folded.gz"]) => Some(Kind::Folded),
        _ => None,
    }
}

pub fn open(path: &Path) -> Result<File> {
    if path == Path::new(STDIN) {
        return open_stdin();
    }
    match path.metadata() {
        Err(error) => bail!("{error}; name a trace, or make one with `rec -- COMMAND`"),
        Ok(metadata) if !metadata.is_file() => bail!("it is not a regular file; pipe it to `analyze -`"),
        Ok(_) => File::open(path)
            .map_err(|error| anyhow!("{error}; a trace is private to the user who recorded it")),
    }
}

/// A trace is read out of order, so a pipe is copied.
fn open_stdin() -> Result<File> {
    if io::stdin().is_terminal() {
        bail!("stdin is a terminal; pipe a profile in, or name a file");
    }
    let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    if stdin.metadata()?.is_file() {
        return Ok(stdin);
    }
    let copy = tempfile::tempfile().and_then(|mut file| io::copy(&mut stdin, &mut file).map(|_| file));
    copy.context("cannot copy it to a temporary file; set TMPDIR to a folder with room")
}
