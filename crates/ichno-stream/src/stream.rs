//! One data stream, and the files that hold it.

use std::path::Path;
use std::sync::Arc;

use crate::file::DataFile;
use crate::packet::{Order, Owner};
use crate::recording::ichno_format;
use crate::stage::Stage;
use crate::trace::Trace;
use crate::walk::Walker;

#[derive(Debug)]
pub struct Stream {
    /// Its place among all open streams, which orders events of equal time.
    pub rank: usize,
    pub trace: Arc<Trace>,
    /// Index into the trace class's streams.
    pub class: usize,
    pub id: u64,
    /// The `cpu_id` of its first packet.
    pub cpu: Option<u64>,
    /// In the order of their first packets.
    pub(crate) files: Vec<StreamFile>,
    /// Where it is read in rounds, while it grows.
    pub(crate) stage: Option<Stage>,
}

#[derive(Debug)]
pub(crate) struct StreamFile {
    pub file: Arc<DataFile>,
    /// The first packet's [`order`](crate::packet::Packet::order).
    pub order: Order,
    /// Its place in the order of paths.
    pub precedence: usize,
    /// Which of the file's packets are this stream's, where several streams share it.
    pub owner: Option<Owner>,
    /// Of those packets.
    pub bytes: u64,
}

impl Stream {
    pub fn path(&self) -> &Path {
        &self.files[0].file.path
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|own| &*own.file.path)
    }

    pub fn class_id(&self) -> u64 {
        self.trace.class().streams[self.class].id
    }

    /// Whether its gaps are windows in which a process ran without its probes.
    pub fn holds_unprobed_windows(&self) -> bool {
        self.has_reserved_name("unprobed_", 2)
    }

    /// Whether it holds only the counts of the events for which the kernel ran no program.
    pub fn counts_missed_events(&self) -> bool {
        self.has_reserved_name("missed_", 2)
    }

    /// Whether it holds only the counts of the events that `--max-size` deleted.
    pub fn counts_deleted_events(&self) -> bool {
        self.has_reserved_name("deleted_", 1)
    }

    /// A file's name has a meaning only in ichno's own traces, from the format that gave it one.
    fn has_reserved_name(&self, prefix: &str, since_format: i128) -> bool {
        let name = self.path().file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(prefix.as_bytes())
            && ichno_format(self.trace.class()) >= since_format
    }

    /// Whether other streams have packets in its first file.
    pub fn shares_file(&self) -> bool {
        self.files[0].owner.is_some()
    }

    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|entry| entry.bytes).sum()
    }

    pub(crate) fn walker(&self, file: usize, block_bytes: u64) -> Walker {
        let StreamFile { file, owner, .. } = &self.files[file];
        let mut walker = Walker::new(self.trace.clone(), file.clone(), block_bytes);
        walker.owner = *owner;
        walker.is_shared = owner.is_some();
        walker
    }
}
