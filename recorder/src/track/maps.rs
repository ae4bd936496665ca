//! Reads `/proc/PID/maps` into the form of the kernel's mapping records.

use callgrove_format::kernel::{MappedFile, RawMapping};
use callgrove_format::record::Task;

/// The mappings in the text of a `maps` file.
pub fn parse_maps(text: &[u8], pid: u32) -> impl Iterator<Item = RawMapping<'_>> {
    text.split(|&byte| byte == b'\n').filter_map(move |line| {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut field = || str::from_utf8(fields.next()?).ok();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let ((start, end), rights, offset, _device, inode) =
            (field()?.split_once('-')?, field()?, field()?, field()?, field()?);
        Some(RawMapping {
            task: Task { pid, tid: pid },
            start: hex(start)?,
            length: hex(end)?.checked_sub(hex(start)?)?,
            offset: hex(offset)?,
            file: MappedFile::Inode(inode.parse().ok()?),
            executable: rights.contains('x'),
            path: fields.next().unwrap_or_default().trim_ascii_start(),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_keep_their_spaces_and_anonymous_memory_has_none() {
        let text = b"1000-3000 r-xp 00000400 fe:00 77      /a b/c\n5000-6000 rw-p 00000000 00:00 0 \n";
        let found: Vec<_> =
            parse_maps(text, 1).map(|m| (m.start, m.length, m.offset, m.executable, m.path)).collect();
        assert_eq!(found, [(0x1000, 0x2000, 0x400, true, &b"/a b/c"[..]), (0x5000, 0x1000, 0, false, b"")]);
    }
}
