//! Reading stream files. Never mapped: a mapped file that shrinks kills the process.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use rustix::buffer::spare_capacity;

use crate::growth;
use crate::pool::{self, Pool};

thread_local!(static BYTES: Pool<u8> = Pool::default());

/// Files that the whole process keeps open; the rest are opened for each read.
const KEPT_OPEN: usize = 256;
static OPEN: AtomicUsize = AtomicUsize::new(0);

const LONGEST_TAIL: u64 = 2 << 12;
/// Zeros after a block's data, so that the decoder can load whole words near its end.
const SLACK: usize = 24;

#[derive(Debug)]
pub(crate) struct DataFile {
    pub path: PathBuf,
    /// When it was found; what a live tracer appends later is not read.
    pub size: u64,
    /// The offset of the first packet that is wanted.
    pub first: u64,
    /// It is of ichno's unfinished trace, whose recorder cuts off an empty last packet when it ends.
    pub may_lose_tail: AtomicBool,
    is_growing: OnceLock<bool>,
    contents: Contents,
}

#[derive(Debug)]
enum Contents {
    /// The file at `path`, which is kept open if the limit allows.
    OnDisk(OnceLock<File>),
    InMemory(Arc<[u8]>),
    /// A range of an open file.
    Unpacked {
        file: Arc<File>,
        start: u64,
    },
}

#[derive(Debug)]
pub(crate) struct Block {
    offset: u64,
    bytes: Vec<u8>,
}

impl DataFile {
    pub fn new(path: PathBuf, size: u64) -> Self {
        Self::with(path, size, Contents::OnDisk(OnceLock::new()))
    }

    fn with(path: PathBuf, size: u64, contents: Contents) -> Self {
        Self {
            path,
            size,
            first: 0,
            may_lose_tail: false.into(),
            is_growing: OnceLock::new(),
            contents,
        }
    }

    pub fn in_memory(path: PathBuf, bytes: Vec<u8>) -> Self {
        Self::with(path, bytes.len() as u64, Contents::InMemory(bytes.into()))
    }

    pub fn unpacked(path: PathBuf, file: Arc<File>, start: u64, size: u64) -> Self {
        Self::with(path, size, Contents::Unpacked { file, start })
    }

    /// The same, with only the packets between these offsets.
    pub fn part(&self, offsets: Range<u64>) -> Self {
        let contents = match &self.contents {
            Contents::OnDisk(_) => Contents::OnDisk(OnceLock::new()),
            Contents::InMemory(bytes) => Contents::InMemory(bytes.clone()),
            Contents::Unpacked { file, start } => {
                Contents::Unpacked { file: file.clone(), start: *start }
            }
        };
        let mut part = Self::with(self.path.clone(), offsets.end, contents);
        part.first = offsets.start;
        part
    }

    /// Whether both are parts of one open file, or of one piece of memory.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (&self.contents, &other.contents) {
            (Contents::InMemory(own), Contents::InMemory(other)) => Arc::ptr_eq(own, other),
            (Contents::Unpacked { file: own, .. }, Contents::Unpacked { file: other, .. }) => {
                Arc::ptr_eq(own, other)
            }
            _ => false,
        }
    }

    /// Whether a tracer is still writing it. Finding that out can take a while.
    pub fn is_growing(&self) -> bool {
        matches!(self.contents, Contents::OnDisk(_))
            && *self.is_growing.get_or_init(|| growth::is_growing(&self.path, self.size))
    }

    /// A tracer may have replaced it since it was found. Unless it is on disk, it is the same.
    pub fn as_it_is_now(&self) -> io::Result<Self> {
        if !matches!(self.contents, Contents::OnDisk(_)) {
            return Ok(self.part(0..self.size));
        }
        let file = File::open(&self.path)?;
        let size = file.metadata()?.len();
        Ok(Self::unpacked(self.path.clone(), file.into(), 0, size))
    }

    /// Reads `length` bytes, or up to the file's end.
    pub fn read(&self, offset: u64, length: u64) -> io::Result<Arc<Block>> {
        let kept = match &self.contents {
            Contents::OnDisk(kept) => kept,
            Contents::Unpacked { file, start } => {
                return self.read_from(file, *start, offset, length);
            }
            Contents::InMemory(bytes) => {
                let end = (offset + length).min(self.size);
                let data = &bytes[offset.min(end) as usize..end as usize];
                return Ok(Arc::new(Block { offset, bytes: [data, &[0; SLACK]].concat() }));
            }
        };
        if let Some(file) = kept.get() {
            return self.read_from(file, 0, offset, length);
        }
        let file = File::open(&self.path)?;
        let block = self.read_from(&file, 0, offset, length);
        if OPEN.load(Ordering::Relaxed) < KEPT_OPEN && kept.set(file).is_ok() {
            OPEN.fetch_add(1, Ordering::Relaxed);
        }
        block
    }

    /// The offset of the first byte from `offset` on that is not zero.
    pub fn next_nonzero(&self, mut offset: u64) -> io::Result<Option<u64>> {
        // Nearly always, one of the first bytes is the answer.
        let mut length = 64;
        while offset < self.size {
            let block = self.read(offset, length)?;
            let data = block.data();
            // The compiler vectorizes this, but not the search.
            if data.iter().fold(0, |bits, byte| bits | byte) != 0 {
                return Ok(data.iter().position(|&byte| byte != 0).map(|at| offset + at as u64));
            }
            offset = block.end();
            length = (2 * length).min(1 << 16);
        }
        Ok(None)
    }

    /// The offset after the last byte that is not zero.
    pub fn end_of_nonzero(&self) -> io::Result<u64> {
        let mut end = self.size;
        while end > 0 {
            let start = end.saturating_sub(1 << 16);
            let block = self.read(start, end - start)?;
            if let Some(at) = block.data().iter().rposition(|&byte| byte != 0) {
                return Ok(start + at as u64 + 1);
            }
            end = start;
        }
        Ok(0)
    }

    fn read_from(
        &self,
        file: &File,
        start: u64,
        offset: u64,
        length: u64,
    ) -> io::Result<Arc<Block>> {
        let length = length.min(self.size.saturating_sub(offset)) as usize;
        let mut bytes = pool::take(&BYTES, length + SLACK);
        while bytes.len() < length {
            let at = start + offset + bytes.len() as u64;
            let read = || rustix::io::pread(file, spare_capacity(&mut bytes), at);
            if rustix::io::retry_on_intr(read)? > 0 {
                continue;
            } else if self.may_lose_tail.load(Ordering::Relaxed)
                && self.size.saturating_sub(file.metadata()?.len()) <= LONGEST_TAIL
            {
                bytes.resize(length, 0);
            } else {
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
        if let Contents::OnDisk(kept) = &self.contents {
            OPEN.fetch_sub(kept.get().is_some().into(), Ordering::Relaxed);
        }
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
