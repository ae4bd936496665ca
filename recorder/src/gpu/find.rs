//! Finds the driver, and a CUPTI of each major version that it can serve.

use std::cmp::Reverse;
use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};

use crate::agent::is_known_cupti;
use crate::sys::probe::library_version;

/// Names the library, or its folder.
const CHOICE: &str = "CALLGROVE_CUPTI";
const MAJORS: [u32; 2] = [13, 12];

/// What to load for each of [`MAJORS`], where the program has none of its own.
pub type Cupti = [Option<PathBuf>; 2];

/// `program` may be a Python, whose environment is then looked in.
pub fn find(program: Option<&OsStr>) -> Result<Cupti> {
    let driver = library_version("libcuda.so.1".as_ref(), c"cuDriverGetVersion").ok_or_else(|| {
        anyhow!(
            "there is no NVIDIA driver here (libcuda.so.1); in a container, start it with access to the GPUs"
        )
    })?;
    let (driver, mut unknown) = (driver.map_or(u32::MAX, |version| version / 1000), None);
    if driver < MAJORS[1] {
        bail!("the NVIDIA driver is for CUDA {driver}; install one for CUDA 12 or later");
    }
    let chosen = env::var_os(CHOICE).filter(|path| !path.is_empty()).map(std::path::absolute).transpose()?;
    let folders = chosen.clone().map_or_else(|| folders(program), |chosen| vec![chosen]);
    let found = MAJORS.map(|major| {
        let name = format!("libcupti.so.{major}");
        let in_folder = |folder: &PathBuf| {
            Some(if folder.is_file() { folder.clone() } else { folder.join(&name) })
                .filter(|path| path.is_file())
        };
        let paths =
            folders.iter().filter_map(in_folder).chain(chosen.is_none().then(|| PathBuf::from(&name)));
        let usable = |path: PathBuf| match library_version(&path, c"cuptiGetVersion")? {
            Some(version) if !is_known_cupti(version) => {
                unknown = Some((path, version));
                None
            }
            // One that will not say before the program has begun is asked again by the agent.
            version => {
                version.is_none_or(|version| (version / 10_000).max(12) == major).then_some((version, path))
            }
        };
        // An old one does not know a new GPU.
        let candidates = paths.take_while(|_| major <= driver).filter_map(usable);
        candidates.min_by_key(|(version, _)| Reverse(*version)).map(|(_, path)| path)
    });
    match (&found, unknown, chosen) {
        ([None, None], Some((path, version)), _) => bail!(
            "{} is CUPTI's API version {version}, whose records this release does not know; name one of CUDA 12.0 to 13.5 in {CHOICE}",
            path.display()
        ),
        ([None, None], _, Some(path)) => {
            bail!("{CHOICE} is {}, which is no CUPTI that the driver can serve; name another", path.display())
        }
        ([None, None], ..) => bail!(
            "CUPTI was not found; install the CUDA toolkit or `pip install nvidia-cuda-cupti{}`, or name libcupti.so in {CHOICE}",
            if driver == 12 { "-cu12" } else { "" }
        ),
        _ => Ok(found),
    }
}

/// The entries of a folder whose names begin with `prefix`, last first.
fn entries(folder: PathBuf, prefix: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = all
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths.into_iter().rev()
}

/// Those of Python environments, and then of toolkits.
fn folders(program: Option<&OsStr>) -> Vec<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let search = variable("PATH").unwrap_or_default();
    let prefix_of = |program: &OsStr| {
        let places = env::split_paths(&search).map(|folder| folder.join(program));
        let path = if program.as_encoded_bytes().contains(&b'/') {
            program.into()
        } else {
            places.into_iter().find(|path| path.is_file())?
        };
        Some(std::path::absolute(path).ok()?.parent()?.parent()?.to_owned())
    };
    let of_commands = program.into_iter().chain(["python3".as_ref()]).filter_map(prefix_of);
    let others = [
        variable("VIRTUAL_ENV"),
        variable("CONDA_PREFIX"),
        std::path::absolute(".venv").ok(),
        env::home_dir().map(|home| home.join(".local")),
    ];
    let environments = of_commands.chain(others.into_iter().flatten()).chain(["/usr/local".into()]);
    let packages = environments
        .flat_map(|prefix| entries(prefix.join("lib"), "python3"))
        .flat_map(|python| entries(python, ""));
    let packages =
        packages.filter(|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"));
    let in_packages = packages.flat_map(|packages| {
        ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib"].map(|folder| packages.join(folder))
    });

    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(variable)
        .chain(prefix_of("nvcc".as_ref()));
    let toolkits = named
        .chain(["/usr/local/cuda".into()])
        .chain(entries("/usr/local".into(), "cuda-"))
        .chain(["/opt/cuda".into()]);
    let in_toolkits = toolkits.flat_map(|toolkit| {
        ["extras/CUPTI/lib64", "lib64", "lib"].map(|folder| Path::join(&toolkit, folder))
    });
    in_packages.chain(in_toolkits).collect()
}
