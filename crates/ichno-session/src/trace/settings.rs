//! How a trace is to be written, and what became of the events that reached the writer.

use std::path::PathBuf;

use ichno_ctf::model::Version;

use super::output::Packets;
use super::schema::Layout;
use super::select::Filter;
use super::triggers::{Tally, Triggers};

pub type OnPackets = Box<dyn FnMut(&Packets)>;

pub struct Settings {
    pub folder: PathBuf,
    /// The oldest events are deleted to keep the trace within this.
    pub max_bytes: Option<u64>,
    pub version: Version,
    pub layout: Layout,
    /// The folder then holds two traces, `ust` and `kernel`, which share `max_bytes` equally.
    pub has_kernel: bool,
    /// It is a named session's. The programs' trace then lies at this path in the folder, which may hold
    /// earlier traces, and each snapshot has a folder of its own.
    pub session_path: Option<PathBuf>,
    pub flight: Option<Flight>,
    /// Globs of the events that every chunk and snapshot gets.
    pub keep: Vec<String>,
    pub filter: Option<Box<dyn Filter>>,
    /// It is given each packet soon after that is made.
    pub on_packets: Option<OnPackets>,
}

/// The writer holds the newest events in memory, and writes them only for a snapshot.
pub struct Flight {
    /// Of each thread, and of each CPU.
    pub bytes: u64,
    /// Otherwise the threads' rings hold the programs' events.
    pub holds_programs: bool,
    pub triggers: Option<Triggers>,
}

impl Settings {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            max_bytes: None,
            version: Version::Ctf1,
            layout: Layout::default(),
            has_kernel: false,
            session_path: None,
            flight: None,
            keep: Vec::new(),
            filter: None,
            on_packets: None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Written {
    pub kept: u64,
    /// Deleted to keep the trace within its size.
    pub rotated: u64,
    /// In the writer's memory.
    pub overwritten: u64,
    /// Lost, because a trace has at most 65,536 event classes.
    pub without_class: u64,
    /// The filter did not want them.
    pub left_out: u64,
    /// They were to be retained, and were recorded as any other for lack of room.
    pub not_retained: u64,
    pub cut_strings: u64,
    pub triggers: Option<Tally>,
    /// What is wrong with the filter.
    pub complaint: Option<String>,
}

impl Written {
    /// The events that reached the writer and are in no trace, though they were wanted.
    pub fn lost(&self) -> u64 {
        self.rotated.saturating_add(self.overwritten).saturating_add(self.without_class)
    }
}
