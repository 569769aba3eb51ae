//! Takes records from the ring, puts them in time order, and makes their fields.

use std::collections::VecDeque;
use std::sync::Arc;

use zerocopy::FromBytes;

use super::class::{Class, Description, Head, word};
use super::ids::Ids;
use super::pointees;
use super::syscalls::{ENTRY, EXIT, PATHS, PATHS_AT, SLOT_AT, SLOTS, Syscall};
use crate::ring::Ring;

/// The ring gets its room back after so many records.
const BATCH: usize = 4096;
/// How far back the entry of a call is looked for, when its exit has read a path that it could not.
const SEARCHED: usize = 1 << 12;

/// The names of the events, by the numbers of their classes. Those of tracepoints come first, and
/// then both ends of each system call.
pub struct EventNames {
    tracepoints: Vec<String>,
    syscalls: Vec<Syscall>,
}

impl EventNames {
    pub(super) fn new(classes: &[Class], syscalls: Vec<Syscall>) -> Self {
        Self {
            tracepoints: classes.iter().map(|class| class.description.name.clone()).collect(),
            syscalls,
        }
    }

    /// `id` and `first_cell` are those of a record.
    #[inline]
    fn number(&self, id: u16, first_cell: impl FnOnce() -> u64) -> usize {
        match id {
            ENTRY | EXIT => {
                self.tracepoints.len()
                    + 2 * (first_cell() as usize % SLOTS)
                    + usize::from(id == EXIT)
            }
            _ => id.into(),
        }
    }

    /// The event that a stack belongs to. Its sample's note has the event's time, and then its class.
    pub fn of_stack(&self, note: &[u8]) -> Option<String> {
        let class = u64::from_ne_bytes(*note.as_chunks().0.get(1)?);
        let number = self.number(class as u16, || class >> 32);
        Some(match number.checked_sub(self.tracepoints.len()) {
            Some(end) => self.syscalls.get(end / 2)?.event_name(end % 2 == 1),
            None => self.tracepoints[number].clone(),
        })
    }
}

pub struct Event<'a> {
    pub time: u64,
    pub cpu: u32,
    pub tid: u32,
    pub pid: u32,
    pub class: usize,
    pub description: &'a Description,
    pub is_syscall: bool,
    /// The class's context, and then its payload.
    pub fields: &'a [u8],
    /// The events of this CPU that found the ring full since its last one.
    pub lost_before: u32,
}

#[derive(Clone, Copy)]
struct Pending {
    time: u64,
    /// Of the record, among the bytes that wait.
    start: usize,
    end: usize,
}

pub struct Reader {
    ring: Ring,
    pub names: Arc<EventNames>,
    /// By number. That of a system call is made when it is first met.
    classes: Vec<Option<Class>>,
    ids: Ids,
    /// An interrupt can stamp its event between another's reservation and its stamp, so records wait
    /// here, in time order.
    pending: VecDeque<Pending>,
    bytes: Vec<u8>,
    spare_bytes: Vec<u8>,
    /// By CPU: the drops that have been told.
    drops: Vec<u32>,
    /// The entries that wait with a path that could not be read.
    incomplete: usize,
    /// The paths that were given as empty.
    pub unread_paths: u64,
    fields: Vec<u8>,
}

fn head(record: &[u8]) -> Head {
    Head::read_from_prefix(record).expect("every record has a head").0
}

/// Whether a system call's record has a path whose page was not in memory.
fn lacks_path(record: &[u8]) -> bool {
    let cells = &record[size_of::<Head>()..];
    cells.len() > PATHS_AT + pointees::BYTES
        && (0..PATHS).any(|index| (word(cells, PATHS_AT + 8 * index) as i64) < 0)
}

impl Reader {
    pub(super) fn new(
        ring: Ring,
        classes: Vec<Class>,
        syscalls: Vec<Syscall>,
        cpus: usize,
        level: u32,
    ) -> Self {
        let names = Arc::new(EventNames::new(&classes, syscalls));
        let mut classes = Vec::from_iter(classes.into_iter().map(Some));
        classes.resize(classes.len() + 2 * SLOTS, None);
        Self {
            ring,
            names,
            classes,
            ids: Ids::new(level),
            pending: VecDeque::new(),
            bytes: Vec::new(),
            spare_bytes: Vec::new(),
            drops: vec![0; cpus],
            incomplete: 0,
            unread_paths: 0,
            fields: Vec::new(),
        }
    }

    /// The classes of the tracepoints, by number.
    pub fn descriptions(&self) -> impl Iterator<Item = &Description> {
        self.classes[..self.names.tracepoints.len()]
            .iter()
            .flatten()
            .map(|class| &class.description)
    }

    /// Empties the ring, and returns how many records it held.
    pub fn drain(&mut self) -> usize {
        let end = self.ring.end();
        let before = self.pending.len();
        let Self { ring, pending, bytes, incomplete, .. } = self;
        loop {
            let count = pending.len();
            ring.read(end, BATCH, |record| {
                let Head { time, class, .. } = head(record);
                if class == EXIT && *incomplete > 0 && !lacks_path(record) {
                    *incomplete -= usize::from(complete_entry(record, pending, bytes));
                }
                *incomplete += usize::from(class == ENTRY && lacks_path(record));
                let start = bytes.len();
                bytes.extend_from_slice(record);
                let later = pending.iter().rev().take_while(|other| other.time > time).count();
                pending.insert(pending.len() - later, Pending { time, start, end: bytes.len() });
            });
            if pending.len() - count < BATCH {
                return pending.len() - before;
            }
        }
    }

    /// Visits the events up to a time. The ring must have been drained since then.
    pub fn take(&mut self, until: u64, mut visit: impl FnMut(&Event<'_>)) {
        while let Some(Pending { start, end, .. }) =
            self.pending.pop_front_if(|first| first.time <= until)
        {
            let record = &self.bytes[start..end];
            let Head { time, tid, pid, class: id, cpu, drops } = head(record);
            let cells = &record[size_of::<Head>()..];
            let number = self.names.number(id, || word(cells, SLOT_AT));
            if self.incomplete > 0 && id == ENTRY && lacks_path(record) {
                self.incomplete -= 1;
                self.unread_paths += 1;
            }
            let class = self.classes[number].get_or_insert_with(|| {
                let end = number - self.names.tracepoints.len();
                self.names.syscalls[end / 2].class(end % 2 == 1)
            });
            let tid = self.ids.own(tid);
            let pid = self.ids.own(pid);
            self.fields.clear();
            class.encode(cells, &mut self.ids, &mut self.fields);
            visit(&Event {
                time,
                cpu: cpu.into(),
                tid,
                pid,
                class: number,
                description: &class.description,
                is_syscall: id >= ENTRY,
                fields: &self.fields,
                lost_before: new_drops(&mut self.drops[usize::from(cpu)], drops),
            });
        }
        self.spare_bytes.clear();
        for pending in &mut self.pending {
            let start = self.spare_bytes.len();
            self.spare_bytes.extend_from_slice(&self.bytes[pending.start..pending.end]);
            *pending = Pending { start, end: self.spare_bytes.len(), ..*pending };
        }
        std::mem::swap(&mut self.bytes, &mut self.spare_bytes);
    }

    /// The drops of a CPU that no event has told of, given its count now.
    pub(super) fn untold_drops(&mut self, cpu: usize, count: u32) -> u32 {
        new_drops(&mut self.drops[cpu], count)
    }
}

/// An event that an interrupt has overtaken may have an older count.
#[inline]
fn new_drops(told: &mut u32, count: u32) -> u32 {
    let new = (count.wrapping_sub(*told) as i32).max(0) as u32;
    *told = told.wrapping_add(new);
    new
}

/// The call itself has brought its paths into memory, so its entry takes them from its exit. Returns
/// whether it did.
#[cold]
fn complete_entry(exit: &[u8], pending: &mut VecDeque<Pending>, bytes: &mut Vec<u8>) -> bool {
    let paths_at = size_of::<Head>() + PATHS_AT;
    let is_own = |other: &&mut Pending| {
        let other = head(&bytes[other.start..other.end]);
        other.class >= ENTRY && other.tid == head(exit).tid
    };
    let Some(entry) = pending.iter_mut().rev().take(SEARCHED).find(is_own) else { return false };
    let record = &bytes[entry.start..entry.end];
    // After `exec`, the arguments of the exit are no longer those of the entry.
    let arguments = paths_at - 6 * 8..paths_at;
    let is_it = head(record).class == ENTRY
        && lacks_path(record)
        && record[arguments.clone()] == exit[arguments];
    if is_it && exit.len() > paths_at {
        let start = bytes.len();
        bytes.extend_from_within(entry.start..entry.start + paths_at);
        bytes.extend_from_slice(&exit[paths_at..]);
        *entry = Pending { start, end: bytes.len(), ..*entry };
        return true;
    }
    false
}

#[cfg(test)]
mod tests {
    #[test]
    fn drops_are_told_once_across_a_wrap() {
        let mut told = u32::MAX - 1;
        assert_eq!(
            [u32::MAX - 1, 3, 2, 3, 4].map(|count| super::new_drops(&mut told, count)),
            [0, 5, 0, 0, 1]
        );
    }
}
