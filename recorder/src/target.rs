//! What is recorded, and what `/proc` says of the threads of a process that is already running.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use callgrove_format::record::Task;

/// Whose events are wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// The command's, with its threads and descendants.
    Command,
    /// Those of running processes, with the threads and children that they start from now on.
    Processes(Vec<u32>),
    /// Every process's, and the kernel's own.
    Machine,
}

impl Target {
    /// The processes that these ids, which may be those of their threads, belong to.
    pub fn processes(ids: &[u32]) -> Result<Self> {
        let process = |&id| {
            let pid = status_field(&fs::read(format!("/proc/{id}/status")).ok()?, "Tgid:")?;
            Some(pid as u32).filter(|&pid| is_alive(pid))
        };
        let found = ids
            .iter()
            .map(|id| process(id).with_context(|| format!("there is no process {id}; `ps` lists them")));
        let mut pids = found.collect::<Result<Vec<_>>>()?;
        let mut seen = rustc_hash::FxHashSet::default();
        pids.retain(|&pid| seen.insert(pid));
        Ok(Self::Processes(pids))
    }

    /// Whether it is running processes, and all of them have ended.
    pub fn has_ended(&self) -> bool {
        matches!(self, Self::Processes(pids) if !pids.iter().copied().any(is_alive))
    }
}

fn numbers_in(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// A process's threads, the first of them first.
pub fn threads(pid: u32) -> impl Iterator<Item = Task> {
    numbers_in(format!("/proc/{pid}/task")).map(move |tid| Task { pid, tid })
}

/// The path of one of a thread's files in `/proc`.
pub fn thread_file(task: Task, name: &str) -> String {
    format!("/proc/{}/task/{}/{name}", task.pid, task.tid)
}

/// A thread's name, and the letter for its state: `R` if it wants a CPU, `Z` or `X` if it has ended.
pub fn name_and_state(task: Task) -> Option<(Vec<u8>, u8)> {
    let stat = fs::read(thread_file(task, "stat")).ok()?;
    let (open, close) =
        (stat.iter().position(|&byte| byte == b'(')?, stat.iter().rposition(|&byte| byte == b')')?);
    Some((stat.get(open + 1..close)?.to_vec(), *stat.get(close + 2)?))
}

/// The number on a line of a `status` file.
pub fn status_field(status: &[u8], name: &str) -> Option<u64> {
    String::from_utf8_lossy(status).lines().find_map(|line| line.strip_prefix(name))?.trim().parse().ok()
}

/// Whether a process has a thread that has not ended.
pub fn is_alive(pid: u32) -> bool {
    let runs = |task| name_and_state(task).is_some_and(|(_, state)| !b"ZX".contains(&state));
    runs(Task { pid, tid: pid }) || threads(pid).any(runs)
}

/// The text of a process's `maps`. Once its first thread has ended, only the others have it.
pub fn maps(pid: u32) -> Vec<u8> {
    threads(pid)
        .filter_map(|task| fs::read(thread_file(task, "maps")).ok())
        .find(|maps| !maps.is_empty())
        .unwrap_or_default()
}

/// The words that a process was started with.
pub fn command_line(pid: u32) -> Vec<Vec<u8>> {
    let text = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    text.strip_suffix(b"\0").unwrap_or(&text).split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()
}
