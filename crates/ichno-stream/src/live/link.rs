//! One connection to a relay, with the sessions and streams that it has been told of.

use std::collections::{BTreeMap, HashMap};
use std::io;

use super::protocol::{Connection, StreamName};

pub(super) struct Link {
    pub connection: Connection,
    /// By id: whether each is closed.
    pub sessions: BTreeMap<u64, bool>,
    /// Those of data, until they are closed.
    pub streams: Vec<StreamName>,
    /// Until their last packets have been handed over.
    pub closed: Vec<StreamName>,
    /// By the relay's id of a trace: its metadata's stream and its bytes so far, and how many of those are described.
    pub metadata: BTreeMap<u64, (StreamName, Vec<u8>, usize)>,
    pub traces: HashMap<u64, usize>,
}

impl Link {
    pub fn open(address: &str) -> io::Result<Self> {
        Ok(Self {
            connection: Connection::open(address)?,
            sessions: BTreeMap::new(),
            streams: Vec::new(),
            closed: Vec::new(),
            metadata: BTreeMap::new(),
            traces: HashMap::new(),
        })
    }

    pub fn add(&mut self, streams: Vec<StreamName>) {
        for stream in streams {
            if stream.is_metadata {
                self.metadata.insert(stream.trace, (stream, Vec::new(), 0));
            } else {
                self.streams.push(stream);
            }
        }
    }

    pub fn fetch_metadata(&mut self) -> io::Result<()> {
        for (stream, bytes, _) in self.metadata.values_mut() {
            self.connection.metadata(stream.id, bytes)?;
        }
        Ok(())
    }

    pub fn is_closed(&self) -> bool {
        !self.sessions.is_empty()
            && self.streams.is_empty()
            && self.sessions.values().all(|is_closed| *is_closed)
    }
}
