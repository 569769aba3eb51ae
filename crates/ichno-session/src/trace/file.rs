//! A stream file that is a sound CTF stream at every instant, however the recorder dies.
//!
//! SIGKILL can stop a write at any page boundary. So an open file ends in an empty *tail* packet
//! whose padding reaches the file's end, and packets are appended in steps that are each harmless:
//!
//! 1. Append empty packets of one page each.
//! 2. Enlarge the tail's size to take them in.
//! 3. Write the new packets, but for the first header, and a new tail into that padding.
//! 4. Write the first header over the old tail's. No such header spans two pages.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::schema::{HEAD_BYTES, Head};
use crate::Error;

const PAGE: u64 = 4096;
/// LTTng's index, version 1.1, with entries of 72 bytes.
const INDEX_HEADER: [u32; 4] = [0xC1F1_DCC1, 1, 1, 72];

/// The size of a packet at `offset`, padded so that the next header lies within one page.
pub(super) fn padded(offset: u64, content_bytes: u64) -> u64 {
    let end = offset + content_bytes;
    let straddles = end % PAGE + HEAD_BYTES as u64 > PAGE;
    (if straddles { end.next_multiple_of(PAGE) } else { end }) - offset
}

/// It keeps no descriptor, so that thousands of threads need none.
pub(super) struct StreamFile {
    pub path: PathBuf,
    /// Where the tail packet begins, and its header once there is one.
    pub end: u64,
    tail: Option<Head>,
    length: u64,
    index_bytes: u64,
}

impl StreamFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, end: 0, tail: None, length: 0, index_bytes: 0 }
    }

    /// On disk, with its index.
    pub fn bytes(&self) -> u64 {
        self.length + self.index_bytes
    }

    /// The index is hidden until the file is closed, since readers distrust an incomplete one.
    fn index(&self, is_final: bool) -> PathBuf {
        let name = self.path.file_name().unwrap_or_default().display();
        self.path.with_file_name(format!("index/{}{name}.idx", if is_final { "" } else { "." }))
    }

    /// `packets` are the bytes of the packets that have `heads`. `pages` is a buffer to reuse.
    pub fn append(
        &mut self,
        heads: &[Head],
        packets: &mut Vec<u8>,
        pages: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let (Some(first), Some(last)) = (heads.first(), heads.last()) else { return Ok(()) };
        let head_bytes = first.owner.head_bytes();
        let empty = |head: Head, time, sequence| Head {
            begin: time,
            end: time,
            content_bytes: head_bytes as u64,
            sequence,
            ..head
        };
        let old_tail = self.tail.unwrap_or(empty(*first, first.begin, first.sequence));
        let end = self.end + packets.len() as u64;
        let length = (end + head_bytes as u64).next_multiple_of(PAGE);
        let tail = Head { bytes: length - end, ..empty(*last, last.end, last.sequence + 1) };

        let file = open(&self.path, self.tail.is_none()).map_err(Error::writing(&self.path))?;
        packets.extend(tail.to_bytes());
        let written = self.grow(&file, old_tail, length, pages).and_then(|()| {
            file.write_all_at(&packets[head_bytes..], self.end + head_bytes as u64)?;
            file.write_all_at(&packets[..head_bytes], self.end)
        });
        packets.truncate(packets.len() - head_bytes);
        if let Err(error) = written {
            // A full disk can stop a write anywhere.
            let _ = file.set_len(self.end);
            self.length = self.end;
            return Err(Error::writing(&self.path)(error));
        }
        let start = std::mem::replace(&mut self.end, end);
        self.tail = Some(tail);
        self.length = length;
        self.append_index(heads, start).map_err(Error::writing(&self.index(false)))
    }

    fn grow(&self, file: &File, tail: Head, length: u64, pages: &mut Vec<u8>) -> io::Result<()> {
        if length == self.length {
            return Ok(());
        }
        let count = (length - self.length) as usize;
        pages.resize(pages.len().max(count), 0);
        let first = tail.sequence + u64::from(self.tail.is_some());
        for (page, sequence) in pages[..count].chunks_mut(PAGE as usize).zip(first..) {
            page[..tail.owner.head_bytes()]
                .copy_from_slice(&Head { bytes: PAGE, sequence, ..tail }.to_bytes());
        }
        file.write_all_at(&pages[..count], self.length)?;
        file.write_all_at(&Head { bytes: length - self.end, ..tail }.to_bytes(), self.end)
    }

    fn append_index(&mut self, heads: &[Head], mut offset: u64) -> io::Result<()> {
        let mut bytes = Vec::new();
        if self.index_bytes == 0 {
            bytes.extend(INDEX_HEADER.map(u32::to_be_bytes).as_flattened());
        }
        for head in heads {
            let Head { begin, end, discarded, stream, sequence, .. } = *head;
            let entry = [
                offset,
                8 * head.bytes,
                8 * head.content_bytes,
                begin,
                end,
                discarded,
                head.owner.stream_class().into(),
                stream,
                sequence,
            ];
            bytes.extend(entry.map(u64::to_be_bytes).as_flattened());
            offset += head.bytes;
        }
        let written =
            open(&self.index(false), self.index_bytes == 0)?.write_all_at(&bytes, self.index_bytes);
        self.index_bytes += bytes.len() as u64;
        written
    }

    /// Drops the tail. The index is published only if it `is_whole`.
    pub fn close(&mut self, is_whole: bool) -> Result<(), Error> {
        if self.tail.take().is_none() {
            return Ok(());
        }
        self.length = self.end;
        open(&self.path, false)
            .and_then(|file| file.set_len(self.end))
            .map_err(Error::writing(&self.path))?;
        let hidden = self.index(false);
        if is_whole { fs::rename(&hidden, self.index(true)) } else { fs::remove_file(&hidden) }
            .map_err(Error::writing(&hidden))
    }

    /// The file must be closed.
    pub fn delete(&self) -> Result<(), Error> {
        fs::remove_file(self.index(true))
            .and_then(|()| fs::remove_file(&self.path))
            .map_err(Error::writing(&self.path))
    }
}

fn open(path: &Path, is_new: bool) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(is_new).open(path)
}

/// Replaces a small file in one step.
pub(super) fn replace(folder: &Path, name: &str, bytes: &[u8]) -> Result<(), Error> {
    let hidden = folder.join(format!(".{name}"));
    let path = folder.join(name);
    let written = File::create(&hidden).and_then(|mut file| file.write_all(bytes));
    written.and_then(|()| fs::rename(&hidden, &path)).map_err(|error| {
        let _ = fs::remove_file(&hidden);
        Error::writing(&path)(error)
    })
}
