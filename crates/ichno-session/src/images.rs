//! Where processes have put their patches' trampolines, which no file describes.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use ichno_patch::Origin;

#[derive(Clone)]
pub(crate) struct Image {
    pub addresses: Range<u64>,
    /// Where the patched file is loaded.
    pub base: u64,
    pub origins: Arc<[Origin]>,
    /// Where the process has its return stubs.
    pub pool: u64,
}

impl Image {
    /// The address in the patched code that this one stands for, and what the trampoline has pushed.
    pub fn origin(&self, address: u64) -> Option<(u64, u64)> {
        let offset = self.addresses.contains(&address).then(|| address - self.addresses.start)?;
        let origin = self.origins
            [..self.origins.partition_point(|origin| u64::from(origin.offset) <= offset)]
            .last()?;
        Some((self.base.wrapping_add(origin.address), origin.pushed.into()))
    }
}

/// Each has the time at which it was told.
type Told = Vec<(u64, Image)>;

/// By pid: those that the unwinder has not taken yet.
#[derive(Clone, Default)]
pub(crate) struct Images(Arc<Mutex<HashMap<u32, Told>>>);

impl Images {
    pub fn add(&self, pid: u32, time: u64, image: Image) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(pid)
            .or_default()
            .push((time, image));
    }

    /// Those of the program that the process has run since `start`.
    pub fn take(&self, pid: u32, start: u64) -> Vec<Image> {
        let told =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(&pid).unwrap_or_default();
        told.into_iter().filter(|(time, _)| *time >= start).map(|(_, image)| image).collect()
    }
}
