//! Asks the kernel whether this user can have an event, and explains a refusal.

use std::io;

use anyhow::{Context, Result, anyhow, bail, ensure};
use perf_event::Builder;
use perf_event::events::Software;

use super::{Catalog, Class, Encoding, KernelEvent};
use crate::machine::Machine;
use crate::perf::check_access;
use crate::source::Domain;

pub const NO_PMU: &str = "this machine shows no hardware counters, as is usual in a virtual one; \
                          turn on its virtual PMU, or use cpu-time";

/// What goes before the reason why an event is refused.
pub fn refusal(name: &str) -> String {
    format!("cannot use the event {name:?}")
}

/// Fails with the reason, and its remedy, unless this user may watch every process on a CPU.
pub fn check_whole_machine(machine: &Machine) -> Result<()> {
    check_access(machine, Domain::User)?;
    let cpu = machine.cpus.first().copied().unwrap_or(0);
    let Err(error) = Builder::new(Software::DUMMY).any_pid().one_cpu(cpu).build() else { return Ok(()) };
    match machine.setting("perf_event_paranoid") {
        Some(level @ 1..) if error.kind() == io::ErrorKind::PermissionDenied => bail!(
            "watching the whole machine is not permitted: kernel.perf_event_paranoid is {level}, and must be \
             0 or less. Run `sudo sysctl kernel.perf_event_paranoid=0`, or run rec as root"
        ),
        _ => bail!("the kernel refuses to watch the whole machine: {error}; name a command or a process"),
    }
}

impl KernelEvent {
    /// Fails with the cause and the fix unless this user can count the event in `domain`.
    /// Otherwise it says whether the kernel's share is included.
    pub fn check(&self, machine: &Machine, domain: Domain) -> Result<bool> {
        self.probe(machine, domain).with_context(|| refusal(&self.name))
    }

    fn probe(&self, machine: &Machine, domain: Domain) -> Result<bool> {
        check_access(machine, Domain::User)?;
        if self.machine_wide {
            check_whole_machine(machine)?;
        }
        let kernel = match (domain, self.kernel_only) {
            (Domain::User, true) => bail!("it occurs only in the kernel, so it would be zero; leave out :u"),
            (Domain::User, false) => false,
            (Domain::Allowed, false) => check_access(machine, Domain::Kernel).is_ok(),
            (Domain::Allowed, true) => check_access(machine, Domain::Kernel)
                .map(|()| true)
                .map_err(|error| anyhow!("it occurs only in the kernel, and {error}"))?,
            (Domain::Kernel, _) => check_access(machine, Domain::Kernel).map(|()| true)?,
        };
        for encoding in &self.encodings {
            if let Err(error) = self.trial(encoding, domain, kernel).build() {
                return Err(self.explain(machine, encoding, domain, &error));
            }
        }
        ensure!(
            !self.witness.as_ref().is_some_and(counts_nothing),
            "the hardware counters open but count nothing, as in some virtual machines; \
             turn on the virtual PMU, or use cpu-time"
        );
        Ok(kernel)
    }

    fn trial(&self, encoding: &Encoding, domain: Domain, kernel: bool) -> Builder<'static> {
        let mut builder = encoding.builder();
        builder.exclude_user(domain == Domain::Kernel).exclude_kernel(!kernel);
        if let Some(&cpu) = encoding.cpus.iter().flatten().next() {
            builder.one_cpu(cpu);
        }
        if self.machine_wide {
            builder.any_pid();
        }
        builder
    }

    fn explain(
        &self,
        machine: &Machine,
        encoding: &Encoding,
        domain: Domain,
        error: &io::Error,
    ) -> anyhow::Error {
        let catalog = Catalog::new();
        let code = error.raw_os_error().unwrap_or(0);
        let unsupported = matches!(code, libc::ENOENT | libc::EINVAL | libc::EOPNOTSUPP | libc::ENODEV);
        if encoding.core && unsupported {
            let opens = |other: &&Encoding| self.trial(other, domain, false).build().is_ok();
            let pmu = |other: &Encoding| catalog.pmus().iter().find(|pmu| pmu.core && pmu.cpus == other.cpus);
            return match self.encodings.iter().filter(|other| *other != encoding).find(opens).and_then(pmu) {
                Some(pmu) => {
                    anyhow!("only some kinds of core count it; for those, write {}/EVENT/", pmu.name)
                }
                None if !catalog.pmus().iter().any(|pmu| pmu.core) => anyhow!(NO_PMU),
                None => anyhow!("this CPU's PMU does not count it; `rec --list` shows what it does"),
            };
        }
        if unsupported && self.class == Class::Hardware {
            const UNDIVIDED: &str = "its PMU cannot tell user code from the kernel";
            if let Err(refused) = check_access(machine, Domain::Kernel) {
                return anyhow!("{UNDIVIDED}, and {refused}");
            }
            if self.trial(encoding, Domain::Allowed, true).build().is_ok() {
                return anyhow!("{UNDIVIDED}; leave out :u and :k");
            }
        }
        let next = match code {
            libc::EACCES | libc::EPERM => "run rec as root",
            libc::EBUSY => "another program has the PMU to itself, so wait for that to end",
            libc::EMFILE => "raise `ulimit -n`",
            _ => "`rec --list` shows what this kernel counts",
        };
        anyhow!("the kernel refuses it: {error}; {next}")
    }
}

/// Whether an event that any code causes stays at zero. If it gets no turn on a counter, nothing is known.
fn counts_nothing(witness: &Encoding) -> bool {
    let Ok(mut counter) = witness.builder().enabled(true).build() else { return false };
    (0..20_000).for_each(|step| _ = std::hint::black_box(step));
    counter.read_count_and_time().is_ok_and(|read| read.time_running > 0 && read.count == 0)
}
