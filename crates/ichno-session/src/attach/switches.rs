//! Switches on the tracepoints of a program that was built for LTTng, so that each asks once who wants it.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ichno_ring::rendezvous::{MOST_RESTING, RESTING_SYMBOL};
use ichno_symbols::Binary;

use crate::libraries::{self, Library};
use crate::target::maps::{self, Mapping};
use crate::target::processes::living_thread;
use crate::versions;

const WORD: usize = size_of::<u64>();

/// Where each build of the stand-in has its table of switches.
#[derive(Default)]
pub(super) struct Switches(HashMap<(u64, PathBuf), Option<u64>>);

impl Switches {
    /// It fails only where that leaves tracepoints off.
    pub fn set(&mut self, pid: u32) -> io::Result<()> {
        let Some(tid) = living_thread(pid) else { return Ok(()) };
        // It is opened first, so that it is dead if the process has run another program since its maps were read.
        let memory = match File::options().read(true).write(true).open(format!("/proc/{tid}/mem")) {
            Ok(memory) => memory,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !has_yama() => {
                return Err(error);
            }
            // Under Yama, the stand-in leaves its switches on.
            Err(_) => return Ok(()),
        };
        let mappings = maps::of_process(pid);
        let table = libraries::find(Library::LttngStandIn, &mappings)
            .and_then(|mapping| self.table(mapping));
        let Some(table) = table else { return Ok(()) };
        let words = |address: u64, count: usize| {
            let mut words = vec![[0; WORD]; count];
            let is_read = memory.read_exact_at(words.as_flattened_mut(), address).is_ok();
            words.into_iter().filter(move |_| is_read).map(u64::from_ne_bytes)
        };
        let count = words(table, 1).next().unwrap_or(0).min(MOST_RESTING as u64);
        for switch in words(table + WORD as u64, count as usize).filter(|&address| address != 0) {
            // It fails where the process has ended.
            let _ = memory.write_at(&1_i32.to_ne_bytes(), switch);
        }
        Ok(())
    }

    fn table(&mut self, mapping: &Mapping) -> Option<u64> {
        let find = || {
            let content = versions::read(&mapping.open().ok()?).ok()?;
            Binary::parse_alone(&mapping.path, content).ok()?.symbol(RESTING_SYMBOL)
        };
        let offset = self.0.entry((mapping.inode, mapping.path.clone())).or_insert_with(find);
        offset.filter(|_| mapping.offset == 0)?.checked_add(mapping.addresses.start)
    }
}

fn has_yama() -> bool {
    std::fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| !scope.starts_with(b"0"))
}
