//! `gpu`: what CUDA devices do, by way of CUPTI in the agent. `wall-time` comes with it, to tell what kept them idle.

use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, bail};
use callgrove_format::record::{Event, Method, Trigger, Unit};

use super::{
    Domain, EventIndex, EventSpec, Instruments, Needs, Reading, Root, SampleSource, Setup, cpu_time,
    wall_time,
};
use crate::agent::{INJECTION, is_agent};
use crate::events::Offer;
use crate::gpu;
use crate::machine::Machine;
use crate::target::Target;

pub const NAME: &str = "gpu";

pub struct Gpu;

impl SampleSource for Gpu {
    fn name(&self) -> &'static str {
        NAME
    }

    fn list(&self, _: &Machine) -> Vec<Offer> {
        let description =
            "CUDA kernels and copies under the code that issued them, and what kept the devices idle".into();
        vec![Offer {
            name: NAME.into(),
            source: NAME,
            description,
            reason: gpu::find(None).err().map(|error| error.to_string()),
        }]
    }

    fn companions(&self, spec: &EventSpec) -> &[&str] {
        if spec.name == NAME { &[wall_time::NAME, cpu_time::NAME] } else { &[] }
    }

    fn resolve(
        &mut self,
        setup: Setup,
        spec: &EventSpec,
        index: EventIndex,
        needs: &mut Needs,
    ) -> Result<Option<(Event, Method)>> {
        if spec.name != NAME {
            return Ok(None);
        }
        if *setup.target != Target::Command {
            bail!(
                "gpu needs the agent, which cannot enter a process that is running; start it with `rec -e gpu -- COMMAND`"
            );
        }
        if spec.domain != Domain::Allowed || spec.period.is_some() {
            bail!("gpu records every kernel and copy; leave out :u, :k and its period");
        }
        if std::env::var_os(INJECTION).is_some_and(|tool| !tool.is_empty() && !is_agent(tool.as_bytes())) {
            bail!("{INJECTION} names another tool, and the driver takes only one; unset it");
        }
        needs.cupti = gpu::find(setup.program).map_err(|error| error.context("gpu cannot be recorded"))?;
        needs.agent.get_or_insert_default().gpu = Some(index);
        let event =
            Event { name: NAME.to_owned(), unit: Unit::Nanoseconds, period: 1, user: true, kernel: false };
        Ok(Some((event, Method { event: index, trigger: Trigger::Issue, precision: 0 })))
    }

    // The driver starts it, and the analyzer leaves out the work of a pause.

    fn init(&mut self) {}

    fn init_thread(&mut self, _: &mut Instruments, _: Root) -> Result<()> {
        Ok(())
    }

    fn start(&mut self, _: &mut Instruments) -> Result<()> {
        Ok(())
    }

    fn read(&mut self, _: &mut Instruments) -> Result<Vec<Reading>> {
        Ok(Vec::new())
    }

    fn stop(&mut self, _: &mut Instruments) -> Result<()> {
        Ok(())
    }
}
