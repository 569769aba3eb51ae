//! Reading stream files. Never mapped: a mapped file that shrinks kills the process.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rustix::buffer::spare_capacity;

use crate::pool::{self, Pool};

thread_local!(static BYTES: Pool<u8> = Pool::default());

/// Files that the whole process keeps open; the rest are opened for each read.
const KEPT_OPEN: usize = 256;
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// Zeros after a block's data, so that the decoder can load whole words near its end.
const SLACK: usize = 24;

#[derive(Debug)]
pub(crate) struct DataFile {
    pub path: PathBuf,
    /// When it was found; what a live tracer appends later is not read.
    pub size: u64,
    kept: OnceLock<File>,
    /// The contents, where the file is not to be read.
    memory: Option<Vec<u8>>,
}

#[derive(Debug)]
pub(crate) struct Block {
    offset: u64,
    bytes: Vec<u8>,
}

impl DataFile {
    pub fn new(path: PathBuf, size: u64) -> Self {
        Self { path, size, kept: OnceLock::new(), memory: None }
    }

    pub fn in_memory(path: PathBuf, bytes: Vec<u8>) -> Self {
        Self { path, size: bytes.len() as u64, kept: OnceLock::new(), memory: Some(bytes) }
    }

    /// Reads `length` bytes, or up to the file's end.
    pub fn read(&self, offset: u64, length: u64) -> io::Result<Arc<Block>> {
        if let Some(memory) = &self.memory {
            let range = offset.min(self.size) as usize..(offset + length).min(self.size) as usize;
            return Ok(Arc::new(Block { offset, bytes: [&memory[range], &[0; SLACK]].concat() }));
        }
        if let Some(file) = self.kept.get() {
            return self.read_from(file, offset, length);
        }
        let file = File::open(&self.path)?;
        let block = self.read_from(&file, offset, length);
        if OPEN.load(Ordering::Relaxed) < KEPT_OPEN && self.kept.set(file).is_ok() {
            OPEN.fetch_add(1, Ordering::Relaxed);
        }
        block
    }

    fn read_from(&self, file: &File, offset: u64, length: u64) -> io::Result<Arc<Block>> {
        let length = length.min(self.size.saturating_sub(offset)) as usize;
        let mut bytes = pool::take(&BYTES, length + SLACK);
        while bytes.len() < length {
            let at = offset + bytes.len() as u64;
            let read = || rustix::io::pread(file, spare_capacity(&mut bytes), at);
            if rustix::io::retry_on_intr(read)? == 0 {
                return Err(io::Error::other("the file shrank while it was being read"));
            }
        }
        bytes.truncate(length);
        bytes.resize(length + SLACK, 0);
        Ok(Arc::new(Block { offset, bytes }))
    }
}

impl Drop for DataFile {
    fn drop(&mut self) {
        OPEN.fetch_sub(self.kept.get().is_some().into(), Ordering::Relaxed);
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        pool::give(&BYTES, &mut self.bytes);
    }
}

impl Block {
    /// The file offset after the last byte.
    pub fn end(&self) -> u64 {
        self.offset + (self.bytes.len() - SLACK) as u64
    }

    pub fn holds(&self, start: u64, end: u64) -> bool {
        self.offset <= start && end <= self.end()
    }

    /// The data from the file offset `start`, followed by the slack.
    #[inline]
    pub fn padded_from(&self, start: u64) -> &[u8] {
        &self.bytes[(start - self.offset) as usize..]
    }

    pub fn data(&self) -> &[u8] {
        &self.bytes[..self.bytes.len() - SLACK]
    }
}
