//! One event of a set: chooses where its count comes from, and adds up the stretches that were counted.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::account::Account;
use super::counters::Counters;
use super::tally::{Tally, estimate};
use super::{Count, EventSet, Origin, Scope, Unit};
use crate::events::{Class, KernelEvent, check_whole_machine, refusal, unknown_event};
use crate::source::{Domain, EventSpec, ProgramCalls, SampleSource};

const CPU_TIME: &str = "cpu-time";
const WALL_TIME: &str = "wall-time";

/// Something that only goes up. Stopping and resetting are done by subtraction, since the kernel
/// resets neither an event's times nor what its heirs have handed back.
enum Source {
    Counters(Counters),
    Account(Account),
    Wall(Instant),
}

pub struct Meter {
    /// All but the numbers.
    about: Count,
    source: Source,
    /// The stretches that have ended.
    total: Vec<Tally>,
    /// The source's state when the present stretch began.
    since: Option<Vec<Tally>>,
}

impl Meter {
    pub fn open(name: String, spec: &EventSpec, set: &EventSet) -> Result<Self> {
        let mut about = Count {
            name,
            value: None,
            unit: Unit::Nanoseconds,
            scale: None,
            running: 0.0,
            origin: Origin::Clock,
            user: spec.domain != Domain::Kernel,
            kernel: spec.domain != Domain::User,
            machine_wide: false,
            generic: Some(WALL_TIME.to_owned()),
        };
        let source = if spec.name == WALL_TIME {
            ensure!(spec.domain == Domain::Allowed, "elapsed time is not split by :u or :k; write wall-time");
            Source::Wall(Instant::now())
        } else {
            ensure!(
                !ProgramCalls.names().contains(&spec.name) && spec.name != crate::source::gpu::NAME,
                "{0} is recorded and not counted; use `rec -e {0}`",
                spec.name
            );
            let known = || [set.catalog.names(), vec![CPU_TIME.to_owned(), WALL_TIME.to_owned()]].concat();
            let event = set.catalog.resolve(if spec.name == CPU_TIME { "task-clock" } else { &spec.name })?;
            let mut event = event.ok_or_else(|| unknown_event(&spec.name, &known()))?;
            event.name.clone_from(&spec.name);
            choose(&event, spec.domain, set, &mut about)?
        };
        Ok(Self { about, source, total: Vec::new(), since: None })
    }

    pub fn name(&self) -> &str {
        &self.about.name
    }

    pub fn start(&mut self) -> Result<()> {
        if self.since.is_none() {
            self.since = Some(self.source.read()?);
            self.source.switch(true)?;
        }
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.source.switch(false)?;
        (self.total, self.since) = (self.so_far()?, None);
        Ok(())
    }

    pub fn read(&mut self) -> Result<Count> {
        let (value, running) = estimate(&self.so_far()?);
        Ok(Count { value, running, ..self.about.clone() })
    }

    pub fn reset(&mut self) -> Result<()> {
        let was_counting = self.since.is_some();
        self.stop()?;
        self.total.clear();
        if was_counting { self.start() } else { Ok(()) }
    }

    fn so_far(&mut self) -> Result<Vec<Tally>> {
        let Some(since) = &self.since else { return Ok(self.total.clone()) };
        let earlier = self.total.iter().copied().chain(std::iter::repeat(Tally::default()));
        let stretches = self.source.read()?.into_iter().zip(since).zip(earlier);
        Ok(stretches.map(|((now, &since), earlier)| earlier + (now - since)).collect())
    }
}

/// Prefers a perf event, unless the kernel's own accounts have more of what was asked for.
fn choose(event: &KernelEvent, domain: Domain, set: &EventSet, about: &mut Count) -> Result<Source> {
    let EventSet { scope, machine, .. } = set;
    let is_clock = event.class == Class::Clock;
    about.unit = if is_clock { Unit::Nanoseconds } else { Unit::Count };
    (about.generic, about.scale) = (event.generic.clone(), event.scale.clone());
    about.machine_wide = event.machine_wide;
    if *scope == Scope::Machine {
        check_whole_machine(machine)?;
    }
    let checked = event.check(machine, domain);
    // The perf clocks count user code and the kernel, whichever is excluded.
    let is_whole = match checked {
        Ok(_) if is_clock => domain == Domain::Allowed && *scope != Scope::Machine,
        Ok(kernel) => kernel == about.kernel,
        Err(_) => false,
    };
    let account = event.generic.as_ref().and_then(|generic| Account::find(generic, domain, scope));
    let can_follow = |account: &Account| !set.in_mid_run || account.origin != Origin::Rusage;
    if let Some(account) = account.filter(|account| !is_whole && can_follow(account)) {
        about.origin = account.origin;
        return Ok(Source::Account(account));
    }
    let kernel = checked?;
    if is_clock && domain != Domain::Allowed {
        bail!(
            "{}: this clock runs in user code and the kernel alike; leave out :u and :k",
            refusal(&event.name)
        );
    }
    (about.origin, about.kernel) = (Origin::Perf, kernel || is_clock);
    let counters = Counters::open(event, about.user, kernel, scope, machine);
    counters.map(Source::Counters).with_context(|| refusal(&event.name))
}

impl Source {
    fn switch(&mut self, on: bool) -> Result<()> {
        match self {
            Self::Counters(counters) => counters.switch(on).context("cannot control a perf event"),
            Self::Account(_) | Self::Wall(_) => Ok(()),
        }
    }

    fn read(&mut self) -> Result<Vec<Tally>> {
        let count = match self {
            Self::Counters(counters) => return counters.read().context("cannot read a perf event"),
            Self::Account(account) => account.read(),
            Self::Wall(origin) => origin.elapsed().as_nanos() as u64,
        };
        Ok(vec![Tally { count, ..Tally::default() }])
    }
}
