//! Makes the events of LTTng-UST's state dump from a process's mappings.

use std::collections::HashMap;
use std::path::PathBuf;

use ichno_capture::Thread;
use ichno_symbols::lttng::FileIdentity;
use procfs::FromBufRead;
use procfs::process::MemoryMaps;

use crate::own_event::OwnEvent;
use crate::target::maps;

/// LTTng's `TRACE_DEBUG_LINE`.
pub(super) const LEVEL: u8 = 13;
const MOST_FILES: usize = 1 << 12;

/// It remembers the files that it has read.
#[derive(Default)]
pub(super) struct StateDump(HashMap<(u64, PathBuf), Option<FileIdentity>>);

impl StateDump {
    pub fn events(&mut self, thread: &Thread, text: &[u8]) -> Vec<OwnEvent> {
        let event = |name| OwnEvent::new(format!("lttng_ust_statedump:{name}"), LEVEL);
        let parsed = MemoryMaps::from_buf_read(String::from_utf8_lossy(text).as_bytes());
        let mappings = parsed.map(|parsed| maps::files(thread.tid, parsed)).unwrap_or_default();
        let stat =
            procfs::process::Process::new(thread.pid as i32).and_then(|process| process.stat());
        let name = stat
            .ok()
            .filter(|_| thread.pid != thread.tid)
            .map_or(thread.name.to_vec(), |stat| stat.comm.into());
        let mut events = vec![event("start"), event("procname").text("procname", &name)];
        if self.0.len() > MOST_FILES {
            self.0.clear();
        }
        for mapping in maps::loaded_files(&mappings) {
            let read = || FileIdentity::read(&mapping.open().ok()?);
            let Some(file) =
                self.0.entry((mapping.inode, mapping.path.clone())).or_insert_with(read)
            else {
                continue;
            };
            let of_file = |name| event(name).address("baddr", mapping.addresses.start);
            let info = of_file("bin_info")
                .number("memsz", 8, file.memory_bytes)
                .text("path", mapping.path.as_os_str().as_encoded_bytes());
            let flags = [
                ("is_pic", file.is_position_independent),
                ("has_build_id", file.build_id.is_some()),
                ("has_debug_link", file.debug_link.is_some()),
            ];
            events.push(
                flags
                    .into_iter()
                    .fold(info, |info, (name, holds)| info.number(name, 1, holds.into())),
            );
            events
                .extend(file.build_id.as_ref().map(|id| of_file("build_id").bytes("build_id", id)));
            let link = file.debug_link.as_ref();
            events.extend(link.map(|(name, sum)| {
                of_file("debug_link").number("crc", 4, (*sum).into()).text("filename", name)
            }));
        }
        events.push(event("end"));
        events
    }
}
