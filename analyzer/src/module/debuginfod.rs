//! Fetches files by build id from debuginfod servers, into the cache that gdb and elfutils use too.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use ureq::tls::{RootCerts, TlsConfig};

use super::Elf;

/// A server that is silent for this long is not asked again in this run.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// That no server has a file is remembered for this long, as an empty file.
const MISS_LIFETIME: Duration = Duration::from_secs(600);

/// Told the name of the module, the bytes that have arrived, and how many there are to be.
pub type Report = Box<dyn Fn(&str, u64, Option<u64>) + Send + Sync>;

/// A client of some debuginfod servers.
pub struct Debuginfod {
    /// Each address, and whether it has failed.
    servers: Vec<(String, AtomicBool)>,
    cache: Option<PathBuf>,
    limit: Duration,
    first_request: OnceLock<Instant>,
    report: Report,
    problems: Mutex<Vec<String>>,
}

impl Debuginfod {
    /// `urls` are separated by spaces. All downloads together may take `limit`.
    pub fn new(urls: &str, cache: Option<PathBuf>, limit: Duration, report: Report) -> Option<Self> {
        // elfutils also allows policies, such as `ima:enforcing`, among the addresses.
        let urls = urls.split_whitespace().filter(|url| url.contains("://"));
        let servers: Vec<_> =
            urls.map(|url| (url.trim_end_matches('/').to_owned(), AtomicBool::new(false))).collect();
        let (first_request, problems) = Default::default();
        (!servers.is_empty()).then_some(Self { servers, cache, limit, first_request, report, problems })
    }

    /// The servers that failed, and how.
    pub fn problems(&self) -> Vec<String> {
        self.problems.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// `kind` is `debuginfo` or `executable`.
    pub(super) fn fetch(&self, id: &[u8], kind: &str, module: &str) -> Option<Elf> {
        let open = |path: &Path| Elf::open(path).filter(|elf| elf.build_id() == Some(id));
        let folder = self.cache.as_ref().map(|cache| cache.join(hex::encode(id)));
        let cached = folder.as_ref().map(|folder| folder.join(kind));
        if let Some(path) = &cached
            && let Ok(known) = path.metadata()
        {
            let recent = known
                .modified()
                .ok()
                .and_then(|time| time.elapsed().ok())
                .is_some_and(|age| age < MISS_LIFETIME);
            match open(path) {
                None if known.len() > 0 || !recent => {}
                found => return found,
            }
        }
        let temporary = || {
            let in_cache = folder.as_ref().and_then(|folder| {
                fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder)).ok()
            });
            in_cache.map_or_else(tempfile::NamedTempFile::new, Ok)
        };
        for (server, failed) in self.servers.iter().filter(|(_, failed)| !failed.load(Ordering::Relaxed)) {
            let fetched = temporary().map_err(Into::into).and_then(|mut file| {
                self.download(
                    &format!("{server}/buildid/{}/{kind}", hex::encode(id)),
                    module,
                    file.as_file_mut(),
                )?;
                let elf = open(file.path())
                    .ok_or_else(|| io::Error::other(format!("it sent the wrong file for {module}")))?;
                // The mapping outlives the name, should there be no cache to keep it in.
                let _ = cached.as_ref().map(|path| file.persist(path));
                Ok(elf)
            });
            match fetched {
                Ok(elf) => return Some(elf),
                Err(ureq::Error::StatusCode(404)) => {}
                Err(error) if !failed.swap(true, Ordering::Relaxed) => {
                    self.problems.lock().unwrap_or_else(PoisonError::into_inner).push(format!(
                        "the debuginfod server {server} failed ({error}), so some names may be missing; \
                         try again, raise --debuginfod-limit, or change DEBUGINFOD_URLS"
                    ));
                }
                Err(_) => {}
            }
        }
        if self.servers.iter().all(|(_, failed)| !failed.load(Ordering::Relaxed)) {
            let _ = cached.zip(temporary().ok()).map(|(path, empty)| empty.persist(path));
        }
        None
    }

    fn download(&self, url: &str, module: &str, file: &mut File) -> Result<(), ureq::Error> {
        let left = self.limit.saturating_sub(self.first_request.get_or_init(Instant::now).elapsed());
        let agent = ureq::Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .user_agent(concat!("callgrove/", env!("CARGO_PKG_VERSION")))
            .timeout_global(Some(left.max(Duration::from_millis(1))))
            .timeout_resolve(Some(LONGEST_SILENCE))
            .timeout_connect(Some(LONGEST_SILENCE))
            .timeout_per_read(Some(LONGEST_SILENCE))
            .build()
            .new_agent();
        (self.report)(module, 0, None);
        let body = agent.get(url).call()?.into_body();
        let (size, mut body, mut arrived) = (body.content_length(), body.into_reader(), 0);
        while let length @ 1.. = io::copy(&mut body.by_ref().take(256 << 10), file)? {
            arrived += length;
            (self.report)(module, arrived, size);
        }
        Ok(())
    }
}
