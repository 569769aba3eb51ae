//! Checks ring records, and turns them into events and losses of the trace.

use ichno_ring::layout::{MARK, RECORD_HEADER};
use ichno_ring::{Session, sys};

use crate::classes::Classes;
use crate::clock::Clock;
use crate::output::Output;
use crate::schema::Owner;
use crate::stream::{Gap, Stream};
use crate::summary::{Lost, add};
use crate::{Context, Error};

/// A stamp this far ahead of the recorder's own is no matter of cores that differ.
const FUTURE: u64 = 1_000_000;

/// How many of a thread's events are dealt with.
pub(crate) struct Account {
    pub owner: Owner,
    /// A stamp.
    pub start: u64,
    stream: Option<usize>,
    written: u64,
    discarded: u64,
    /// Chunks overwritten since the last mark.
    pub overwritten_chunks: u64,
}

impl Account {
    pub fn new(owner: Owner, start: u64) -> Self {
        Self { owner, start, stream: None, written: 0, discarded: 0, overwritten_chunks: 0 }
    }
}

/// A slot's last totals, at the stamp `end`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ending {
    pub end: u64,
    pub written: u64,
    pub discarded: u64,
    pub oversized: u64,
    pub unprovided: u64,
}

pub(crate) struct Writer {
    session: Session,
    pub clock: Clock,
    classes: Classes,
    pub output: Output,
    contexts: Vec<Context>,
    streams: Vec<Stream>,
    /// Streams without a thread.
    idle: Vec<usize>,
    pub lost: Lost,
}

impl Writer {
    pub fn new(
        session: Session,
        clock: Clock,
        classes: Classes,
        output: Output,
        contexts: Vec<Context>,
    ) -> Self {
        let (streams, idle) = (Vec::new(), Vec::new());
        Self { session, clock, classes, output, contexts, streams, idle, lost: Lost::default() }
    }

    /// A thread takes over any stream that ended before it began, so files are as many as threads at once.
    fn stream(&mut self, account: &mut Account) -> usize {
        *account.stream.get_or_insert_with(|| {
            let start = self.clock.ns(account.start).min(sys::monotonic_ns());
            let number =
                match self.idle.iter().position(|&number| self.streams[number].time <= start) {
                    Some(position) => self.idle.swap_remove(position),
                    None => {
                        self.streams.push(Stream::default());
                        self.streams.len() - 1
                    }
                };
            self.streams[number].enter(account.owner, start, &self.contexts);
            number
        })
    }

    /// Writes the `records` of one chunk that are stamped up to `cutoff`, and returns their size.
    pub fn write(
        &mut self,
        account: &mut Account,
        records: &[u8],
        cutoff: u64,
    ) -> Result<usize, Error> {
        let number = self.stream(account);
        let stream = &mut self.streams[number];
        let mut rest = records;
        while let Some(header) = rest.first_chunk::<RECORD_HEADER>() {
            let size = u32::from_ne_bytes(header.as_chunks().0[0]) as usize;
            let [class, cpu] = [2, 3].map(|index| u16::from_ne_bytes(header.as_chunks().0[index]));
            let stamp = u64::from_ne_bytes(header.as_chunks().0[1]);
            // After a wrong size nothing can be found. The next mark tells what is skipped.
            let Some(payload) = rest.get(RECORD_HEADER..size) else { break };
            if class == MARK {
                if let [written, discarded] = payload.as_chunks().0 {
                    let [written, discarded] = [*written, *discarded].map(u64::from_ne_bytes);
                    stream.lose(settle(account, written, discarded, &mut self.lost));
                }
            } else if stamp > cutoff && stamp < sys::stamp(self.clock.uses_tsc) + FUTURE {
                return Ok(records.len() - rest.len());
            } else {
                account.written = account.written.wrapping_add(1);
                match self.classes.get(&self.session, class) {
                    Some(class) if stamp <= cutoff && class.accepts(payload) => {
                        stream.push(
                            class.id,
                            self.clock.ns(stamp),
                            cpu,
                            &rest[RECORD_HEADER..],
                            payload.len(),
                        );
                    }
                    _ => {
                        add(&mut self.lost.malformed, 1);
                        stream.lose(Gap { events: 1, packets: 0 });
                    }
                }
                if stream.pending() >= self.output.packet_bytes {
                    self.output.flush(number, stream, &self.classes.trace)?;
                }
            }
            rest = &rest[size..];
        }
        Ok(records.len())
    }

    /// Accounts for whatever the thread attempted after its last record, and frees its stream.
    pub fn finish(&mut self, mut account: Account, ending: Ending) -> Result<(), Error> {
        let number = self.stream(&mut account);
        let stream = &mut self.streams[number];
        stream.lose(settle(&mut account, ending.written, ending.discarded, &mut self.lost));
        stream.leave(self.clock.ns(ending.end));
        // These were counted with the events that found the ring full.
        for (total, count) in [
            (&mut self.lost.oversized, ending.oversized),
            (&mut self.lost.unprovided, ending.unprovided),
        ] {
            let count = count.min(self.lost.discarded);
            self.lost.discarded -= count;
            add(total, count);
        }
        self.idle.push(number);
        if stream.pending() >= self.output.packet_bytes {
            self.output.flush(number, stream, &self.classes.trace)?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Error> {
        let mut streams = self.streams.iter_mut().enumerate();
        streams
            .try_for_each(|(number, stream)| self.output.flush(number, stream, &self.classes.trace))
    }
}

/// Compares the writer's totals with what has been seen of it; the difference is lost.
#[cold]
fn settle(account: &mut Account, written: u64, discarded: u64, lost: &mut Lost) -> Gap {
    let unseen = written.saturating_sub(account.written);
    let dropped = discarded.saturating_sub(account.discarded);
    let packets = std::mem::take(&mut account.overwritten_chunks);
    add(if packets > 0 { &mut lost.overwritten } else { &mut lost.malformed }, unseen);
    add(&mut lost.discarded, dropped);
    (account.written, account.discarded) = (account.written + unseen, account.discarded + dropped);
    Gap { events: unseen.saturating_add(dropped), packets }
}
