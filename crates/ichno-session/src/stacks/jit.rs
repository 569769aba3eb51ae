//! Names generated code by the map that a runtime writes for perf: a line of `START SIZE NAME` for each
//! function, in `/tmp/perf-PID.map`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::{AtFlags, Mode, OFlags, openat, statat};

use crate::target::maps;
use crate::target::processes::living_process;

/// A process that has generated code.
pub(super) struct JitProcess {
    /// Its own `/tmp`, which stays open after it has ended. A runtime may write its map only then.
    folder: Option<File>,
    name: String,
}

impl JitProcess {
    pub fn new(pid: u32) -> Self {
        let open =
            |path| File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path).ok();
        let own_pid = living_process(pid).and_then(|process| process.status().ok()?.nstgid?.pop());
        let folder = open(maps::root(pid).join("tmp")).or_else(|| open("/tmp".into()));
        Self { folder, name: format!("perf-{}.map", own_pid.unwrap_or(pid as i32)) }
    }

    /// How long its map is now.
    pub fn map_bytes(&self) -> u64 {
        let status = self
            .folder
            .as_ref()
            .and_then(|folder| statat(folder, &self.name, AtFlags::empty()).ok());
        status.map_or(0, |status| status.st_size as u64)
    }

    /// Anyone can put a link or a pipe in `/tmp`.
    fn open(&self) -> Option<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file =
            File::from(openat(self.folder.as_ref()?, &self.name, flags, Mode::empty()).ok()?);
        file.metadata().ok()?.is_file().then_some(file)
    }
}

#[derive(Default)]
pub(super) struct JitMap {
    file: Option<File>,
    bytes_read: u64,
    /// The start of a line that is still being written.
    partial: Vec<u8>,
    /// By start: the end, and the name.
    functions: BTreeMap<u64, (u64, String)>,
}

impl JitMap {
    /// Reads on to this length of the file. Later lines may be of code that has taken other code's place.
    pub fn update(&mut self, process: &JitProcess, bytes: u64) {
        if bytes <= self.bytes_read {
            return;
        }
        self.file = self.file.take().or_else(|| process.open());
        let mut text = std::mem::take(&mut self.partial);
        if let Some(file) = &self.file {
            self.bytes_read +=
                file.take(bytes - self.bytes_read).read_to_end(&mut text).unwrap_or(0) as u64;
        }
        self.partial = text.split_off(memchr::memrchr(b'\n', &text).map_or(0, |last| last + 1));
        for line in String::from_utf8_lossy(&text).lines() {
            self.add(line);
        }
    }

    /// A runtime puts new code where it has freed other code.
    fn add(&mut self, line: &str) -> Option<()> {
        let mut parts = line.splitn(3, ' ');
        let mut number = || u64::from_str_radix(parts.next()?.trim_start_matches("0x"), 16).ok();
        let start = number()?;
        let end = start.checked_add(number()?)?;
        while let Some((&old, _)) =
            self.functions.range(..end).next_back().filter(|(_, old)| old.0 > start)
        {
            self.functions.remove(&old);
        }
        self.functions.insert(start, (end, parts.next()?.to_owned()));
        Some(())
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_line_replaces_those_that_it_overlaps() {
        let mut map = JitMap::default();
        for line in ["100 100 old one", "0x180 0x10 LazyCompile:*new a.js:1", "nonsense"] {
            map.add(line);
        }
        assert_eq!(
            [0x100, 0x185, 0x190].map(|address| map.name(address)),
            [None, Some("LazyCompile:*new a.js:1"), None]
        );
    }
}
