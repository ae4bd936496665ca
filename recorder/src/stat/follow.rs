//! Sleeps while events are counted, and wakes to pause, resume or end the counting.

use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};

use crate::cli::Options;
use crate::count::{EventSet, Origin};
use crate::report::say;
use crate::sys::launch::Child;
use crate::sys::signals::Signals;
use crate::target::Target;

/// How often to look whether processes that are not our children have ended.
const ROLL_CALL: Duration = Duration::from_millis(10);

/// Returns with `events` stopped. The first `chosen` of them are the ones that are reported.
pub fn follow(
    options: &Options,
    target: &Target,
    events: &mut EventSet,
    chosen: usize,
    mut child: Option<&mut Child>,
    signals: &Signals,
) -> Result<()> {
    let (began, mut resume) = (Instant::now(), options.delay);
    let end = options.duration.map(|duration| duration.saturating_add(resume.unwrap_or_default()));
    loop {
        let is_over = match &mut child {
            Some(child) => child.attend()?.is_some(),
            None => signals.ask_to_end(),
        };
        let now = began.elapsed();
        let is_due = |time: Option<Duration>| time.is_some_and(|time| now >= time);
        if is_over || is_due(end) || target.has_ended() {
            return events.stop();
        }
        if let Some(pause) = signals.take_pause_request().or(is_due(resume).then_some(false)) {
            resume = None;
            if !pause {
                events.start()?;
            } else if events.read()?[..chosen].iter().any(|count| count.origin == Origin::Rusage) {
                say(format_args!(
                    "not pausing, as counts from rusage cover the whole run; begin with --paused"
                ));
            } else {
                events.stop()?;
            }
        }
        let roll_call = matches!(target, Target::Processes(_)).then_some(now + ROLL_CALL);
        let nap = [resume, end, roll_call].into_iter().flatten().min().map(|wake| wake.saturating_sub(now));
        let nap = nap.and_then(|nap| nap.try_into().ok());
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(signals, PollFlags::IN)], nap.as_ref()))?;
    }
}
