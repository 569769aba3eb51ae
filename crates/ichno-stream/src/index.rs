//! LTTng's packet index files, used only as a hint of where to start.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

const MAGIC: u32 = 0xC1F1_DCC1;
/// Offset, packet size, content size, beginning and end: five big-endian 64-bit numbers.
const KNOWN_BYTES: usize = 40;

/// What the index says of one packet; the caller checks it against the packet itself.
#[derive(Clone, Copy)]
pub(crate) struct Hint {
    pub offset: u64,
    pub begin: u64,
}

/// A packet of `stream_file` shortly before the first whose end is not `is_early`.
pub(crate) fn find(stream_file: &Path, is_early: impl Fn(u64) -> bool) -> Option<Hint> {
    let mut name = stream_file.file_name()?.to_owned();
    name.push(".idx");
    let path = stream_file.with_file_name("index").join(name);
    // Opening a pipe would wait for ever.
    let file = path.is_file().then(|| File::open(path).ok())??;
    let mut index = BufReader::with_capacity(1 << 16, file);

    let mut header = [[0; 4]; 4];
    index.read_exact(header.as_flattened_mut()).ok()?;
    let [magic, major, _, entry_bytes] = header.map(u32::from_be_bytes);
    if (magic, major) != (MAGIC, 1) || !(KNOWN_BYTES..=1024).contains(&(entry_bytes as usize)) {
        return None;
    }
    // Events can run past their packet's end, and a loss is the difference of two packets.
    let mut recent = [None; 3];
    let mut entry = vec![0; entry_bytes as usize];
    while index.read_exact(&mut entry).is_ok() {
        let number = |position: usize| u64::from_be_bytes(entry.as_chunks().0[position]);
        if number(4) < number(3) || !is_early(number(4)) {
            break;
        }
        recent = [recent[1], recent[2], Some(Hint { offset: number(0), begin: number(3) })];
    }
    recent[0]
}
