//! The kernel's tracepoints, whose numbers are in tracefs.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::{Class, Encoding, KernelEvent, kind};
use crate::sysfs;

pub struct Tracepoints {
    folder: PathBuf,
}

impl Tracepoints {
    /// Finds tracefs, by itself or inside debugfs.
    pub fn find(root: &Path) -> Result<Self> {
        let mut forbidden = None;
        for place in ["sys/kernel/tracing", "sys/kernel/debug/tracing"] {
            let folder = root.join(place);
            match std::fs::read_dir(folder.join("events")) {
                Ok(_) => return Ok(Self { folder }),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    _ = forbidden.get_or_insert(place)
                }
                Err(_) => {}
            }
        }
        match forbidden {
            Some(place) => {
                bail!("tracepoints are named in /{place}, which this user may not read; run rec as root")
            }
            None => bail!(
                "tracepoints are named in tracefs, which is not mounted; \
                 run `sudo mount -t tracefs none /sys/kernel/tracing`"
            ),
        }
    }

    /// Their names, sorted.
    pub fn names(&self) -> Vec<String> {
        let listed = sysfs::text(self.folder.join("available_events")).unwrap_or_default();
        let mut names: Vec<_> = listed.lines().map(str::to_owned).collect();
        names.sort();
        names
    }

    /// The tracepoint `SUBSYSTEM:NAME`.
    pub fn resolve(&self, name: &str) -> Result<Option<KernelEvent>> {
        let Some((subsystem, point)) = name.split_once(':') else { return Ok(None) };
        let file = self.folder.join("events").join(subsystem).join(point).join("id");
        let Some(id) = sysfs::number(&file) else {
            if std::fs::File::open(&file).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied) {
                bail!("this user may not read the numbers of tracepoints; run rec as root");
            }
            return Ok(None);
        };
        let mut event = KernelEvent::new(name, Class::Tracepoint, vec![Encoding::new(kind::TRACEPOINT, id)]);
        // Only system calls and uprobes fire with the registers of user code.
        event.kernel_only = subsystem != "syscalls" && !self.is_uprobe(subsystem, point);
        Ok(Some(event))
    }

    fn is_uprobe(&self, subsystem: &str, point: &str) -> bool {
        let defined = sysfs::text(self.folder.join("uprobe_events")).unwrap_or_default();
        defined.contains(&format!(":{subsystem}/{point} "))
    }
}
