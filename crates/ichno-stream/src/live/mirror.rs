//! Copies one of a relay's streams into temporary files, and each packet only once.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::link::Link;
use super::protocol::Index;
use super::rounds::Rounds;
use super::tail::Tail;
use crate::error::Error;

/// A stream's next file begins after this much, so that the old one can go.
const FILE_BYTES: usize = 64 << 20;
/// Of one stream in one poll.
const BURST_BYTES: usize = 16 << 20;
const LONGEST_PACKET: u64 = 1 << 30;

/// What has been fetched of one stream.
pub(super) struct Mirror {
    /// The last one is being written.
    files: Vec<(Arc<File>, Tail)>,
    bytes: usize,
    /// The end of the last packet that it has, and how many packets have had that end.
    last: (u64, usize),
    /// The same, for the packets that the present connection has named.
    pub named: (u64, usize),
    pub quiet_until: u64,
    pub heard_at: Instant,
}

impl Mirror {
    pub fn new() -> Self {
        Self {
            files: Vec::new(),
            bytes: 0,
            last: (0, 0),
            named: (0, 0),
            quiet_until: 0,
            heard_at: Instant::now(),
        }
    }

    /// Takes the new packets of the link's stream at `index`. Returns whether that is still open.
    pub fn fetch(&mut self, link: &mut Link, index: usize, path: &Path) -> io::Result<bool> {
        let id = link.streams[index].id;
        let mut taken = 0;
        while taken < BURST_BYTES && !self.files.iter().any(|(_, tail)| tail.is_behind) {
            let (offset, bytes, end) = match link.connection.next_index(id)? {
                Index::Packet { bytes: LONGEST_PACKET.., .. } => {
                    return Err(io::Error::other("one of its packets is past the limit of 1 GiB"));
                }
                Index::Packet { offset, bytes, end } => (offset, bytes, end),
                Index::Quiet(cycles) if cycles > self.quiet_until => {
                    self.quiet_until = cycles;
                    self.heard_at = Instant::now();
                    break;
                }
                Index::Quiet(_) | Index::Later => break,
                Index::Closed => return Ok(false),
            };
            self.heard_at = Instant::now();
            self.named = (end, if self.named.0 == end { self.named.1 + 1 } else { 1 });
            taken += 64;
            let mut packet = Vec::new();
            let mut fetch = |link: &mut Link| {
                packet.clear();
                link.connection.packet(id, offset, bytes, &mut packet)
            };
            if self.named > self.last
                && (fetch(link)? || link.fetch_metadata().and_then(|()| fetch(link))?)
            {
                self.append(&packet, path)?;
                self.last = self.named;
                taken += packet.len();
            }
        }
        Ok(true)
    }

    fn append(&mut self, packet: &[u8], path: &Path) -> io::Result<()> {
        if self.files.is_empty() || self.bytes > FILE_BYTES {
            let file = Arc::new(tempfile::tempfile()?);
            self.files.push((file.clone(), Tail::new(file, path.to_owned())));
            self.bytes = 0;
        }
        self.bytes += packet.len();
        self.files.last_mut().map_or(Ok(()), |(file, _)| file.write_all(packet))
    }

    /// Returns its stream's rank, if it has had a packet.
    pub fn hand_over(&mut self, trace: usize, rounds: &mut Rounds) -> Result<Option<usize>, Error> {
        while let [(_, tail), later @ ..] = &mut self.files[..] {
            tail.read(trace, rounds)?;
            if tail.is_behind || later.is_empty() {
                return Ok(tail.stream);
            }
            self.files.remove(0);
        }
        Ok(None)
    }
}
