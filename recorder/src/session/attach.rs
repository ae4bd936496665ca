//! Opens the events on whatever is to be recorded.

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;

use crate::events::check_whole_machine;
use crate::machine::Machine;
use crate::source::{Instruments, Registry, Root};
use crate::target::{self, Target};

/// Threads that start meanwhile are found by listing again. A thread whose parent had its events
/// inherits them, so each pass is needed only for the children of the last one's.
const PASSES: usize = 4;

pub fn open_events(
    machine: &Machine,
    target: &Target,
    sources: &mut Registry,
    instruments: &mut Instruments,
) -> Result<()> {
    let pids = match target {
        Target::Command => return sources.init_thread(instruments, Root::Launcher),
        Target::Machine => {
            return check_whole_machine(machine)
                .and_then(|()| sources.init_thread(instruments, Root::Machine));
        }
        Target::Processes(pids) => pids,
    };
    let mut opened = FxHashSet::default();
    for pass in 0..PASSES {
        let new: Vec<_> =
            pids.iter().flat_map(|&pid| target::threads(pid)).filter(|&task| opened.insert(task)).collect();
        if new.is_empty() {
            break;
        }
        instruments.perf.iter_mut().for_each(|perf| perf.rings.doubles.possible = pass > 0);
        for task in new {
            sources
                .init_thread(instruments, Root::Thread(task.tid))
                .with_context(|| format!("cannot attach to process {}", task.pid))?;
        }
    }
    Ok(())
}
