//! Where one process has its code.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use foldhash::HashMap;
use ichno_capture::patch::{POOL_BYTES, STUB_BYTES};
use procfs::process::{MMPermissions, MMapPath};

use super::files::VDSO;
use super::jit::JitProcess;
use crate::images::Image;
use crate::target::maps::Mapping;
use crate::target::processes::living_process;

#[derive(Clone)]
pub(super) struct Region {
    pub mapping: Mapping,
    /// Its number, once some stack has been in it.
    pub file: Option<usize>,
}

impl Region {
    /// Whether its code was made while the program ran.
    pub fn is_generated(&self) -> bool {
        let path = self.mapping.path.as_os_str().as_encoded_bytes();
        (self.mapping.inode == 0 && path != VDSO.as_bytes()) || path.starts_with(b"/memfd:")
    }
}

#[derive(Default)]
pub(super) struct Space {
    /// By their starts. They do not overlap.
    regions: BTreeMap<u64, Region>,
    pub images: Vec<Image>,
    /// When the process began its program.
    pub start: u64,
    /// Some of its mappings may not have been told.
    pub is_stale: bool,
    /// Its threads, as far as they have been told.
    pub threads: u32,
    pub jit: Option<Arc<JitProcess>>,
    /// By stub: the return address that it stands for.
    stubs: HashMap<u64, u64>,
}

impl Space {
    /// Of a process that was there before, whose mappings are read when they are first needed.
    pub fn stale() -> Self {
        Self { is_stale: true, ..Self::default() }
    }

    /// Of a process that has just begun a program.
    pub fn begun(start: u64) -> Self {
        Self { start, threads: 1, ..Self::default() }
    }

    pub fn forked(&self) -> Self {
        let Self { regions, images, start, is_stale, .. } = self;
        Self {
            regions: regions.clone(),
            images: images.clone(),
            start: *start,
            is_stale: *is_stale,
            threads: 1,
            ..Self::default()
        }
    }

    /// Takes the place of whatever was at its addresses.
    pub fn map(&mut self, mapping: Mapping) {
        let new = mapping.addresses.clone();
        while let Some((&start, _)) = self
            .regions
            .range(..new.end)
            .next_back()
            .filter(|(_, old)| old.mapping.addresses.end > new.start)
        {
            let Some(mut old) = self.regions.remove(&start) else { break };
            if old.mapping.addresses.end > new.end {
                let mut rest = old.clone();
                rest.mapping.addresses.start = new.end;
                rest.mapping.offset += new.end - start;
                self.regions.insert(new.end, rest);
            }
            if start < new.start {
                old.mapping.addresses.end = new.start;
                self.regions.insert(start, old);
            }
        }
        self.regions.insert(new.start, Region { mapping, file: None });
    }

    /// Reads the mappings that the process has now.
    pub fn refresh(&mut self, pid: u32) {
        self.is_stale = false;
        let Some(process) = living_process(pid) else { return };
        let maps = process.maps().into_iter().flatten();
        for map in maps.filter(|map| map.perms.contains(MMPermissions::EXECUTE)) {
            let path = match map.pathname {
                MMapPath::Path(path) => path,
                MMapPath::Vdso => VDSO.into(),
                _ => Default::default(),
            };
            self.map(Mapping::new(
                process.pid as u32,
                map.address.0..map.address.1,
                map.offset,
                map.inode,
                path,
            ));
        }
    }

    pub fn region(&mut self, address: u64) -> Option<&mut Region> {
        let (_, region) = self.regions.range_mut(..=address).next_back()?;
        region.mapping.addresses.contains(&address).then_some(region)
    }

    pub fn is_stub(&self, address: u64) -> bool {
        self.images.first().is_some_and(|image| address.wrapping_sub(image.pool) < POOL_BYTES)
    }

    /// A stub never changes, so it is read once.
    pub fn caller_of_stub(&mut self, address: u64, tid: u32) -> Option<u64> {
        let data = (address & !(STUB_BYTES - 1)) + POOL_BYTES;
        if let Some(&caller) = self.stubs.get(&data) {
            return Some(caller);
        }
        let mut word = [0; 8];
        File::open(format!("/proc/{tid}/mem")).ok()?.read_exact_at(&mut word, data).ok()?;
        let caller = u64::from_ne_bytes(word);
        self.stubs.insert(data, caller);
        Some(caller)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mapping_in_the_middle_of_another_leaves_both_ends() {
        let mut space = Space::default();
        space.map(Mapping::new(1, 100..400, 0, 1, "/old".into()));
        space.map(Mapping::new(1, 200..300, 0, 2, "/new".into()));
        let mut at = |address| {
            space.region(address).map(|region| (region.mapping.inode, region.mapping.offset))
        };
        assert_eq!(
            [199, 200, 300, 400].map(&mut at),
            [Some((1, 0)), Some((2, 0)), Some((1, 200)), None]
        );
    }
}
