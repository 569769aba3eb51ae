//! Has perf follow the threads of a running target. Those that they start afterwards inherit that.

use std::sync::mpsc::Receiver;

use foldhash::HashSet;
use ichno_bpf::Error;
use ichno_bpf::perf::{Buffer, Content, Kind, Record};

use crate::target::{Roster, processes};

pub(super) struct Following {
    pub newcomers: Receiver<u32>,
    /// Following one of these again would double its records.
    followed: HashSet<u32>,
}

impl Following {
    pub fn new(roster: &Roster) -> Self {
        Self { newcomers: roster.subscribe(), followed: HashSet::default() }
    }

    /// It must see the records in the order of their times.
    pub fn note(&mut self, record: &Record) {
        match record.content {
            Content::Fork { .. } => drop(self.followed.insert(record.tid)),
            Content::Exit => drop(self.followed.remove(&record.tid)),
            _ => {}
        }
    }

    /// Follows those of `tids` that are not yet, and returns them. `pending` are the records that are not yet noted.
    pub fn follow(
        &mut self,
        pid: u32,
        mut tids: Vec<u32>,
        pending: &[Record],
        buffers: &mut [Buffer],
    ) -> Result<Vec<u32>, Error> {
        let forks = pending.iter().filter(|record| matches!(record.content, Content::Fork { .. }));
        self.followed.extend(forks.map(|record| record.tid));
        tids.retain(|&tid| self.followed.insert(tid));
        let mut buffers: Vec<_> =
            buffers.iter_mut().filter(|buffer| buffer.opening.is_idle).collect();
        // A thread whose start is recorded has then inherited all the rest.
        buffers.sort_by_key(|buffer| matches!(buffer.opening.kind, Kind::Threads { .. }));
        for buffer in buffers {
            buffer.forget_ended();
            for &tid in &tids {
                match buffer.follow(tid) {
                    Err(error) if processes::is_running(pid, tid) => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(tids)
    }
}
