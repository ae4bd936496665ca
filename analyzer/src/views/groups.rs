//! Puts threads together: into processes and ranks and, in a comparison, with their like in the base.

use indexmap::IndexMap;

use super::{Grouping, Selection};
use crate::cct::{Thread, ThreadId};
use crate::ids::Id;
use crate::profile::Profile;

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Number(usize, u32),
    Name(&'a str),
}

impl Grouping {
    fn key(self, profile: &Profile, id: ThreadId) -> Key<'_> {
        let thread = &profile.bundle(id).thread;
        match self {
            Self::Thread => Key::Number(id.index(), 0),
            Self::Process => Key::Number(thread.run.index(), thread.pid),
            Self::Rank => Key::Number(0, profile.run_of(id).number),
        }
    }

    /// The groups that these threads make, each with its name. Ids differ from run to run, so a comparison goes by names.
    pub(super) fn split(
        self,
        profile: &Profile,
        threads: impl IntoIterator<Item = ThreadId>,
    ) -> Vec<(String, Vec<ThreadId>)> {
        let mut groups = IndexMap::<_, (_, Vec<_>)>::new();
        for id in threads {
            let thread = &profile.bundle(id).thread;
            let by_name = match self {
                _ if profile.comparison.is_none() => None,
                Self::Rank => None,
                _ if thread.pid == 0 => Some(Thread::NO_ONE),
                Self::Thread => Some(thread.name.as_str()),
                Self::Process => Some(thread.process.as_str()),
            };
            let name = || match (self, by_name) {
                (_, Some("")) => "[unknown]".to_owned(),
                (_, Some(name)) => name.to_owned(),
                (Self::Thread, _) => profile.thread_label(id),
                (Self::Process, _) => profile.qualified(id, thread.process_label()),
                (Self::Rank, _) => format!("rank {}", profile.run_of(id).number),
            };
            let key = by_name.map_or_else(|| self.key(profile, id), Key::Name);
            groups.entry(key).or_insert_with(|| (name(), Vec::new())).1.push(id);
        }
        groups.into_values().collect()
    }
}

impl Selection {
    /// The threads that pass, in the groups whose paths are kept apart, with each group's name.
    pub(super) fn groups(&self, profile: &Profile) -> Vec<(Option<String>, Vec<ThreadId>)> {
        let threads = self.threads(profile).map(|(id, _)| id);
        match self.by {
            Some(by) => {
                by.split(profile, threads).into_iter().map(|(name, threads)| (Some(name), threads)).collect()
            }
            None => vec![(None, threads.collect())],
        }
    }

    /// The groups that statistics are over. The base is in none, and what belongs to no one thread is only in a rank.
    /// With `of_streams`, GPU streams stand in for threads.
    pub(super) fn population(&self, profile: &Profile, by: Grouping, of_streams: bool) -> Vec<Vec<ThreadId>> {
        let mut groups = IndexMap::<_, Vec<_>>::new();
        for (id, thread) in self.threads(profile).filter(|&(id, _)| !profile.run_of(id).is_base) {
            let is_member = match by {
                Grouping::Thread => thread.pid != 0 && thread.is_stream() == of_streams,
                Grouping::Process => thread.pid != 0,
                Grouping::Rank => true,
            };
            if is_member {
                // Two runs of a job are twice as many ranks, and not ranks of twice the cost.
                let key = if by == Grouping::Rank {
                    Key::Number(thread.run.index(), 0)
                } else {
                    by.key(profile, id)
                };
                groups.entry(key).or_default().push(id);
            }
        }
        groups.into_values().collect()
    }
}
