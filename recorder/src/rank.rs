//! This recorder's place in a parallel job, as the launcher's variables tell it, and the name of its trace.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use callgrove_format::record::Rank;

/// Each launcher's variables for the rank, the number of ranks, and the number on this node.
/// Slurm's come last: `mpirun` within an allocation leaves them set, to numbers of its own daemons.
const LAUNCHERS: [[&str; 3]; 5] = [
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ["MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"],
    ["PMIX_RANK", "", ""],
    ["SLURM_PROCID", "", ""],
];

/// One rank of a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    pub rank: Rank,
    /// How many ranks run on this node, this one included.
    pub local: usize,
}

impl Placement {
    /// `None` outside a launcher.
    pub fn find() -> Option<Self> {
        Self::of(|name| std::env::var(name).ok())
    }

    fn of(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name: &str| variable(name)?.trim().parse::<u32>().ok();
        let (rank, [named_by, size, local]) =
            LAUNCHERS.into_iter().find_map(|names| Some((number(names[0])?, names)))?;
        // A batch script is task 0 of no step.
        let is_script =
            variable("ENVIRONMENT").as_deref() == Some("BATCH") && variable("SLURM_STEP_ID").is_none();
        if named_by == "SLURM_PROCID" && is_script {
            return None;
        }
        let by_srun = number("SLURM_PROCID") == Some(rank) && !is_script;
        let size = number(size).or_else(|| number("SLURM_STEP_NUM_TASKS").filter(|_| by_srun));
        let of_step = || tasks_on(&variable("SLURM_STEP_TASKS_PER_NODE")?, number("SLURM_NODEID")?);
        let local = number(local).or_else(|| of_step().filter(|_| by_srun)).unwrap_or(1).max(1);
        Some(Self { rank: Rank { rank, size: size.filter(|&size| size > rank) }, local: local as usize })
    }
}

/// A node's entry in a list such as `4(x2),3`.
fn tasks_on(list: &str, mut node: u32) -> Option<u32> {
    for entry in list.split(',') {
        let (tasks, nodes) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            Some(later) => node = later,
            None => return tasks.parse().ok(),
        }
    }
    None
}

/// The file that `-o` names, or else the usual trace.
pub fn output_path(pattern: Option<&Path>, rank: Option<Rank>) -> PathBuf {
    let pattern = pattern.unwrap_or(Path::new(if rank.is_some() { "out.%r.trace" } else { "out.trace" }));
    let (system, number) = (rustix::system::uname(), rank.map_or(0, |rank| rank.rank).to_string());
    let pid = std::process::id().to_string();
    let (mut path, mut rest, mut is_own) = (Vec::new(), pattern.as_os_str().as_bytes(), false);
    while let Some((&first, after)) = rest.split_first() {
        let value = match rest {
            [b'%', b'r', ..] => number.as_bytes(),
            [b'%', b'p', ..] => pid.as_bytes(),
            [b'%', b'h', ..] => system.nodename().to_bytes(),
            [b'%', b'%', ..] => b"%",
            _ => {
                path.push(first);
                rest = after;
                continue;
            }
        };
        path.extend(value);
        is_own |= matches!(rest[1], b'r' | b'p');
        rest = &rest[2..];
    }
    let path = PathBuf::from(OsString::from_vec(path));
    let is_shared = !is_own && rank.and_then(|rank| rank.size).is_some_and(|size| size > 1);
    if is_shared && path.metadata().ok().is_none_or(|existing| existing.is_file()) {
        let mut ending = OsString::from(number);
        ending.extend(path.extension().into_iter().flat_map(|extension| [".".as_ref(), extension]));
        return path.with_extension(ending);
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(variables: &str) -> Option<(u32, Option<u32>, usize)> {
        let value = |name: &str| {
            variables.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        Placement::of(value).map(|found| (found.rank.rank, found.rank.size, found.local))
    }

    #[test]
    fn each_launcher_is_known_by_its_variables() {
        const STEP: &str =
            "SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=11 SLURM_STEP_TASKS_PER_NODE=4(x2),3 SLURM_NODEID=2";
        for (variables, expected) in [
            (
                "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_SIZE=4",
                Some((5, Some(8), 4)),
            ),
            ("PMI_RANK=1 PMI_SIZE=2 MPI_LOCALNRANKS=2", Some((1, Some(2), 2))),
            ("PMIX_RANK=7", Some((7, None, 1))),
            (&format!("SLURM_PROCID=9 ENVIRONMENT=BATCH {STEP}"), Some((9, Some(11), 3))),
            (&format!("PMIX_RANK=9 SLURM_PROCID=9 {STEP}"), Some((9, Some(11), 3))),
            (&format!("OMPI_COMM_WORLD_RANK=20 SLURM_PROCID=2 {STEP}"), Some((20, None, 1))),
            ("SLURM_PROCID=0 ENVIRONMENT=BATCH", None),
            ("PMI_RANK=../x", None),
        ] {
            assert_eq!(placed(variables), expected, "{variables}");
        }
    }

    #[test]
    fn no_two_ranks_get_one_name() {
        let named = |pattern: Option<&str>, size| {
            output_path(pattern.map(Path::new), Some(Rank { rank: 3, size })).to_str().unwrap().to_owned()
        };
        assert_eq!(named(None, None), "out.3.trace");
        assert_eq!(named(Some("100%%-%r-%x"), Some(4)), "100%-3-%x");
        assert_eq!(named(Some("run13.trace"), Some(4)), "run13.3.trace");
        assert_eq!(named(Some("run"), Some(4)), "run.3");
        assert_eq!(named(Some("v1.2.3/n3.trace"), Some(4)), "v1.2.3/n3.3.trace");
        assert_eq!(named(Some("/dev/null"), Some(4)), "/dev/null");
        assert_eq!(output_path(None, None), Path::new("out.trace"));
    }
}
