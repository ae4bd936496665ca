//! The syntax of `-e`: `EVENT[:u|:k][@PERIOD]`.

use std::num::NonZeroU64;
use std::str::FromStr;

/// The code in which an event is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    /// User code, and the kernel too if this user may see it.
    Allowed,
    /// User code only.
    User,
    /// The kernel only.
    Kernel,
}

/// An event as the user asked for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EventSpec {
    /// The name.
    pub name: String,
    /// Where to sample.
    pub domain: Domain,
    /// The amount between samples, in the event's unit.
    pub period: Option<NonZeroU64>,
}

impl FromStr for EventSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (rest, period) =
            text.rsplit_once('@').map_or((text, None), |(rest, period)| (rest, Some(period)));
        let period =
            period.map(str::parse).transpose().map_err(|_| "the period must be a whole number above 0")?;
        let (name, domain) = match rest.rsplit_once(':') {
            Some((name, "u")) => (name, Domain::User),
            Some((name, "k")) => (name, Domain::Kernel),
            _ => (rest, Domain::Allowed),
        };
        Ok(Self { name: name.to_owned(), domain, period })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_u_and_k_are_domains() {
        let spec = |name: &str, domain, period| EventSpec {
            name: name.into(),
            domain,
            period: NonZeroU64::new(period),
        };
        assert_eq!("cpu-time:u@500".parse(), Ok(spec("cpu-time", Domain::User, 500)));
        assert_eq!("sched:wakeup".parse(), Ok(spec("sched:wakeup", Domain::Allowed, 0)));
        assert!("cpu-time@0".parse::<EventSpec>().is_err());
    }
}
