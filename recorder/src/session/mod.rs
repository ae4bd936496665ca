//! One recording, from opening the events to the end of what is recorded.

mod attach;
mod follow;

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Context, Result, anyhow, bail};
use callgrove_format::arch::Arch;
use callgrove_format::chunk::{Kind, TraceWriter};
use callgrove_format::record::{Record, Run};
use follow::Session;

use crate::cache::Cache;
use crate::cli::{OWN_FAILURE, Options};
use crate::machine::{Clock, Machine};
use crate::output::Output;
use crate::rank::output_path;
use crate::report::{self, say};
use crate::source::{Domain, Instruments, Registry, Sampler, Setup};
use crate::sys::launch::Inheritance;
use crate::sys::signals::Signals;
use crate::sys::user::Invoker;
use crate::target::{self, Target};
use crate::{agent, perf};

/// Records, and returns the status to exit with. An error means that the command never started.
pub fn record(options: &Options, inheritance: &Inheritance) -> Result<u8> {
    let (mut machine, target) = (Machine::probe()?, options.target()?);
    let rank = machine.placement.map(|placement| placement.rank);
    // Only a command runs where the launcher has put `rec`.
    machine.placement.take_if(|_| target != Target::Command);
    let (by_agent, refusal) = choose_sampler(&machine, &target, options.sampler)?;
    let program = options.command.first().map(AsRef::as_ref);
    let setup = Setup { machine: &machine, target: &target, program, frequency: options.frequency, by_agent };
    let mut sources = Registry::new(setup, &options.events)?;
    let cache = Cache::new(Invoker::find(), options.store_size.as_u64());
    let path = &output_path(options.output.as_deref(), rank);
    let cannot_write = || format!("cannot write a trace to {}", path.display());
    let with_next_step = |error| anyhow!("{}: {error}; choose another place with -o", cannot_write());
    let (output, file) = Output::create(path, cache.owner.as_ref()).map_err(with_next_step)?;
    // Opening a pipe waits for its reader, so until here a signal ends `rec` as it would any program.
    let signals = Signals::take_over().context("cannot set up signal handling")?;
    let mut instruments = Instruments::new(&machine, &sources.needs, &cache, options.starts_paused())?;
    sources.init();
    attach::open_events(&machine, &target, &mut sources, &mut instruments)?;
    let run = describe(options, setup, &sources, &instruments, &cache);
    let methods = sources.methods.iter().map(|&method| method.into());
    let preamble: Vec<Record> =
        [run.clone().into()].into_iter().chain(methods).chain(rank.map(Record::from)).collect();
    let trace = begin_trace(file, &preamble).map_err(with_next_step)?;
    if let Some((_, period)) = sources.needs.agent.and_then(|duties| duties.timers) {
        report::agent_in_use(refusal, period.max(Clock::tick()), options.frequency);
    }

    let launch = |mut command| {
        instruments.agent.iter_mut().for_each(|agent| agent.offer(&mut command));
        match &instruments.perf {
            Some(perf) if target == Target::Command => perf.launch(command),
            _ => command.spawn(),
        }
    };
    let mut child = (!options.command.is_empty())
        .then(|| inheritance.launch_with(&options.command, &signals, launch))
        .transpose()?;
    let (path, misplaced) = output.place();
    let session = Session {
        options,
        machine: &machine,
        target: &target,
        sources,
        instruments,
        run: &run,
        signals: &signals,
    };
    // Whatever goes wrong from here on, the events are closed and the command runs to its end.
    let recorded = catch_unwind(AssertUnwindSafe(|| session.run(child.as_mut(), trace, preamble, cache)))
        .unwrap_or_else(|_| Err(anyhow!("rec has a bug; please report the message above")));
    if let Some(error) = misplaced {
        say(format_args!("{}: {error}; this one is {}", cannot_write(), path.display()));
    }
    let mut wait = || child.as_mut().map(|child| child.wait().map(|ended| ended.status)).transpose();
    match recorded {
        Ok(outcome) => {
            report::finished(&run, &outcome.tallies, outcome.size, &path, rank);
            let status = wait()?;
            drop(outcome.instruments);
            Ok(status.unwrap_or(0))
        }
        Err(error) => {
            say(format_args!("recording to {} stopped early: {error:#}", path.display()));
            report::stopped_early(wait()?, &path);
            Ok(OWN_FAILURE)
        }
    }
}

/// Whether the agent is to sample time, and the reason if that is because perf events are refused.
fn choose_sampler(
    machine: &Machine,
    target: &Target,
    sampler: Sampler,
) -> Result<(bool, Option<anyhow::Error>)> {
    let check =
        || perf::check_access(machine, Domain::User).and_then(|()| perf::Rings::check_memory(machine));
    let refusal = (sampler != Sampler::Agent).then(check).and_then(Result::err);
    match (sampler, refusal) {
        (Sampler::Agent, _) if *target != Target::Command => {
            bail!(
                "the agent cannot enter a process that is running; start it with `rec --sampler agent -- COMMAND`"
            )
        }
        (Sampler::Auto, Some(refusal)) if *target != Target::Command => {
            bail!("{refusal}. Without them, rec can record only a command that it starts")
        }
        (Sampler::Perf, Some(refusal)) => Err(refusal),
        (_, refusal) => Ok((sampler == Sampler::Agent || refusal.is_some(), refusal)),
    }
}

fn describe(
    options: &Options,
    setup: Setup,
    sources: &Registry,
    instruments: &Instruments,
    cache: &Cache,
) -> Run {
    let (machine, system) = (setup.machine, rustix::system::uname());
    let (start, plan) = (machine.clock.now(), instruments.perf.as_ref().map(|perf| perf.rings.plan()));
    Run {
        arch: Arch::HOST,
        start,
        start_real: machine.clock.real(start) as u64,
        command: match setup.target {
            Target::Command => options.command.iter().map(|word| word.as_bytes().to_vec()).collect(),
            Target::Processes(pids) => target::command_line(pids[0]),
            Target::Machine => Vec::new(),
        },
        host: system.nodename().to_bytes().to_vec(),
        kernel: system.release().to_bytes().to_vec(),
        cpus: machine.cpus.len() as u32,
        recorder: env!("CARGO_PKG_VERSION").to_owned(),
        events: sources.events.clone(),
        stack_window: plan.map_or(8 * agent::STACK_WORDS as u32, |plan| plan.window),
        ring_size: plan.map_or(0, |plan| plan.samples as u64),
        cache: cache.folder.as_ref().map_or(Vec::new(), |folder| folder.as_os_str().as_bytes().to_vec()),
    }
}

fn begin_trace(file: File, preamble: &[Record]) -> std::io::Result<TraceWriter<File>> {
    let (mut trace, mut payload) = (TraceWriter::new(file)?, Vec::new());
    preamble.iter().for_each(|record| record.encode(&mut payload));
    trace.write(Kind::STATE, &payload)?;
    Ok(trace)
}
